//! A SQLite store.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use super::delivery::Connection;
use super::queue::Json;
use crate::recording::store::{Retention, Writer};

pub struct Store(Writer);

impl Store {
    pub fn open(path: &Path, retention: Retention) -> Result<Self> {
        Writer::open(path, retention).map(Self)
    }
}

impl Connection for Store {
    fn deliver(&mut self, lines: &[Json]) -> Result<usize> {
        self.0.append(lines, Timestamp::now()).map(|()| lines.len())
    }
}
