//! Corrects the counts that slices estimate, by the kernel's own count of reads and writes.
//!
//! A saturated server runs slower while the hook is on, so slices see too few of its calls.

use std::ops::RangeInclusive;

use crate::host::process::{self, IoCalls};
use crate::model::ids::Pid;
use crate::model::reading::Activity;

/// What each call adds to that count.
const WEIGHTS: [(&str, u64); 12] = [
    ("read", 1),
    ("readv", 1),
    ("pread64", 1),
    ("preadv", 1),
    ("preadv2", 1),
    ("write", 1),
    ("writev", 1),
    ("pwrite64", 1),
    ("pwritev", 1),
    ("pwritev2", 1),
    ("sendfile", 2),
    ("copy_file_range", 2),
];
/// Slices have then seen a hundred. Fewer would add more error than they take away.
const LEAST_CALLS: u64 = 3200;
/// With less of its calls than one in this many, reads and writes may not speak for the rest.
const LEAST_PART: u64 = 10;
/// Beyond these, its reads and writes may have come in a rush of their own, and only they are corrected.
const FACTORS: RangeInclusive<f64> = 1.0 / 3.0..=3.0;

#[derive(Default)]
pub struct Calibration {
    /// As of the last report, if its counts were worth correcting.
    before: Option<IoCalls>,
}

impl Calibration {
    /// Call it with the activity of each report.
    pub fn correct(&mut self, pid: Pid, activity: &mut Activity) {
        let estimate = estimated_io(activity);
        let now = estimate.and_then(|_| process::io_calls(pid));
        let both = std::mem::replace(&mut self.before, now).zip(now);
        if let Some((exact, estimate)) = both.and_then(|(old, new)| new.since(old)).zip(estimate) {
            scale(activity, exact as f64 / estimate as f64);
        }
    }
}

fn estimated_io(Activity { calls, unhooked, .. }: &Activity) -> Option<u64> {
    unhooked.coverage()?;
    let weighed = |&(name, weight): &(&str, u64)| Some(calls.get(name)?.count * weight);
    let estimate: u64 = WEIGHTS.iter().filter_map(weighed).sum();
    let all: u64 = calls.values().map(|tally| tally.count).sum();
    (estimate >= LEAST_CALLS.max(all / LEAST_PART)).then_some(estimate)
}

fn scale(activity: &mut Activity, factor: f64) {
    let applies =
        |name: &str| FACTORS.contains(&factor) || WEIGHTS.iter().any(|&(it, _)| it == name);
    for (_, tally) in activity.calls.iter_mut().filter(|(name, _)| applies(name)) {
        // Rounding must not leave more errors than calls.
        tally.errnos.values_mut().for_each(|count| *count = (*count as f64 * factor) as u64);
        tally.count = (tally.count as f64 * factor).ceil() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_error_is_corrected_only_in_the_calls_that_the_kernel_counts() {
        let scaled = |factor| {
            let (mut activity, names) = (Activity::default(), ["read", "futex"]);
            names
                .into_iter()
                .for_each(|name| activity.calls.entry(name.into()).or_default().count = 100);
            scale(&mut activity, factor);
            names.map(|name| activity.calls[name].count)
        };
        assert_eq!([1.5, 4.0].map(scaled), [[150, 150], [400, 100]]);
    }
}
