//! Holds a thread that reads a heap to a share of one CPU.

use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::pages::Meter;

/// Just under a tenth, so that with its head start a long reading stays within a tenth.
const CPU_SHARE: f64 = 0.09;
/// A small heap is read at once, which also gives it the least time to change.
const HEAD_START: Duration = Duration::from_millis(100);
/// Shorter sleeps would cost more than they save.
const LEAST_SLEEP: Duration = Duration::from_millis(10);

/// For the thread that made it.
#[derive(Clone, Copy)]
pub struct Pace {
    began: Instant,
    cpu_before: Duration,
    limit: Duration,
    head_start: Duration,
}

/// That of the calling thread.
pub fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

impl Pace {
    /// The reading stops when `limit` has passed.
    pub fn begin(limit: Duration) -> Self {
        Self { began: Instant::now(), cpu_before: cpu_time(), limit, head_start: HEAD_START }
    }

    pub fn with_head_start(self, head_start: Duration) -> Self {
        Self { head_start, ..self }
    }

    fn debt(&self, forgiven: Duration) -> Duration {
        let used = (cpu_time() - self.cpu_before).saturating_sub(forgiven);
        used.div_f64(CPU_SHARE).saturating_sub(self.began.elapsed())
    }

    /// Sleeps until the head start is paid for too.
    pub fn end(self) {
        thread::sleep(self.debt(Duration::ZERO));
    }
}

impl Meter for Pace {
    fn note(&mut self, _: u64) -> bool {
        let debt = self.debt(self.head_start);
        if debt >= LEAST_SLEEP {
            thread::sleep(debt);
        }
        self.began.elapsed() < self.limit
    }
}
