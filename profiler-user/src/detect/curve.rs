//! Tells growth that goes on from a step, a sawtooth or a start-up.

use std::time::Duration;

use super::parameters::{
    BEYOND_CHANCE, BEYOND_DOUBT, LEAST_EVENNESS, LEAST_HELD_RATE, LEAST_PRESENT_PACE, PAUSE_FACTOR,
    SPAN_TOLERANCE, STALLED_SHARE,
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

/// A rate, and how far it may be off.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rate {
    pub per_sec: f64,
    pub error: f64,
}

/// The stretches in which a curve reached no new high.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pauses {
    /// Between two highs.
    pub longest: Duration,
    /// Since the last one.
    pub present: Duration,
}

impl Pauses {
    /// Whether the present pause is no more than usual. One up to `short` always is.
    pub fn are_usual(self, short: Duration) -> bool {
        self.present <= short.max(self.longest.mul_f64(PAUSE_FACTOR))
    }
}

/// The least-squares line, with each point weighed by the time that it stands for.
fn fit(points: &[(f64, f64)]) -> Option<Rate> {
    let span = points.last()?.0 - points[0].0;
    let weight = |index: usize| {
        points[(index + 1).min(points.len() - 1)].0 - points[index.saturating_sub(1)].0
    };
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        points
            .iter()
            .enumerate()
            .map(|(index, &(time, value))| weight(index) * of(time, value))
            .sum::<f64>()
            / (2.0 * span)
    };
    let (middle, level) = (mean(&|time, _| time), mean(&|_, value| value));
    let per_sec = mean(&|time, value| (time - middle) * (value - level))
        / mean(&|time, _| (time - middle).powi(2));
    let scatter = mean(&|time, value| (value - level - per_sec * (time - middle)).powi(2)).sqrt();
    // Neighbouring readings stray together, so more of them make the slope no surer.
    (span > 0.0).then_some(Rate { per_sec, error: 2.0 * scatter / span })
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

    /// For points that are each the lowest of some time, and so have no spikes.
    pub fn of_floors(points: Vec<(f64, f64)>) -> Self {
        Self { points, raw_wander: 0.0 }
    }

    pub fn rise(&self) -> f64 {
        self.last() - self.first()
    }

    /// The lowest point of each of some equal parts of its time.
    fn floors<const COUNT: usize>(&self) -> Option<[(f64, f64); COUNT]> {
        let mut floors = [(0.0, f64::INFINITY); COUNT];
        for &(time, value) in &self.points {
            let part = ((time - self.points[0].0) / self.span() * COUNT as f64) as usize;
            let floor = &mut floors[part.min(COUNT - 1)];
            *floor = if value < floor.1 { (time, value) } else { *floor };
        }
        floors.iter().all(|floor| floor.1.is_finite()).then_some(floors)
    }

    /// Its slope, or that of its floor where a sawtooth makes the other less sure.
    pub fn rate(&self) -> Option<Rate> {
        let all = fit(&self.points)?;
        // Four points can lie on a line by chance.
        let of_floors = self.floors::<PARTS>().and_then(|floors| fit(&floors));
        let of_floors = of_floors
            .map(|it| Rate { error: it.error.max(it.per_sec.abs() / PARTS as f64 / 4.0), ..it });
        Some(of_floors.filter(|it| it.error < all.error / 2.0).unwrap_or(all))
    }

    /// Whether its floor rises from each of `COUNT` parts to the next, by `least` in all, and about
    /// as fast at the end as at the start.
    pub fn floor_rises<const COUNT: usize>(&self, least: f64) -> bool {
        let Some(floors) = self.floors::<COUNT>().filter(|_| self.rise() >= least) else {
            return false;
        };
        let rises = || floors.array_windows().map(|[before, after]| after.1 - before.1);
        let mean = rises().sum::<f64>() / (COUNT - 1) as f64;
        mean >= least / COUNT as f64
            && rises().all(|rise| rise >= mean * LEAST_EVENNESS)
            && rises().next_back() >= rises().next().map(|first| first * LEAST_HELD_RATE)
    }

    /// A high must be `step` above the one before.
    pub fn pauses(&self, step: f64) -> Pauses {
        let (mut high, mut since, mut longest, mut present) =
            (self.first(), None, 0.0f64, self.span());
        for &(time, value) in &self.points {
            if value >= high + step {
                longest = since.map_or(0.0, |_| longest.max(present));
                (high, since) = (value, Some(time));
            }
            present = since.map_or(present, |since: f64| time - since);
        }
        Pauses {
            longest: Duration::from_secs_f64(longest),
            present: Duration::from_secs_f64(present),
        }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.span())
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

    pub fn lowest(&self) -> f64 {
        self.points.iter().map(|point| point.1).reduce(f64::min).unwrap_or(0.0)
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
