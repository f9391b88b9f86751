//! Turns `--budget` and `--host-budget` into terms that the probes enforce.
//!
//! The probes add up their own price, and stop when it runs more than one burst ahead of a steady
//! rate. A quiet process never gets there and is probed all the time; a busy one, in bursts.
//! They keep the same account for the host as a whole.

use std::time::Duration;

use crate::model::ids::Moment;
use crate::model::plan::Allowance;

/// What setting and removing breakpoints costs the target, which no probe can count.
const ATTACH_COST: Duration = Duration::from_millis(2);
const SHORTEST_SPACING: Duration = Duration::from_millis(50);
/// A burst that costs this share of its time slows the requests in it by about half.
const HEAVY_SHARE: f64 = 0.2;
/// Under 1% of requests then fall in such bursts, so they are hardly seen in the 99th percentile.
const HEAVY_TIME_SHARE: f64 = 0.008;
/// What a verdict needs of bursts in each window. A short window gets a larger share for it.
const BURST_TIME_PER_WINDOW: Duration = Duration::from_millis(1500);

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

/// The least pause after a burst of this length and cost, for the sake of the target's latency.
pub fn rest(length: Duration, cost: Duration, window: Duration) -> Duration {
    let share = HEAVY_TIME_SHARE.max(BURST_TIME_PER_WINDOW.div_duration_f64(window));
    if cost >= length.mul_f64(HEAVY_SHARE) {
        length.div_f64(share).min(window / 8)
    } else {
        Duration::ZERO
    }
}

/// When the next burst may begin. `chance`, from 0 to 1, keeps bursts out of step with the program.
pub fn next_burst(paid_at: Moment, allowance: Allowance, chance: f64) -> Moment {
    paid_at + (ATTACH_COST + allowance.burst.mul_f64(chance * 0.4)) * allowance.stretch
}

/// The least time from one attachment to the next on a host. It pays for the attaching, and lets a
/// burst show its cost before another begins.
pub fn spacing(host: Allowance) -> Duration {
    (ATTACH_COST * host.stretch).max(SHORTEST_SPACING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_bursts_take_under_one_percent_of_a_long_window() {
        let pause = |cost_ms, window_s| {
            let [length, cost] = [80, cost_ms].map(Duration::from_millis);
            rest(length, cost, Duration::from_secs(window_s))
        };
        assert_eq!(
            [pause(50, 300), pause(50, 15), pause(5, 300)].map(|it| it.as_millis()),
            [10_000, 800, 0]
        );
    }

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
}
