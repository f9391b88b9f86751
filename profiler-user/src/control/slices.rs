//! `--syscalls auto`: counts every syscall while that is cheap, and else only those in short slices.
//!
//! A slice lies at a random place in each period, so that every call is as likely to be seen,
//! whatever the program's rhythm. Between slices the hook is detached, and costs nothing.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::host::{pace, system};
use crate::kernel::{self, SyscallHook};
use crate::model::ids::Moment;

/// Attaching and detaching take a small part of this.
const SHORTEST_SLICE: Duration = Duration::from_millis(20);
/// To attach or detach the hook, the kernel visits every thread on the host. With a slice this many
/// times as long as that takes, it costs a twentieth of a percent of a CPU.
const SLICE_PER_SWITCHING: u32 = 64;
/// However long that takes, each report has this many slices, if the shortest allow it.
const LEAST_SLICES_PER_REPORT: u32 = 24;
/// Slices then see 1,900 in a minute of a call that is made 1,000 times a second: an error of 2.3%.
const SLICES_PER_PERIOD: u32 = 32;
/// Of all the host's CPU time: above the first, slices begin, and below the second, they end.
const COST_LIMITS: (f64, f64) = (0.01, 0.005);
/// A real program pays about twice what a tight loop does, since its caches are cold.
const COLD_FACTOR: u32 = 2;
/// The cost is judged after this many periods, so that a short spike changes nothing.
const PERIODS_PER_VERDICT: u32 = 4;

/// The thread ends, and the hook goes, when this is dropped.
pub struct Slicer {
    intervals: mpsc::Sender<Duration>,
}

#[derive(Default)]
struct Meter {
    is_too_costly: bool,
    cost: Duration,
    cpu_time: Duration,
    periods: u32,
}

impl Meter {
    /// `cost` is what the hook took of `cpu_time`, while it was on in one period.
    fn note(&mut self, cost: Duration, cpu_time: Duration) {
        (self.cost, self.cpu_time) = (self.cost + cost, self.cpu_time + cpu_time);
        self.periods += 1;
        if self.periods == PERIODS_PER_VERDICT {
            let limit = if self.is_too_costly { COST_LIMITS.1 } else { COST_LIMITS.0 };
            *self =
                Self { is_too_costly: self.cost > self.cpu_time.mul_f64(limit), ..Self::default() };
        }
    }
}

impl Slicer {
    /// `interval` is the time from one report to the next.
    pub fn start(hook: SyscallHook, interval: Duration) -> Result<Self> {
        let (intervals, changes) = mpsc::channel();
        let clock = Clock { interval, changes };
        thread::Builder::new().name("memtide-slices".into()).spawn(move || run(hook, clock))?;
        Ok(Self { intervals })
    }

    pub fn set_interval(&self, interval: Duration) {
        let _ = self.intervals.send(interval);
    }
}

struct Clock {
    interval: Duration,
    changes: mpsc::Receiver<Duration>,
}

impl Clock {
    /// `None` once the slicer is gone.
    fn wait(&mut self, until: Moment) -> Option<()> {
        loop {
            match self.changes.recv_timeout(until - Moment::now()) {
                Ok(interval) => self.interval = interval,
                Err(RecvTimeoutError::Timeout) => return Some(()),
                Err(RecvTimeoutError::Disconnected) => return None,
            }
        }
    }
}

/// `switching` is the CPU time that it took to attach the hook and detach it again.
fn slice_length(switching: Duration, interval: Duration) -> Duration {
    let longest = interval / (LEAST_SLICES_PER_REPORT * SLICES_PER_PERIOD);
    (switching * SLICE_PER_SWITCHING).min(longest).max(SHORTEST_SLICE)
}

fn run(mut hook: SyscallHook, mut clock: Clock) -> Option<()> {
    // Slices that came only when a CPU is free would miss the busiest moments.
    kernel::make_thread_urgent();
    let warn = |outcome: Result<()>| {
        if let Err(error) = outcome {
            tracing::warn!("some syscalls go uncounted: {error:#}");
        }
    };
    let (cpus, mut switching) = (system::online_cpus(), Duration::ZERO);
    let (mut meter, mut start) = (Meter::default(), Moment::now());
    loop {
        let is_sliced = meter.is_too_costly && !hook.status.is_needed();
        let slice =
            if is_sliced { slice_length(switching, clock.interval) } else { SHORTEST_SLICE };
        let period = slice * SLICES_PER_PERIOD;
        if is_sliced {
            warn(hook.detach());
            clock.wait(start + (period - slice).mul_f64(fastrand::f64()))?;
            let cpu_before = pace::cpu_time();
            warn(hook.count_slice(SLICES_PER_PERIOD, slice));
            clock.wait(Moment::now() + slice)?;
            warn(hook.detach());
            switching = pace::cpu_time() - cpu_before;
        } else {
            warn(hook.count_all());
        }
        clock.wait(start + period)?;
        let end = if Moment::now() - start < 2 * period { start + period } else { Moment::now() };
        let cost = (hook.price * COLD_FACTOR).mul_f64(hook.take_calls() as f64);
        meter.note(cost, if is_sliced { slice } else { end - start } * cpus);
        start = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_lengthen_where_switching_is_slow_as_far_as_the_interval_allows() {
        let length = |(switching_us, interval_s)| {
            slice_length(Duration::from_micros(switching_us), Duration::from_secs(interval_s))
        };
        let hosts = [(200, 60), (1000, 60), (9000, 60), (9000, 10)];
        assert_eq!(hosts.map(|it| length(it).as_millis()), [20, 64, 78, 20]);
    }

    #[test]
    fn slices_begin_above_one_percent_and_end_below_half_of_that() {
        let mut meter = Meter::default();
        let after = |tenths_of_a_percent: [u64; 4]| {
            for cost in tenths_of_a_percent {
                meter.note(Duration::from_millis(cost), Duration::from_secs(1));
            }
            meter.is_too_costly
        };
        let costs = [[9; 4], [30, 0, 0, 0], [11; 4], [6; 4], [4; 4]];
        assert_eq!(costs.map(after), [false, false, true, true, false]);
    }
}
