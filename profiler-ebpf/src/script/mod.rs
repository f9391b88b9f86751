//! Copies the running thread's interpreter frames, as addresses that the daemon names later.
//!
//! It must happen here. A moment later the thread is on another line, and the interpreter's
//! globals name whichever thread holds its lock.

mod asgi;
pub mod go;
mod perl;
mod php;
mod python;
mod ruby;
mod threads;
mod window;

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use profiler_common::{
    Call, MAX_SCRIPT_FRAMES, Sample, ScriptFrame, ScriptPlan, ScriptStack, language,
};

pub use self::window::Scratch;
use self::window::Window;
use crate::config::{config, entry, sparse_map};
use crate::process::Thread;
use crate::walk::{Step, read};
use crate::x86_64::Current;

/// Steps that yield no frame count too, such as Perl's loops and Ruby's C methods.
const MAX_STEPS: u32 = 1024;

/// By process number.
#[map]
static SCRIPTS: HashMap<u32, ScriptPlan> = sparse_map();

#[inline(always)]
pub fn plan_of(process: u32, image: u32) -> Option<&'static ScriptPlan> {
    entry(&SCRIPTS, &process).map(|plan| &*plan).filter(|plan| plan.image == image)
}

/// With `--requests`, the fingerprint of the request that an asyncio task is serving. Otherwise 0.
#[inline(always)]
pub fn running_request() -> u64 {
    if config!(follow_requests) == 0 { 0 } else { asgi::running_request() }
}

#[inline(always)]
pub fn read_collector(thread: &Thread, call: &mut Call) {
    let Some(ScriptPlan { collector, .. }) = plan_of(thread.process, thread.image) else { return };
    let word = |&address: &u64| if address == 0 { 0 } else { read(address, 0u32) };
    let total = |addresses: &[u64]| {
        addresses.iter().map(word).fold((addresses[0] != 0).into(), u64::wrapping_add)
    };
    (call.collections, call.collecting_ns) = (total(&collector.counts), total(&collector.times_ns));
}

/// Fills in `stack`, which need not be initialised.
#[inline(always)]
pub fn capture(plan: &ScriptPlan, sample: &Sample, stack: *mut ScriptStack, scratch: *mut Scratch) {
    let [first, second] = Window::pair(scratch);
    let mut frames = Frames(stack);
    frames.begin();
    let Some(thread) = Thread::find(Current::get().tid()) else { return };
    match plan.language {
        language::PYTHON => python::walk(plan, &mut thread.script_thread, frames, first),
        language::RUBY => ruby::walk(plan, &mut thread.script_thread, frames, [first, second]),
        language::PERL => perl::walk(plan, frames, first),
        language::GO => go::walk(plan, sample, frames),
        language::PHP => php::walk(plan, frames, first),
        _ => {}
    }
}

/// The stack under construction. Its count is kept in the record, which the verifier does not
/// track, so that every turn of a loop looks the same to it.
#[derive(Clone, Copy)]
struct Frames(*mut ScriptStack);

impl Frames {
    #[inline(always)]
    fn begin(&mut self) {
        // SAFETY: the pointer is to a reservation of this type.
        unsafe { ((*self.0).count, (*self.0).is_whole) = (0, 0) };
    }

    #[inline(always)]
    fn push(&mut self, code: u64, position: u64) -> Step {
        // SAFETY: as in `begin`, and the index is masked to the array's size.
        unsafe {
            let count = (&raw const (*self.0).count).read_volatile();
            (*self.0).frames[count as usize & MAX_SCRIPT_FRAMES] = ScriptFrame { code, position };
            let is_full = count >= MAX_SCRIPT_FRAMES as u64;
            (*self.0).count = count + u64::from(!is_full);
            if is_full { Step::Stop } else { Step::Next }
        }
    }

    #[inline(always)]
    fn push_entry(&mut self, c_stack_address: u64) -> Step {
        self.push(ScriptFrame::ENTRY, c_stack_address)
    }

    #[inline(always)]
    fn finish(&mut self) -> Step {
        // SAFETY: as in `begin`.
        unsafe { (*self.0).is_whole = 1 };
        Step::Stop
    }
}
