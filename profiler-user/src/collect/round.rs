//! One reading of every process.
//!
//! Reads that can be slow run on other threads, and each process is ready as soon as its own are done.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::{Collector, Followed, POLL, Stage, readings, scope};
use crate::model::ids::{Moment, ProcessId};

/// Spreads the page-table walks of a large host over several reports.
const MAX_SHARING_READS: usize = 256;
/// Most of a host's processes sleep. Such a one is left out of rounds that make no report, and come
/// more often than this in a window.
const MAX_IDLE_ROUNDS_PER_WINDOW: u32 = 20;

pub struct Round {
    pub now: Moment,
    pub is_report: bool,
    /// Processes that are not ready by then go on with what they have.
    pub deadline: Moment,
    waiting: BTreeSet<ProcessId>,
}

impl Round {
    /// Reads every process. Its slow reads, and for a report its names, get `patience` to come.
    pub fn begin(collector: &mut Collector, is_report: bool, patience: Duration) -> Result<Self> {
        let tracks_heap = collector.roster.live.values().any(|it| it.heap.tracked_since.is_some());
        if is_report || collector.counts.are_due(tracks_heap, collector.settings.window) {
            collector.drain()?;
        }
        let losses = collector.kernel.losses();
        if losses.records > std::mem::replace(&mut collector.losses, losses).records {
            // The record of a new process may be among them.
            scope::adopt_members(collector)?;
        }
        collector
            .roster
            .live
            .values_mut()
            .for_each(|it| readings::read_losses(it, &collector.kernel, &mut collector.out));

        let now = Moment::now();
        let blocks = collector.scan_blocks()?;
        let Collector { settings, kernel, targets, modules, namer, jobs, out, .. } = collector;
        let (mut waiting, mut vanished, mut sharing_reads) = (BTreeSet::new(), Vec::new(), 0);
        for (&id, followed) in collector.roster.live.iter_mut().filter(|(_, it)| !it.is_held()) {
            let is_idle = !followed.vitals.check_activity(followed.member.pid);
            let is_recent =
                now - followed.vitals.read_at < settings.window / MAX_IDLE_ROUNDS_PER_WINDOW;
            if is_idle && is_recent && !is_report && !followed.is_under_study() {
                continue;
            }
            readings::read_vitals(followed, now, is_report, settings, kernel, modules, out);
            if followed.vitals.has_vanished() {
                vanished.push(id);
                continue;
            }
            if followed.vitals.is_fresh {
                followed.member.complete_place(targets);
            }
            if followed.member.is_excluded() {
                collector.counts.activities.remove(&id);
                continue;
            }
            readings::read_context(followed, targets, out);
            readings::read_managed(followed, now, jobs);
            readings::read_sites(
                followed,
                now,
                blocks.get(&id).map_or(&[], Vec::as_slice),
                Some(jobs),
                namer,
                out,
            );
            if is_report {
                followed.tidy_requests(now, kernel, out);
            }
            let has_room = sharing_reads < MAX_SHARING_READS;
            sharing_reads +=
                usize::from(has_room && readings::read_sharing(followed, now, is_report, jobs));
            waiting.insert(id);
        }
        vanished
            .into_iter()
            .for_each(|id| collector.roster.retire(id, Stage::Exited(Box::default()), out));
        // A new name may end a process's exclusion.
        collector.roster.wake_all();
        if collector.roster.all_mut().all(|followed| followed.sampler.is_none()) {
            collector.modules.close_unused();
        }
        Ok(Self { now, is_report, deadline: now + patience, waiting })
    }

    /// Waits for some of its processes to be ready. Their observations are then in the outbox.
    pub fn next_ready(&mut self, collector: &mut Collector) -> Option<Vec<ProcessId>> {
        while !self.waiting.is_empty() {
            collector.take_results();
            let now = Moment::now();
            let is_busy = |it: &Followed| {
                it.pending.has_any_from(self.now) || (self.is_report && it.awaits_names(now))
            };
            let is_ready = |id: &_| {
                now >= self.deadline || !collector.roster.live.get(id).is_some_and(|it| is_busy(it))
            };
            let ready: Vec<ProcessId> = self.waiting.extract_if(.., is_ready).collect();
            for id in &ready {
                collector
                    .roster
                    .live
                    .get_mut(id)
                    .into_iter()
                    .for_each(|it| readings::observe_size(it, &mut collector.out));
            }
            if !ready.is_empty() {
                return Some(ready);
            }
            std::thread::sleep(POLL);
        }
        None
    }
}
