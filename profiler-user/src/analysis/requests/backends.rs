//! Calls to databases and caches, and their time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::work::Worker;
use crate::event::Backend;
use crate::model::ids::{Moment, nanos};
use crate::model::traffic::{Call, Payload, Role};
use crate::protocol::{self, Client};

const MAX_STATEMENTS: usize = 64;
/// With the longest statements, this many fit in a line.
const MAX_LISTED: usize = 14;
const OTHER: &str = "(other)";

/// A connection that the process may be the client of.
#[derive(Default)]
pub struct Outgoing {
    client: Option<(&'static str, Box<dyn Client>)>,
    /// The statements that were sent together last, and share the wait for their answers.
    batch: Vec<String>,
    /// Up to when that wait has been counted.
    counted_to: Moment,
}

impl Outgoing {
    pub fn is_known(&self) -> bool {
        self.client.is_some()
    }

    pub fn take(&mut self, call: &Call, payloads: &[Payload], now: Moment, worker: &mut Worker) {
        if self.client.is_none() && call.role == Role::Send {
            self.client = protocol::recognise(&joined(payloads));
        }
        let (Some((kind, client)), Some(work)) = (&mut self.client, worker.work()) else { return };
        if call.role == Role::Send {
            let sent: Vec<String> =
                payloads.iter().flat_map(|payload| client.sent(payload)).collect();
            sent.iter().for_each(|statement| work.backends.of(kind, statement).count += 1);
            // A message that is no call, such as a prepare, has a wait that is nobody's.
            (self.batch, self.counted_to) = (sent, now - call.elapsed);
            self.batch.truncate(MAX_STATEMENTS);
        }
        for lookup in payloads
            .iter()
            .filter(|_| call.role == Role::Receive)
            .flat_map(|it| client.received(it))
        {
            let totals = work.backends.of(kind, lookup.command);
            *totals.hits.get_or_insert(0) += lookup.hits;
            *totals.misses.get_or_insert(0) += lookup.misses;
        }
        if !payloads.is_empty() {
            let share_ns = nanos(now - std::mem::replace(&mut self.counted_to, now))
                / self.batch.len().max(1) as u64;
            self.batch
                .iter()
                .for_each(|statement| work.backends.of(kind, statement).total_ns += share_ns);
        }
    }
}

/// The buffers of one call as one, up to the first that is not whole.
fn joined(payloads: &[Payload]) -> Payload {
    let mut all = Payload::default();
    for payload in payloads {
        if all.head.len() as u64 == all.length {
            all.head.extend(&payload.head);
        }
        (all.length, all.tail) = (
            all.length + payload.length,
            payload
                .head
                .last_chunk()
                .copied()
                .filter(|_| payload.head.len() as u64 == payload.length)
                .unwrap_or(payload.tail),
        );
    }
    all
}

/// By kind and statement.
#[derive(Clone, Default)]
pub struct Backends(BTreeMap<(String, String), Backend>);

impl Backends {
    fn of(&mut self, kind: &str, statement: &str) -> &mut Backend {
        let mut key = (kind.to_owned(), statement.to_owned());
        if self.0.len() >= MAX_STATEMENTS && !self.0.contains_key(&key) {
            key.1 = OTHER.to_owned();
        }
        self.0.entry(key).or_insert_with_key(|(kind, statement)| Backend {
            kind: kind.clone(),
            statement: statement.clone(),
            ..Backend::default()
        })
    }

    pub fn absorb(&mut self, other: &Self) {
        other
            .0
            .values()
            .for_each(|backend| self.of(&backend.kind, &backend.statement).absorb(backend));
    }

    /// The longest first. No call is left out of the sums.
    pub fn list(&self) -> Vec<Backend> {
        let mut listed: Vec<Backend> = self.0.values().cloned().collect();
        listed.sort_by_key(|backend| (backend.statement == OTHER, Reverse(backend.total_ns)));
        let (mut rest, kept) = (
            Self::default(),
            listed.iter().take(MAX_LISTED).take_while(|it| it.statement != OTHER).count(),
        );
        listed.drain(kept..).for_each(|backend| rest.of(&backend.kind, OTHER).absorb(&backend));
        listed.extend(rest.0.into_values());
        listed
    }
}
