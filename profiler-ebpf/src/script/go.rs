//! Go keeps frame pointers. Its stacks are walked here where a copy of the thread's stack would not do.

use profiler_common::{GoFields, Sample, ScriptPlan, SpanState, record_kind};

use super::{Frames, MAX_STEPS, plan_of};
use crate::process::Thread;
use crate::stack;
use crate::task::Task;
use crate::walk::{Step, Walk, read, repeat};
use crate::x86_64::{self, Registers, WORD_BYTES};

/// A span's cache of free slots is one word.
const CACHED_SLOTS: u64 = 64;

#[inline(always)]
pub(super) fn walk(plan: &ScriptPlan, sample: &Sample, frames: Frames) {
    let fields = &plan.go;
    let running: u64 = read(x86_64::thread_pointer(Task::current()), fields.running);
    let goroutine: u64 = read(read(running, fields.g_thread), fields.thread_goroutine);
    let mut walker = Walker { frames, frame: [sample.bp, sample.ip] };
    if goroutine != running {
        // C code and the runtime's own work run on the thread's stack, and the goroutine has another.
        // It may have saved a function's first byte, and a return address is taken to be past that.
        let pc: u64 = read(goroutine, fields.g_pc);
        walker.frame = [read(goroutine, fields.g_bp), pc + u64::from(pc != 0)];
    } else if sample.header.kind != record_kind::MANAGED_OBJECT {
        return;
    }
    repeat(MAX_STEPS, &mut walker);
}

struct Walker {
    frames: Frames,
    /// A frame pointer and a return address, as they lie on the stack.
    frame: [u64; 2],
}

impl Walk for Walker {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let [bp, ip] = self.frame;
        if ip == 0 {
            return Step::Stop;
        }
        let step = self.frames.push(ip, 0);
        self.frame = read(bp, 0u32);
        if bp == 0 { self.frames.finish() } else { step }
    }
}

/// Sends the object that the runtime is about to return. `slot` is zero if it has its span to itself.
#[inline(never)]
pub fn send_object(thread: &Thread, registers: Registers, span: u64, slot: u64) {
    let Some(ScriptPlan { go: fields, .. }) = plan_of(thread.process, thread.image) else { return };
    let state = SpanState {
        generation: read(span, fields.span_generation),
        class: read::<u8>(span, fields.span_class).into(),
        slots_ahead: 1 + cached_slots(fields, span),
    };
    stack::send(&Sample {
        header: thread.header(record_kind::MANAGED_OBJECT),
        address: if slot == 0 { read(span, fields.span_start) } else { slot },
        length: read(span, fields.span_slot_bytes),
        old_address: span,
        // SAFETY: it is eight plain bytes.
        old_length: unsafe { core::mem::transmute::<SpanState, u64>(state) },
        ip: read(registers.sp(), 0u32),
        sp: registers.sp() + WORD_BYTES,
        bp: registers.bp(),
        ..Sample::ZERO
    });
}

#[inline(always)]
fn cached_slots(fields: &GoFields, span: u64) -> u16 {
    let next = u64::from(read::<u16>(span, fields.span_next_slot));
    let left = u64::from(read::<u16>(span, fields.span_slots)).wrapping_sub(next);
    let wanted = if left < CACHED_SLOTS { (1 << left) - 1 } else { u64::MAX };
    (read::<u64>(span, fields.span_cache) & wanted).count_ones() as u16
}
