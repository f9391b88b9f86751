//! What is read from the kernel's maps and from `/proc`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ids::{Address, Image, Moment, ProcessId};
use super::trace::{Outcome, Times};

pub const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub anon: u64,
    pub file: u64,
    pub shmem: u64,
    pub swap: u64,
    pub address_space: u64,
}

impl Sizes {
    pub fn resident(&self) -> u64 {
        self.anon + self.file + self.shmem
    }

    /// The memory that a leak adds to: all that has no file to go back to.
    pub fn unreclaimable(&self) -> u64 {
        self.anon + self.shmem + self.swap
    }
}

/// Totals since a process began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub minor_faults: u64,
    pub major_faults: u64,
    pub user_ns: u64,
    pub system_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    pub sizes: Sizes,
    pub peak_resident: u64,
    pub usage: Usage,
    pub threads: u64,
    pub open_fds: Option<u64>,
}

/// The sizes that take a walk of the page tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharing {
    pub proportional: u64,
    pub private: u64,
    /// Given back with `MADV_FREE`. It stays resident until the kernel needs it.
    pub lazily_freed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CgroupMemory {
    pub usage: u64,
    pub unreclaimable: u64,
    pub limit: Option<u64>,
}

/// What the probes counted for one process over some time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    pub calls: BTreeMap<Cow<'static, str>, CallTally>,
    /// The traced calls that came too fast to be reported one by one.
    pub unlisted: BTreeMap<Outcome, Times>,
    pub mapped: MappedBytes,
    pub heap: HeapCalls,
    pub unhooked: Unhooked,
}

/// For how much of some time the hook on syscalls was off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unhooked {
    pub missed: Duration,
    pub of: Duration,
}

impl Unhooked {
    /// The share that it was on for, unless that was all.
    pub fn coverage(self) -> Option<f64> {
        let share = || (1.0 - self.missed.div_duration_f64(self.of)).max(0.0);
        (!self.missed.is_zero()).then(|| (share() * 1e3).floor() / 1e3)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MappedBytes {
    pub mmap: u64,
    pub munmap: u64,
    pub brk: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapCalls {
    pub mallocs: u64,
    pub malloc_bytes: u64,
    pub frees: u64,
    pub probe_cost_ns: u64,
}

impl std::ops::AddAssign for HeapCalls {
    fn add_assign(&mut self, more: Self) {
        self.mallocs += more.mallocs;
        self.malloc_bytes = self.malloc_bytes.saturating_add(more.malloc_bytes);
        self.frees += more.frees;
        self.probe_cost_ns += more.probe_cost_ns;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallTally {
    pub count: u64,
    pub errnos: BTreeMap<Cow<'static, str>, u64>,
    pub total_ns: u64,
    pub idle_ns: u64,
    pub max_ns: u64,
    /// By each bucket's upper limit.
    pub buckets: BTreeMap<u64, u64>,
}

/// A sampled heap block that the probes have not seen freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub process: ProcessId,
    pub image: Image,
    pub address: Address,
    pub size: u64,
    pub born: Moment,
    /// The mean bytes between samples when it was drawn.
    pub sample_bytes: u64,
}

/// Running totals of what the probes and their reader had to leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub stacks: u64,
    pub records: u64,
    /// Firings that the kernel skipped, because the same probe was running on that CPU.
    pub skipped: u64,
    pub blocks: u64,
    /// Processes, threads, counters and cgroups that their maps had no room for.
    pub entries: u64,
}

impl Losses {
    pub fn samples(&self) -> u64 {
        self.stacks + self.records + self.skipped
    }

    pub fn overflows(&self) -> u64 {
        self.blocks + self.entries
    }
}

/// One process's part of the losses, since its mappings came to be sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnLosses {
    pub records: u64,
    pub samples: u64,
}

/// A garbage collector's running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collections {
    pub count: u64,
    pub time: Option<Duration>,
    /// Those that would have freed any garbage that memtide saw made.
    pub thorough: u64,
    /// Whether a collection frees its garbage bit by bit, up to the next one.
    pub sweeps_lazily: bool,
    /// The objects that the next collection will look at.
    pub young_objects: Option<u64>,
    pub old_object_bytes: Option<u64>,
    /// For a runtime whose resident size says little, since it sizes its heap as it likes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heap: Option<ManagedSize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedSize {
    /// What the last collection left. Zero before the first.
    pub live_bytes: u64,
    /// The stacks that the runtime keeps among its heap's pages.
    pub stack_bytes: u64,
    pub limit_bytes: Option<u64>,
    /// What its objects own outside it, which their collection frees too.
    #[serde(default)]
    pub buffer_bytes: u64,
    /// Whether `live_bytes` may include garbage that only a fuller collection frees.
    pub has_old_garbage: bool,
}
