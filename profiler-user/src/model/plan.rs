//! What the probes are asked to do: whom to follow, where to attach, and on what terms.

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

// A walker's plan is only offsets, which would gain nothing by a second form.
pub use profiler_common::{
    Collector, GoFields, NO_FIELD, PerlFields, PhpFields, PythonFields, RubyFields, ScriptPlan,
    ThreadList, language,
};

use super::ids::{Address, FileOffset, Pid, ProcessId, TargetSet};

/// What an allocator function does. `profiler_common::action` gives each one's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Malloc,
    Allocate,
    AllocateArray,
    AllocateInto,
    Reallocate,
    ReallocateArray,
    Duplicate,
    Release,
    OwnRelease,
    Exit,
    TakeSlot,
    TakeSpan,
    /// The kernel raises the word at this offset while it is probed, which makes Ruby pass there.
    CreateObject {
        semaphore: FileOffset,
    },
}

/// A register, as its index in the kernel's `pt_regs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Register(pub u8);

/// One uprobe in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub offset: FileOffset,
    pub action: Action,
    /// Numbers the functions of one file.
    pub function: u8,
    pub arguments: [Register; 2],
    /// Whether the kernel must single-step the instruction.
    pub stepped: bool,
    pub return_probe: bool,
    /// Called so often that it should be the first to be detached.
    pub hot: bool,
}

/// What one firing of a uprobe costs a target on this host, trap included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prices {
    pub emulated: Duration,
    pub stepped: Duration,
    pub on_return: Duration,
}

/// What this kernel's return probes do to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnProbes {
    Safe,
    /// They change a return address, and not its copy there.
    BreakShadowStacks,
    /// They make a syscall that a filter kills for, and a filter can be installed at any time.
    TripSeccomp,
}

impl ReturnProbes {
    pub fn are_safe(self, has_shadow_stack: impl FnOnce() -> bool) -> bool {
        self == Self::Safe || (self == Self::BreakShadowStacks && !has_shadow_stack())
    }
}

/// A limit on what heap probes may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// The cost may average one part in this many of the time that passes.
    pub stretch: u32,
    /// The cost that may come at once, beyond that average.
    pub burst: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapTerms {
    pub sample_bytes: u64,
    pub allowance: Option<Allowance>,
}

/// The process to probe, and a thread of it that is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    pub process: ProcessId,
    pub pid: Pid,
    pub thread: Pid,
}

/// A file and the probes to place in it.
#[derive(Clone, Debug)]
pub struct ProbedFile {
    pub file: Arc<File>,
    pub placements: Arc<[Placement]>,
    /// Where the first probe's breakpoint must show in the process, if it has mapped the file.
    pub breakpoint: Option<Address>,
}

/// What is asked for a process's heap probes.
#[derive(Clone, Debug)]
pub enum Order {
    /// One `Detached` record ends each of these, and the next may be given only after that.
    Attach(HeapRequest),
    /// Probe these files too. It is ignored once detaching has begun.
    Extend(Vec<ProbedFile>),
    Detach,
    /// No more probes are wanted: detach any, and forget the process.
    Release,
}

#[derive(Clone, Debug)]
pub struct HeapRequest {
    pub subject: Subject,
    pub sample_bytes: u64,
    /// In percent of one CPU. `None` attaches at once, whatever it costs.
    pub budget_percent: Option<f64>,
    /// The process's growth, by which it takes its turn for the host's budget.
    pub bytes_per_sec: u64,
    /// The one that it is judged over. A longer one needs fewer bursts.
    pub window: Duration,
    pub files: Vec<ProbedFile>,
}

/// The rules by which the probes take in processes on their own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub everyone: TargetSet,
    pub comms: Vec<(String, TargetSet)>,
    /// The cgroups that exist now, within a target or on the way down to one.
    pub cgroups: Vec<ScopeCgroup>,
    /// The folders on the way down to each cgroup target. A step's number is its index plus one.
    pub steps: Vec<ScopeStep>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScopeCgroup {
    pub hierarchy: u32,
    pub inode: u64,
    pub step: Option<usize>,
    pub targets: TargetSet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScopeStep {
    pub hierarchy: u32,
    /// `None` for the top of the hierarchy's mount.
    pub parent: Option<usize>,
    pub name: OsString,
    pub targets: TargetSet,
}

/// What to make of a process that already runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Add(TargetSet),
    Replace(TargetSet),
    /// Follow it from its next `exec`.
    AtExec(TargetSet),
    /// Never follow it or its children.
    Ignore,
}
