//! Decides when a process needs heap probes, and when they have said all that they can.

use std::time::Duration;

use super::history::Growth;
use super::parameters::{
    EXPLAINED_SHARE, LINGER_WINDOWS, LONGEST_LOOK_PATIENCES, LOOK_SPANS, MAX_REST_DOUBLINGS,
    RATE_CHANGE, REST_WINDOWS, SAMPLE_BYTES_LIMITS, SAMPLES_PER_BURST_SECOND, SAMPLES_PER_WINDOW,
    patience,
};
use crate::model::ids::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Investigation {
    /// It does not grow.
    #[default]
    Idle,
    /// It grows, and heap probes are wanted.
    Probing { growth: Growth, seen_at: Moment, explained_at: Option<Moment>, rests: u32 },
    /// It still grows, and heap probes have said what they can of it at about `rate`.
    Resting { growth: Growth, seen_at: Moment, until: Moment, rate: f64, rests: u32 },
}

pub struct Sighting {
    pub now: Moment,
    pub growth: Option<Growth>,
    /// The growth that open leaks account for, in bytes a second.
    pub explained: f64,
    /// For how long heap probes have been at work, all the time or in bursts.
    pub probed_for: Duration,
    /// Whether a holder grows, and the line that feeds it may yet be found.
    pub awaits_watchpoints: bool,
    pub window: Duration,
}

/// The bytes between samples that give enough of them to judge `growth` by.
pub fn sample_bytes(growth: f64, span: Duration, in_bursts: bool) -> u64 {
    let per_second =
        if in_bursts { SAMPLES_PER_BURST_SECOND } else { SAMPLES_PER_WINDOW / span.as_secs_f64() };
    ((growth / per_second) as u64).clamp(SAMPLE_BYTES_LIMITS.0, SAMPLE_BYTES_LIMITS.1)
}

impl Investigation {
    pub fn next(self, seen: &Sighting) -> Self {
        let Sighting { now, window, .. } = *seen;
        let probe =
            |growth, rests| Self::Probing { growth, seen_at: now, explained_at: None, rests };
        let (before, seen_at) = match self {
            Self::Idle => return seen.growth.map_or(Self::Idle, |growth| probe(growth, 0)),
            Self::Probing { growth, seen_at, .. } | Self::Resting { growth, seen_at, .. } => {
                (growth, seen_at)
            }
        };
        // Growth in steps shows in a span only while that has one in each of its parts.
        if seen.growth.is_none() && now - seen_at > window.max(before.span / 2) {
            return Self::Idle;
        }
        let (growth, seen_at) = seen.growth.map_or((before, seen_at), |growth| (growth, now));
        match self {
            Self::Probing { explained_at, rests, .. } => {
                let is_explained = seen.explained > 0.0
                    && seen.explained >= growth.bytes_per_sec * EXPLAINED_SHARE;
                let explained_at = explained_at.or(is_explained.then_some(now));
                let lingered =
                    explained_at.is_some_and(|at| now - at >= window.mul_f64(LINGER_WINDOWS));
                // A later look must last long enough to find a new leak at all.
                let looked = rests == 0 || seen.probed_for >= patience(window);
                // Each look that finds no name is longer, so that a slow cache shows itself in the end.
                let doublings = 1 << rests.min(MAX_REST_DOUBLINGS);
                let longest = (patience(window) * LONGEST_LOOK_PATIENCES * doublings)
                    .max(growth.span * LOOK_SPANS);
                // Slow censuses may have used up most of that, and a new look would start again.
                let longest = if seen.awaits_watchpoints { longest * 2 } else { longest };
                if (lingered && looked) || seen.probed_for >= longest {
                    let until = now + growth.span * REST_WINDOWS * doublings;
                    return Self::Resting {
                        growth,
                        seen_at,
                        until,
                        rate: growth.bytes_per_sec,
                        rests: rests + 1,
                    };
                }
                Self::Probing { growth, seen_at, explained_at, rests }
            }
            Self::Resting { until, rate, rests, .. } => match seen.growth {
                Some(_) if growth.bytes_per_sec > rate * (1.0 + RATE_CHANGE) => probe(growth, 1),
                Some(_) if now >= until => probe(growth, rests),
                _ => Self::Resting { growth, seen_at, until, rate, rests },
            },
            Self::Idle => Self::Idle,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::curve::tests::curve;

    fn is_probing(state: Investigation) -> bool {
        matches!(state, Investigation::Probing { .. })
    }

    /// The seconds at which probes begin and end, for a leak that is named after 45 s.
    fn probings(size: impl Fn(f64) -> f64) -> Vec<u32> {
        let (mut state, mut changes) = (Investigation::Idle, Vec::new());
        for second in 0..300 {
            let next = state.next(&Sighting {
                now: Moment(u64::from(second) * 1_000_000_000),
                growth: Some(curve(second, &size).latest(Duration::from_secs(15)))
                    .filter(|curve| second >= 15 && curve.grows(1e5))
                    .map(|curve| Growth {
                        bytes_per_sec: curve.slope().unwrap(),
                        span: Duration::from_secs(30),
                    }),
                explained: if second >= 45 { 1e6 } else { 0.0 },
                probed_for: Duration::from_secs(
                    changes.last().map_or(0, |since| u64::from(second - since)),
                ),
                awaits_watchpoints: false,
                window: Duration::from_secs(30),
            });
            if is_probing(next) != is_probing(state) {
                changes.push(second);
            }
            state = next;
        }
        changes
    }

    #[test]
    fn a_process_that_does_not_grow_is_never_probed() {
        assert_eq!(probings(|time| if time > 100.0 { 9e9 } else { 1e9 }), [] as [u32; 0]);
    }

    #[test]
    fn probes_leave_when_the_leak_is_named_and_come_back_as_it_goes_on() {
        assert_eq!(probings(|time| 1e6 * time), [15, 53, 173, 253]);
    }

    #[test]
    fn probes_come_back_early_when_the_rate_changes() {
        let changes = probings(|time| 1e6 * time + 3e6 * (time - 70.0).max(0.0));
        assert!((71..85).contains(&changes[2]), "{changes:?}");
    }
}
