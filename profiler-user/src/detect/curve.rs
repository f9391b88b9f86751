//! Tells growth that goes on from a step, a sawtooth or a start-up.

use std::time::Duration;

use super::parameters::{
    BEYOND_CHANCE, BEYOND_DOUBT, LEAST_EVENNESS, LEAST_PRESENT_PACE, SPAN_TOLERANCE, STALLED_SHARE,
};

/// The quarters of a window.
const PARTS: usize = 4;

/// Seconds and values, in order of time.
#[derive(Clone, Debug, Default)]
pub struct Curve {
    points: Vec<(f64, f64)>,
    /// The `wander` of all its readings before spikes were dropped. A part keeps the whole's.
    raw_wander: f64,
}

/// How far a random walk with the same falls would typically stray.
fn wander(points: &[(f64, f64)]) -> f64 {
    let falls = points.array_windows().map(|[before, after]| (before.1 - after.1).max(0.0).powi(2));
    (2.0 * falls.sum::<f64>()).sqrt()
}

impl Curve {
    /// Drops lone spikes, such as a block that a reading caught in the middle of `realloc`.
    pub fn new(raw: Vec<(f64, f64)>) -> Self {
        let mut points = raw.clone();
        for (point, near) in points.iter_mut().skip(1).zip(raw.windows(3)) {
            point.1 = point.1.clamp(near[0].1.min(near[2].1), near[0].1.max(near[2].1));
        }
        Self { points, raw_wander: wander(&raw) }
    }

    fn span(&self) -> f64 {
        self.points.last().zip(self.points.first()).map_or(0.0, |(last, first)| last.0 - first.0)
    }

    /// Readings come a little early or late.
    pub fn covers(&self, span: Duration) -> bool {
        self.span() >= span.as_secs_f64() * SPAN_TOLERANCE
    }

    pub fn first(&self) -> f64 {
        self.points.first().map_or(0.0, |point| point.1)
    }

    pub fn last(&self) -> f64 {
        self.points.last().map_or(0.0, |point| point.1)
    }

    /// The end of the curve, from the last point that is at least `span` old.
    pub fn latest(&self, span: Duration) -> Self {
        let since =
            self.points.last().map_or(0.0, |point| point.0) - span.as_secs_f64() * SPAN_TOLERANCE;
        let first = self.points.partition_point(|point| point.0 <= since).saturating_sub(1);
        Self { points: self.points[first..].to_vec(), ..*self }
    }

    /// The least-squares slope, per second.
    pub fn slope(&self) -> Option<f64> {
        let count = self.points.len() as f64;
        let middle = self.points.iter().map(|point| point.0).sum::<f64>() / count;
        let spread: f64 = self.points.iter().map(|point| (point.0 - middle).powi(2)).sum();
        let together: f64 =
            self.points.iter().map(|point| (point.0 - middle) * (point.1 - self.first())).sum();
        (spread > 0.0).then(|| together / spread)
    }

    /// Whether both the floor and the ceiling rise in each quarter, by `least` in all.
    ///
    /// A step raises them once. A start-up leaves the last quarter flat. A sawtooth keeps its
    /// floor, or if it is slow, has its ceiling before its fall.
    pub fn grows(&self, least: f64) -> bool {
        let mut parts = [(f64::INFINITY, f64::NEG_INFINITY); PARTS];
        for &(time, value) in &self.points {
            let part = ((time - self.points[0].0) / self.span() * PARTS as f64) as usize;
            let (low, high) = &mut parts[part.min(PARTS - 1)];
            (*low, *high) = (low.min(value), high.max(value));
        }
        // Readings catch a sawtooth at a different phase each time, which moves its floor and its
        // ceiling by up to one step. One quarter may also miss its turn, so the largest rise is no proof.
        let jitter = self.usual_step();
        let rises_evenly = |levels: [f64; PARTS]| {
            let mut rises = [0, 1, 2].map(|part| levels[part + 1] - levels[part]);
            rises.sort_by(f64::total_cmp);
            levels.iter().all(|level| level.is_finite())
                && rises[0] + rises[1] > jitter
                && rises[1] >= least / PARTS as f64
                && rises[0] >= rises[1] * LEAST_EVENNESS
        };
        rises_evenly(parts.map(|part| part.0)) && rises_evenly(parts.map(|part| part.1))
    }

    /// The median change from one reading to the next.
    fn usual_step(&self) -> f64 {
        let mut steps: Vec<f64> =
            self.points.array_windows().map(|[before, after]| (after.1 - before.1).abs()).collect();
        steps.sort_by(f64::total_cmp);
        steps.get(steps.len() / 2).copied().unwrap_or(0.0)
    }

    pub fn shrinks(&self, least: f64) -> bool {
        let points = self.points.iter().map(|&(time, value)| (time, -value)).collect();
        Self { points, ..*self }.grows(least)
    }

    /// Whether the very last reading is a new high, reached at a fair share of the usual pace.
    /// No verdict opens without it, so that none opens on growth that has just ended.
    pub fn is_rising_now(&self) -> bool {
        let [earlier @ .., (time, value)] = &self.points[..] else { return false };
        let (Some(before), Some(slope)) = (earlier.iter().rev().nth(2), self.slope()) else {
            return false;
        };
        earlier.iter().all(|point| point.1 < *value)
            && value - before.1 >= LEAST_PRESENT_PACE * slope * (time - before.0)
    }

    /// Whether the rise is more than the ups and downs of a queue or a cache could add up to.
    pub fn is_beyond_chance(&self) -> bool {
        self.last() - self.first() > BEYOND_CHANCE * wander(&self.points)
    }

    /// The same, for a curve that nothing else confirms. Every dip counts against it, and its
    /// steepest quarter, which may hold a step, counts only as much as the next.
    pub fn is_beyond_doubt(&self) -> bool {
        let Some(last) = self.points.len().checked_sub(1) else { return false };
        let level = |part: usize| self.points[last * part / PARTS].1;
        let mut rises: [f64; PARTS] = std::array::from_fn(|part| level(part + 1) - level(part));
        rises.sort_by(f64::total_cmp);
        rises[PARTS - 1] = rises[PARTS - 2];
        rises.iter().sum::<f64>() > BEYOND_DOUBT * self.raw_wander
    }

    /// Whether growth at `rate` has ended: the later half of the curve gets hardly above the earlier.
    pub fn has_stalled(&self, rate: f64) -> bool {
        let half = self.span() / 2.0;
        let high = |later: bool| {
            let part =
                self.points.iter().filter(|point| (point.0 - self.points[0].0 > half) == later);
            part.map(|point| point.1).fold(f64::NEG_INFINITY, f64::max)
        };
        half > 0.0 && high(true) - high(false) < STALLED_SHARE * rate * half
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The window that ends at second `end`, read each second.
    pub fn curve(end: u32, value: impl Fn(f64) -> f64) -> Curve {
        Curve::new(
            (end.saturating_sub(30)..=end).map(f64::from).map(|time| (time, value(time))).collect(),
        )
    }

    /// Of 2,000 random walks with `trend` added to each, those that seem to grow.
    fn rising_walks(trend: impl Fn(f64) -> f64) -> Vec<Curve> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut walk = || {
            let mut level = 0.0;
            let mut step = |time: f64| {
                level += (0..4).map(|_| random.f64() - 0.5).sum::<f64>();
                (time, level + trend(time))
            };
            Curve::new((0..=30).map(f64::from).map(&mut step).collect())
        };
        (0..2000).map(|_| walk()).filter(|it| it.grows(0.1) && it.is_rising_now()).collect()
    }

    #[test]
    fn a_random_walk_is_seldom_beyond_chance() {
        assert!(rising_walks(|_| 0.0).iter().filter(|it| it.is_beyond_chance()).count() < 30);
    }

    #[test]
    fn a_random_walk_is_not_beyond_doubt_even_after_a_step() {
        for at in [0.0, 1.0, 2.0, 12.0, 20.0] {
            let walks = rising_walks(|time| if time >= at { 30.0 } else { 0.0 });
            assert!(!walks.iter().any(Curve::is_beyond_doubt), "a step at {at}");
        }
    }

    #[test]
    fn growth_that_outruns_its_noise_is_beyond_doubt() {
        let walks = rising_walks(|time| time);
        assert!(walks.iter().filter(|it| it.is_beyond_doubt()).count() > 1800);
    }
}
