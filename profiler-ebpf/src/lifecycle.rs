//! Follows processes as they begin, come within a target, change their program, and end.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_probe_read_kernel_str_bytes;
use aya_ebpf::macros::{btf_tracepoint, map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use aya_log_ebpf::debug;
use profiler_common::{
    COMM_BYTES, Comm, Ending, Identity, Loss, Seed, process_number, record_kind, role, signal_kind,
};

use crate::config::{count_loss, element, entry, sparse_map};
use crate::process::{PROCESSES, Process, Thread, set_followed};
use crate::task::Task;
use crate::{atomic, cgroups, gaps, heap, mappings, ring, signals};

const ADMISSION_COUNTERS: u32 = 4096;

/// By PID in memtide's namespace: what the next pass of `seed` is to do.
#[map]
static SEEDS: HashMap<u32, Seed> = sparse_map();

/// The targets that cover each process name.
#[map]
static COMMS: HashMap<Comm, u64> = sparse_map();

/// The targets that cover every process.
#[map]
static EVERYONE: Array<u64> = Array::with_max_entries(1, 0);

/// By the low bits of a PID: how many processes with those bits have been admitted.
#[map]
static ADMISSIONS: Array<u64> = Array::with_max_entries(ADMISSION_COUNTERS, 0);

/// Runs for every thread when the daemon asks. Only the kernel knows their root-namespace ids.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn seed(context: *const [u64; 2]) -> u32 {
    // SAFETY: the context is `bpf_iter__task`: a pointer to metadata, then the task or null.
    let task = unsafe { (*context)[1] };
    if task != 0 {
        let leader = Task(task).leader();
        let pid = leader.visible_id();
        if let Some(&mut seed) = entry(&SEEDS, &pid) {
            let _ = SEEDS.remove(pid);
            retarget(Task(task), &seed);
        }
    }
    0
}

#[btf_tracepoint(function = "sched_process_fork")]
fn process_fork(context: BtfTracePointContext) {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    if child.tid() != child.tgid() {
        return gaps::note_new_thread(child.tgid());
    }
    let (inherited, parent_number, role) = match entry(&PROCESSES, &parent.tgid()) {
        Some(parent) => (parent.targets, parent.number, parent.role),
        None => (0, 0, role::FOLLOWED),
    };
    // `clone3` can start a child in another cgroup, and no move is traced then.
    let by_cgroup = cgroups::membership(child.default_cgroup());
    let targets = (inherited & !by_cgroup.clear) | by_cgroup.set | everyone();
    if role == role::IGNORED {
        admit(child, role);
    } else if targets != 0
        && admit(child, role::FOLLOWED)
        && let Some(process) = entry(&PROCESSES, &child.tgid())
    {
        process.targets = targets;
        set_followed(child.tgid(), true);
        if heap::is_on_budget(parent_number) {
            process.probed_parent = parent_number.into();
            signals::send(signal_kind::CHILD_FORKED, parent_number, process.number);
        }
        announce(child, process, record_kind::FORKED, parent_number);
        if child.default_cgroup() != parent.default_cgroup() {
            announce(child, process, record_kind::MOVED, 0);
        }
    }
}

/// Fires for `exec` too.
#[btf_tracepoint(function = "task_rename")]
fn task_rename(context: BtfTracePointContext) {
    let task = Task(context.arg(0));
    let mut name = [0; COMM_BYTES];
    // SAFETY: the helper checks the address.
    let read = unsafe { bpf_probe_read_kernel_str_bytes(context.arg(1), &mut name) };
    if read.is_err() || task.tid() != task.tgid() {
        return;
    }
    let set = entry(&COMMS, &name).map_or(0, |targets| *targets) | everyone();
    let has = entry(&PROCESSES, &task.tgid()).map_or(0, |process| process.targets);
    if set & !has != 0 {
        retarget(task, &Seed { set, ..Seed::ZERO });
    }
}

#[btf_tracepoint(function = "sched_process_exec")]
fn process_exec(context: BtfTracePointContext) {
    let task = Task(context.arg(0));
    let tgid = task.tgid();
    let Some(process) = entry(&PROCESSES, &tgid) else { return };
    leave_probed_parent(process);
    process.image += 1;
    process.brk = task.memory().brk();
    process.inherited_peak_pages = task.lifetime_peak_pages();

    // A thread that is not the leader takes over the leader's id here.
    let old_tid: u32 = context.arg(1);
    let entered_ns = Thread::find(old_tid).map_or(0, |thread| thread.entered_ns);
    Thread::remove(old_tid);
    if process.role == role::IGNORED || process.targets == 0 {
        return;
    }
    if let Some(thread) = Thread::create(tgid, tgid) {
        thread.entered_ns = entered_ns;
    }
    process.role = role::FOLLOWED;
    set_followed(tgid, true);
    announce(task, process, record_kind::EXECUTED, 0);
    mappings::report_program(process, task.memory());
}

/// Fires for each thread.
#[btf_tracepoint(function = "sched_process_exit")]
fn process_exit(context: BtfTracePointContext) {
    let task = Task(context.arg(0));
    let Some(process) = entry(&PROCESSES, &task.tgid()) else { return };
    Thread::remove(task.tid());

    let used = task.usage();
    atomic::add(&mut process.usage.minor_faults, used.minor_faults);
    atomic::add(&mut process.usage.major_faults, used.major_faults);
    atomic::add(&mut process.usage.user_ns, used.user_ns);
    atomic::add(&mut process.usage.system_ns, used.system_ns);
    atomic::add(&mut process.usage.runtime_ns, used.runtime_ns);

    if !task.process_is_alive() {
        report_exit(task);
    } else if heap::anchor_of(process.number).is_some_and(|anchor| anchor == task.visible_id()) {
        signals::send(signal_kind::ANCHOR_LOST, process.number, 0);
    }
}

#[raw_tracepoint(tracepoint = "mark_victim")]
fn mark_victim(context: RawTracePointContext) {
    // Older kernels pass a thread id where newer ones pass the task.
    let victim: u64 = context.arg(0);
    let mut ending = Ending::ZERO;
    let mut tid = victim as u32;
    if victim > u64::from(u32::MAX) {
        Task(victim).memory().describe(&mut ending);
        tid = Task(victim).tgid();
    }
    ending.header = match (entry(&PROCESSES, &tid), Thread::find(tid)) {
        (Some(process), _) => process.header(record_kind::OOM_VICTIM),
        (None, Some(thread)) => thread.header(record_kind::OOM_VICTIM),
        (None, None) => return,
    };
    ring::send(&ending, ending.header.process);
}

#[inline(always)]
fn leave_probed_parent(process: &mut Process) {
    let parent = core::mem::take(&mut process.probed_parent) as u32;
    if parent != 0 {
        signals::send(signal_kind::CHILD_LEFT, parent, process.number);
    }
}

#[inline(always)]
fn everyone() -> u64 {
    element(&EVERYONE, 0).map_or(0, |targets| *targets)
}

/// Changes the targets of a running process, and starts or stops following it.
#[inline(always)]
pub fn retarget(task: Task, seed: &Seed) {
    let tgid = task.tgid();
    if seed.set != 0 || seed.role == role::IGNORED {
        admit(task, seed.role);
    }
    let Some(process) = entry(&PROCESSES, &tgid) else { return };
    if process.role == role::IGNORED {
        return;
    }
    let before = process.targets;
    let after = (before & !seed.clear) | seed.set;
    process.targets = after;
    set_followed(tgid, after != 0 && process.role == role::FOLLOWED);
    match (before, after) {
        (0, 0) => {}
        (_, 0) => ring::send(&process.header(record_kind::LEFT), process.number),
        (0, _) => {
            process.brk = task.memory().brk();
            announce(task, process, record_kind::JOINED, 0);
        }
        _ => announce(task, process, record_kind::MOVED, 0),
    }
    // Its last thread may have passed the exit probe before it was admitted.
    if !task.process_is_alive() {
        report_exit(task);
    }
}

/// Gives a process an entry, with no targets yet. False if it had one, or cannot have one.
#[inline(never)]
fn admit(task: Task, role: u32) -> bool {
    let pid = task.leader().visible_id();
    if pid == 0 || task.is_kernel_thread() || !task.process_is_alive() {
        return false;
    }
    let Some(admissions) = element(&ADMISSIONS, task.tgid() % ADMISSION_COUNTERS) else {
        return false;
    };
    let process = Process {
        number: process_number(task.tgid(), atomic::add(admissions, 1)),
        image: 0,
        pid,
        role,
        probed_parent: 0,
        targets: 0,
        threads_seen: 0,
        brk: task.memory().brk(),
        inherited_peak_pages: task.lifetime_peak_pages(),
        usage: task.usage_of_past_threads(),
        calls_paid_at_ns: 0,
        stacks_paid_at_ns: 0,
    };
    const ALREADY_THERE: i32 = -17;
    let outcome = PROCESSES.insert(task.tgid(), &process, BPF_NOEXIST.into());
    if outcome.is_err_and(|error| error != ALREADY_THERE) {
        count_loss(Loss::ProcessMap);
    }
    outcome.is_ok()
}

#[inline(never)]
fn announce(task: Task, process: &Process, kind: u32, parent: u32) {
    let leader = task.leader();
    let identity = Identity {
        header: process.header(kind),
        targets: process.targets,
        start_boottime_ns: leader.start_boottime_ns(),
        comm: leader.comm(),
        parent,
        unused: 0,
    };
    match kind {
        record_kind::FORKED | record_kind::EXECUTED => ring::send_life(&identity, process.number),
        // Its place must be read from `/proc` while it lives.
        _ => ring::send(&identity, process.number),
    }
    debug!(core::ptr::null::<c_void>(), "pid {} has targets {:x}", process.pid, process.targets);
}

#[inline(never)]
fn report_exit(task: Task) {
    let tgid = task.tgid();
    let Some(process) = entry(&PROCESSES, &tgid) else { return };
    leave_probed_parent(process);
    let mut ending = Ending::ZERO;
    ending.header = process.header(record_kind::EXITED);
    ending.usage = process.usage;
    let (targets, inherited_peak_pages) = (process.targets, process.inherited_peak_pages);
    // The last two threads can both find the process dead. Only one can remove it.
    if PROCESSES.remove(tgid).is_err() {
        return;
    }
    set_followed(tgid, false);
    if targets == 0 {
        return;
    }
    ending.comm = task.leader().comm();
    ending.wait_status = task.wait_status().into();
    task.memory().describe(&mut ending);
    let lifetime_peak_pages = task.lifetime_peak_pages();
    if lifetime_peak_pages > inherited_peak_pages {
        ending.peak_pages = ending.peak_pages.max(lifetime_peak_pages);
    }
    ring::send_life(&ending, ending.header.process);
    debug!(core::ptr::null::<c_void>(), "pid {} has ended", ending.header.pid);
}
