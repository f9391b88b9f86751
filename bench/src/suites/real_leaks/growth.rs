//! The truth about a case, from `/proc`.

use std::thread;
use std::time::{Duration, Instant};

use memtide_tests::proc;

use crate::usage;

/// Half of the slowest rate that a workload is written for.
const MIN_LEAK_BYTES_PER_SECOND: f64 = 25e3;
/// An interpreter's heap settles in steps, so a fixed version need not be perfectly flat.
const MAX_FIXED_SHARE: f64 = 0.1;

pub struct Growth {
    /// Anonymous resident bytes a second, in each half of the run.
    halves: [f64; 2],
    pub cpu_share: f64,
}

impl Growth {
    /// Returns after `duration`.
    pub fn measure(pid: u32, duration: Duration) -> Self {
        let (began, cpu_before) = (Instant::now(), usage::cpu_seconds(pid));
        let resident = || proc::bytes(pid, "smaps_rollup", "Anonymous") as f64;
        let halves = [duration / 2; 2].map(|half| {
            let before = resident();
            thread::sleep(half);
            (resident() - before) / half.as_secs_f64()
        });
        let cpu_share = (usage::cpu_seconds(pid) - cpu_before) / began.elapsed().as_secs_f64();
        Self { halves, cpu_share }
    }

    pub fn bytes_per_second(&self) -> f64 {
        self.halves[0].midpoint(self.halves[1])
    }
}

/// Whether the one version grew throughout, and the other did not grow.
pub fn confirms(leaking: &Growth, fixed: &Growth) -> bool {
    leaking.halves.iter().all(|&rate| rate >= MIN_LEAK_BYTES_PER_SECOND)
        && fixed.bytes_per_second() <= MAX_FIXED_SHARE * leaking.bytes_per_second()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_no_leak_and_a_slower_leak_is_no_fix() {
        let growth = |halves| Growth { halves, cpu_share: 0.0 };
        assert!(confirms(&growth([1e5, 1e5]), &growth([4e3, 0.0])));
        assert!(!confirms(&growth([9e5, 0.0]), &growth([0.0, 0.0])));
        assert!(!confirms(&growth([1e5, 1e5]), &growth([3e4, 3e4])));
    }
}
