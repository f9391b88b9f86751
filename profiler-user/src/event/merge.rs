//! Joins two reports on one thing into the report of their whole time: counts are summed, and
//! gauges are the later one's.

use std::collections::BTreeMap;

use super::{Body, Bucket, Call, ErrnoCount, Health, Memory, percentile};

/// Adds what is known. A recording may hold any number, so a sum must not wrap.
pub(super) fn add(total: &mut Option<u64>, more: Option<u64>) {
    *total = more.map(|more| total.unwrap_or(0).saturating_add(more)).or(*total);
}

fn count(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

/// The mean of two shares of time, with `absent` for one that is not given.
fn coverage(shares: [(Option<f64>, u64); 2], absent: f64) -> Option<f64> {
    let seen: f64 = shares.iter().map(|&(share, ns)| share.unwrap_or(absent) * ns as f64).sum();
    let all: f64 = shares.iter().map(|&(_, ns)| ns as f64).sum();
    shares[0].0.or(shares[1].0).map(|_| (seen / all.max(1.0) * 1e3).round() / 1e3)
}

impl Body {
    /// Takes in the `earlier` report. False, with nothing changed, for types that cannot be joined.
    pub fn absorb(&mut self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Memory(later), Self::Memory(earlier)) => later.absorb(earlier),
            (Self::Syscalls(later), Self::Syscalls(earlier)) => {
                // Each part of a report states its whole time.
                let repeated_ns = if later.part > 1 { later.interval_ns } else { 0 };
                let earlier_ns = earlier.interval_ns.saturating_sub(repeated_ns);
                (later.part, later.parts) = (1, 1);
                let shares = [
                    (later.syscall_coverage, later.interval_ns),
                    (earlier.syscall_coverage, earlier_ns),
                ];
                later.syscall_coverage = coverage(shares, 1.0);
                later.estimated = later.estimated.max(earlier.estimated);
                count(&mut later.interval_ns, earlier_ns);
                absorb_calls(&mut later.calls, &earlier.calls);
            }
            (Self::Gc(later), Self::Gc(earlier)) => {
                count(&mut later.interval_ns, earlier.interval_ns);
                count(&mut later.count, earlier.count);
                add(&mut later.total_ns, earlier.total_ns);
            }
            (Self::Cgroup(later), Self::Cgroup(earlier)) => {
                count(&mut later.interval_ns, earlier.interval_ns)
            }
            (Self::Health(later), Self::Health(earlier)) => later.absorb(earlier),
            _ => return false,
        }
        true
    }
}

impl Memory {
    fn absorb(&mut self, earlier: &Self) {
        let both =
            |of: fn(&Self) -> Option<f64>| [&*self, earlier].map(|it| (of(it), it.interval_ns));
        (self.syscall_coverage, self.tracking.heap_coverage) = (
            coverage(both(|it| it.syscall_coverage), 1.0),
            coverage(both(|it| it.tracking.heap_coverage), 0.0),
        );
        // At exit the sizes may be gone.
        if self.rss_bytes.is_none() {
            (self.rss_bytes, self.anon_bytes) = (earlier.rss_bytes, earlier.anon_bytes);
            (self.file_bytes, self.shmem_bytes) = (earlier.file_bytes, earlier.shmem_bytes);
            (self.swap_bytes, self.virtual_bytes) = (earlier.swap_bytes, earlier.virtual_bytes);
        }
        self.peak_rss_bytes = self.peak_rss_bytes.max(earlier.peak_rss_bytes);
        count(&mut self.interval_ns, earlier.interval_ns);
        count(&mut self.mmap_bytes, earlier.mmap_bytes);
        count(&mut self.munmap_bytes, earlier.munmap_bytes);
        self.brk_bytes = self.brk_bytes.saturating_add(earlier.brk_bytes);
        add(&mut self.minor_faults, earlier.minor_faults);
        add(&mut self.major_faults, earlier.major_faults);
        add(&mut self.cpu_user_ns, earlier.cpu_user_ns);
        add(&mut self.cpu_system_ns, earlier.cpu_system_ns);
        add(&mut self.malloc_count, earlier.malloc_count);
        add(&mut self.malloc_bytes, earlier.malloc_bytes);
        add(&mut self.free_count, earlier.free_count);
    }
}

impl Health {
    fn absorb(&mut self, earlier: &Self) {
        let costs = [&*self, earlier].map(|it| (Some(it.probe_cost_percent), it.interval_ns));
        self.probe_cost_percent = coverage(costs, 0.0).unwrap_or_default();
        self.probed_processes = self.probed_processes.max(earlier.probed_processes);
        count(&mut self.interval_ns, earlier.interval_ns);
        add(&mut self.cpu_user_ns, earlier.cpu_user_ns);
        add(&mut self.cpu_system_ns, earlier.cpu_system_ns);
        count(&mut self.lost_samples, earlier.lost_samples);
        count(&mut self.map_overflows, earlier.map_overflows);
        count(&mut self.dropped_events, earlier.dropped_events);
    }
}

fn absorb_calls(calls: &mut Vec<Call>, earlier: &[Call]) {
    for more in earlier {
        match calls.iter_mut().find(|call| call.name == more.name) {
            Some(call) => call.absorb(more),
            None => calls.push(more.clone()),
        }
    }
    calls.sort_by_key(|call| std::cmp::Reverse(call.count));
}

fn sums<K: Ord>(counts: impl Iterator<Item = (K, u64)>) -> impl Iterator<Item = (K, u64)> {
    let mut sums = BTreeMap::new();
    counts.for_each(|(key, more)| count(sums.entry(key).or_default(), more));
    sums.into_iter()
}

impl Call {
    fn absorb(&mut self, earlier: &Self) {
        count(&mut self.count, earlier.count);
        count(&mut self.errors, earlier.errors);
        add(&mut self.total_ns, earlier.total_ns);
        add(&mut self.idle_ns, earlier.idle_ns);
        self.max_ns = self.max_ns.max(earlier.max_ns);
        let errnos =
            self.errnos.iter().chain(&earlier.errnos).map(|it| (it.name.clone(), it.count));
        self.errnos = sums(errnos).map(|(name, count)| ErrnoCount { name, count }).collect();
        let buckets = self.buckets.iter().chain(&earlier.buckets).map(|it| (it.le_ns, it.count));
        self.buckets = sums(buckets).map(|(le_ns, count)| Bucket { le_ns, count }).collect();
        [self.p50_ns, self.p99_ns] =
            [0.5, 0.99].map(|share| percentile(&self.buckets, share, self.max_ns?));
    }
}
