//! The truth about a case, from `/proc` or from the JVM.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use memtide_tests::proc;

use crate::usage;

/// Half of the slowest rate that a workload is written for.
const MIN_LEAK_BYTES_PER_SECOND: f64 = 25e3;
/// An interpreter's heap settles in steps, so a fixed version need not be perfectly flat.
const MAX_FIXED_SHARE: f64 = 0.1;

pub struct Growth {
    /// Bytes a second, in each half of the run.
    halves: [f64; 2],
    pub cpu_share: f64,
}

impl Growth {
    /// Of anonymous resident memory. Returns after `duration`.
    pub fn measure(pid: u32, duration: Duration) -> Self {
        Self::of(pid, duration, || proc::bytes(pid, "smaps_rollup", "Anonymous") as f64)
    }

    /// Of a JVM's live objects, which `/proc` cannot tell from its garbage. Each reading forces a
    /// full collection.
    pub fn measure_java_heap(pid: u32, duration: Duration) -> Self {
        let jcmd = fs::read_link(format!("/proc/{pid}/exe")).unwrap().with_file_name("jcmd");
        Self::of(pid, duration, || {
            let output =
                Command::new(&jcmd).args([&pid.to_string(), "GC.class_histogram"]).output();
            let histogram = String::from_utf8(output.unwrap().stdout).unwrap();
            let total = histogram.lines().find_map(|line| line.strip_prefix("Total"));
            let bytes = total.and_then(|total| total.split_whitespace().nth(1)?.parse().ok());
            bytes.unwrap_or_else(|| panic!("jcmd printed no total: {histogram}"))
        })
    }

    fn of(pid: u32, duration: Duration, bytes: impl Fn() -> f64) -> Self {
        let (began, cpu_before) = (Instant::now(), usage::cpu_seconds(pid));
        let mut last = (bytes(), Instant::now());
        let halves = [duration / 2; 2].map(|half| {
            thread::sleep(half);
            let (before, since) = mem::replace(&mut last, (bytes(), Instant::now()));
            (last.0 - before) / (last.1 - since).as_secs_f64()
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
