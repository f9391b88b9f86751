//! Sizes the calls that change an address space, and reports each one for a suspect process.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use profiler_common::{CodeMapping, Sample, SuspectPlan, Tally, record_kind};

use crate::config::{config, entry, sparse_map};
use crate::process::{PROCESSES, Process, Thread};
use crate::task::{self, Memory};
use crate::x86_64::{Current, PAGE_BYTES, Special};
use crate::{atomic, ring, stack};

const PROT_EXEC: u64 = 0x4;
const MAP_ANONYMOUS: u64 = 0x20;
const MREMAP_DONTUNMAP: u64 = 0x4;

/// A process gets 1,000 stacks a second, and 2,000 at once. More would cost it over 1% of a CPU.
const STACK_SPACING_NS: u64 = 1_000_000;
const STACK_CREDIT_NS: u64 = 2_000_000_000;

/// By process number: those whose mappings and faults are sampled.
#[map]
pub static SUSPECTS: HashMap<u32, SuspectPlan> = sparse_map();

struct Change {
    gained: u64,
    released: u64,
    /// With a `header.kind` of zero if there is nothing to report.
    sample: &'static mut Sample,
}

/// Accounts for the running thread's successful call, which stands for `weight` calls.
#[inline(never)]
pub fn on_change(
    thread: &Thread,
    call: Special,
    result: u64,
    tally: Option<&mut Tally>,
    weight: u64,
) {
    let Some(sample) = stack::syscall_sample() else { return };
    let mut change = Change { gained: 0, released: 0, sample };
    measure(call, result, &mut change);
    // The break is measured from where it was last seen, so its step has those that were missed.
    let is_break = change.sample.header.kind == 0;
    if let Some(tally) = tally {
        let times = if is_break { 1 } else { weight };
        atomic::add(&mut tally.gained, change.gained.wrapping_mul(times));
        atomic::add(&mut tally.released, change.released.wrapping_mul(times));
    }
    if !is_break {
        report(thread, change.sample);
    }
}

#[inline(always)]
fn measure(call: Special, result: u64, change: &mut Change) {
    let current = Current::get();
    let registers = current.user_registers();
    let [first, second, third, flags] = registers.syscall_arguments(current.in_32_bit_syscall());
    let sample = &mut *change.sample;
    (sample.address, sample.length) = (result, whole_pages(second));
    sample.header.kind = match call {
        Special::Mmap => {
            change.gained = sample.length;
            match (flags & MAP_ANONYMOUS, third & PROT_EXEC) {
                (0, 0) => record_kind::MAPPED_FILE,
                (0, _) => record_kind::MAPPED_CODE,
                _ => record_kind::MAPPED_ANONYMOUS,
            }
        }
        Special::Munmap => {
            (sample.address, change.released) = (first, sample.length);
            record_kind::UNMAPPED
        }
        Special::Mremap => {
            sample.old_address = first;
            sample.old_length = if flags & MREMAP_DONTUNMAP == 0 { sample.length } else { 0 };
            sample.length = whole_pages(third);
            change.gained = sample.length.saturating_sub(sample.old_length);
            change.released = sample.old_length.saturating_sub(sample.length);
            record_kind::REMAPPED
        }
        _ => return move_break(current, result, change),
    };
}

#[inline(always)]
fn report(thread: &Thread, sample: &mut Sample) {
    let (kind, plan) = (sample.header.kind, entry(&SUSPECTS, &thread.process));
    if kind == record_kind::MAPPED_CODE && (plan.is_some() || config!(trace.is_on) != 0) {
        sample.header = thread.header(kind);
        return report_library(sample);
    }
    let Some(plan) = plan else { return };
    sample.header = thread.header(kind);
    let wants_stack = kind == record_kind::MAPPED_ANONYMOUS || kind == record_kind::REMAPPED;
    let now_ns = sample.header.time_ns;
    if wants_stack && plan.paid_at_ns < now_ns + STACK_CREDIT_NS {
        plan.paid_at_ns = plan.paid_at_ns.max(now_ns) + STACK_SPACING_NS;
        if stack::send_from_here(sample, thread) {
            return;
        }
    }
    ring::send_quietly(sample, plan);
}

/// Wakes the daemon, which must open a file that is new to it while the process still has it.
#[inline(never)]
fn report_library(&Sample { header, address, length, .. }: &Sample) {
    let current = Current::get();
    let (descriptor, offset) = current.user_registers().mapped_file();
    let file = if current.in_32_bit_syscall() { 0 } else { current.file(descriptor) };
    let (inode, file_bytes) = task::identify(file);
    ring::send(&CodeMapping { header, address, length, offset, inode, file_bytes }, header.process);
}

/// For a process that has just called `exec`, which maps its program with no syscall.
#[inline(never)]
pub fn report_program(process: &Process, memory: Memory) {
    if config!(trace.is_on) != 0 || entry(&SUSPECTS, &process.number).is_some() {
        let (file, address, end) = memory.program();
        let (inode, file_bytes) = task::identify(file);
        let (header, length) =
            (process.header(record_kind::MAPPED_CODE), end.wrapping_sub(address));
        let offset = CodeMapping::FIRST_SEGMENT;
        let mapping = CodeMapping { header, address, length, offset, inode, file_bytes };
        ring::send(&mapping, process.number);
    }
}

#[inline(always)]
fn move_break(current: Current, result: u64, change: &mut Change) {
    let Some(process) = entry(&PROCESSES, &current.tgid()) else { return };
    // Whatever order threads come in, the steps that they add sum to the whole move.
    let step = result.wrapping_sub(process.brk);
    atomic::add(&mut process.brk, step);
    if (step as i64) < 0 { change.released = step.wrapping_neg() } else { change.gained = step }
}

#[inline(always)]
fn whole_pages(bytes: u64) -> u64 {
    bytes.wrapping_add(PAGE_BYTES - 1) & !(PAGE_BYTES - 1)
}
