//! Events about memtide itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Process;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    /// memtide's version.
    pub version: String,
    /// The kernel's release.
    pub kernel: String,
    pub settings: StartSettings,
}

/// The settings in force, after defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StartSettings {
    /// Each target in words, such as `pid 4021` or `unit nginx.service`.
    pub targets: Vec<String>,
    pub interval_ns: u64,
    pub window_ns: u64,
    pub duration_ns: Option<u64>,
    /// `timed`, `counts`, `auto` or `off`.
    pub syscalls: String,
    /// `auto`, `on` or `off`.
    pub heap: String,
    /// Null when `--heap auto` fits it to each process.
    pub sample_bytes: Option<u64>,
    pub budget_percent: f64,
    pub host_budget_percent: f64,
    pub top: u64,
    /// Whether `--requests` is on.
    pub requests: Option<bool>,
    /// Whether `--compact` is on.
    pub compact: Option<bool>,
}

/// Has the fields of a process only when it is about one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    #[serde(flatten)]
    pub process: Option<Process>,
    /// A fixed word for scripts: `no_allocator`, `unknown_interpreter`, `unknown_protocol`,
    /// `unknown_runtime`, `unexplained_growth`, `waiting_for_budget`, `no_census`,
    /// `census_stopped`, `no_watchpoints`, `swapped_out`, `probe_failed`, `symbols_failed`,
    /// `map_full`, `samples_lost`, `output_failed`, `output_recovered`, `output_rejected`,
    /// `evidence_stopped`, `config_reloaded`, `config_rejected` or `restart_needed`.
    pub code: String,
    /// The cause and the remedy.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    /// The time that the counts cover.
    pub interval_ns: u64,
    /// memtide's own resident memory.
    pub rss_bytes: Option<u64>,
    /// memtide's own CPU time in user space.
    pub cpu_user_ns: Option<u64>,
    /// memtide's own CPU time in the kernel.
    pub cpu_system_ns: Option<u64>,
    /// memtide's own open files.
    pub open_fds: Option<u64>,
    /// Kernel memory in memtide's maps.
    pub map_bytes: Option<u64>,
    /// An estimate of what heap probes added to all targets, in percent of one CPU.
    pub probe_cost_percent: f64,
    /// How many processes are followed.
    pub processes: u64,
    /// How many of them had heap probes in this interval.
    pub probed_processes: u64,
    /// Stacks and other records that the probes could not hand over.
    pub lost_samples: u64,
    /// Calls, blocks, threads, processes, mappings and connections that did not fit in a map.
    pub map_overflows: u64,
    /// Events that an output dropped or its receiver rejected, summed over the outputs.
    pub dropped_events: u64,
}
