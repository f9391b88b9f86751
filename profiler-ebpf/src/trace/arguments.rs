//! Finds descriptors among the arguments of the running thread's syscall.

use profiler_common::source;

use crate::walk::{Step, Walk, read, repeat};
use crate::x86_64::Current;

pub const NO_DESCRIPTOR: u64 = u32::MAX as u64;
/// `FD_SETSIZE`.
const SET_WORDS: u32 = 16;

#[inline(always)]
pub fn at(current: Current, index: u8) -> u64 {
    current.user_registers().syscall_argument(index, current.in_32_bit_syscall())
}

/// A wait for many descriptors is about none of them. Exported for the verifier's sake.
#[unsafe(export_name = "find_descriptor")]
#[inline(never)]
pub extern "C" fn descriptor(from: u32) -> u64 {
    let current = Current::get();
    match from as u8 {
        source::NONE => NO_DESCRIPTOR,
        // Ruby adds a second one, by which it can be woken.
        source::POLLED if matches!(at(current, 1), 1 | 2) => {
            read::<u32>(at(current, 0), 0u32).into()
        }
        source::POLLED => NO_DESCRIPTOR,
        source::SELECTED => {
            let (count, reading) = (at(current, 0), at(current, 1));
            only_member(if reading != 0 { reading } else { at(current, 2) }, count)
        }
        index => at(current, index),
    }
}

/// `count` is how many bits the set has.
#[inline(always)]
fn only_member(set: u64, count: u64) -> u64 {
    let mut search = Search { set, count: count as u32 as u64, next: 0, found: NO_DESCRIPTOR };
    repeat(SET_WORDS, &mut search);
    search.found
}

struct Search {
    set: u64,
    count: u64,
    next: u64,
    found: u64,
}

impl Walk for Search {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let first = self.next;
        if first >= self.count {
            return Step::Stop;
        }
        self.next += 64;
        let word =
            read::<u64>(self.set, first / 8) & u64::MAX >> self.next.saturating_sub(self.count);
        if word == 0 {
            return Step::Next;
        }
        if self.found != NO_DESCRIPTOR || !word.is_power_of_two() {
            self.found = NO_DESCRIPTOR;
            return Step::Stop;
        }
        self.found = first + u64::from(word.trailing_zeros());
        Step::Next
    }
}
