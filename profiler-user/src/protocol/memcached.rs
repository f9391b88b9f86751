//! memcached, in its text, meta and binary protocols.

use std::collections::VecDeque;

use super::stream::{self, Stream, Token};
use super::{Client, Kind, Lookup};
use crate::model::traffic::Payload;

pub const KIND: Kind =
    Kind { name: "memcached", recognises, start: || Box::<Memcached>::default() };

/// Each command, and the place in its line of the size of the data that follows, if any does.
#[rustfmt::skip]
const COMMANDS: [(&str, Option<usize>); 18] = [
    ("get", None), ("gets", None), ("gat", None), ("gats", None), ("delete", None), ("incr", None),
    ("decr", None), ("touch", None), ("mg", None), ("md", None), ("ma", None), ("ms", Some(2)),
    ("set", Some(4)), ("add", Some(4)), ("replace", Some(4)), ("append", Some(4)),
    ("prepend", Some(4)), ("cas", Some(4)),
];
const BINARY_REQUEST: u8 = 0x80;
const BINARY_RESPONSE: u8 = 0x81;
const BINARY_HEADER_BYTES: usize = 24;
const MAX_WAITING: usize = 4096;

#[derive(Default)]
struct Memcached {
    commands: Stream,
    replies: Stream,
    /// Each text lookup with no `END` yet, and how many of its keys have no value so far.
    waiting: VecDeque<(&'static str, u64)>,
    /// Binary lookups that are silent on a miss, since the last no-op's reply.
    quiet_keys: u64,
    /// The meta commands with no reply yet.
    metas: VecDeque<Meta>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Meta {
    /// A quiet one is silent on a miss.
    Get {
        has_value: bool,
        is_quiet: bool,
    },
    /// A quiet one is silent when it succeeds.
    Change {
        has_value: bool,
        is_quiet: bool,
    },
    NoOp,
}

impl Meta {
    fn of(line: &[u8]) -> Option<Self> {
        let has = |flag: &[u8]| words(line).skip(2).any(|word| word == flag);
        let (has_value, is_quiet) = (has(b"v"), has(b"q"));
        match words(line).next()? {
            b"mg" => Some(Self::Get { has_value, is_quiet }),
            b"ms" | b"md" | b"ma" => Some(Self::Change { has_value, is_quiet }),
            b"mn" => Some(Self::NoOp),
            _ => None,
        }
    }

    fn can_reply(self, code: &[u8]) -> bool {
        match (self, code) {
            (Self::NoOp, code) => code == b"MN",
            (Self::Get { has_value, .. } | Self::Change { has_value, .. }, b"VA") => has_value,
            (Self::Get { has_value, .. }, b"HD") => !has_value,
            (Self::Get { is_quiet, .. }, b"EN") | (Self::Change { is_quiet, .. }, b"HD") => {
                !is_quiet
            }
            (Self::Change { .. }, b"NS" | b"EX" | b"NF") => true,
            _ => false,
        }
    }
}

/// The hits and misses that a reply shows. Replies keep their order, so the commands before its own
/// were silent.
fn meta_lookups(metas: &mut VecDeque<Meta>, code: &[u8]) -> (u64, u64) {
    let Some(own) = metas.iter().position(|meta| meta.can_reply(code)) else { return (0, 0) };
    let is_get = |meta: &Meta| matches!(meta, Meta::Get { .. });
    let hits = u64::from(is_get(&metas[own]) && code != b"EN");
    (hits, metas.drain(..=own).filter(is_get).count() as u64 - hits)
}

fn recognises(sent: &Payload) -> bool {
    match binary(&sent.head) {
        Some((BINARY_REQUEST, opcode, _, length)) => {
            length <= sent.length && opcode_name(opcode).is_some()
        }
        _ => stream::line(&sent.head).is_some_and(|(line, length)| {
            line.len() as u64 + 2 == length && line.contains(&b' ') && command(line).is_some()
        }),
    }
}

fn command(line: &[u8]) -> Option<(&'static str, Option<usize>)> {
    let word = words(line).next()?;
    COMMANDS.into_iter().find(|(name, _)| name.as_bytes() == word)
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

/// The length of a line, and of the data whose size is its word at `place`.
fn with_data(line: &[u8], length: u64, place: Option<usize>) -> Token {
    let data = place.map_or(Some(0), |place| Some(stream::number(words(line).nth(place)?)? + 2));
    data.map_or(Token::Invalid, |data| Token::Of(length + data))
}

/// The magic, opcode, status and whole length of a packet.
fn binary(bytes: &[u8]) -> Option<(u8, u8, u16, u64)> {
    let &[magic, opcode, _, _, _, _, high, low, a, b, c, d, ..] =
        bytes.first_chunk::<BINARY_HEADER_BYTES>()?;
    let length = BINARY_HEADER_BYTES as u64 + u64::from(u32::from_be_bytes([a, b, c, d]));
    Some((magic, opcode, u16::from_be_bytes([high, low]), length))
}

const NO_OP: u8 = 0x0a;

fn is_quiet_get(opcode: u8) -> bool {
    matches!(opcode, 0x09 | 0x0d)
}

fn opcode_name(opcode: u8) -> Option<&'static str> {
    Some(match opcode {
        0x00 | 0x09 | 0x0c | 0x0d => "get",
        0x01 | 0x11 => "set",
        0x02 | 0x12 => "add",
        0x03 | 0x13 => "replace",
        0x04 | 0x14 => "delete",
        0x05 | 0x15 => "incr",
        0x06 | 0x16 => "decr",
        0x0e | 0x19 => "append",
        0x0f | 0x1a => "prepend",
        0x1c => "touch",
        0x1d => "gat",
        _ => return None,
    })
}

impl Client for Memcached {
    fn sent(&mut self, payload: &Payload) -> Vec<String> {
        let mut commands = Vec::new();
        self.commands.feed(payload, |bytes, _| {
            if bytes[0] == BINARY_REQUEST {
                let Some((_, opcode, _, length)) = binary(bytes) else { return Token::Unfinished };
                self.quiet_keys += u64::from(is_quiet_get(opcode));
                commands.extend(opcode_name(opcode).map(str::to_owned));
                return Token::Of(length);
            }
            let Some((line, length)) = stream::line(bytes) else { return Token::Unfinished };
            self.metas.extend(Meta::of(line).filter(|_| self.metas.len() < MAX_WAITING));
            let Some((name, place)) = command(line) else { return Token::Of(length) };
            if matches!(name, "get" | "gets" | "gat" | "gats") && self.waiting.len() < MAX_WAITING {
                let keys = words(line).skip(if name.starts_with("gat") { 2 } else { 1 });
                self.waiting.push_back((name, keys.count() as u64));
            }
            commands.push(name.to_owned());
            with_data(line, length, place)
        });
        commands
    }

    fn received(&mut self, payload: &Payload) -> Vec<Lookup> {
        let mut lookups = Vec::new();
        let mut found = |command, hits, misses| lookups.push(Lookup { command, hits, misses });
        let is_in_step = self.replies.feed(payload, |bytes, _| {
            if bytes[0] == BINARY_RESPONSE {
                let Some((_, opcode, status, length)) = binary(bytes) else {
                    return Token::Unfinished;
                };
                self.quiet_keys = self.quiet_keys.saturating_sub(is_quiet_get(opcode).into());
                match opcode_name(opcode) {
                    Some(name @ ("get" | "gat")) => {
                        found(name, (status == 0).into(), (status != 0).into())
                    }
                    None if opcode == NO_OP && self.quiet_keys > 0 => {
                        found("get", 0, std::mem::take(&mut self.quiet_keys))
                    }
                    _ => {}
                }
                return Token::Of(length);
            }
            let Some((line, length)) = stream::line(bytes) else { return Token::Unfinished };
            let place = match words(line).next().unwrap_or_default() {
                b"VALUE" => {
                    if let Some((name, keys)) = self.waiting.front_mut() {
                        *keys = keys.saturating_sub(1);
                        found(name, 1, 0);
                    }
                    Some(3)
                }
                b"END" => {
                    self.waiting
                        .pop_front()
                        .into_iter()
                        .for_each(|(name, keys)| found(name, 0, keys));
                    None
                }
                code @ [_, _] => {
                    let (hits, misses) = meta_lookups(&mut self.metas, code);
                    if hits + misses > 0 {
                        found("mg", hits, misses);
                    }
                    (code == b"VA").then_some(1)
                }
                _ => None,
            };
            with_data(line, length, place)
        });
        if !is_in_step {
            (self.waiting, self.quiet_keys, self.metas) = Default::default();
        }
        lookups
    }
}
