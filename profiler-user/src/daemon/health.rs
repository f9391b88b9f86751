//! memtide's account of itself: what it costs, and what it has lost.

use std::time::Duration;

use crate::event::Health;
use crate::host::process;
use crate::model::ids::{Moment, Pid, nanos};
use crate::model::reading::{Losses, Usage};

const LEAST_NOTICE_GAP: Duration = Duration::from_secs(60);

/// What one process has cost in an interval.
pub struct Charge {
    pub probe_cost_ns: u64,
    pub was_probed: bool,
    /// Its mappings and connections that found no room.
    pub overflows: u64,
}

pub struct Monitor {
    pub reported_at: Moment,
    reported_losses: Losses,
    reported_usage: Usage,
    losses: Losses,
    probe_cost_ns: u64,
    probed_processes: u64,
    overflows: u64,
    /// When the user was last told of full maps, and of lost samples.
    told_at: [Option<Moment>; 2],
}

impl Monitor {
    pub fn new(now: Moment) -> Self {
        Self {
            reported_at: now,
            reported_losses: Losses::default(),
            reported_usage: own_usage(),
            losses: Losses::default(),
            probe_cost_ns: 0,
            probed_processes: 0,
            overflows: 0,
            told_at: [None; 2],
        }
    }

    pub fn charge(&mut self, charge: Charge) {
        self.probe_cost_ns += charge.probe_cost_ns;
        self.probed_processes += u64::from(charge.was_probed);
        self.overflows += charge.overflows;
    }

    /// Takes in the running totals. Returns the code and the message of each notice that is due.
    pub fn note_losses(
        &mut self,
        now: Moment,
        losses: Losses,
        window: Duration,
    ) -> Vec<(&'static str, &'static str)> {
        let before = std::mem::replace(&mut self.losses, losses);
        let full_map = if losses.blocks > before.blocks {
            "the map of sampled blocks is full, so heap figures are too low: raise --max-blocks or --sample-bytes"
        } else {
            "a map of processes, threads or counters is full, so some go uncounted: raise --max-processes"
        };
        let lost = "the probes made records faster than memtide could take them, so some memory has no stack: raise --sample-bytes";
        let news = [
            (losses.overflows() > before.overflows(), "map_full", full_map),
            (losses.samples() > before.samples(), "samples_lost", lost),
        ];
        let mut notices = Vec::new();
        for ((is_news, code, message), told_at) in news.into_iter().zip(&mut self.told_at) {
            if is_news && told_at.is_none_or(|at| now - at >= window.max(LEAST_NOTICE_GAP)) {
                *told_at = Some(now);
                notices.push((code, message));
            }
        }
        notices
    }

    /// Leaves the processes, the maps and the outputs for the caller to fill in.
    pub fn report(&mut self, now: Moment) -> Health {
        let (usage, own) = (own_usage(), Pid(std::process::id()));
        let vitals = process::stat(own).and_then(|stat| process::vitals(own, &stat));
        let interval_ns = nanos(now - self.reported_at);
        let cost_percent =
            100.0 * std::mem::take(&mut self.probe_cost_ns) as f64 / interval_ns.max(1) as f64;
        let health = Health {
            interval_ns,
            rss_bytes: vitals.map(|vitals| vitals.sizes.resident()),
            cpu_user_ns: Some(usage.user_ns.saturating_sub(self.reported_usage.user_ns)),
            cpu_system_ns: Some(usage.system_ns.saturating_sub(self.reported_usage.system_ns)),
            open_fds: vitals.and_then(|vitals| vitals.open_fds),
            probe_cost_percent: (cost_percent * 1e3).round() / 1e3,
            probed_processes: std::mem::take(&mut self.probed_processes),
            lost_samples: self.losses.samples().saturating_sub(self.reported_losses.samples()),
            map_overflows: self.losses.overflows().saturating_sub(self.reported_losses.overflows())
                + std::mem::take(&mut self.overflows),
            ..Health::default()
        };
        (self.reported_at, self.reported_usage, self.reported_losses) = (now, usage, self.losses);
        health
    }
}

/// From `getrusage`, since `/proc` rounds to ticks.
fn own_usage() -> Usage {
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::sys::time::TimeValLike;
    let usage = getrusage(UsageWho::RUSAGE_SELF).map(|it| [it.user_time(), it.system_time()]);
    let [user_ns, system_ns] =
        usage.map_or([0; 2], |times| times.map(|time| time.num_nanoseconds() as u64));
    Usage { user_ns, system_ns, ..Usage::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_loss_is_counted_and_the_user_is_told_once_a_minute() {
        let mut monitor = Monitor::new(Moment(0));
        let mut note = |second: u64| {
            let losses = Losses { stacks: second, ..Losses::default() };
            !monitor
                .note_losses(Moment(second * 1_000_000_000), losses, Duration::from_secs(5))
                .is_empty()
        };
        assert_eq!((0..=130).filter(|&second| note(second)).collect::<Vec<_>>(), [1, 61, 121]);
        assert_eq!([1, 2].map(|now| monitor.report(Moment(now)).lost_samples), [130, 0]);
    }
}
