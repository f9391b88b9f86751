//! Things that happen to a process, in the order that they happened.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use super::ids::{Address, FileOffset, Image, Moment, Pid, ProcessId, TargetSet, WatchpointId};
use super::observation::Burst;
use super::reading::{Sizes, Usage};
use super::trace::TracedCall;
use super::traffic::{Call, Payload, RequestFingerprint, ThreadId};

#[derive(Debug)]
pub struct Record {
    pub process: ProcessId,
    pub image: Image,
    pub time: Moment,
    pub what: Happening,
}

#[derive(Debug)]
pub enum Happening {
    Forked {
        identity: Identity,
        parent: ProcessId,
    },
    /// A running process came within a target.
    Joined(Identity),
    /// Its cgroup or its targets changed.
    Moved(Identity),
    Executed(Identity),
    /// It left its last target, and runs on.
    Left,
    Exited(Box<Ending>),
    /// The kernel chose it as the OOM victim.
    OomVictim(Option<Sizes>),
    /// Heap probes are live in this many more files, or could not be attached there.
    Attached {
        files: usize,
        outcome: Result<(), String>,
    },
    /// An order to attach has long waited for the host's budget.
    Queued,
    /// An order to attach has run its course. `None` if it was withdrawn before it began.
    Detached(Option<Burst>),
    MappedCode(MappedCode),
    Sampled(Sample),
    /// A buffer of its thread's next `Called`.
    Moving(ThreadId, Payload),
    Called(Box<Call>),
    /// A Ruby object of this class.
    Created(ThreadId, String),
    Traced(Box<TracedCall>),
}

/// Executable pages of a file.
#[derive(Clone, Debug)]
pub struct MappedCode {
    pub range: Range<u64>,
    /// `None` for the first code segment of a program that `exec` has mapped.
    pub offset: Option<FileOffset>,
    pub inode: u64,
    pub file_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Identity {
    pub pid: Pid,
    pub comm: String,
    pub targets: TargetSet,
    pub start_boottime_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub comm: Option<String>,
    pub usage: Option<Usage>,
    pub sizes: Option<Sizes>,
    pub peak_resident: Option<u64>,
    /// As `wait` gives it.
    pub wait_status: Option<i32>,
}

#[derive(Debug)]
pub struct Sample {
    pub thread: ThreadId,
    pub of: Sampled,
    pub stack: Option<Box<StackCopy>>,
    /// Whether it had a stack that the daemon had no room for.
    pub lost_stack: bool,
    /// The one that its asyncio task serves.
    pub request: Option<RequestFingerprint>,
}

#[derive(Debug)]
pub enum Sampled {
    Block {
        address: Address,
        bytes: u64,
    },
    Object(ManagedObject),
    Faults {
        bytes: u64,
    },
    Mapped {
        range: Range<u64>,
        backing: Backing,
    },
    Unmapped(Range<u64>),
    Remapped {
        from: Range<u64>,
        to: Range<u64>,
    },
    /// The word under a watchpoint has been given this value.
    Written {
        watchpoint: WatchpointId,
        value: u32,
    },
    OnCpu {
        time: Duration,
    },
    /// It stands for this many calls.
    InSyscall {
        name: Cow<'static, str>,
        calls: u64,
    },
    /// Where the traced call with the same thread and time was made.
    TracedCall,
}

/// A new object in a heap that a runtime manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagedObject {
    pub address: Address,
    pub bytes: u64,
    /// The runtime's record of the pages that it is in, with that record's generation and class.
    pub span: Address,
    pub generation: u32,
    pub class: u16,
    /// The objects of its class that its thread makes from it on, before another is sampled.
    pub slots_ahead: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    File,
}

/// A thread's registers and the top of its stack.
#[derive(Debug)]
pub struct StackCopy {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// Whether `ip` follows a call, rather than being where the thread stopped.
    pub ip_is_return: bool,
    /// A stack slot that a return probe may have overwritten, and the true return address.
    pub hidden_return: (u64, u64),
    /// The address of `bytes[0]`.
    pub bottom: u64,
    pub bytes: Vec<u8>,
    pub script: Option<ScriptCopy>,
}

/// An interpreter's stack, innermost first.
#[derive(Debug)]
pub struct ScriptCopy {
    pub steps: Vec<ScriptStep>,
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum ScriptStep {
    /// Addresses that only the interpreter's own module can read.
    Frame { code: u64, position: u64 },
    /// C called the frames before this. Has an address in that caller's frame, if one is known.
    Entry(Option<Address>),
}

impl StackCopy {
    pub fn word(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.bottom)?).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}
