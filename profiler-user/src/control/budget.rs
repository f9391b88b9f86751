//! Turns `--budget` and `--host-budget` into terms that the probes enforce.
//!
//! The probes add up their own price, and stop when it runs more than one burst ahead of a steady
//! rate. A quiet process never gets there and is probed all the time; a busy one, in bursts.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::ids::{Moment, ProcessId};
use crate::model::plan::Allowance;

/// What setting and removing breakpoints costs the target, which no probe can count.
const ATTACH_COST: Duration = Duration::from_millis(2);

/// Over 15 s this spends half of `percent` at most, rate and one burst together. The rest
/// is for what the price leaves out: the target's cold caches, and hits while detaching.
pub fn allowance(percent: f64, detaches_slowly: bool) -> Allowance {
    let share = percent / 100.0;
    let (rate, burst_seconds) = if detaches_slowly { (0.35, 1.5) } else { (0.42, 1.0) };
    Allowance {
        stretch: (1.0 / (share * rate)).ceil() as u32,
        burst: Duration::from_secs_f64(share * burst_seconds),
    }
}

/// When the next burst may begin. `chance`, from 0 to 1, keeps bursts out of step with the program.
pub fn next_burst(paid_at: Moment, allowance: Allowance, chance: f64) -> Moment {
    paid_at + (ATTACH_COST + allowance.burst.mul_f64(chance * 0.4)) * allowance.stretch
}

/// Shares the host's budget. A process holds its whole budget for as long as it is investigated.
#[derive(Default)]
pub struct HostBudget {
    held: BTreeMap<ProcessId, f64>,
    /// Shares that were given back, and when their last burst will have been paid for.
    cooling: Vec<(Moment, f64)>,
}

impl HostBudget {
    /// The percentage that a process holds, once there is room for it.
    pub fn claim(
        &mut self,
        process: ProcessId,
        percent: f64,
        host_percent: f64,
        now: Moment,
    ) -> Option<f64> {
        self.cooling.retain(|&(until, _)| until > now);
        let percent = percent.min(host_percent);
        let taken: f64 = self.held.values().chain(self.cooling.iter().map(|it| &it.1)).sum();
        if taken + percent <= host_percent + 1e-9 {
            self.held.entry(process).or_insert(percent);
        }
        self.held.get(&process).copied()
    }

    /// When the next share that was given back can be claimed.
    pub fn next_vacancy(&self) -> Option<Moment> {
        self.cooling.iter().map(|&(until, _)| until).min()
    }

    pub fn give_back(&mut self, process: ProcessId, paid_at: Moment) {
        self.cooling.extend(self.held.remove(&process).map(|percent| (paid_at, percent)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_and_one_burst_stay_within_half_of_any_budget() {
        for (percent, slowly) in
            [0.1, 5.0, 33.0, 100.0].into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let Allowance { stretch, burst } = allowance(percent, slowly);
            let spent = 15.0 / f64::from(stretch) + burst.as_secs_f64();
            assert!(spent <= 0.5 * 15.0 * percent / 100.0, "{percent}%: {spent} s");
        }
    }

    #[test]
    fn a_share_passes_on_only_when_it_has_been_paid_for() {
        let mut host = HostBudget::default();
        let mut claim = |process, now| host.claim(ProcessId(process), 5.0, 10.0, Moment(now));
        assert_eq!(
            [claim(1, 0), claim(2, 0), claim(3, 0), claim(1, 0)],
            [Some(5.0), Some(5.0), None, Some(5.0)]
        );
        host.give_back(ProcessId(1), Moment(100));
        assert_eq!(host.claim(ProcessId(3), 5.0, 10.0, Moment(99)), None);
        assert_eq!(host.claim(ProcessId(3), 5.0, 10.0, Moment(100)), Some(5.0));
    }
}
