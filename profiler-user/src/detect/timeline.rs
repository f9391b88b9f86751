//! The readings of the last window.

use std::collections::VecDeque;
use std::time::Duration;

use super::curve::Curve;
use super::parameters::READINGS_PER_WINDOW;
use crate::model::ids::Moment;

const GROWTH_STEP: usize = 4;

#[derive(Clone, Debug)]
pub struct Timeline<T> {
    readings: VecDeque<(Moment, T)>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self { readings: VecDeque::new() }
    }
}

impl<T> Timeline<T> {
    /// Keeps the one reading that is just older than the window, so that the window is covered.
    pub fn push(&mut self, now: Moment, reading: T, window: Duration) {
        let mut latest = self.readings.iter().rev().map(|&(time, _)| time);
        if latest
            .next()
            .zip(latest.next())
            .is_some_and(|(last, before)| last - before < window / READINGS_PER_WINDOW)
        {
            self.readings.pop_back();
        }
        // Each process of a host has one, and doubling would leave up to half of it empty.
        if self.readings.len() == self.readings.capacity() {
            self.readings.reserve_exact(GROWTH_STEP);
        }
        self.readings.push_back((now, reading));
        while self.readings.get(1).is_some_and(|&(time, _)| now - time >= window) {
            self.readings.pop_front();
        }
    }

    pub fn first(&self) -> Option<&T> {
        self.readings.front().map(|(_, reading)| reading)
    }

    pub fn last(&self) -> Option<&T> {
        self.readings.back().map(|(_, reading)| reading)
    }

    pub fn curve(&self, value: impl Fn(&T) -> f64) -> Curve {
        let start = self.readings.front().map(|&(time, _)| time).unwrap_or_default();
        Curve::new(
            self.readings
                .iter()
                .map(|(time, it)| ((*time - start).as_secs_f64(), value(it)))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_readings_are_thinned_and_the_window_stays_covered() {
        let (mut timeline, window) = (Timeline::default(), Duration::from_secs(3600));
        (0..10_000u64)
            .for_each(|second| timeline.push(Moment(second * 1_000_000_000), second, window));
        assert!(timeline.readings.len() <= READINGS_PER_WINDOW as usize + 2);
        assert_eq!(timeline.last(), Some(&9999));
        assert!(timeline.curve(|&second| second as f64).covers(window));
    }
}
