//! CPython's frames are a linked list.

use profiler_common::{NO_FIELD, PythonFields, ScriptPlan};

use super::{Frames, MAX_STEPS, Window, threads};
use crate::walk::{Step, Walk, read, repeat};

/// From 3.14, a reference on the stack keeps flags in these bits.
pub const TAG_BITS: u64 = 0b11;

#[inline(always)]
pub fn walk(plan: &ScriptPlan, thread: &mut u64, frames: Frames, window: Window) {
    let (fields, frame) = (&plan.python, innermost_frame(plan, thread));
    let cframe = cframe_of(fields, *thread);
    repeat(MAX_STEPS, &mut Walker { fields, frames, window, frame, cframe });
}

/// `thread` is where the interpreter last had its record of the running thread.
#[inline(always)]
pub fn innermost_frame(plan: &ScriptPlan, thread: &mut u64) -> u64 {
    let fields = &plan.python;
    threads::find(&plan.threads, thread, |it| read(cframe_of(fields, it), fields.current_frame))
}

#[inline(always)]
fn cframe_of(fields: &PythonFields, thread: u64) -> u64 {
    match fields.thread_cframe {
        NO_FIELD => thread,
        offset => read(thread, offset),
    }
}

struct Walker<'a> {
    fields: &'a PythonFields,
    frames: Frames,
    window: Window,
    frame: u64,
    cframe: u64,
}

impl Walk for Walker<'_> {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let (fields, frame) = (self.fields, self.frame);
        if frame == 0 {
            return self.frames.finish();
        }
        self.frame = self.window.read(frame, fields.frame_previous);
        if u32::from(self.window.read::<u8>(frame, fields.frame_owner)) >= fields.least_entry_owner
        {
            return self.frames.push_entry(frame);
        }
        let code = self.window.read::<u64>(frame, fields.frame_code) & !TAG_BITS;
        let step = self.frames.push(code, self.window.read(frame, fields.frame_instruction));
        if fields.frame_is_entry == NO_FIELD
            || self.window.read::<u8>(frame, fields.frame_is_entry) == 0
        {
            return step;
        }
        let cframe = self.cframe;
        self.cframe = read(cframe, fields.cframe_previous);
        self.frames.push_entry(cframe)
    }
}
