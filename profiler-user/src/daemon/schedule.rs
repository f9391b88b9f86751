//! When rounds and reports are due.

use std::time::Duration;

use crate::collect::NAMES_PATIENCE;
use crate::model::ids::Moment;

const ROUNDS_PER_WINDOW: u32 = 30;
const ROUND_LIMITS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(30));

pub struct Schedule {
    pub next_round: Moment,
    next_report: Moment,
    interval: Duration,
    /// The time from one round to the next.
    period: Duration,
}

impl Schedule {
    /// A whole number of rounds make an interval, so that a report is always of a fresh reading.
    pub fn new(now: Moment, interval: Duration, window: Duration) -> Self {
        let wanted = (window / ROUNDS_PER_WINDOW).clamp(ROUND_LIMITS.0, ROUND_LIMITS.1);
        let period = interval.div_f64((interval.div_duration_f64(wanted) - 1e-6).ceil().max(1.0));
        Self { next_round: now, next_report: now + interval, interval, period }
    }

    /// The report that was due stays so, unless the new interval brings one sooner.
    pub fn change(&mut self, now: Moment, interval: Duration, window: Duration) {
        let next_report = self.next_report.min(now + interval);
        *self = Self { next_report, ..Self::new(now, interval, window) };
    }

    /// Whether the round that is due at `now` ends an interval.
    pub fn is_report(&self, now: Moment) -> bool {
        now + self.period / 2 >= self.next_report
    }

    /// How long a round may wait for a slow process without making the next report late.
    pub fn patience(&self, is_report: bool) -> Duration {
        NAMES_PATIENCE.min(if is_report { self.interval.mul_f64(0.8) } else { self.period / 2 })
    }

    /// For a round that `began` then and is now over. Rounds that were missed are not made up.
    pub fn advance(&mut self, began: Moment, now: Moment) {
        if self.is_report(began) {
            self.next_report = next_after(self.next_report, self.interval, began + self.period / 2);
        }
        self.next_round = next_after(self.next_round, self.period, now);
    }
}

/// The first of `start` and each `period` from it that is after `now`.
fn next_after(start: Moment, period: Duration, now: Moment) -> Moment {
    start + period.mul_f64((now - start).div_duration_f64(period).floor() + 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The milliseconds at which reports begin in ten seconds, if each round takes `work`.
    fn reports(window: Duration, work: impl Fn(&Schedule, bool) -> Duration) -> Vec<u64> {
        let (mut schedule, mut reports) = (Schedule::new(Moment(0), SECOND, window), Vec::new());
        while schedule.next_round <= Moment(0) + 10 * SECOND {
            let began = schedule.next_round;
            let is_report = schedule.is_report(began);
            reports.extend(is_report.then_some((began.0 + 500_000) / 1_000_000));
            schedule.advance(began, began + work(&schedule, is_report));
        }
        reports
    }

    #[test]
    fn reports_keep_their_time_though_every_round_waits_as_long_as_it_may() {
        for window in [1, 8, 30, 300].map(Duration::from_secs) {
            let each_second: Vec<u64> = (1..=10).map(|second| 1000 * second).collect();
            assert_eq!(reports(window, Schedule::patience), each_second, "{window:?}");
        }
    }

    #[test]
    fn reports_that_were_missed_are_not_made_up() {
        let slow =
            |_: &Schedule, is_report| if is_report { SECOND * 5 / 2 } else { Duration::ZERO };
        assert_eq!(reports(30 * SECOND, slow), [1000, 4000, 7000, 10_000]);
    }
}
