//! Reads a process's sizes and usage from `/proc`.

use std::time::Duration;

use crate::host::process::{self, Stat};
use crate::kernel;
use crate::model::ids::{Moment, Pid};
use crate::model::reading::{Sharing, Vitals};

/// After this many failed readings in a row, the record of its exit must have been lost.
const MAX_MISSED_READINGS: u32 = 3;

#[derive(Default)]
pub struct VitalsReader {
    pub latest: Option<Vitals>,
    pub sharing: Option<Sharing>,
    /// Whether `latest` has yet to be observed.
    pub is_fresh: bool,
    /// The last round that it was part of.
    pub read_at: Moment,
    /// With when `/proc` gave it.
    stat: Option<(Moment, Stat)>,
    cpu_time: Option<Duration>,
    has_run: bool,
    /// When its shared and private sizes were read, and whether it has done anything since.
    sharing_read: Option<(Moment, bool)>,
    missed_readings: u32,
}

impl VitalsReader {
    /// Returns whether it has run since the last call. Call it before each `read`.
    pub fn check_activity(&mut self, pid: Pid) -> bool {
        let before = std::mem::replace(&mut self.cpu_time, kernel::cpu_time(pid));
        self.has_run = before.is_none() || before != self.cpu_time;
        self.has_run
    }

    /// Returns a thread that is alive, and the process's name. One that has not run can only have
    /// lost pages, so `/proc` is read for it only if it was last read before `stale_before`.
    pub fn read(&mut self, pid: Pid, now: Moment, stale_before: Moment) -> Option<(Pid, &str)> {
        let has_run = self.has_run;
        let known = (self.stat.clone())
            .filter(|(at, stat)| !has_run && *at >= stale_before && stat.shows_memory());
        let Some((at, stat)) = known.or_else(|| Some((now, process::stat(pid)?))) else {
            self.missed_readings += 1;
            return None;
        };
        let thread =
            if stat.shows_memory() { pid } else { process::live_thread(pid).unwrap_or(pid) };
        let is_idle = self.stat.as_ref().is_some_and(|it| it.1 == stat) && stat.shows_memory();
        let vitals = match self.latest.filter(|_| is_idle) {
            // Opening a file need not move any counter in `stat`.
            Some(latest) if has_run => {
                Some(Vitals { open_fds: process::open_fds(thread), ..latest })
            }
            Some(latest) => Some(latest),
            None => process::vitals(thread, &stat),
        };
        (self.latest, self.is_fresh) = (vitals.or(self.latest), vitals.is_some());
        if let Some((_, changed)) = &mut self.sharing_read {
            *changed |= !is_idle;
        }
        (self.missed_readings, self.read_at) = (0, now);
        Some((thread, &self.stat.insert((at, stat)).1.comm))
    }

    pub fn has_vanished(&self) -> bool {
        self.missed_readings >= MAX_MISSED_READINGS
    }

    /// The memory that a leak adds to.
    pub fn size(&self) -> Option<u64> {
        let lazily_freed = self.sharing.map_or(0, |sharing| sharing.lazily_freed);
        Some(self.latest?.sizes.unreclaimable().saturating_sub(lazily_freed))
    }

    /// Whether only a fresh walk of its page tables can give that.
    pub fn frees_lazily(&self) -> bool {
        self.sharing.is_some_and(|sharing| sharing.lazily_freed > 0)
    }

    /// Whether its shared and private sizes are due, or `is_urgent` and have changed. If so, the
    /// caller must read them.
    pub fn claim_sharing(&mut self, now: Moment, window: Duration, is_urgent: bool) -> bool {
        // Even an idle process's share of a page changes, as others map and unmap it.
        let is_due = (self.sharing_read).is_none_or(|(at, changed)| match changed {
            true => is_urgent || now - at >= window / 4,
            false => now - at >= window,
        });
        if is_due {
            self.sharing_read = Some((now, false));
        }
        is_due
    }
}
