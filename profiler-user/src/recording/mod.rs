//! Stored events: the SQLite store, and the reader of every kind of recording.

pub mod evidence;
mod input;
mod lines;
mod moment;
mod parse;
mod reader;
mod selection;
pub mod store;
mod tally;

pub use input::{Contents, Input};
pub use moment::Moment;
pub use reader::read;
pub use selection::Selection;
pub use tally::Tally;
