//! Perl keeps a list of stacks, each an array of contexts. Only those of subroutines are frames.

use profiler_common::{PerlFields, ScriptPlan};

use super::{Frames, MAX_STEPS, Window};
use crate::task::Task;
use crate::walk::{Step, Walk, read, repeat};
use crate::x86_64::{self, Current};

#[inline(always)]
pub fn walk(plan: &ScriptPlan, frames: Frames, window: Window) {
    let (fields, current) = (&plan.perl, Current::get());
    let interpreter: u64 = if fields.key_block != 0 {
        let block = read(x86_64::thread_pointer(Task::current()), fields.key_block);
        read(block, fields.key_slot)
    } else if current.tid() != current.tgid() {
        0
    } else if fields.globals != 0 {
        fields.globals
    } else {
        read(fields.main_interpreter, 0u32)
    };
    let cop = read(interpreter, fields.current_cop);
    let mut walker = Walker { fields, frames, window, cop, stack: 0, contexts: 0, next: 0 };
    walker.enter(read(interpreter, fields.current_stack));
    if cop != 0 {
        repeat(MAX_STEPS, &mut walker);
    }
}

struct Walker<'a> {
    fields: &'a PerlFields,
    frames: Frames,
    window: Window,
    /// The statement that the next subroutine to be found is at.
    cop: u64,
    stack: u64,
    contexts: u64,
    /// Just past the context to look at.
    next: u64,
}

impl Walker<'_> {
    #[inline(always)]
    fn enter(&mut self, stack: u64) {
        let fields = self.fields;
        let count = read::<u32>(stack, fields.stack_top).wrapping_add(1);
        (self.stack, self.contexts) = (stack, read(stack, fields.stack_contexts));
        self.next = self.contexts + u64::from(count) * u64::from(fields.context_bytes);
    }
}

impl Walk for Walker<'_> {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let fields = self.fields;
        if self.stack == 0 {
            // The main program is no subroutine.
            self.frames.push(0, self.cop);
            self.frames.push_entry(0);
            return self.frames.finish();
        }
        if self.next <= self.contexts {
            self.enter(read(self.stack, fields.stack_previous));
            return Step::Next;
        }
        self.next -= u64::from(fields.context_bytes);
        let context = self.next;
        if u32::from(self.window.read::<u8>(context, fields.context_type)) & fields.type_mask
            != fields.sub_type
        {
            return Step::Next;
        }
        let step = self.frames.push(self.window.read(context, fields.context_sub), self.cop);
        self.cop = self.window.read(context, fields.context_cop);
        // A subroutine that C called has no operation to return to.
        if self.window.read::<u64>(context, fields.context_return) == 0 {
            self.frames.push_entry(0)
        } else {
            step
        }
    }
}
