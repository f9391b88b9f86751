//! Sends a sample with its thread's registers, interpreter frames and the top of its stack.
//!
//! Before Linux 6.13 a probe and all that it calls share 512 bytes of stack, and this takes nearly
//! half. `cargo xtask vm` shows whether a caller leaves it enough.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::{Loss, STACK_CHUNK_BYTES, Sample, ScriptStack, record_kind};

use crate::config::count_loss;
use crate::process::Thread;
use crate::script::{self, Scratch};
use crate::task::Task;
use crate::x86_64::{self, Current};
use crate::{gaps, ring};

type Chunk = [u8; STACK_CHUNK_BYTES as usize];

const MAX_CHUNKS: u64 = 32;

#[map]
static SYSCALL_SAMPLE: PerCpuArray<Sample> = PerCpuArray::with_max_entries(1, 0);

/// An empty sample that takes no stack. It is for the probe on `sys_exit` alone, which the kernel
/// does not run twice at once on a CPU.
#[inline(always)]
pub fn syscall_sample() -> Option<&'static mut Sample> {
    // SAFETY: the value is this CPU's.
    let sample = unsafe { &mut *SYSCALL_SAMPLE.get_ptr_mut(0)? };
    *sample = Sample::ZERO;
    Some(sample)
}

/// Notes in a sample where the running thread is, and sends it. False if there was no room.
#[inline(always)]
pub fn send_from_here(sample: &mut Sample, thread: &Thread) -> bool {
    let registers = Current::get().user_registers();
    (sample.ip, sample.sp, sample.bp) = (registers.ip(), registers.sp(), registers.bp());
    (sample.hidden_slot, sample.hidden_return) = thread.heap.hidden_return();
    send(sample)
}

/// Sends a sample that has its registers already.
#[inline(always)]
pub fn send(sample: &Sample) -> bool {
    let sent = copy_stack(sample) != 0;
    if !sent {
        gaps::note_lost_sample(sample.header.process);
    }
    sent
}

/// Exported, because the verifier checks a global function once, and any other at each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn copy_stack(sample: *const Sample) -> u32 {
    // SAFETY: the verifier checks that it is null or points to a whole sample.
    let Some(sample) = (unsafe { sample.as_ref() }) else { return 0 };
    let stack_bytes = (depth(sample) / STACK_CHUNK_BYTES + 1).min(MAX_CHUNKS) * STACK_CHUNK_BYTES;
    let plan = script::plan_of(sample.header.process, sample.header.image);
    let stack_at = size_of::<Sample>() + if plan.is_some() { size_of::<ScriptStack>() } else { 0 };

    let sent = ring::fill_parts_if_room(
        stack_at + size_of::<Scratch>().max(stack_bytes as usize),
        |record| {
            let copy = record.part::<Sample>(0)?;
            // SAFETY: a part is inside the reservation, which is aligned.
            unsafe {
                copy.copy_from_nonoverlapping(sample, 1);
                ((*copy).stack_bytes, (*copy).has_script) = (stack_bytes, plan.is_some().into());
            }
            if let Some(plan) = plan {
                // The room for the native stack is free until then.
                script::capture(
                    plan,
                    sample,
                    record.part(size_of::<Sample>())?,
                    record.part(stack_at)?,
                );
            }
            // A read fails whole, and gives zeros, if it meets a page that is not present. An
            // untouched buffer on the stack is such a page, and must not cost the frames above it.
            for index in 0..MAX_CHUNKS {
                let offset = index * STACK_CHUNK_BYTES;
                // The record ends where the stack does.
                let to = record.part::<Chunk>(stack_at + offset as usize)?;
                let from = bottom(sample) + offset;
                // SAFETY: the helper checks the address, and the part has room.
                unsafe {
                    bpf_probe_read_user(to.cast(), size_of::<Chunk>() as u32, from as *const _)
                };
            }
            Some(())
        },
    );
    if !sent {
        count_loss(Loss::Stack);
    }
    sent.into()
}

#[inline(always)]
fn bottom(sample: &Sample) -> u64 {
    sample.sp & !(STACK_CHUNK_BYTES - 1)
}

#[inline(always)]
fn depth(sample: &Sample) -> u64 {
    // These are many, and their frames are walked instead.
    if sample.header.kind == record_kind::MANAGED_OBJECT {
        return 0;
    }
    let task = Task::current();
    // A top that is below the stack pointer wraps to a huge distance, and loses.
    let tops = [task.memory().main_stack_top(), x86_64::thread_pointer(task)];
    tops[0].wrapping_sub(bottom(sample)).min(tops[1].wrapping_sub(bottom(sample)))
}
