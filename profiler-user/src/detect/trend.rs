//! Whether a size is growing, stable or shrinking.

use std::time::Duration;

use super::curve::Curve;
use crate::event::Verdict;

/// A verdict that does not flicker between the bursts of a leak.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    pub verdict: Verdict,
    rate: f64,
}

impl Trend {
    pub fn is_growing(self) -> bool {
        self.verdict == Verdict::Growing
    }

    /// `least` is the smallest change in a window that counts.
    pub fn update(&mut self, curve: &Curve, window: Duration, least: f64) {
        let was_growing = self.is_growing();
        self.verdict = if !curve.covers(window) {
            Verdict::Unknown
        } else if curve.grows(least) && (was_growing || curve.is_rising_now()) {
            self.rate = curve.slope().unwrap_or(0.0);
            Verdict::Growing
        } else if was_growing && !curve.has_stalled(self.rate) {
            Verdict::Growing
        } else if curve.shrinks(least) {
            Verdict::Shrinking
        } else {
            Verdict::Stable
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::curve::tests::curve;

    const WINDOW: Duration = Duration::from_secs(30);

    fn verdicts(value: impl Fn(f64) -> f64) -> Vec<Verdict> {
        let mut trend = Trend::default();
        let verdict = |end| {
            trend.update(&curve(end, &value), WINDOW, 100.0);
            trend.verdict
        };
        (0..200).map(verdict).collect()
    }

    fn ever_grows(value: impl Fn(f64) -> f64) -> bool {
        verdicts(value).contains(&Verdict::Growing)
    }

    #[test]
    fn steady_growth_is_unknown_for_a_window_and_then_growing() {
        let verdicts = verdicts(|time| 50.0 * time);
        assert!(verdicts[..30].iter().all(|&verdict| verdict == Verdict::Unknown));
        assert!(verdicts[30..].iter().all(|&verdict| verdict == Verdict::Growing));
        assert_eq!(curve(30, |time| 50.0 * time).slope(), Some(50.0));
    }

    #[test]
    fn a_step_a_start_up_and_a_sawtooth_of_any_period_within_the_window_are_not_growth() {
        for at in (1..30).map(f64::from) {
            assert!(!ever_grows(|time| if time > at + 20.0 { 1e6 } else { 0.0 }), "step at {at}");
            assert!(!ever_grows(|time| 1e4 * time.min(at)), "start-up until {at}");
            assert!(!ever_grows(|time| 1e4 * (time % (at + 0.7))), "sawtooth of {at}");
        }
    }

    #[test]
    fn growth_is_seen_through_a_sawtooth_and_between_bursts() {
        for value in [
            |time: f64| 100.0 * time + 300.0 * (time % 5.0),
            |time: f64| 1e4 * (time / 8.0).floor(),
        ] {
            assert!(verdicts(value)[50..].iter().all(|&verdict| verdict == Verdict::Growing));
        }
    }

    #[test]
    fn the_verdict_follows_growth_that_stops_or_turns() {
        assert_eq!(verdicts(|time| 50.0 * time.min(60.0))[80], Verdict::Stable);
        assert_eq!(verdicts(|time| 1e6 - 50.0 * time)[40], Verdict::Shrinking);
        assert!(!ever_grows(|time| time), "less than the least that counts");
    }
}
