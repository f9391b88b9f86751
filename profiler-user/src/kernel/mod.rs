//! The daemon's side of the probes: load, attach, and drain into readings. Only this uses aya.

mod attachments;
mod decode;
mod inbox;
mod object;
mod offsets;
pub mod prices;
mod profiling;
mod reader;
mod return_probes;
mod ring;
mod scope;
mod signals;
mod sys;
mod syscall_hook;
mod syscall_rules;
mod tallies;
mod traced;
mod uprobes;
mod watchpoints;
mod x86_64;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use aya::programs::RawTracePoint;
use aya::programs::raw_trace_point::RawTracePointLink;
use profiler_common::{Loss, ProfilePlan, ScriptPlan, SuspectPlan, hearing};
use rustix::event::{PollFd, PollFlags, poll};

pub use attachments::{Attachments, Check, Detachment, Listener, Progress, cpu_time};
pub use inbox::Inbox;
pub use offsets::BTF_PATH;
pub use signals::{Cause, Signal, Signals};
pub use syscall_hook::{HookStatus, SyscallHook};
pub use uprobes::Uprobes;
pub use watchpoints::{WatchTerms, Watchpoint, Watchpoints};
pub use x86_64::syscall_names;

use self::object::Object;
use self::reader::Reader;
use self::sys::Table;
use self::tallies::Tallies;
use crate::model::ids::{Image, Pid, ProcessId};
use crate::model::plan::{Adoption, ReturnProbes, Scope};
use crate::model::reading::{Activity, Block, Losses, OwnLosses};
use crate::model::record::Record;
use crate::model::settings::{Settings, UprobeKind};

/// The loaded probes. Nothing is pinned: they all go when memtide does, however it ends.
pub struct Kernel {
    pub hook_status: Arc<HookStatus>,
    /// For `control` to take, if syscalls may be counted in slices.
    pub syscall_hook: Option<SyscallHook>,
    object: Arc<Object>,
    inbox: Arc<Inbox>,
    reader: Arc<Reader>,
    tallies: Tallies,
    losses: Table<u32, u64>,
    suspect_plans: Table<u32, SuspectPlan>,
    suspects: HashSet<ProcessId>,
    scripts: Table<u32, ScriptPlan>,
    profiles: Table<u32, ProfilePlan>,
    servers: Table<u32, u32>,
    /// It adds to every page fault on the host, so it is there only while there are suspects.
    fault_probe: Option<RawTracePointLink>,
    watchpoints: OnceCell<Result<Watchpoints, String>>,
}

/// Loads the programs of the heap probes, on any thread.
pub struct UprobeLoader(Arc<Object>);

impl UprobeLoader {
    pub fn load(&self, kind: Option<UprobeKind>) -> Result<Uprobes> {
        Uprobes::load(self.0.clone(), kind)
    }
}

impl Kernel {
    pub fn load(settings: &Settings) -> Result<Self> {
        let object = Arc::new(Object::load(settings)?);
        let inbox = Arc::new(Inbox::default());
        if tracing::enabled!(tracing::Level::DEBUG) {
            relay_log(&object)?;
        }
        if settings.profile.cpu {
            profiling::start_timers(&object)?;
        }
        let hook_status = Arc::<HookStatus>::default();
        let load_hook = || SyscallHook::load(object.clone(), hook_status.clone());
        Ok(Self {
            syscall_hook: settings.may_slice_syscalls().then(load_hook).transpose()?,
            hook_status,
            reader: Reader::start(&object, inbox.clone(), &settings.trace)?,
            tallies: Tallies::new(&object, settings)?,
            losses: object.table("LOSSES")?,
            suspect_plans: object.table("SUSPECTS")?,
            suspects: HashSet::new(),
            scripts: object.table("SCRIPTS")?,
            profiles: object.table("PROFILES")?,
            servers: object.table("SERVERS")?,
            fault_probe: None,
            watchpoints: OnceCell::new(),
            inbox,
            object,
        })
    }

    pub fn uprobe_loader(&self) -> UprobeLoader {
        UprobeLoader(self.object.clone())
    }

    pub fn return_probes(&self) -> ReturnProbes {
        self.object.return_probes
    }

    pub fn attachments(&self, listener: Listener, check: Check) -> Result<Attachments> {
        Attachments::start(&self.object, listener, check)
    }

    /// They are loaded at their first use. Gives the cause where the host has none.
    pub fn watchpoints(&self) -> Result<&Watchpoints, &str> {
        let load = || Watchpoints::load(&self.object).map_err(|error| format!("{error:#}"));
        self.watchpoints.get_or_init(load).as_ref().map_err(String::as_str)
    }

    /// It can be taken only once.
    pub fn take_signals(&self) -> Result<Signals> {
        Signals::open(&self.object)
    }

    /// Where records wait for `take_records`.
    pub fn inbox(&self) -> &Arc<Inbox> {
        &self.inbox
    }

    pub fn set_scope(&self, scope: &Scope) -> Result<()> {
        scope::set(&self.object, scope)
    }

    pub fn adopt(&self, processes: &[(Pid, Adoption)]) -> Result<()> {
        scope::adopt(&self.object, processes)
    }

    /// All records up to now.
    pub fn take_records(&self) -> Vec<Record> {
        self.reader.flush();
        self.inbox.take()
    }

    /// Whether records may come that do not wake the reader and cannot wait long. A script's frames,
    /// for one, can be named only while its code is loaded.
    pub fn expect_quiet_records(&self, is_expected: bool) {
        self.reader.expect_quiet_records(is_expected);
    }

    /// Whether forks, `exec`s and exits may wait for the reader's timer, as samples do.
    pub fn let_life_wait(&self, can_wait: bool) -> Result<()> {
        Ok(self.object.table("LIFE_CAN_WAIT")?.insert(&0u32, &u32::from(can_wait))?)
    }

    pub fn drain_into(&mut self, activities: &mut HashMap<ProcessId, Activity>) -> Result<()> {
        self.tallies.drain_into(activities)
    }

    /// The sampled blocks of all processes. The next `take_records` completes their stacks.
    pub fn live_blocks(&self) -> Result<Vec<Block>> {
        self.reader.live_blocks()
    }

    pub fn forget_block(&self, block: &Block) {
        self.reader.forget(block);
    }

    /// Starts to sample a process's mappings and page faults.
    pub fn start_sampling(&mut self, process: ProcessId) -> Result<()> {
        if self.fault_probe.is_none() {
            let mut ebpf = self.object.ebpf();
            let program: &mut RawTracePoint = object::program(&mut ebpf, "rss_stat")?;
            if program.fd().is_err() {
                object::explain("rss_stat", program.load())?;
            }
            let link = object::explain("rss_stat", program.attach("rss_stat"))?;
            self.fault_probe = Some(program.take_link(link)?);
        }
        self.suspects.insert(process);
        self.suspect_plans.insert(&process.0, &SuspectPlan::ZERO).context("cannot mark a suspect")
    }

    pub fn stop_sampling(&mut self, process: ProcessId) {
        self.suspect_plans.remove(&process.0);
        self.suspects.remove(&process);
        if self.suspects.is_empty() {
            self.fault_probe = None;
        }
    }

    /// Adds an interpreter's frames to the process's stacks, for as long as it runs this program.
    pub fn walk_script(&self, process: ProcessId, image: Image, plan: ScriptPlan) -> Result<()> {
        self.scripts
            .insert(&process.0, &ScriptPlan { image: image.0, ..plan })
            .context("cannot store its layout")
    }

    pub fn profile(&self, process: ProcessId) -> Result<()> {
        self.profiles
            .insert(&process.0, &ProfilePlan::ZERO)
            .context("cannot mark it for the profile")
    }

    /// Stops reporting a process's syscalls one by one, until it receives a request.
    pub fn mute(&self, process: ProcessId) {
        let _ = self.servers.insert(&process.0, &hearing::MUTED);
    }

    /// For a process that has had its last report.
    pub fn forget(&mut self, process: ProcessId) {
        self.stop_sampling(process);
        self.scripts.remove(&process.0);
        self.profiles.remove(&process.0);
        self.servers.remove(&process.0);
    }

    pub fn losses(&self) -> Losses {
        let count = |loss: Loss| self.losses.get(&(loss as u32)).unwrap_or(0);
        let full_maps = [Loss::ProcessMap, Loss::ThreadMap, Loss::TallyMap, Loss::CgroupMap];
        Losses {
            stacks: count(Loss::Stack) + self.reader.lost_stacks(),
            records: count(Loss::Record),
            skipped: self.skipped_firings() + count(Loss::Traffic),
            blocks: count(Loss::BlockMap),
            entries: full_maps.map(count).iter().sum(),
        }
    }

    pub fn own_losses(&self, process: ProcessId) -> OwnLosses {
        let plan = self.suspect_plans.get(&process.0).unwrap_or(SuspectPlan::ZERO);
        OwnLosses { records: plan.lost_records, samples: plan.lost_samples }
    }

    /// How many threads a process has started since its mappings are sampled.
    pub fn new_threads(&self, process: ProcessId) -> u64 {
        self.suspect_plans.get(&process.0).map_or(0, |plan| plan.new_threads)
    }

    fn skipped_firings(&self) -> u64 {
        let ebpf = self.object.ebpf();
        let loaded = ebpf.programs().filter(|(name, _)| {
            !["rss_stat", "cpu_tick", "watchpoint", "sched_switch", "socket_state"].contains(name)
        });
        let loaded = loaded.filter_map(|(_, program)| program.fd().ok());
        loaded.filter_map(|fd| sys::fd_figure(fd.as_fd(), "recursion_misses")).sum()
    }

    /// Before Linux 6.4 the kernel gives what full maps would take.
    pub fn map_bytes(&self) -> Option<u64> {
        self.object.map_fds().map(|fd| sys::fd_figure(fd.as_fd(), "memlock")).sum()
    }
}

/// Gives the calling thread, and those that it starts, the first claim on a CPU.
pub fn make_thread_urgent() {
    // Linux applies this to one thread, and not to its process.
    let _ = rustix::process::setpriority_process(None, -20);
}

/// Passes the probes' own log lines on to memtide's.
fn relay_log(object: &Object) -> Result<()> {
    let mut logger = aya_log::EbpfLogger::init(&mut object.ebpf())?;
    thread::Builder::new().name("memtide-log".into()).spawn(move || {
        loop {
            let _ = poll(&mut [PollFd::new(&logger, PollFlags::IN)], None);
            logger.flush();
        }
    })?;
    Ok(())
}
