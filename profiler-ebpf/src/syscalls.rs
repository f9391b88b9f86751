//! Counts and times syscalls. These two probes run for every syscall on the host.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::{
    BUCKETS, SyscallGate, TallyKey, UNKNOWN_SYSCALL, bucket_of, errno_of, rule_index, tally_kind,
};

use crate::config::{config, element, now_ns};
use crate::process::Thread;
use crate::x86_64::{self, Current, Registers, Special};
use crate::{atomic, mappings, profile, tally, trace, traffic};

const MAX_ERRNO: u64 = 4095;
const ENOSYS: u64 = 38;

#[map]
static SYSCALL_GATE: Array<SyscallGate> = Array::with_max_entries(1, 0);

/// The calls of all processes while the gate is open. Each pays for the hook, followed or not.
#[map]
static HOST_SYSCALLS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Attached only when syscalls are timed or traced, or requests followed.
#[btf_tracepoint(function = "sys_enter")]
fn sys_enter(context: BtfTracePointContext) {
    let (current, syscall) = (Current::get(), context.arg(1));
    if config!(empty_probes) == 0
        && let Some(thread) = Thread::followed(current)
    {
        if x86_64::is_uprobe_syscall(syscall) {
            thread.in_trampoline = 1;
            return;
        }
        if config!(trace.is_on) != 0 {
            trace::on_entry(thread, current, syscall as u32, Registers(context.arg(0)));
        } else if x86_64::is_select(syscall) {
            // It overwrites its sets, which tell whether it is idle.
            trace::note_subject(syscall as u32);
        }
        thread.entered_ns = now_ns();
        if config!(follow_requests) != 0 {
            traffic::on_entry(thread, syscall, Registers(context.arg(0)));
        }
    }
}

#[btf_tracepoint(function = "sys_exit")]
fn sys_exit(context: BtfTracePointContext) {
    if config!(empty_probes) != 0 {
        return;
    }
    let Some(weight) = pass_gate() else { return };
    let current = Current::get();
    let Some(thread) = Thread::followed(current) else { return };
    let registers = Registers(context.arg(0));
    let mut syscall = registers.syscall() as u32;
    // A trampoline's call leaves no number behind, just as `rt_sigreturn` does.
    if core::mem::take(&mut thread.in_trampoline) != 0 && syscall == u32::MAX {
        return;
    }
    // There is no entry for a call that seccomp denied, or that began before the probes did.
    let entered_ns = core::mem::take(&mut thread.entered_ns);
    let elapsed_ns = if entered_ns == 0 { 0 } else { now_ns() - entered_ns };

    let result: u64 = context.arg(1);
    let is_32_bit = current.in_32_bit_syscall();
    let mut errno = errno_of(result);
    if syscall == u32::MAX && errno != ENOSYS {
        // It has restored the interrupted registers, so the result is not its own.
        (syscall, errno) = (x86_64::rt_sigreturn(is_32_bit), 0);
    }

    let special = x86_64::classify(syscall, is_32_bit);
    let changes_memory = !matches!(special, Special::None | Special::Fork);
    let is_new_child = special == Special::Fork && result == 0;
    if is_new_child {
        return;
    }
    let syscall = syscall.min(UNKNOWN_SYSCALL);
    let is_idle = trace::is_idle(rule_index(syscall, is_32_bit), elapsed_ns);
    if trace::may_be_wanted(errno, elapsed_ns) {
        if entered_ns == 0 {
            trace::note_subject(syscall);
        }
        let result = if syscall == x86_64::rt_sigreturn(is_32_bit) { 0 } else { result };
        trace::trace_call(rule_index(syscall, is_32_bit), result, elapsed_ns, is_idle.into());
    }
    if config!(follow_requests) != 0 && !is_32_bit {
        traffic::report_call(syscall, result, elapsed_ns);
    }
    if config!(profile_syscalls) != 0 {
        profile::sample_call(thread, syscall, is_32_bit);
    }
    if config!(count_syscalls) == 0 && !changes_memory {
        return;
    }

    let kind = if is_32_bit { tally_kind::SYSCALL_32_BIT } else { tally_kind::SYSCALL };
    let mut tally =
        tally::find(TallyKey { syscall, errno: errno as u16, ..thread.tally_key(kind) });
    if let Some(tally) = &mut tally {
        atomic::add(&mut tally.count, weight);
        if entered_ns != 0 && config!(time_syscalls) != 0 {
            tally::add_time(tally, elapsed_ns, is_idle);
            let bucket = core::hint::black_box(bucket_of(elapsed_ns)) % BUCKETS;
            atomic::add_u32(&mut tally.buckets[bucket], 1);
        }
    }
    if changes_memory && !(1..=MAX_ERRNO).contains(&result.wrapping_neg()) {
        mappings::on_change(thread, special, result, tally, weight);
    }
}

/// How many calls this one stands for, if it is to be counted.
#[inline(always)]
fn pass_gate() -> Option<u64> {
    if config!(gate_syscalls) == 0 {
        return Some(1);
    }
    let gate = element(&SYSCALL_GATE, 0).filter(|it| it.weight == 1 || now_ns() < it.until_ns)?;
    // SAFETY: the value is this CPU's, and the kernel does not run this probe twice at once there.
    unsafe { *HOST_SYSCALLS.get_ptr_mut(0)? += 1 };
    Some(gate.weight)
}
