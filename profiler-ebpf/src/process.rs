//! Which processes are followed, and the state kept for each process and thread.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use profiler_common::{Header, LANES, Loss, TallyKey, Usage};

use crate::config::{config, count_loss, element, entry, now_ns, sparse_map};
use crate::heap::HeapState;
use crate::trace::TraceState;
use crate::traffic::TrafficState;
use crate::x86_64::Current;
use crate::{atomic, gaps};

const PID_LIMIT: u32 = 1 << 22;

/// One bit for each PID. It is all that a process which is no target ever touches.
#[map]
static FOLLOWED: Array<u64> = Array::with_max_entries(PID_LIMIT / 64, 0);

/// By PID in the root namespace. An entry lasts until the process ends, even if it leaves its
/// targets, so that its threads' entries stay true.
#[map]
pub static PROCESSES: HashMap<u32, Process> = sparse_map();

/// By the low bits of the thread id in the root namespace, taken at a thread's first probe.
#[map]
static THREAD_SLOTS: Array<ThreadSlot> = Array::with_max_entries(1, 0);

/// By the whole id, for a thread whose slot was taken.
#[map]
static THREADS: HashMap<u32, Thread> = sparse_map();

#[repr(C)]
struct ThreadSlot {
    tid: u64,
    thread: Thread,
}

#[repr(C)]
pub struct Process {
    pub number: u32,
    pub image: u32,
    /// In memtide's namespace.
    pub pid: u32,
    pub role: u32,
    /// The number of the parent whose breakpoints it has inherited, or zero.
    pub probed_parent: u64,
    pub targets: u64,
    pub threads_seen: u64,
    pub brk: u64,
    /// The lifetime peak before this program began. Only a higher one is this program's.
    pub inherited_peak_pages: u64,
    /// What its ended threads had used. The kernel adds them up too late for the exit probe.
    pub usage: Usage,
    /// When its traced calls, and their stacks, are within their rates again.
    pub calls_paid_at_ns: u64,
    pub stacks_paid_at_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Thread {
    pub process: u32,
    pub image: u32,
    pub lane: u32,
    /// Non-zero while it is in a syscall that one of the kernel's uprobe trampolines made.
    pub in_trampoline: u32,
    /// When its present syscall began, or 0.
    pub entered_ns: u64,
    /// Where its interpreter last had a record of it.
    pub script_thread: u64,
    /// The `request` of the block that it is sampling. Found there, it would take too much stack.
    pub request: u64,
    pub tid: u32,
    pub heap: HeapState,
    pub traffic: TrafficState,
    pub trace: TraceState,
}

// SAFETY: `Thread` holds only integers.
static NEW_THREAD: Thread = unsafe { core::mem::zeroed() };

impl Process {
    #[inline(always)]
    pub fn header(&self, kind: u32) -> Header {
        Header { kind, process: self.number, image: self.image, pid: self.pid, time_ns: now_ns() }
    }
}

impl Thread {
    /// The running thread, if its process is followed.
    #[inline(always)]
    pub fn followed(current: Current) -> Option<&'static mut Self> {
        let tgid = current.tgid();
        if !is_followed(tgid) {
            return None;
        }
        let tid = current.tid();
        // A thread can fire probes after that of its exit, and nothing would remove a new entry.
        Self::find(tid)
            .or_else(|| if current.is_exiting() { None } else { Self::create(tgid, tid) })
    }

    #[inline(always)]
    pub fn find(tid: u32) -> Option<&'static mut Self> {
        let own_slot = slot(tid).filter(|slot| slot.tid == u64::from(tid));
        own_slot.map(|slot| &mut slot.thread).or_else(|| entry(&THREADS, &tid))
    }

    #[inline(always)]
    pub fn create(tgid: u32, tid: u32) -> Option<&'static mut Self> {
        let process = entry(&PROCESSES, &tgid)?;
        let slot = slot(tid)?;
        if atomic::claim(&mut slot.tid, tid.into()) {
            slot.thread = NEW_THREAD;
        } else {
            let _ = THREADS.insert(tid, &NEW_THREAD, BPF_NOEXIST.into());
        }
        let Some(thread) = Self::find(tid) else {
            count_loss(Loss::ThreadMap);
            gaps::note_lost_sample(process.number);
            return None;
        };
        (thread.process, thread.tid) = (process.number, tid);
        thread.image = process.image;
        thread.lane = atomic::add(&mut process.threads_seen, 1) as u32 % LANES;
        Some(thread)
    }

    #[inline(always)]
    pub fn remove(tid: u32) {
        match slot(tid).filter(|slot| slot.tid == u64::from(tid)) {
            Some(slot) => slot.tid = 0,
            None => drop(THREADS.remove(tid)),
        }
    }

    #[inline(always)]
    pub fn header(&self, kind: u32) -> Header {
        Header { kind, process: self.process, image: self.image, pid: self.tid, time_ns: now_ns() }
    }

    #[inline(always)]
    pub fn tally_key(&self, kind: u8) -> TallyKey {
        TallyKey { process: self.process, syscall: 0, errno: 0, kind, lane: self.lane as u8 }
    }
}

#[inline(always)]
fn slot(tid: u32) -> Option<&'static mut ThreadSlot> {
    element(&THREAD_SLOTS, tid & (config!(slots) - 1))
}

#[inline(always)]
pub fn is_followed(tgid: u32) -> bool {
    element(&FOLLOWED, tgid / 64).is_some_and(|word| *word >> (tgid % 64) & 1 != 0)
}

#[inline(always)]
pub fn set_followed(tgid: u32, followed: bool) {
    if let Some(word) = element(&FOLLOWED, tgid / 64) {
        let bit = 1 << (tgid % 64);
        if followed {
            atomic::or(word, bit)
        } else {
            atomic::and(word, !bit)
        };
    }
}
