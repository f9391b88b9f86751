//! Events as people read them. A view reads only events, so it needs no root.

pub mod calls;
pub mod digest;
mod fleet;
mod overview;
mod plain;
pub mod report;
#[cfg(test)]
pub mod samples;
pub mod summary;
mod table;
mod tables;
pub mod text;
pub mod top;
pub mod units;
mod words;
