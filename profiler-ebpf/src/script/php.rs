//! PHP's frames are a list. Only those of the script's own functions count.
//!
//! A closure's function, and without OPcache all code, is freed with the request. So the file and
//! the line are read here.

use profiler_common::{PhpFields, ScriptPlan};

use super::{Frames, MAX_STEPS, Window};
use crate::walk::{Step, Walk, read, repeat};
use crate::x86_64::Current;

#[inline(always)]
pub fn walk(plan: &ScriptPlan, frames: Frames, window: Window) {
    let fields = &plan.php;
    let (frame, registers) = (read(fields.current_frame, 0u32), Current::get().user_registers());
    // The VM keeps both in registers, and stores the instruction only before what may throw.
    let running = if registers.r14() == frame { registers.r15() } else { 0 };
    let mark = PhpFields::INNERMOST;
    repeat(MAX_STEPS, &mut Walker { running, fields, frames, window, frame, mark });
}

/// `running` and `mark` are zero after the first frame. Side by side they would be cleared by a call
/// of `memset`, for which Linux 6.1 has no stack left.
#[repr(C)]
struct Walker<'a> {
    running: u64,
    fields: &'a PhpFields,
    frames: Frames,
    window: Window,
    frame: u64,
    mark: u64,
}

impl Walk for Walker<'_> {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let (fields, frame) = (self.fields, self.frame);
        if frame == 0 {
            return self.frames.finish();
        }
        self.frame = self.window.read(frame, fields.frame_previous);
        let function = self.window.read(frame, fields.frame_function);
        let mut step = Step::Next;
        // That of a function in C is odd, and that of a placeholder cannot be read.
        if matches!(read::<u8>(function, 0u32), 2 | 4) {
            let line = self.line(frame, function);
            let position = PhpFields::position(read(function, fields.function_file), line);
            let call: u32 = self.window.read(frame, fields.frame_call);
            let code = if call & fields.closure_flag == 0 { function } else { PhpFields::CLOSURE };
            step = self.frames.push(code | self.mark, position);
            if call & fields.top_flag != 0 {
                step = self.frames.push_entry(0);
            }
        }
        (self.running, self.mark) = (0, 0);
        step
    }
}

impl Walker<'_> {
    /// Zero in a function that has just begun, whose frame has an earlier one's instruction.
    #[inline(always)]
    fn line(&mut self, frame: u64, function: u64) -> u32 {
        let fields = self.fields;
        let first: u64 = read(function, fields.function_code);
        let bytes = u64::from(read::<u32>(function, fields.function_length))
            * u64::from(fields.instruction_bytes);
        if self.running.wrapping_sub(first) >= bytes {
            self.running = self.window.read(frame, fields.frame_instruction);
        }
        let is_own = self.running.wrapping_sub(first) < bytes;
        if is_own { read(self.running, fields.instruction_line) } else { 0 }
    }
}
