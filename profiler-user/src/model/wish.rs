//! The evidence that the detector asks for.

use super::ids::BlockId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wish {
    /// It holds until the next one, or until the process calls `exec`.
    Evidence(Tier),
    /// These survivors of bursts need not be watched any more.
    Unwatch(Vec<BlockId>),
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
