//! The flags of `watch`, `run`, `top` and `inspect`. Each is a key of the configuration file too.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};

use super::values;
use crate::model::settings::{HeapMode, PodGlobs, Selector, SyscallMode, UprobeKind};
use crate::model::trace::Selection;
use crate::sink::{Destination, JournalEvents};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Targets (repeatable; memtide follows their union)")]
pub struct TargetArgs {
    /// A process, its threads, and its present and future descendants
    #[arg(long, value_name = "PID[,PID]", value_delimiter = ',', value_parser = values::pid)]
    pub pid: Vec<u32>,
    /// Everything in or below a cgroup, now and later
    #[arg(long, value_name = "PATH")]
    pub cgroup: Vec<PathBuf>,
    /// A systemd unit, across restarts
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    pub unit: Vec<String>,
    /// A container, by its id, the start of that, or its name in Docker or Podman
    #[arg(long, value_name = "ID", value_parser = values::name)]
    pub container: Vec<String>,
    /// The Kubernetes pods on this node in the namespaces that match, now and later
    #[arg(long, value_name = "GLOB", value_parser = values::kubernetes_glob)]
    pub namespace: Vec<String>,
    /// The pods whose names match, such as 'web-*'. With --namespace, only those in it
    #[arg(long, value_name = "GLOB", value_parser = values::kubernetes_glob)]
    pub pod: Vec<String>,
    /// Processes of this name and their descendants, now and later
    #[arg(long, value_name = "NAME", value_parser = values::comm)]
    pub comm: Vec<String>,
    /// Every user process but memtide
    #[arg(long)]
    pub all: bool,
}

impl TargetArgs {
    pub fn selectors(&self) -> Vec<Selector> {
        let mut pids = self.pid.clone();
        pids.sort_unstable();
        pids.dedup();
        ((!pids.is_empty()).then_some(Selector::Pids(pids)).into_iter())
            .chain(self.cgroup.iter().cloned().map(Selector::Cgroup))
            .chain(self.unit.iter().cloned().map(Selector::Unit))
            .chain(self.container.iter().cloned().map(Selector::Container))
            .chain(PodGlobs::combine(&self.namespace, &self.pod).into_iter().map(Selector::Pods))
            .chain(self.comm.iter().cloned().map(Selector::Comm))
            .chain(self.all.then_some(Selector::All))
            .collect()
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Options")]
pub struct Options {
    /// Read settings from a TOML file, and again on SIGHUP. A flag wins over the file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Leave out the processes of the units that match, such as 'postgresql*'. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = values::name)]
    pub exclude_unit: Vec<String>,
    /// Leave out the processes whose names match. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = values::comm_glob)]
    pub exclude_comm: Vec<String>,
    /// Time between reports [default: 10s; 1s for run and top]
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    pub interval: Option<Duration>,
    /// Span of rolling rates and verdicts [default: 5m; 30s for run and top]
    #[arg(long, value_name = "TIME", value_parser = values::window)]
    pub window: Option<Duration>,
    /// Stop after this long [default: never; 30s for inspect]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub duration: Option<Duration>,
    /// What to record of syscalls [default: timed]
    #[arg(long, value_name = "MODE")]
    pub syscalls: Option<SyscallMode>,
    /// Find HTTP/1.x requests, and report what they and their routes cost
    #[arg(long)]
    pub requests: bool,
    /// Report only the routes that match, such as '/api/*'. Repeatable; implies --requests
    #[arg(long, value_name = "GLOB")]
    pub route: Vec<String>,
    /// Count the Ruby objects that each request makes, while it has heap probes. Implies --requests
    #[arg(long)]
    pub ruby_objects: bool,
    /// Sample the stacks that spend CPU time, or that make syscalls. Repeatable
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub profile: Vec<Profile>,
    /// Report these syscalls with their paths, peers and lines: errors, slow=TIME, a name such as
    /// openat, or a class: %file, %network, %desc, %process, %memory, %signal, %all. Repeatable
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = values::selection)]
    pub trace: Vec<Selection>,
    #[command(flatten)]
    pub policy: PolicyArgs,
    /// The most that `--heap auto` adds to all processes, in percent of one CPU [default: 20]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub host_budget: Option<f64>,
    /// How many processes the kernel's maps can hold [default: 32768]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 22))]
    pub max_processes: Option<u32>,
    /// How many sampled heap blocks they can hold [default: 524288]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 26))]
    pub max_blocks: Option<u32>,
    /// Ask the servers in DEBUGINFOD_URLS for missing debug files
    #[arg(long)]
    pub debuginfod: bool,
    /// Append all that verdicts rest on to a file, for `memtide replay`
    #[arg(long, value_name = "FILE")]
    pub record_evidence: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub experiment_first_byte: bool,
    #[arg(long, hide = true)]
    pub experiment_empty_probes: bool,
    #[arg(long, hide = true)]
    pub experiment_native_frames: bool,
    #[arg(long, hide = true)]
    pub experiment_uprobes: Option<UprobeKind>,
    #[command(flatten)]
    pub outputs: OutputArgs,
}

// The settings that a `[[target]]` table can have for itself.
#[derive(Args, Clone, Debug, Default)]
pub struct PolicyArgs {
    /// When to probe the allocator [default: auto; on for run and inspect]
    #[arg(long, value_name = "MODE")]
    pub heap: Option<HeapMode>,
    /// Mean bytes between heap samples; 1 tracks every block [default: 8k with --heap on]
    #[arg(long, value_name = "SIZE", value_parser = values::sample_bytes)]
    pub sample_bytes: Option<u64>,
    /// The most that `--heap auto` adds to a process, in percent of one CPU [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub budget: Option<f64>,
    /// Sites for each process and source in a report, and requests for each way of being heavy [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pub top: Option<u32>,
    /// A label for the targets' events and metrics. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::label)]
    pub label: Vec<(String, String)>,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Outputs")]
pub struct OutputArgs {
    /// -, a file, tcp://HOST:PORT, tls://HOST:PORT, otlp://HOST:PORT, otlps://HOST:PORT, unix://PATH,
    /// journald or sqlite://PATH. Repeatable
    /// [default: - for watch and inspect; none for run and top]
    #[arg(long, value_name = "DEST")]
    pub output: Vec<Destination>,
    /// For tls:// and otlps://, trust the authorities in this PEM file [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// A client certificate for them, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// For a whole host: report an unchanged process once a window, sum short-lived ones by program,
    /// and thin a SQLite store's reports to one an hour after a day
    #[arg(long)]
    pub compact: bool,
    /// What events call this host, such as its Kubernetes node's name [default: its own name]
    #[arg(long, value_name = "NAME", value_parser = values::host_name)]
    pub host_name: Option<String>,
    /// The form of standard output [default: auto]
    #[arg(long)]
    pub format: Option<Format>,
    /// Serve /metrics and /healthz. A bare port binds loopback
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    pub listen: Option<SocketAddr>,
    /// How much may wait for a slow output before reports are dropped [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::queue_bytes)]
    pub queue_bytes: Option<u64>,
    /// Which events go to the journal [default: all]
    #[arg(long, value_name = "WHICH")]
    pub journal_events: Option<JournalEvents>,
    /// How long a SQLite store keeps events [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub retain_age: Option<Duration>,
    /// How long it keeps `start`, `leak` and `oom` events, if that is longer
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub retain_findings: Option<Duration>,
    /// How large a SQLite store may grow [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = values::retain_bytes)]
    pub retain_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Text on a terminal, JSON otherwise
    Auto,
    /// One JSON object a line
    Json,
    /// For people
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Profile {
    /// 99 samples a second on each CPU
    Cpu,
    /// About 100 samples a second in each process
    Syscalls,
}
