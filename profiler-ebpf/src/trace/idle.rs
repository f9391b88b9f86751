//! Tells a call that waits for work from one whose time the work costs.

use profiler_common::{source, waits};

use super::descriptor::{awaited, describe_file};
use super::{RULES, arguments};
use crate::config::{config, element};
use crate::process::Thread;
use crate::x86_64::Current;

/// A call that returns sooner has not slept, and can least afford the look.
const LEAST_SLEEP_NS: u64 = 20_000;

const FUTEX_COMMAND_MASK: u64 = 0x7f;
const FUTEX_WAIT: u64 = 0;
const FUTEX_WAIT_BITSET: u64 = 9;
const FUTEX_WAIT_REQUEUE_PI: u64 = 11;
/// What the word of a C library's lock holds while threads wait for it.
const CONTENDED: u32 = 2;

/// For the running thread's call, which has just returned.
#[inline(always)]
pub fn is_idle(rule: u32, elapsed_ns: u64) -> bool {
    elapsed_ns >= LEAST_SLEEP_NS && waited_for_work(rule) != 0
}

/// Exported for the verifier's sake.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn waited_for_work(index: u32) -> u32 {
    let Some(rule) = element(&RULES, index) else { return 0 };
    let current = Current::get();
    u32::from(match rule.waits {
        waits::NEVER => false,
        waits::ALWAYS => true,
        waits::FUTEX => match arguments::at(current, 1) & FUTEX_COMMAND_MASK {
            FUTEX_WAIT => arguments::at(current, 2) as u32 != CONTENDED,
            command => matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI),
        },
        kind => {
            let Some(thread) = Thread::find(current.tid()) else { return 0 };
            if config!(trace.is_on) == 0 && rule.descriptor != source::SELECTED {
                thread.trace.file = current.file(arguments::descriptor(rule.descriptor.into()));
            }
            describe_file(thread.trace.file);
            match thread.trace.described.awaited {
                awaited::UNKNOWN => kind == waits::POLLING,
                awaited => awaited == awaited::WORK,
            }
        }
    })
}
