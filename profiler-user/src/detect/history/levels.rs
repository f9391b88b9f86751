//! The long history of one figure, and the cycles in it.

use std::ops::Range;
use std::time::Duration;

use crate::detect::archive::{Archive, Merge};
use crate::detect::curve::Curve;
use crate::detect::parameters::{CYCLE_LIFE, CYCLE_SHARE, CYCLES_PER_SPAN};
use crate::model::ids::Moment;

#[derive(Default)]
pub struct Levels(Archive<Level>);

/// Single precision halves the memory of a host's histories, and is exact to a page up to 64 GiB.
#[derive(Clone, Copy)]
struct Level {
    low: f32,
    high: f32,
    /// The furthest that it fell from an earlier reading.
    fall: f32,
}

impl Merge for Level {
    fn merge(&mut self, later: Self) {
        let fall = self.fall.max(later.fall).max(self.high - later.low);
        *self = Self { low: self.low.min(later.low), high: self.high.max(later.high), fall };
    }
}

impl Levels {
    /// Returns whether it begins a new stretch.
    pub fn push(&mut self, now: Moment, value: f64, window: Duration) -> bool {
        self.0.push(now, Level { low: value as f32, high: value as f32, fall: 0.0 }, window)
    }

    pub fn floors(&self) -> Curve {
        self.0.curve(|level| level.low.into())
    }

    /// The highest reading whose age is in this range.
    pub fn peak(&self, now: Moment, ages: Range<Duration>) -> f64 {
        // A stretch ends where the next begins.
        let stretches = self.0.readings().array_windows();
        let within = stretches.filter(|[_, (end, _)]| ages.contains(&(now - *end)));
        within.map(|[(_, level), _]| level.high.into()).fold(0.0, f64::max)
    }

    /// Whether a `rise` over a `span` may be only the upswing of a cycle that has repeated.
    pub fn is_cycle(&self, now: Moment, rise: f64, span: Duration) -> bool {
        // Small falls can hide a slower cycle of large ones, so each height is tried.
        let heights =
            std::iter::successors(Some((rise * CYCLE_SHARE).max(1.0)), |it| Some(it * 2.0));
        heights.map_while(|height| self.last_two_falls(height as f32)).any(|(before, last)| {
            let period = last - before;
            span < period * CYCLES_PER_SPAN && now - last <= period * CYCLE_LIFE
        })
    }

    fn last_two_falls(&self, height: f32) -> Option<(Moment, Moment)> {
        // After a fall, it must rise by as much again before the next counts.
        let (mut before, mut last, mut high, mut low) = (None, None, f32::MIN, None::<f32>);
        for &(start, level) in self.0.readings() {
            if let Some(lowest) = low {
                low = Some(lowest.min(level.low)).filter(|_| level.high - lowest < height);
                high = level.high;
                if low.is_some() || level.fall < height {
                    continue;
                }
            }
            if level.fall >= height || high - level.low >= height {
                (before, last, low) = (last, Some(start), Some(level.low));
            }
            high = high.max(level.high);
        }
        before.zip(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_secs(10);

    fn is_cycle_at(end: u32, rise: f64, span: u64, value: impl Fn(f64) -> f64) -> bool {
        let (mut levels, at) =
            (Levels::default(), |second: u32| Moment(u64::from(second) * 1_000_000_000));
        (0..=end).for_each(|second| _ = levels.push(at(second), value(second.into()), WINDOW));
        levels.is_cycle(at(end), rise, Duration::from_secs(span))
    }

    #[test]
    fn a_cycle_explains_a_rise_once_it_has_fallen_twice_and_until_it_stops() {
        let sawtooth = |time: f64| time % 100.0;
        let wave = |time: f64| 50.0 - 50.0 * (time / 100.0 * std::f64::consts::TAU).cos();
        for cycle in [&sawtooth as &dyn Fn(f64) -> f64, &wave] {
            assert!(!is_cycle_at(130, 20.0, 10, cycle), "after one fall");
            assert!(is_cycle_at(230, 20.0, 10, cycle) && is_cycle_at(930, 20.0, 10, cycle));
            assert!(!is_cycle_at(930, 200.0, 10, cycle), "a rise above any fall");
            assert!(!is_cycle_at(930, 20.0, 400, cycle), "a span of four cycles");
        }
        assert!(!is_cycle_at(600, 20.0, 10, |time| if time < 300.0 {
            sawtooth(time)
        } else {
            0.0
        }));
    }

    #[test]
    fn one_long_decline_is_no_cycle() {
        assert!(!is_cycle_at(300, 20.0, 10, |time| 1000.0 - time));
    }
}
