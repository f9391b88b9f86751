//! The public events. Their names and types are a promise to users: add, never rename or drop.
//!
//! Doc comments here become the descriptions in `memtide schema`.

mod daemon;
mod inspect;
mod leak;
mod line;
mod memory;
mod merge;
mod request;
mod runtime;
mod syscalls;

pub use daemon::*;
pub use inspect::*;
pub use leak::*;
pub use line::{Line, Stamper};
pub use memory::*;
pub use request::*;
pub use runtime::*;
pub use syscalls::*;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::model::container::ContainerNames;
pub use crate::model::observation::Source;
pub use crate::model::process::{Label, Process};

pub const SCHEMA_VERSION: u32 = 1;

/// One line of memtide's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "memtide event")]
pub struct Event {
    /// The version of this schema.
    pub schema: u32,
    /// When the event was made, in RFC 3339, UTC.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// The host's name, or what `--host-name` gives.
    pub host: String,
    /// A random id, new each time memtide starts.
    pub run: String,
    /// Counts the events of a run from 0, so that a gap is a loss.
    pub seq: u64,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    /// Sent once, when the probes for the present targets are live.
    Start(Start),
    /// A process's memory: each interval, and at exit. One with no change may be silent for a window.
    Memory(Memory),
    /// A process's syscalls: each interval with calls, and at exit.
    Syscalls(Syscalls),
    /// Syscalls that `--trace` selects, summed by errno, subject and stack: each interval, and at exit.
    Call(Traced),
    /// The totals of a cgroup, unit or container target: each interval.
    Cgroup(Cgroup),
    /// A stack that holds memory: each interval, and at exit.
    Site(Site),
    /// A verdict that opens or clears.
    Leak(Leak),
    /// A process ended.
    Exit(Exit),
    /// With `--compact`, the short-lived processes of one program in one service: each window.
    Exits(Exits),
    /// The kernel chose a process to kill for want of memory.
    Oom(Oom),
    /// One request, with `--requests`: each interval, the latest and the heaviest that ended in it.
    Request(Request),
    /// A route's requests in one process, with `--requests`: each interval, and at exit.
    Route(Route),
    /// A runtime's garbage collections: each interval with any.
    Gc(Gc),
    /// A sampled stack: each interval, with `--profile`.
    Profile(Profile),
    /// The objects of one type, at the end of `inspect`.
    Census(Census),
    /// What holds the blocks of one site, or the objects of one type, at the end of `inspect`.
    Holder(Holder),
    /// Something is skipped or degraded.
    Notice(Notice),
    /// memtide's own cost and losses: each interval, and last of all.
    Health(Health),
}

impl Body {
    /// The value of the `type` field.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Start(_) => "start",
            Self::Memory(_) => "memory",
            Self::Syscalls(_) => "syscalls",
            Self::Call(_) => "call",
            Self::Cgroup(_) => "cgroup",
            Self::Site(_) => "site",
            Self::Leak(_) => "leak",
            Self::Exit(_) => "exit",
            Self::Exits(_) => "exits",
            Self::Oom(_) => "oom",
            Self::Request(_) => "request",
            Self::Route(_) => "route",
            Self::Gc(_) => "gc",
            Self::Profile(_) => "profile",
            Self::Census(_) => "census",
            Self::Holder(_) => "holder",
            Self::Notice(_) => "notice",
            Self::Health(_) => "health",
        }
    }

    pub fn process(&self) -> Option<&Process> {
        match self {
            Self::Memory(Memory { process, .. })
            | Self::Syscalls(Syscalls { process, .. })
            | Self::Call(Traced { process, .. })
            | Self::Site(Site { process, .. })
            | Self::Leak(Leak { process, .. })
            | Self::Exit(Exit { process, .. })
            | Self::Request(Request { process, .. })
            | Self::Route(Route { process, .. })
            | Self::Gc(Gc { process, .. })
            | Self::Profile(Profile { process, .. })
            | Self::Census(Census { process, .. })
            | Self::Holder(Holder { process, .. })
            | Self::Oom(Oom { process, .. }) => Some(process),
            Self::Notice(notice) => notice.process.as_ref(),
            Self::Start(_) | Self::Cgroup(_) | Self::Exits(_) | Self::Health(_) => None,
        }
    }
}

/// The JSON Schema that every line satisfies.
pub fn schema() -> schemars::Schema {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    settings.into_generator().into_root_schema_for::<Event>()
}
