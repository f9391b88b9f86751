//! Readings from one window to a week ago, in bounded memory. Older ones are merged into fewer.

use std::time::Duration;

use super::curve::Curve;
use super::parameters::{LONG_STEP_WINDOWS, LONGEST_SPAN, READINGS_PER_SPAN};
use crate::model::ids::{Moment, nanos};

/// A reading that can stand for a stretch of time.
pub trait Merge {
    fn merge(&mut self, later: Self);
}

/// It has at most 16 readings for each doubling of age: some 200 for a week at the default window.
pub struct Archive<T> {
    /// Each with the start of its stretch, oldest first.
    readings: Vec<(Moment, T)>,
}

impl<T> Default for Archive<T> {
    fn default() -> Self {
        Self { readings: Vec::new() }
    }
}

impl<T: Merge> Archive<T> {
    /// Returns whether it begins a new stretch.
    pub fn push(&mut self, now: Moment, reading: T, window: Duration) -> bool {
        let step = nanos(window.mul_f64(LONG_STEP_WINDOWS)).max(1);
        if let Some((_, last)) =
            self.readings.last_mut().filter(|(start, _)| start.0 / step == now.0 / step)
        {
            last.merge(reading);
            return false;
        }
        let mut kept: Vec<(Moment, T)> = Vec::with_capacity(self.readings.len() + 1);
        for (start, reading) in
            self.readings.drain(..).filter(|(start, _)| now - *start <= LONGEST_SPAN)
        {
            // Stretches double at fixed moments, so that merging leaves them even.
            let width = step << (nanos((now - start) / READINGS_PER_SPAN) / step).max(1).ilog2();
            match kept.last_mut().filter(|(before, _)| before.0 / width == start.0 / width) {
                Some((_, before)) => before.merge(reading),
                None => kept.push((start, reading)),
            }
        }
        kept.push((now, reading));
        self.readings = kept;
        true
    }

    pub fn readings(&self) -> &[(Moment, T)] {
        &self.readings
    }

    /// `floor` gives the lowest value of a stretch.
    pub fn curve(&self, floor: impl Fn(&T) -> f64) -> Curve {
        let first = self.readings.first().map(|&(start, _)| start).unwrap_or_default();
        let point =
            |(start, reading): &(Moment, T)| ((*start - first).as_secs_f64(), floor(reading));
        Curve::of_floors(self.readings.iter().map(point).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Merge for (u64, u64) {
        fn merge(&mut self, later: Self) {
            *self = (self.0, self.1 + later.1);
        }
    }

    #[test]
    fn a_month_takes_few_readings_and_every_span_of_its_last_week_has_enough() {
        let (mut archive, window) = (Archive::default(), Duration::from_mins(5));
        let seconds = (0..30 * 86_400).step_by(10);
        seconds.for_each(|second| {
            _ = archive.push(Moment(second * 1_000_000_000), (second, 1), window)
        });
        assert!(archive.readings().len() < 200, "{}", archive.readings().len());
        let merged: u64 = archive.readings().iter().map(|(_, (_, count))| count).sum();
        assert!((6 * 8640..=7 * 8640 + 4).contains(&merged), "{merged}");
        for span in [600, 3600, 86_400, 5 * 86_400] {
            let within = |it: &&(Moment, (u64, u64))| it.1.0 >= 30 * 86_400 - span;
            assert!(archive.readings().iter().filter(within).count() >= 16, "{span}");
        }
    }
}
