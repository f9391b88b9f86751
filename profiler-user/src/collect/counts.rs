//! What the probes have counted for each process, and when to drain more of it from the kernel.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;

use crate::kernel::Kernel;
use crate::model::ids::{Moment, ProcessId};
use crate::model::reading::{Activity, Unhooked};

/// Each drain blocks for a grace period. A verdict needs only this many counts of heap calls.
const DRAINS_PER_WINDOW: u32 = 12;
/// It keeps the probes' 32-bit buckets from wrapping.
const MAX_DRAIN_GAP: Duration = Duration::from_secs(5);
/// Processes that end within this share of an interval share a drain, unless there are very many.
const CLOSINGS_PER_INTERVAL: u32 = 6;
const CLOSING_SPACINGS: (Duration, Duration) =
    (Duration::from_millis(250), Duration::from_secs(10));
const MAX_ENDED: usize = 1000;

pub struct Counts {
    /// What the probes have counted since each process's last report.
    pub activities: HashMap<ProcessId, Activity>,
    pub drained_at: Moment,
    /// For how long syscalls had gone unseen by then.
    missed: Duration,
}

impl Counts {
    pub fn new() -> Self {
        Self { activities: HashMap::new(), drained_at: Moment::now(), missed: Duration::ZERO }
    }

    /// Whether a round that makes no report should drain all the same.
    pub fn are_due(&self, tracks_heap: bool, window: Duration) -> bool {
        let age = Moment::now() - self.drained_at;
        age >= MAX_DRAIN_GAP || (tracks_heap && age >= window / DRAINS_PER_WINDOW)
    }

    /// When to drain for the last reports of this many processes. Unless one of those `is_awaited`,
    /// they wait for a round's drain.
    pub fn closing_time(
        &self,
        ended: usize,
        is_awaited: bool,
        interval: Duration,
    ) -> Option<Moment> {
        let spacing =
            (interval / CLOSINGS_PER_INTERVAL).clamp(CLOSING_SPACINGS.0, CLOSING_SPACINGS.1);
        match ended {
            0 => None,
            1..MAX_ENDED => is_awaited.then(|| self.drained_at + spacing),
            _ => Some(self.drained_at),
        }
    }

    /// Returns how much of the time since the last drain syscalls went unseen.
    pub fn drain(&mut self, kernel: &mut Kernel) -> Result<Unhooked> {
        kernel.drain_into(&mut self.activities)?;
        let since = std::mem::replace(&mut self.drained_at, Moment::now());
        let total = kernel.hook_status.missed(self.drained_at);
        let missed = total.saturating_sub(std::mem::replace(&mut self.missed, total));
        Ok(Unhooked { missed, of: self.drained_at - since })
    }

    pub fn add_unhooked(&mut self, process: ProcessId, Unhooked { missed, of }: Unhooked) {
        let sum = &mut self.activities.entry(process).or_default().unhooked;
        (sum.missed, sum.of) = (sum.missed + missed, sum.of + of);
    }
}
