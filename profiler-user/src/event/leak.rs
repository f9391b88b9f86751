//! Events that name code.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HolderKind, Process, Source, Tracking};
use crate::model::frame::{self, Language, NamedStack};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    /// The demangled name, or null if the binary has none for this code.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The binary or library, as the process names it.
    pub module: Option<String>,
    /// The offset in the module's file, in hex. With no module, the address. Null in a script.
    pub offset: Option<String>,
    pub runtime: Runtime,
    /// Present when the compiler inlined this function into the next frame's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
}

impl Frame {
    pub fn list(stack: &NamedStack) -> Vec<Self> {
        let convert = |frame: &frame::Frame| Self {
            function: frame.function.clone(),
            file: frame.file.clone(),
            line: frame.line,
            module: frame.module.clone(),
            offset: frame.language.is_none().then(|| format!("{:#x}", frame.offset)),
            runtime: frame.language.into(),
            inlined: frame.inlined,
        };
        stack.frames.iter().map(convert).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    #[default]
    Native,
    Ruby,
    Python,
    Perl,
    Go,
    Java,
    Php,
    Node,
}

impl From<Option<Language>> for Runtime {
    fn from(language: Option<Language>) -> Self {
        match language {
            None => Self::Native,
            Some(Language::Python) => Self::Python,
            Some(Language::Ruby) => Self::Ruby,
            Some(Language::Perl) => Self::Perl,
            Some(Language::Go) => Self::Go,
            Some(Language::Java) => Self::Java,
            Some(Language::Php) => Self::Php,
            Some(Language::Node) => Self::Node,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    #[serde(flatten)]
    pub process: Process,
    /// The time since the previous report.
    pub interval_ns: u64,
    /// The stack's id, the same on every host for one build. Null for the sum of the sites past
    /// `--top`, of memory whose stack was lost, and of an interpreter's pools.
    pub site: Option<String>,
    pub source: Source,
    /// For `malloc`, bytes asked for and not freed. For `mmap`, mapped bytes that are resident or
    /// swapped. For `fault`, bytes first touched here, whether or not they are still held. For
    /// `managed`, objects that have outlived collections. For `goroutine`, their stacks.
    pub live_bytes: u64,
    /// The blocks, mappings, pages, objects or goroutines behind `live_bytes`.
    pub live_count: u64,
    /// For `mmap`, the address space that is mapped, touched or not.
    pub reserved_bytes: Option<u64>,
    /// The slope of `live_bytes` over the window.
    pub growth_bytes_per_sec: Option<f64>,
    /// The innermost frame of the application, such as `add_entry (cache.c:41)`.
    pub location: Option<String>,
    /// Innermost frame first.
    pub stack: Vec<Frame>,
    /// Whether the outer end of the stack is missing.
    pub truncated: bool,
    #[serde(flatten)]
    pub tracking: Tracking,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeakState {
    #[default]
    Open,
    Cleared,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeakKind {
    /// A stack allocates heap blocks that are not freed.
    Heap,
    /// A stack maps memory, uses it, and does not unmap it.
    Mapping,
    /// Resident memory grows while live heap bytes do not.
    Fragmentation,
    /// Open files grow.
    Descriptor,
    /// A `go` statement starts goroutines that do not end.
    Goroutine,
    /// Memory grows, and the evidence singles out no stack.
    #[default]
    Unattributed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClearReason {
    /// Growth stopped, and the memory is still held.
    Stopped,
    /// Growth levelled off, as that of a cache does. The memory is still held, and is no leak.
    Bounded,
    /// What had piled up was given back, and the process went on.
    Released,
    /// A later leak explains the same growth better.
    Superseded,
    /// The process ended, or replaced its program. What it freed as it did so does not count.
    Exited,
}

/// A reason to call growth a leak of one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The growth of the process's size cannot be explained without this line.
    NeededBySize,
    /// Nor can that of the exact count of its blocks.
    NeededByCount,
    /// Probes have seen every block since the program began.
    SeenFromStart,
    /// Hardly any of the line's old blocks are freed, as a cache's would be.
    OldBlocksStay,
    /// Its rate holds over several windows.
    RateHolds,
    /// Its blocks outlive bursts of probes, with their content unchanged.
    SurvivesBursts,
    /// One container that it adds to keeps growing.
    ContainerGrows,
    /// What holds its memory grows from census to census.
    HolderGrows,
    /// The objects that watchpoints saw it make are still with that holder.
    ObjectsStay,
    /// No other line of the loaded code makes objects of that class, or none in the method that keeps them.
    OnlyConstruction,
    /// It grew in the same way in workers that have ended.
    SeenInEarlierWorkers,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Urgency {
    /// The limit is more than a week away.
    Low,
    /// It is within a week, or unknown.
    Medium,
    /// It is within an hour.
    High,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Leak {
    #[serde(flatten)]
    pub process: Process,
    /// The same in a leak's `open` and `cleared` events.
    pub leak_id: String,
    /// The same for one leak in all processes of a service, now and after a restart.
    pub finding_id: Option<String>,
    /// How many of them have it open, as of this event.
    pub processes: Option<u64>,
    pub state: LeakState,
    /// Why it cleared.
    pub reason: Option<ClearReason>,
    pub kind: LeakKind,
    /// From 0 to 1: how strong the evidence for its location is. Bursts and lost samples lower it.
    pub confidence: f64,
    /// Null for `descriptor`.
    pub growth_bytes_per_sec: Option<f64>,
    /// For `descriptor`, how fast open files grow.
    pub growth_fds_per_sec: Option<f64>,
    /// For `goroutine`, how fast they grow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth_goroutines_per_sec: Option<f64>,
    /// The span of time over which the growth was judged: the window, or longer where it needs that.
    pub span_ns: Option<u64>,
    /// What it has added since memtide saw it begin. Null for `descriptor`.
    pub leaked_bytes: Option<u64>,
    /// Its share of the process's growth, from 0 to 1, for a leak with a location.
    pub explained_share: Option<f64>,
    /// The process's anonymous, shared and swapped memory.
    pub unreclaimable_bytes: Option<u64>,
    /// The limit that the process meets first: its cgroup's, or else the host's memory.
    pub limit_bytes: Option<u64>,
    /// When the process's growth would reach that limit. Null for `descriptor`, and once cleared.
    pub seconds_to_limit: Option<f64>,
    /// By `seconds_to_limit`. Null once cleared.
    pub urgency: Option<Urgency>,
    /// The path of the process's executable.
    pub program: Option<String>,
    /// That executable's GNU build id, in hex, once the process has had its stacks taken.
    pub build_id: Option<String>,
    /// The outermost file of script in its stacks.
    pub script: Option<String>,
    /// The finding in one plain sentence.
    pub message: String,
    /// What to do about it. Null once cleared.
    pub next_step: Option<String>,
    /// Why its line is blamed.
    #[serde(default)]
    pub evidence: Vec<Evidence>,
    /// The request route to blame, where one is known.
    pub route: Option<String>,
    /// For `heap` and `mapping`, the guilty stack's id.
    pub site: Option<String>,
    /// For `heap` and `mapping`, the innermost frame of the application, or else the library's function
    /// that was called. For `goroutine`, the `go` statement.
    pub location: Option<String>,
    /// For those kinds, the innermost frame outside the allocator. It may be deep in a library.
    pub allocated_at: Option<String>,
    /// Where `location` is in a native extension, the script's line that calls it.
    pub called_from: Option<String>,
    /// The line that adds the objects to their container.
    pub kept_at: Option<String>,
    /// For `goroutine`, the line at which most of them wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_at: Option<String>,
    /// The class, type or package of what piles up.
    pub type_name: Option<String>,
    /// What holds it, with its container, such as `app.SESSIONS (dict, 48,211 entries, +160/s)`.
    pub holder: Option<String>,
    pub holder_kind: Option<HolderKind>,
    /// For `heap` and `mapping`, the guilty stack, innermost frame first. For `goroutine`, the stack that
    /// they wait in, and then the `go` statement.
    pub stack: Option<Vec<Frame>>,
    /// Whether the outer end of the stack is missing.
    pub truncated: bool,
    /// For the other kinds, the sites that grow fastest.
    pub suspects: Vec<SiteSummary>,
}

/// A site without its stack, which the `site` event with the same id has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteSummary {
    pub site: String,
    pub source: Source,
    pub location: Option<String>,
    pub live_bytes: u64,
    pub growth_bytes_per_sec: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Oom {
    #[serde(flatten)]
    pub process: Process,
    /// Its resident size when it was chosen.
    pub rss_bytes: Option<u64>,
    /// Its largest sites: heap blocks and mappings, or page faults where neither is known.
    pub sites: Vec<SiteSummary>,
}
