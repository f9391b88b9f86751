//! Decides when a process needs heap probes, and when they have said all that they can.

use std::time::Duration;

use super::curve::Curve;
use super::parameters::{
    EARLY_GROWTH_WINDOWS, EXPLAINED_SHARE, LINGER_WINDOWS, LONGEST_LOOK_PATIENCES,
    MAX_REST_DOUBLINGS, RATE_CHANGE, REST_WINDOWS, SAMPLE_BYTES_LIMITS, SAMPLES_PER_BURST_SECOND,
    SAMPLES_PER_WINDOW, least_growth, patience,
};
use crate::model::ids::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Investigation {
    /// It does not grow.
    #[default]
    Idle,
    /// It grows, and heap probes are wanted.
    Probing { last_growth: Moment, explained_at: Option<Moment>, rests: u32 },
    /// It still grows at about `rate`, and heap probes have said what they can.
    Resting { last_growth: Moment, until: Moment, rate: f64, rests: u32 },
}

pub struct Sighting<'a> {
    pub now: Moment,
    pub memory: &'a Curve,
    pub is_growing: bool,
    /// The growth that open leaks account for, in bytes a second.
    pub explained: f64,
    /// For how long heap probes have been at work, all the time or in bursts.
    pub probed_for: Duration,
    pub window: Duration,
}

/// The bytes between samples that give enough of them to judge `growth` by.
pub fn sample_bytes(growth: f64, window: Duration, in_bursts: bool) -> u64 {
    let per_second = if in_bursts {
        SAMPLES_PER_BURST_SECOND
    } else {
        SAMPLES_PER_WINDOW / window.as_secs_f64()
    };
    ((growth / per_second) as u64).clamp(SAMPLE_BYTES_LIMITS.0, SAMPLE_BYTES_LIMITS.1)
}

impl Investigation {
    pub fn next(self, seen: &Sighting<'_>) -> Self {
        let Sighting { now, window, memory, .. } = *seen;
        let early = window.mul_f64(EARLY_GROWTH_WINDOWS);
        let (recent, least) =
            (memory.latest(early), least_growth(memory.last()) * EARLY_GROWTH_WINDOWS);
        let grows = seen.is_growing || (recent.covers(early) && recent.grows(least));
        let rate = memory.slope().unwrap_or(0.0);
        let probe = |rests| Self::Probing { last_growth: now, explained_at: None, rests };
        match self {
            Self::Idle if grows => probe(0),
            Self::Idle => Self::Idle,
            Self::Probing { last_growth, .. } | Self::Resting { last_growth, .. }
                if !grows && now - last_growth > window =>
            {
                Self::Idle
            }
            Self::Probing { last_growth, explained_at, rests } => {
                let last_growth = if grows { now } else { last_growth };
                let explained_at = explained_at
                    .or((seen.explained > 0.0 && seen.explained >= rate * EXPLAINED_SHARE)
                        .then_some(now));
                let lingered =
                    explained_at.is_some_and(|at| now - at >= window.mul_f64(LINGER_WINDOWS));
                // A later look must last long enough to find a new leak at all.
                let looked = rests == 0 || seen.probed_for >= patience(window);
                if (lingered && looked)
                    || seen.probed_for >= patience(window) * LONGEST_LOOK_PATIENCES
                {
                    let until = now + window * (REST_WINDOWS << rests.min(MAX_REST_DOUBLINGS));
                    return Self::Resting { last_growth, until, rate, rests: rests + 1 };
                }
                Self::Probing { last_growth, explained_at, rests }
            }
            Self::Resting { rate: before, .. }
                if grows && (rate - before).abs() > before * RATE_CHANGE =>
            {
                probe(1)
            }
            Self::Resting { until, rests, .. } if grows && now >= until => probe(rests),
            Self::Resting { last_growth, until, rate, rests } => Self::Resting {
                last_growth: if grows { now } else { last_growth },
                until,
                rate,
                rests,
            },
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
                memory: &curve(second, &size),
                is_growing: false,
                explained: if second >= 45 { 1e6 } else { 0.0 },
                probed_for: Duration::from_secs(
                    changes.last().map_or(0, |since| u64::from(second - since)),
                ),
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
