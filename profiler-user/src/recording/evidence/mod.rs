//! The file of `--record-evidence`: the detector's input, as JSON lines.
//!
//! It holds one run or several. Each is a header, then for each step of the detector its
//! observations and a `step` line, and at last an `end` line.

mod reader;
mod recorder;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::reader::{Item, Reader, foreign};
pub use self::recorder::Recorder;
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::Observation;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    /// The format's version. Its name comes first in the file, and says what that is.
    memtide_evidence: u32,
    /// Of the memtide that wrote it.
    version: String,
    #[serde(flatten)]
    origin: Origin,
}

/// What all of a run's events have in their envelope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub host: String,
    pub run: String,
}

/// What the first finding of a step has there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Timestamp,
    pub seq: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry<'a> {
    Seen(ProcessId, Cow<'a, Observation>),
    Step { now: Moment, stamp: Stamp },
    End {},
}
