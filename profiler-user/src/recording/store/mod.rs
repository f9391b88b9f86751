//! The SQLite store: each event's JSON, with columns to find it by.

mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod thinning;
mod writer;

pub use reader::{MAGIC, lines};
pub use writer::{Retention, Writer, is_transient};
