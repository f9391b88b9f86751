//! `--syscalls auto`: counts every syscall while that is cheap, and else only those in short slices.
//!
//! A slice lies at a random place in each period, so that every call is as likely to be seen,
//! whatever the program's rhythm. Between slices the hook is detached, and costs nothing.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::host::system;
use crate::kernel::{self, SyscallHook};
use crate::model::ids::Moment;

/// Attaching and detaching take a small part of this.
const SLICE: Duration = Duration::from_millis(20);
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
    _alive: mpsc::Sender<()>,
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
    pub fn start(hook: SyscallHook) -> Result<Self> {
        let (alive, ended) = mpsc::channel();
        thread::Builder::new().name("memtide-slices".into()).spawn(move || run(hook, &ended))?;
        Ok(Self { _alive: alive })
    }
}

fn run(mut hook: SyscallHook, ended: &mpsc::Receiver<()>) -> Option<()> {
    // Slices that came only when a CPU is free would miss the busiest moments.
    kernel::make_thread_urgent();
    let wait = |until: Moment| {
        (ended.recv_timeout(until - Moment::now()) == Err(RecvTimeoutError::Timeout)).then_some(())
    };
    let warn = |outcome: Result<()>| {
        if let Err(error) = outcome {
            tracing::warn!("some syscalls go uncounted: {error:#}");
        }
    };
    let (period, cpus) = (SLICE * SLICES_PER_PERIOD, system::online_cpus());
    let (mut meter, mut start) = (Meter::default(), Moment::now());
    loop {
        let is_sliced = meter.is_too_costly && !hook.status.is_needed();
        if is_sliced {
            warn(hook.detach());
            wait(start + (period - SLICE).mul_f64(fastrand::f64()))?;
            warn(hook.count_slice(SLICES_PER_PERIOD, SLICE));
            wait(Moment::now() + SLICE)?;
            warn(hook.detach());
        } else {
            warn(hook.count_all());
        }
        wait(start + period)?;
        let end = if Moment::now() - start < 2 * period { start + period } else { Moment::now() };
        let cost = (hook.price * COLD_FACTOR).mul_f64(hook.take_calls() as f64);
        meter.note(cost, if is_sliced { SLICE } else { end - start } * cpus);
        start = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
