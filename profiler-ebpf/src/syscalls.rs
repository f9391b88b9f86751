//! Counts and times syscalls. These two probes run for every syscall on the host.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::{
    BUCKETS, SyscallGate, Tally, TallyKey, UNKNOWN_SYSCALL, bucket_of, tally_kind,
};

use crate::config::{config, element, now_ns};
use crate::process::Thread;
use crate::x86_64::{self, Current, Registers, Special};
use crate::{atomic, mappings, profile, tally, traffic};

const MAX_ERRNO: u64 = 4095;
const ENOSYS: u64 = 38;
/// `ERESTARTSYS` and its kin: the kernel will run the call again, or turn it into `EINTR`.
const RESTARTS: core::ops::RangeInclusive<u64> = 512..=516;

#[map]
static SYSCALL_GATE: Array<SyscallGate> = Array::with_max_entries(1, 0);

/// The calls of all processes while the gate is open. Each pays for the hook, followed or not.
#[map]
static HOST_SYSCALLS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Attached only when syscalls or requests are timed.
#[btf_tracepoint(function = "sys_enter")]
fn sys_enter(context: BtfTracePointContext) {
    if config!(empty_probes) == 0
        && let Some(thread) = Thread::followed(Current::get())
    {
        if x86_64::is_uprobe_syscall(context.arg(1)) {
            thread.in_trampoline = 1;
        } else {
            thread.entered_ns = now_ns();
            if config!(follow_requests) != 0 {
                traffic::on_entry(thread, context.arg(1), Registers(context.arg(0)));
            }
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
    let mut errno = result.wrapping_neg();
    if syscall == u32::MAX && errno != ENOSYS {
        // It has restored the interrupted registers, so the result is not its own.
        (syscall, errno) = (x86_64::rt_sigreturn(is_32_bit), 0);
    }
    if errno > MAX_ERRNO || RESTARTS.contains(&errno) {
        errno = 0;
    }

    let special = x86_64::classify(syscall, is_32_bit);
    let changes_memory = !matches!(special, Special::None | Special::Fork);
    let is_new_child = special == Special::Fork && result == 0;
    if is_new_child {
        return;
    }
    let syscall = syscall.min(UNKNOWN_SYSCALL);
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
        time(tally, entered_ns, elapsed_ns);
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

#[inline(always)]
fn time(tally: &mut Tally, entered_ns: u64, elapsed_ns: u64) {
    if entered_ns != 0 && config!(time_syscalls) != 0 {
        atomic::add(&mut tally.total_ns, elapsed_ns);
        atomic::add_u32(
            &mut tally.buckets[core::hint::black_box(bucket_of(elapsed_ns)) % BUCKETS],
            1,
        );
        // Only threads that share a lane can race here, and then one of two maxima is kept.
        if elapsed_ns > tally.max_ns {
            tally.max_ns = elapsed_ns;
        }
    }
}
