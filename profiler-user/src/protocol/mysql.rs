//! MySQL and MariaDB.

use std::collections::HashMap;

use super::sql::{self, Dialect};
use super::stream::{self, Stream, Token};
use super::{Client, Kind, Lookup};
use crate::model::traffic::Payload;

pub const KIND: Kind = Kind { name: "mysql", recognises, start: || Box::<MySql>::default() };

const QUERY: u8 = 0x03;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const CLOSE: u8 = 0x19;
/// MariaDB's id for the statement that was prepared last.
const LATEST: u32 = u32::MAX;
const HEADER_BYTES: u64 = 4;
const MAX_PREPARED: usize = 256;

#[derive(Default)]
struct MySql {
    commands: Stream,
    prepared: HashMap<u32, String>,
    awaits_id: bool,
}

/// A command is the first packet of an exchange, and a client sends it in one call.
fn recognises(sent: &Payload) -> bool {
    matches!(sent.head[..], [a, b, c, 0, QUERY | PREPARE | EXECUTE, ..] if packet_bytes([a, b, c]) == sent.length)
}

fn packet_bytes([a, b, c]: [u8; 3]) -> u64 {
    HEADER_BYTES + u64::from(u32::from_le_bytes([a, b, c, 0]))
}

impl Client for MySql {
    fn sent(&mut self, payload: &Payload) -> Vec<String> {
        let mut statements = Vec::new();
        self.commands.feed(payload, |bytes, is_cut| {
            let Some(length) = bytes.first_chunk().copied().map(packet_bytes) else {
                return Token::Unfinished;
            };
            let Some(packet) = stream::start_of(bytes, length, is_cut) else {
                return Token::Unfinished;
            };
            match packet.get(3..).unwrap_or_default() {
                // From 8.0.23 a count of attributes comes first, and then a 1, which no SQL has there.
                // Any attribute would be a value.
                [0, QUERY, 1..=0xfa, 1, ..] | [0, QUERY, 0xfb..=0xff, ..] => {
                    statements.push("(with attributes)".to_owned())
                }
                [0, QUERY, text @ ..] => statements.push(sql::statement(text, Dialect::MySql)),
                [0, PREPARE, text @ ..] => {
                    self.prepared.insert(LATEST, sql::statement(text, Dialect::MySql));
                    self.awaits_id = true;
                }
                &[0, EXECUTE, a, b, c, d, ..] => {
                    let known = self.prepared.get(&u32::from_le_bytes([a, b, c, d])).cloned();
                    statements.push(known.unwrap_or_else(|| "(prepared)".to_owned()));
                }
                &[0, CLOSE, a, b, c, d] => {
                    drop(self.prepared.remove(&u32::from_le_bytes([a, b, c, d])))
                }
                _ => {}
            }
            Token::Of(length)
        });
        statements
    }

    fn received(&mut self, payload: &Payload) -> Vec<Lookup> {
        if std::mem::take(&mut self.awaits_id)
            && let [_, _, _, 1, 0, a, b, c, d, ..] = payload.head[..]
            && let Some(statement) =
                self.prepared.get(&LATEST).filter(|_| self.prepared.len() < MAX_PREPARED)
        {
            self.prepared.insert(u32::from_le_bytes([a, b, c, d]), statement.clone());
        }
        Vec::new()
    }
}
