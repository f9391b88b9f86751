//! All that the detector ever learns. It is serialisable, so a run can be replayed.
//!
//! This is the format of `--record-evidence`: a change that an older file cannot be read with needs
//! a new version there. Nothing here may hold contents of a target's memory.

use std::ops::{AddAssign, Range};
use std::rc::Rc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::census::{Additions, Census};
use super::frame::NamedStack;
use super::ids::{BlockId, Moment, SiteId};
use super::process::Process;
use super::reading::Collections;
use super::settings::HeapMode;

/// A block is old from this share of a window. Those of one request in hand never are.
pub const OLD_AGE_WINDOWS: f64 = 0.25;

/// One fact about one process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// It comes first, and again after each change.
    Described(Rc<Description>),
    /// It comes after each change.
    Coverage(Coverage),
    /// Unreclaimable memory, with a managed heap counted by what is live in it. The process is judged
    /// in each step that has one.
    Size {
        bytes: u64,
        /// With all of that heap.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        whole_bytes: Option<u64>,
        open_files: Option<u64>,
    },
    Collections(Collections),
    /// Running totals of all calls, sampled or not.
    HeapCalls {
        at: Moment,
        allocations: u64,
        frees: u64,
        /// What the allocations asked for.
        #[serde(default)]
        bytes: Option<u64>,
    },
    /// What each site holds. `None` stands for the memory whose stack is unknown.
    Holdings {
        at: Moment,
        source: Source,
        sites: Vec<(Option<SiteId>, Holding)>,
    },
    /// For each site that starts goroutines, the stack that most of its recent ones wait in.
    Waits(Vec<(SiteId, SiteId)>),
    /// A site has all its names. Until then it cannot be blamed.
    Named {
        site: SiteId,
        stack: Rc<NamedStack>,
    },
    /// These sites hold nothing, and are named again if they come back.
    Forgotten(Vec<SiteId>),
    /// Heap probes have been detached, for now.
    BurstEnded {
        burst: Burst,
        /// Sampled blocks that were made in it, and have outlived it.
        born: Vec<Survivor>,
        /// Those of earlier bursts that it saw freed.
        freed: Vec<BlockId>,
        /// Those of earlier bursts whose content has changed, as it does when a block is reused.
        changed: Vec<BlockId>,
    },
    Census(Rc<Census>),
    Additions(Additions),
    Routes(RouteShares),
    Headroom(Headroom),
    Gap(Gap),
    /// It has replaced its program.
    Executed,
    /// It has ended, or left its targets.
    Ended {},
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub process: Process,
    pub heap: HeapMode,
    pub window: Duration,
    /// The path of its executable, once it has been looked at closely.
    #[serde(default)]
    pub program: Option<String>,
    /// That executable's GNU build id, once its stacks are taken.
    #[serde(default)]
    pub build_id: Option<String>,
    /// Whether it was forked, and runs its parent's program.
    #[serde(default)]
    pub is_worker: bool,
}

/// The nearest limit on a process's memory: its cgroup's, or else the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headroom {
    pub limit_bytes: u64,
    /// What can still be taken before it.
    pub free_bytes: u64,
}

/// What is watched in a process, and since when. A new start discards the evidence before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// Since when its mappings and faults are sampled.
    pub mappings_since: Option<Moment>,
    /// Whether that began with its program.
    pub has_every_mapping: bool,
    /// Since when its heap is probed, all the time or in bursts.
    pub heap_since: Option<Moment>,
    /// Since when no `free` has been missed.
    pub unbroken_since: Option<Moment>,
    /// The mean bytes between heap samples.
    #[serde(default)]
    pub sample_bytes: u64,
    /// Whether heap probes were in place before its program's first instruction, and never left.
    pub has_every_block: bool,
    pub is_unfit_for_probes: bool,
    /// Whether its runtime keeps a heap that no probed allocator sees, as Go's does.
    pub has_private_heap: bool,
    /// Whether that runtime also frees blocks in collections which memtide cannot see.
    #[serde(default)]
    pub has_unseen_collector: bool,
    /// Whether its stacks have an interpreter's frames.
    pub is_script: bool,
    /// Whether a wish for a census will be granted.
    #[serde(default)]
    pub takes_census: bool,
    /// Whether a wish for watchpoints may be.
    #[serde(default)]
    pub has_watchpoints: bool,
    /// Whether its containers' tables come from the interpreter's own allocator, which no probe sees.
    #[serde(default)]
    pub has_unprobed_tables: bool,
}

/// Evidence about a process is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// A mapping was made, released or left unmeasured unseen. The next holdings start afresh.
    Mappings,
    /// A stack, a block or a count of calls was lost.
    Samples,
}

/// The evidence for a site: heap blocks, mappings, sampled page faults, which prove nothing, objects in
/// Go's heap, or goroutines.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    Malloc,
    Mmap,
    Fault,
    Managed,
    Goroutine,
}

impl Source {
    pub const ALL: [Self; 5] =
        [Self::Malloc, Self::Mmap, Self::Fault, Self::Managed, Self::Goroutine];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// Blocks, mappings or pages.
    pub count: f64,
    /// The bytes asked for.
    pub size: f64,
    /// What they take of the process's memory: more by rounding, less by pages never touched.
    pub used: f64,
    /// The bytes of its blocks that were freed when old, since heap probes came.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub expired: f64,
    /// The samples behind it, where their spacing is not `Coverage::sample_bytes`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub samples: f64,
}

fn is_zero(figure: &f64) -> bool {
    *figure == 0.0
}

impl Holding {
    /// The figure that events call `live_bytes`.
    pub fn live(&self, source: Source) -> f64 {
        if source == Source::Malloc { self.size } else { self.used }
    }

    pub const fn new(count: f64, size: f64, used: f64) -> Self {
        Self { count, size, used, expired: 0.0, samples: 0.0 }
    }

    pub fn times(self, factor: f64) -> Self {
        Self::new(self.count * factor, self.size * factor, self.used * factor)
    }

    /// Drops digits that say nothing, and would be most of a recording.
    pub fn rounded(self) -> Self {
        let count = (self.count * 1e3).round() / 1e3;
        Self {
            count,
            size: self.size.round(),
            used: self.used.round(),
            expired: self.expired.round(),
            samples: self.samples.round(),
        }
    }
}

impl AddAssign for Holding {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.size += other.size;
        self.used += other.used;
        self.expired += other.expired;
        self.samples += other.samples;
    }
}

impl<'a> std::iter::Sum<&'a Self> for Holding {
    fn sum<I: Iterator<Item = &'a Self>>(holdings: I) -> Self {
        let mut sum = Self::default();
        holdings.for_each(|holding| sum += *holding);
        sum
    }
}

/// One stretch of time under heap probes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Burst {
    pub span: Range<Moment>,
    pub cost: Duration,
    /// The CPU time that the process used meanwhile, the cost included.
    pub cpu: Option<Duration>,
    /// Allocations less frees, of all sites.
    pub net_blocks: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survivor {
    pub block: BlockId,
    pub site: SiteId,
    /// What it stands for.
    pub weight: Holding,
    /// Equal for blocks that begin alike. It is hashed with a key that is never stored, so it tells
    /// nothing of their content. `None` if the block could not be read.
    pub fingerprint: Option<u64>,
}

/// Which requests made what a process holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RouteShares {
    /// Each site's live bytes, by route. `None` stands for those made outside any request.
    pub blocks: Vec<(SiteId, Option<String>, f64)>,
    /// The route that has left most descriptors open, and how many.
    pub descriptors: Option<(String, u64)>,
}
