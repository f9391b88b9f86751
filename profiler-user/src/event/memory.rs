//! Events about the size of processes and cgroups.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ContainerNames, Label, Process};

/// What memory did over the window. It is `unknown` until a whole window has been seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Unknown,
    Stable,
    Growing,
    Shrinking,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Memory {
    #[serde(flatten)]
    pub process: Process,
    /// The time that the counts cover.
    pub interval_ns: u64,
    /// Resident memory. At exit, sizes are null if the kernel had already dropped them.
    pub rss_bytes: Option<u64>,
    /// Resident anonymous memory.
    pub anon_bytes: Option<u64>,
    /// Resident pages of files.
    pub file_bytes: Option<u64>,
    /// Resident shared memory.
    pub shmem_bytes: Option<u64>,
    /// Anonymous memory that is swapped out.
    pub swap_bytes: Option<u64>,
    /// Address space, touched or not.
    pub virtual_bytes: Option<u64>,
    /// The highest resident size since the last `exec`.
    pub peak_rss_bytes: Option<u64>,
    /// Resident memory, with each shared page divided among its users. Refreshed a few times a window.
    pub pss_bytes: Option<u64>,
    /// Resident memory that no other process shares. Refreshed a few times a window.
    pub private_bytes: Option<u64>,
    /// For a runtime that manages its heap, what its last collection left there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_live_bytes: Option<u64>,
    /// The slope of anonymous, shared and swapped memory over the window. A managed heap counts by
    /// what is live in it.
    pub growth_bytes_per_sec: Option<f64>,
    pub verdict: Verdict,
    /// Bytes mapped by `mmap`, and gained by `mremap`.
    pub mmap_bytes: u64,
    /// Bytes unmapped by `munmap`, and given up by `mremap`.
    pub munmap_bytes: u64,
    /// How far the program break moved.
    pub brk_bytes: i64,
    /// As in `syscalls`. Where it is present, `mmap_bytes` and `munmap_bytes` are estimates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syscall_coverage: Option<f64>,
    pub minor_faults: Option<u64>,
    pub major_faults: Option<u64>,
    pub cpu_user_ns: Option<u64>,
    pub cpu_system_ns: Option<u64>,
    pub threads: Option<u64>,
    pub open_fds: Option<u64>,
    /// Allocations seen while probed. A `realloc` counts as one, and as one free.
    pub malloc_count: Option<u64>,
    /// The bytes that those allocations asked for.
    pub malloc_bytes: Option<u64>,
    /// Frees seen while probed, other than of null.
    pub free_count: Option<u64>,
    /// Bytes asked for since `tracked_since` and not freed.
    pub heap_live_bytes: Option<u64>,
    /// The same blocks, with the allocator's headers and rounding.
    pub heap_footprint_bytes: Option<u64>,
    #[serde(flatten)]
    pub tracking: Tracking,
}

/// How far the figures of an event can be trusted. All null with no probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tracking {
    /// Whether live figures are scaled up from samples.
    pub estimated: Option<bool>,
    /// The share of the interval that was probed, from 0 to 1.
    pub heap_coverage: Option<f64>,
    /// When the live figures start, in RFC 3339, UTC.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub tracked_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cgroup {
    /// The cgroup's path in its hierarchy.
    pub cgroup: String,
    /// Its systemd unit.
    pub unit: Option<String>,
    /// Its container's id.
    pub container: Option<String>,
    #[serde(flatten)]
    pub names: ContainerNames,
    /// The labels that the configuration gives this target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
    /// The time since the previous report.
    pub interval_ns: u64,
    /// How many processes are in it or below it.
    pub processes: u64,
    /// All memory charged to it, page cache included. Null without a memory controller.
    pub usage_bytes: Option<u64>,
    /// What the kernel cannot simply drop. Without a memory controller, the sum over its processes.
    pub unreclaimable_bytes: Option<u64>,
    /// The tightest memory limit of it and its ancestors.
    pub limit_bytes: Option<u64>,
    /// The slope of unreclaimable memory over the window.
    pub growth_bytes_per_sec: Option<f64>,
    pub verdict: Verdict,
    /// When unreclaimable memory would reach the limit at this rate. Null unless it is rising.
    pub seconds_to_limit: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    #[serde(flatten)]
    pub process: Process,
    /// Its exit status, or null if a signal ended it.
    pub exit_code: Option<i32>,
    /// The name of the signal that ended it, such as `SIGKILL`.
    pub signal: Option<String>,
    /// The highest resident size since the last `exec`.
    pub peak_rss_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exits {
    /// The program's name. `(other)` sums those past the limit.
    pub comm: String,
    pub unit: Option<String>,
    pub container: Option<String>,
    #[serde(flatten)]
    pub names: ContainerNames,
    /// The labels that the configuration gives their target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
    /// The time in which they ended.
    pub interval_ns: u64,
    pub count: u64,
    /// Those that exited with a status other than 0.
    pub failed: u64,
    /// Those that a signal ended.
    pub signalled: u64,
    /// The highest of any.
    pub peak_rss_bytes: Option<u64>,
    pub cpu_user_ns: Option<u64>,
    pub cpu_system_ns: Option<u64>,
    /// The most frequent first. `other` sums the rarest.
    pub syscalls: Vec<SyscallCount>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyscallCount {
    pub name: String,
    pub count: u64,
    pub errors: u64,
}
