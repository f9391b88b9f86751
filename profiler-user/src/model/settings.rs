//! What the user asked for, after defaults and checks.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::container::ContainerNames;
use super::ids::Pid;
use super::process::{Label, Process};
use super::trace::Tracing;

/// The kernel marks a process with one bit for each target that covers it.
pub const MAX_TARGETS: usize = 64;
pub const WINDOW_LIMITS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_hours(7 * 24);
/// The default for `--heap on`. docs/benchmarks.md shows the cost and the error around it.
pub const DEFAULT_SAMPLE_BYTES: u64 = 8192;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub targets: Vec<Target>,
    /// What applies to a target that has no settings of its own.
    pub policy: Arc<Policy>,
    /// If set, only this process takes its target's settings, and its descendants take those.
    pub alone: Option<Pid>,
    pub exclusions: Arc<Exclusions>,
    pub interval: Duration,
    pub window: Duration,
    pub duration: Option<Duration>,
    pub syscalls: SyscallMode,
    pub profile: Profiling,
    pub trace: Tracing,
    pub requests: bool,
    /// Globs. If there are any, only the routes that match one are reported.
    pub routes: Vec<String>,
    pub ruby_objects: bool,
    pub compact: bool,
    pub host_budget_percent: f64,
    pub capacity: Capacity,
    /// Whether to ask the servers in `DEBUGINFOD_URLS` for missing debug files.
    pub debuginfod: bool,
    /// Where to record the detector's input.
    pub evidence_file: Option<PathBuf>,
    /// What events call the host, in place of its own name.
    pub host_name: Option<String>,
    pub experiment: Experiment,
}

impl Settings {
    /// Requests, traces and a profile of syscalls need to see every call.
    pub fn may_slice_syscalls(&self) -> bool {
        let needs_all = self.requests || self.profile.syscalls || self.trace.is_on();
        self.syscalls == SyscallMode::Auto && !needs_all
    }

    /// Whether every process has stacks taken, whatever its memory does.
    pub fn takes_all_stacks(&self) -> bool {
        self.profile.is_on() || self.trace.is_on()
    }

    pub fn has_unbudgeted_probes(&self) -> bool {
        let mut policies = self.targets.iter().map(|target| &target.policy).chain([&self.policy]);
        self.takes_all_stacks() || self.requests || policies.any(|it| it.heap == HeapMode::On)
    }

    /// As much of `wanted` as can be used without a restart.
    pub fn reloaded(&self, wanted: &Self) -> Self {
        Self {
            syscalls: self.syscalls,
            profile: self.profile,
            trace: self.trace.clone(),
            requests: self.requests,
            routes: self.routes.clone(),
            ruby_objects: self.ruby_objects,
            capacity: self.capacity,
            debuginfod: self.debuginfod,
            evidence_file: self.evidence_file.clone(),
            host_name: self.host_name.clone(),
            ..wanted.clone()
        }
    }
}

/// Processes to leave out, whichever target covers them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exclusions {
    pub units: Vec<WildMatch>,
    pub comms: Vec<WildMatch>,
}

impl Exclusions {
    pub fn cover(&self, process: &Process) -> bool {
        self.comms.iter().any(|glob| glob.matches(&process.comm))
            || process.unit.as_deref().is_some_and(|unit| self.cover_unit(unit))
    }

    /// As for `systemctl`, a service may be named without its ending.
    pub fn cover_unit(&self, unit: &str) -> bool {
        let short = unit.strip_suffix(".service").unwrap_or(unit);
        self.units.iter().any(|glob| glob.matches(unit) || glob.matches(short))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Profiling {
    pub cpu: bool,
    pub syscalls: bool,
}

impl Profiling {
    pub fn is_on(self) -> bool {
        self.cpu || self.syscalls
    }
}

/// Switches that let benchmarks and tests take paths that this host would not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Experiment {
    /// Probe each allocator function at its first byte, instead of where the kernel emulates.
    pub first_byte: bool,
    /// Attach programs that return at once, to measure what the hooks alone cost.
    pub empty_probes: bool,
    /// Leave out interpreter frames, to measure what they cost.
    pub native_frames: bool,
    /// Use this kind of uprobe, instead of the best that the kernel has.
    pub uprobes: Option<UprobeKind>,
}

/// The kernel's ways to attach a uprobe, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum UprobeKind {
    /// A perf event for each probe: slow to detach
    Perf,
    /// One link for many probes (Linux 6.6)
    Multi,
    /// The same, and skips the return probe for calls that are not sampled (Linux 6.13)
    Session,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub selector: Selector,
    pub policy: Arc<Policy>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Pids(Vec<u32>),
    Cgroup(PathBuf),
    Unit(String),
    Container(String),
    Pods(PodGlobs),
    Comm(String),
    All,
}

/// The pods that match both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodGlobs {
    pub namespace: String,
    pub pod: String,
}

impl PodGlobs {
    /// Each pod's glob in each namespace. An empty list stands for all, unless both are empty.
    pub fn combine(namespaces: &[String], pods: &[String]) -> Vec<Self> {
        let all = ["*".to_owned()];
        let (namespaces, pods) = match (namespaces, pods) {
            ([], []) => return Vec::new(),
            ([], pods) => (&all[..], pods),
            (namespaces, []) => (namespaces, &all[..]),
            both => both,
        };
        let pair = |namespace: &String, pod: &String| Self {
            namespace: namespace.clone(),
            pod: pod.clone(),
        };
        namespaces.iter().flat_map(|it| pods.iter().map(move |pod| pair(it, pod))).collect()
    }

    pub fn cover(&self, names: &ContainerNames) -> bool {
        let matches = |glob: &str, name: &Option<String>| {
            name.as_ref().is_some_and(|name| WildMatch::new(glob).matches(name))
        };
        matches(&self.namespace, &names.namespace) && matches(&self.pod, &names.pod)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pids(pids) => {
                let pids: Vec<String> = pids.iter().map(u32::to_string).collect();
                write!(f, "pid {}", pids.join(","))
            }
            Self::Cgroup(path) => write!(f, "cgroup {}", path.display()),
            Self::Unit(name) => write!(f, "unit {name}"),
            Self::Container(id) => write!(f, "container {id}"),
            Self::Pods(PodGlobs { namespace, pod }) => write!(f, "pod {namespace}/{pod}"),
            Self::Comm(name) => write!(f, "comm {name}"),
            Self::All => write!(f, "all"),
        }
    }
}

/// The settings that can differ between targets. A process takes those of its first target.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub heap: HeapMode,
    /// `None` leaves the choice to memtide.
    pub sample_bytes: Option<u64>,
    pub budget_percent: f64,
    pub top: usize,
    pub labels: Vec<Label>,
}

/// The sizes of the kernel's maps. They take memory for what they hold, not for these limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub processes: u32,
    pub blocks: u32,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { processes: 32_768, blocks: 524_288 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SyscallMode {
    /// Counts, errors and latency
    Timed,
    /// Counts and errors
    Counts,
    /// Counts and errors, estimated from short slices while they would cost 1% of the host's CPUs
    Auto,
    /// Only the calls that map memory are followed
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeapMode {
    /// Probe a process while it grows, within the budget
    Auto,
    /// Probe all the time, whatever it costs
    On,
    /// Never probe the allocator
    Off,
}
