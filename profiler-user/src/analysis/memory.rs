//! Turns a process's readings into `memory` events.

use std::time::Duration;

use crate::event::{Memory, Verdict};
use crate::model::ids::{Moment, nanos};
use crate::model::reading::{HeapCalls, MappedBytes, Sharing, Sizes, Usage, Vitals};
use crate::model::record::Ending;

pub struct MemoryLog {
    /// The allocator calls of the intervals that have been reported.
    pub heap_calls: HeapCalls,
    reported_at: Moment,
    reported_usage: Option<Usage>,
    reported: Option<(Option<Vitals>, Verdict)>,
}

/// A process as of one report.
pub struct Snapshot<'a> {
    pub vitals: Option<Vitals>,
    pub sharing: Option<Sharing>,
    pub ending: Option<&'a Ending>,
    pub mapped: MappedBytes,
    pub verdict: Verdict,
    pub growth: Option<f64>,
}

impl MemoryLog {
    /// `usage` is what the process had used before it was followed, if that is known.
    pub fn new(now: Moment, usage: Option<Usage>) -> Self {
        Self {
            heap_calls: HeapCalls::default(),
            reported_at: now,
            reported_usage: usage,
            reported: None,
        }
    }

    /// Whether a report would say anything new, or is due in any case.
    pub fn has_news(&self, now: Moment, snapshot: &Snapshot<'_>, window: Duration) -> bool {
        snapshot.ending.is_some()
            || snapshot.mapped != MappedBytes::default()
            || self.reported != Some((snapshot.vitals, snapshot.verdict))
            || now - self.reported_at >= window.mul_f64(0.9)
    }

    /// Leaves the process and the heap figures for the caller to fill in.
    pub fn report(&mut self, now: Moment, snapshot: Snapshot<'_>) -> Memory {
        let Snapshot { vitals, sharing, ending, mapped, verdict, growth } = snapshot;
        let alive = vitals.filter(|_| ending.is_none());
        let sizes: Option<Sizes> = ending.map_or(alive.map(|it| it.sizes), |ending| ending.sizes);
        let usage = ending.map_or(alive.map(|it| it.usage), |ending| ending.usage);
        let used = |field: fn(Usage) -> u64| {
            Some(field(usage?).saturating_sub(field(self.reported_usage?)))
        };
        let sharing = sharing.filter(|_| ending.is_none());
        let memory = Memory {
            interval_ns: nanos(now - self.reported_at),
            rss_bytes: sizes.map(|sizes| sizes.resident()),
            anon_bytes: sizes.map(|sizes| sizes.anon),
            file_bytes: sizes.map(|sizes| sizes.file),
            shmem_bytes: sizes.map(|sizes| sizes.shmem),
            swap_bytes: sizes.map(|sizes| sizes.swap),
            virtual_bytes: sizes.map(|sizes| sizes.address_space),
            peak_rss_bytes: vitals
                .map(|it| it.peak_resident)
                .max(ending.and_then(|it| it.peak_resident)),
            pss_bytes: sharing.map(|sharing| sharing.proportional),
            private_bytes: sharing.map(|sharing| sharing.private),
            growth_bytes_per_sec: growth.map(f64::round),
            verdict,
            mmap_bytes: mapped.mmap,
            munmap_bytes: mapped.munmap,
            brk_bytes: mapped.brk,
            minor_faults: used(|usage| usage.minor_faults),
            major_faults: used(|usage| usage.major_faults),
            cpu_user_ns: used(|usage| usage.user_ns),
            cpu_system_ns: used(|usage| usage.system_ns),
            threads: alive.map(|vitals| vitals.threads),
            open_fds: alive.and_then(|vitals| vitals.open_fds),
            ..Memory::default()
        };
        self.reported_at = now;
        self.reported_usage = usage.or(self.reported_usage);
        self.reported = Some((vitals, verdict));
        memory
    }
}
