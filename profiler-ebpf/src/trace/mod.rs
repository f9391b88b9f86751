//! For `--trace`: reports single syscalls, with what they work on and where they were made.
//!
//! A process that makes them too fast first loses their stacks, and then their subjects. The rest
//! are tallied, so that every call is counted once.

mod arguments;
mod connects;
mod descriptor;
mod idle;
mod record;

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use profiler_common::{
    Header, SYSCALL_RULES, SyscallRule, TallyKey, TracedCall, effect, errno_of, record_kind,
    rule_index, rule_syscall, source, tally_kind,
};

use self::descriptor::Described;
pub use self::idle::is_idle;
use crate::config::{config, element, entry};
use crate::process::{PROCESSES, Thread};
use crate::x86_64::{Current, Registers};
use crate::{atomic, ring, stack, tally};

/// A process may use up this much of its allowance at once.
const CREDIT_NS: u64 = 2_000_000_000;

#[map]
static RULES: Array<SyscallRule> = Array::with_max_entries(SYSCALL_RULES, 0);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TraceState {
    /// The `file` of its present call. Another thread may give the descriptor to a different one.
    file: u64,
    described: Described,
}

/// Notes what a call is about to work on. Every call passes here, so it does little.
#[inline(always)]
pub fn on_entry(thread: &mut Thread, current: Current, syscall: u32, registers: Registers) {
    let is_32_bit = current.in_32_bit_syscall();
    let Some(rule) = element(&RULES, rule_index(syscall, is_32_bit)) else { return };
    if rule.descriptor == 0 && rule.effect != effect::CLOSES {
        thread.trace.file = current.file(registers.syscall_argument(0, is_32_bit));
    } else if rule.descriptor != source::NONE || rule.effect == effect::CHANGES_FOLDER {
        note_subject(syscall);
    }
}

/// Exported, because the verifier checks a global function once, and any other at each call.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_subject(syscall: u32) -> u32 {
    let current = Current::get();
    let Some(thread) = Thread::find(current.tid()) else { return 0 };
    let Some(rule) = element(&RULES, rule_index(syscall, current.in_32_bit_syscall())) else {
        return 0;
    };
    thread.trace.file = current.file(arguments::descriptor(rule.descriptor.into()));
    match rule.effect {
        effect::CLOSES => drop(descriptor::describe_file(thread.trace.file)),
        effect::CHANGES_FOLDER => thread.trace.described.working_folder(),
        _ => {}
    }
    0
}

/// Whether a call that has returned may be one to report.
#[inline(always)]
pub fn may_be_wanted(errno: u64, elapsed_ns: u64) -> bool {
    config!(trace.is_on) != 0 && (config!(trace.names) != 0 || errno != 0 || is_slow(elapsed_ns))
}

#[inline(always)]
fn is_slow(elapsed_ns: u64) -> bool {
    let slow_ns = u64::from(config!(trace.slow_us)) * 1000;
    slow_ns != 0 && elapsed_ns >= slow_ns
}

#[inline(always)]
fn is_wanted(rule: &SyscallRule, errno: u64, working_ns: u64) -> bool {
    let is_routine =
        errno < 128 && rule.routine_errnos[errno as usize / 64 % 2] >> (errno % 64) & 1 != 0;
    rule.is_traced != 0
        || (config!(trace.errors) != 0 && errno != 0 && !is_routine)
        || is_slow(working_ns)
}

/// Reports the running thread's call if it is wanted. Exported for the verifier's sake.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn trace_call(index: u32, result: u64, elapsed_ns: u64, is_idle: u64) -> u32 {
    let Some(rule) = element(&RULES, index) else { return 0 };
    let (errno, working_ns) = (errno_of(result), if is_idle == 0 { elapsed_ns } else { 0 });
    let is_pending = rule.effect == effect::CONNECTS && errno == connects::EINPROGRESS;
    let is_followed = || is_pending && connects::are_followed(rule);
    if !is_wanted(rule, errno, working_ns) && !is_followed() {
        return 0;
    }
    let current = Current::get();
    let Some((thread, call)) = Thread::find(current.tid()).zip(record::scratch()) else { return 0 };
    (call.header, call.rule) = (thread.header(record_kind::TRACED), index);
    (call.result, call.elapsed_ns, call.is_idle) = (result, elapsed_ns, is_idle);
    let Some(process) = entry(&PROCESSES, &current.tgid()) else { return 0 };
    let now_ns = call.header.time_ns;
    let is_listed = pay(&mut process.calls_paid_at_ns, config!(trace.call_spacing_ns), now_ns);
    // After `exec` the code that called it is gone.
    if is_listed
        && (rule.effect != effect::EXECUTES || errno != 0)
        && ring::is_below_eighths(4)
        && pay(&mut process.stacks_paid_at_ns, config!(trace.stack_spacing_ns), now_ns)
    {
        send_stack(&call.header, thread);
    }
    if is_pending && connects::follow_connect(is_listed.into()) != 0 {
        return 0;
    }
    if !is_listed || record::send_with_subject() == 0 {
        count_unlisted(call);
    }
    0
}

#[inline(always)]
fn pay(paid_at_ns: &mut u64, spacing_ns: u32, now_ns: u64) -> bool {
    let has_credit = *paid_at_ns < now_ns + CREDIT_NS;
    if has_credit {
        *paid_at_ns = now_ns.max(*paid_at_ns) + u64::from(spacing_ns);
    }
    has_credit
}

#[inline(always)]
fn send_stack(header: &Header, thread: &Thread) {
    if let Some(sample) = stack::syscall_sample() {
        sample.header = Header { kind: record_kind::TRACED_STACK, ..*header };
        stack::send_from_here(sample, thread);
    }
}

#[inline(never)]
fn count_unlisted(call: &TracedCall) {
    let (syscall, is_32_bit) = rule_syscall(call.rule);
    let kind = if is_32_bit { tally_kind::UNLISTED_32_BIT } else { tally_kind::UNLISTED };
    let (process, errno) = (call.header.process, errno_of(call.result) as u16);
    if let Some(tally) = tally::find(TallyKey { process, syscall, errno, kind, lane: 0 }) {
        atomic::add(&mut tally.count, 1);
        tally::add_time(tally, call.elapsed_ns, call.is_idle != 0);
    }
}
