//! Syscalls, summed by name.

use std::collections::BTreeMap;

use crate::event::{self, Bucket, Call};
use crate::model::syscalls::{self, Waits};

#[derive(Clone, Default)]
pub struct CallTotal {
    pub count: u64,
    pub errors: u64,
    /// Those of the errors that healthy programs meet all the time.
    pub routine_errors: u64,
    pub total_ns: Option<u64>,
    pub idle_ns: u64,
    pub max_ns: Option<u64>,
    errnos: BTreeMap<String, u64>,
    buckets: BTreeMap<u64, u64>,
}

pub fn add_calls(totals: &mut BTreeMap<String, CallTotal>, calls: &[Call]) {
    for call in calls {
        update(totals, &call.name, |total| total.add(call));
    }
}

pub fn routine_errors(call: &Call) -> u64 {
    let routine = call.errnos.iter().filter(|errno| syscalls::is_routine(&call.name, &errno.name));
    super::sum(routine.map(|errno| errno.count))
}

/// Like `entry`, without a copy of the name for every call.
fn update<V: Default>(map: &mut BTreeMap<String, V>, name: &str, change: impl FnOnce(&mut V)) {
    match map.get_mut(name) {
        Some(value) => change(value),
        None => change(map.entry(name.into()).or_default()),
    }
}

impl CallTotal {
    fn add(&mut self, call: &Call) {
        super::add(&mut self.count, call.count);
        super::add(&mut self.errors, call.errors);
        if let Some(ns) = call.total_ns {
            super::add(self.total_ns.get_or_insert(0), ns);
            // A recording from before `idle_ns` has only the name to go by.
            let may_wait = !matches!(syscalls::waits(&call.name), Waits::Never | Waits::Reading);
            super::add(&mut self.idle_ns, call.idle_ns.unwrap_or(if may_wait { ns } else { 0 }));
        }
        super::add(&mut self.routine_errors, routine_errors(call));
        self.max_ns = self.max_ns.max(call.max_ns);
        for errno in &call.errnos {
            update(&mut self.errnos, &errno.name, |count| super::add(count, errno.count));
        }
        for bucket in &call.buckets {
            super::add(self.buckets.entry(bucket.le_ns).or_default(), bucket.count);
        }
    }

    /// The time that was not spent waiting for work.
    pub fn work_ns(&self) -> Option<u64> {
        Some(self.total_ns?.saturating_sub(self.idle_ns))
    }

    pub fn failures(&self) -> u64 {
        self.errors.saturating_sub(self.routine_errors)
    }

    /// Then its latencies tell only how seldom work came.
    pub fn is_mostly_idle(&self) -> bool {
        self.work_ns().is_some_and(|ns| ns < self.idle_ns)
    }

    /// From the merged histograms: percentiles themselves cannot be averaged.
    pub fn percentile(&self, share: f64) -> Option<u64> {
        self.buckets.values().try_fold(0u64, |sum, count| sum.checked_add(*count))?;
        let buckets = self.buckets.iter().map(|(&le_ns, &count)| Bucket { le_ns, count });
        event::percentile(&buckets.collect::<Vec<_>>(), share, self.max_ns?)
    }

    /// Over the calls that were timed, which leaves out those under way when memtide started.
    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns?.checked_div(super::sum(self.buckets.values().copied()))
    }

    /// The most frequent first.
    pub fn errnos(&self) -> Vec<(&str, u64)> {
        let mut errnos: Vec<_> = self.errnos.iter().map(|(name, n)| (name.as_str(), *n)).collect();
        errnos.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        errnos
    }
}
