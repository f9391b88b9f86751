//! Charges a loss to the process that had it, so that only its evidence is distrusted.

use crate::atomic;
use crate::config::entry;
use crate::mappings::SUSPECTS;
use crate::process::PROCESSES;

/// A record of a mapping, or of the process's life.
#[inline(never)]
pub fn note_lost_record(process: u32) {
    if let Some(plan) = entry(&SUSPECTS, &process) {
        atomic::add(&mut plan.lost_records, 1);
    }
}

/// A stack, a block, or a count of calls.
#[inline(never)]
pub fn note_lost_sample(process: u32) {
    if let Some(plan) = entry(&SUSPECTS, &process) {
        atomic::add(&mut plan.lost_samples, 1);
    }
}

/// The watchpoints that are armed miss what a new thread writes.
#[inline(always)]
pub fn note_new_thread(tgid: u32) {
    if let Some(plan) = entry(&PROCESSES, &tgid).and_then(|it| entry(&SUSPECTS, &it.number)) {
        atomic::add(&mut plan.new_threads, 1);
    }
}
