//! What the processes of one service have shown together, those that have ended among them.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::parameters::{MAX_REMEMBERED, WORKER_MEMORY_WINDOWS};
use crate::event::LeakKind;
use crate::model::ids::{CulpritId, Moment};
use crate::model::process::Process;

/// One leak of one service, in whichever of its processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FindingId(u64);

impl FindingId {
    pub fn new(process: &Process, kind: LeakKind, culprit: Option<CulpritId>) -> Self {
        let mut hasher = DefaultHasher::new();
        let unit = process.lasting_unit();
        // Workers often put their state in their name, which then cannot tell their service.
        let name = (unit.is_none() || culprit.is_none()).then_some(&process.comm);
        (unit, name, kind, culprit).hash(&mut hasher);
        // Not the container's id, which is new at each start.
        if let Some(service) = process.names().service() {
            service.hash(&mut hasher);
        }
        Self(hasher.finish())
    }

    /// Stands for a service's growth as a whole.
    pub fn of_growth(process: &Process) -> Self {
        Self::new(process, LeakKind::Unattributed, None)
    }
}

impl fmt::Display for FindingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Default)]
pub struct Services {
    /// How many processes have each open.
    open: BTreeMap<FindingId, u64>,
    /// Each with when it was last added to.
    memory: BTreeMap<FindingId, (Moment, Memory)>,
}

#[derive(Clone, Copy, Default)]
struct Memory {
    /// The size at which a process's growth levelled off.
    bound: Option<f64>,
    workers: Workers,
}

/// Those that showed the growth until they ended.
#[derive(Clone, Copy, Default)]
struct Workers {
    /// For how long in all.
    watched: Duration,
    /// Whether two lived at once, as in a pool. Children that follow each other are jobs, and a job
    /// may well leave its memory to its exit.
    overlapped: bool,
    last_end: Option<Moment>,
}

impl Services {
    /// Returns in how many processes it is open now.
    pub fn count(&mut self, finding: FindingId, is_open: bool) -> u64 {
        let before = self.open.remove(&finding).unwrap_or(0);
        let count = if is_open { before + 1 } else { before.saturating_sub(1) };
        self.open.extend((count > 0).then_some((finding, count)));
        count
    }

    pub fn open_count(&self, finding: FindingId) -> u64 {
        self.open.get(&finding).copied().unwrap_or(0)
    }

    fn remember(&mut self, now: Moment, finding: FindingId) -> &mut Memory {
        if self.memory.len() >= MAX_REMEMBERED && !self.memory.contains_key(&finding) {
            let oldest =
                self.memory.iter().min_by_key(|(_, (at, _))| *at).map(|(&oldest, _)| oldest);
            oldest.map(|oldest| self.memory.remove(&oldest));
        }
        let (at, memory) = self.memory.entry(finding).or_default();
        *at = now;
        memory
    }

    pub fn note_bound(&mut self, now: Moment, finding: FindingId, size: f64) {
        let bound = &mut self.remember(now, finding).bound;
        *bound = Some(bound.unwrap_or(0.0).max(size));
    }

    pub fn bound(&self, finding: FindingId) -> Option<f64> {
        self.memory.get(&finding)?.1.bound
    }

    /// For a worker that ended before it could be judged, and had grown for this long.
    pub fn note_worker(
        &mut self,
        now: Moment,
        finding: FindingId,
        watched: Duration,
        window: Duration,
    ) {
        let before = self.workers(now, finding, window);
        self.remember(now, finding).workers = Workers {
            watched: before.watched.saturating_add(watched),
            overlapped: before.overlapped || before.last_end.is_some_and(|end| now - end < watched),
            last_end: Some(now),
        };
    }

    fn workers(&self, now: Moment, finding: FindingId, window: Duration) -> Workers {
        let is_recent = |end| now - end <= window * WORKER_MEMORY_WINDOWS;
        let workers = self.memory.get(&finding).map(|(_, memory)| memory.workers);
        workers.filter(|it| it.last_end.is_some_and(is_recent)).unwrap_or_default()
    }

    /// For how long in all ended workers have shown it, if they were a pool.
    pub fn shown_by_workers(
        &self,
        now: Moment,
        finding: FindingId,
        window: Duration,
    ) -> Option<Duration> {
        let Workers { watched, overlapped, .. } = self.workers(now, finding, window);
        overlapped.then_some(watched)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of workers that each grew for 4 s, and ended at these seconds.
    fn shown(ends: &[u64]) -> Option<Duration> {
        let (mut services, window) = (Services::default(), Duration::from_secs(10));
        let (finding, at) = (FindingId(1), |second: u64| Moment(second * 1_000_000_000));
        for &end in ends {
            services.note_worker(at(end), finding, Duration::from_secs(4), window);
        }
        services.shown_by_workers(at(ends[ends.len() - 1]), finding, window)
    }

    #[test]
    fn a_finding_outlasts_its_container_pod_and_release_but_stays_in_its_namespace() {
        let finding = |id: &str, namespace: &str| {
            FindingId::of_growth(&Process {
                unit: Some(format!("cri-containerd-{id}.scope")),
                container: Some(id.into()),
                pod: Some(format!("web-{id}")),
                namespace: Some(namespace.into()),
                container_name: Some("app".into()),
                image: Some(format!("web:{id}")),
                ..Process::default()
            })
        };
        assert_eq!(finding("1", "shop"), finding("2", "shop"));
        assert_ne!(finding("1", "shop"), finding("1", "staging"));
    }

    #[test]
    fn a_pools_workers_add_up_and_jobs_in_a_row_or_of_long_ago_do_not() {
        assert_eq!(shown(&[5, 7, 12]), Some(Duration::from_secs(12)));
        assert_eq!([shown(&[5]), shown(&[5, 10, 15, 20]), shown(&[5, 7, 100])], [None; 3]);
    }
}
