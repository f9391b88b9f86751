//! The evidence that the detector asks for.

use super::census::Holder;
use super::ids::{BlockId, ContainerId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wish {
    /// It holds until the next one, or until the process calls `exec`.
    Evidence(Tier),
    /// These survivors of bursts need not be watched any more.
    Unwatch(Vec<BlockId>),
    /// Whether every mapping must be seen, even where that costs the host more than it allows.
    Mappings(bool),
    /// One census.
    Census,
    /// Watchpoints, until the next wish for them.
    Watch(Option<Pile>),
}

/// Objects that pile up, in the terms of the last census.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pile {
    pub holder: Holder,
    pub type_name: String,
    pub container: Option<ContainerId>,
}

/// Each tier includes the ones before it, and costs the target more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tier {
    #[default]
    Sizes,
    /// Stacks at mappings and sampled page faults.
    Mappings,
    /// Heap probes, with this many bytes between samples. The fastest growth is served first.
    Blocks { sample_bytes: u64, bytes_per_sec: u64 },
}
