//! A cgroup's growth, and the time until it reaches its limit.

use std::time::Duration;

use super::parameters::least_growth;
use super::timeline::Timeline;
use super::trend::Trend;
use crate::event::Cgroup;
use crate::model::ids::Moment;
use crate::model::reading::CgroupMemory;

#[derive(Default)]
pub struct CgroupForecast {
    timeline: Timeline<u64>,
    trend: Trend,
    controller: Option<CgroupMemory>,
}

impl CgroupForecast {
    /// `of_processes` is their unreclaimable memory, which stands in for a missing controller.
    pub fn push(
        &mut self,
        now: Moment,
        controller: Option<CgroupMemory>,
        of_processes: u64,
        window: Duration,
    ) {
        if controller.is_some() != self.controller.is_some() {
            *self = Self::default();
        }
        self.controller = controller;
        self.timeline.push(now, controller.map_or(of_processes, |it| it.unreclaimable), window);
        let curve = self.timeline.curve(|&bytes| bytes as f64);
        self.trend.update(&curve, window, least_growth(curve.last()));
    }

    /// Fills in the figures, and leaves the names to the caller.
    pub fn report(&self) -> Cgroup {
        let curve = self.timeline.curve(|&bytes| bytes as f64);
        let limit_bytes = self.controller.and_then(|controller| controller.limit);
        // A fast leak can reach the limit before a first window has passed, so do not wait for one.
        let rising = self.trend.is_growing() || curve.grows(least_growth(curve.last()));
        let rate = curve.slope().filter(|&rate| rising && rate > 0.0);
        let left = limit_bytes
            .zip(rate)
            .map(|(limit, rate)| (limit as f64 - curve.last()).max(0.0) / rate);
        Cgroup {
            usage_bytes: self.controller.map(|controller| controller.usage),
            unreclaimable_bytes: self.timeline.last().copied(),
            limit_bytes,
            growth_bytes_per_sec: curve.slope().map(f64::round),
            verdict: self.trend.verdict,
            seconds_to_limit: left.map(|seconds| (seconds * 10.0).round() / 10.0),
            ..Cgroup::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_ten_seconds(reading: impl Fn(u64) -> CgroupMemory) -> Cgroup {
        let mut log = CgroupForecast::default();
        (0..=10).for_each(|at| {
            log.push(Moment(at * 1_000_000_000), Some(reading(at)), 0, Duration::from_secs(60))
        });
        log.report()
    }

    #[test]
    fn the_time_to_the_limit_follows_unreclaimable_memory_and_not_the_page_cache() {
        let limit = Some(100 << 20);
        let leaking = after_ten_seconds(|at| CgroupMemory {
            usage: 90 << 20,
            unreclaimable: at << 20,
            limit,
        });
        assert_eq!(leaking.seconds_to_limit, Some(90.0));
        let caching =
            after_ten_seconds(|at| CgroupMemory { usage: at << 20, unreclaimable: 1 << 20, limit });
        assert_eq!(caching.seconds_to_limit, None);
    }
}
