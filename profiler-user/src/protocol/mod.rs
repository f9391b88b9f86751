//! Pure parsers of socket traffic. They see only the start of a long buffer, and may start at any
//! point of a connection. They return only routes, statements and commands, and never a value.

pub mod http;
mod memcached;
mod mysql;
mod postgres;
mod redis;
pub mod route;
mod sql;
mod stream;
#[cfg(test)]
mod tests;

use crate::model::traffic::Payload;

const BACKENDS: [&Kind; 4] = [&redis::KIND, &postgres::KIND, &mysql::KIND, &memcached::KIND];

pub struct Kind {
    pub name: &'static str,
    /// Whether a buffer that a client sent begins with a call in this protocol.
    recognises: fn(&Payload) -> bool,
    start: fn() -> Box<dyn Client>,
}

/// The client's side of a connection to a database or a cache.
pub trait Client {
    /// The statements or commands that this began.
    fn sent(&mut self, payload: &Payload) -> Vec<String>;
    fn received(&mut self, payload: &Payload) -> Vec<Lookup>;
}

/// Keys that a cache had, and keys that it lacked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub command: &'static str,
    pub hits: u64,
    pub misses: u64,
}

pub fn recognise(sent: &Payload) -> Option<(&'static str, Box<dyn Client>)> {
    BACKENDS
        .into_iter()
        .find(|kind| (kind.recognises)(sent))
        .map(|kind| (kind.name, (kind.start)()))
}
