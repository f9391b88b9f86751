//! Counts goroutines by the statement that started them, and learns where they wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::host::pace;
use crate::host::resident::{Resident, Unmetered};
use crate::model::ids::{Address, Moment, Pid, SiteId};
use crate::model::observation::{Holding, Observation, Source};
use crate::runtime::managed::{Goroutine, Goroutines, Heap};

/// A stack grows and shrinks, so each goroutine is taken to have asked for the least.
const LEAST_STACK_BYTES: f64 = 2048.0;
/// Counting takes at most one part in this many of a CPU.
const CPU_PARTS: u32 = 100;
const MAX_STARTS: usize = 1024;
/// The statements with most goroutines have this many of their newest unwound.
const UNWOUND_STARTS: usize = 16;
const UNWOUND_EACH: usize = 9;

/// What the daemon keeps between counts.
#[derive(Default)]
pub struct GoroutineSites {
    /// `None` while a count is under way.
    known: Option<Known>,
    has_begun: bool,
    next_count: Moment,
    sites: Vec<SiteId>,
}

#[derive(Default)]
struct Known {
    /// By id: where each was started, and when it was first seen.
    goroutines: FxHashMap<u64, (Address, Moment)>,
    expired: HashMap<Address, f64>,
    counted_at: Moment,
}

/// One count, which is taken on another thread.
pub struct GoroutineCount {
    heap: Arc<dyn Heap>,
    known: Known,
    old_age: Duration,
    pub at: Moment,
    took: Duration,
    /// `None` if it could not be taken, or is the first.
    groups: Option<Vec<Group>>,
}

struct Group {
    started_at: Address,
    holding: Holding,
    waits_in: Option<Vec<Address>>,
}

impl GoroutineSites {
    pub fn begin_count(
        &mut self,
        now: Moment,
        heap: &Arc<dyn Heap>,
        old_age: Duration,
    ) -> Option<GoroutineCount> {
        heap.goroutines().filter(|_| now >= self.next_count)?;
        let known = match std::mem::replace(&mut self.has_begun, true) {
            true => self.known.take()?,
            false => Known::default(),
        };
        Some(GoroutineCount {
            heap: heap.clone(),
            known,
            old_age,
            at: now,
            took: Duration::ZERO,
            groups: None,
        })
    }

    /// `site_of` takes return addresses, innermost first.
    pub fn end_count(
        &mut self,
        GoroutineCount { known, at, took, groups, .. }: GoroutineCount,
        mut site_of: impl FnMut(&[Address]) -> Option<SiteId>,
    ) -> Vec<Observation> {
        (self.known, self.next_count) = (Some(known), at + took * CPU_PARTS);
        let Some(groups) = groups else { return Vec::new() };
        let (mut sums, mut waits) = (BTreeMap::<_, Holding>::new(), Vec::new());
        for Group { started_at, holding, waits_in } in groups {
            let site = site_of(&[started_at]);
            *sums.entry(site).or_default() += holding;
            waits.extend(site.zip(waits_in.and_then(|stack| site_of(&stack))));
        }
        self.sites = sums.keys().flatten().copied().chain(waits.iter().map(|it| it.1)).collect();
        let sites = sums.into_iter().collect();
        vec![
            Observation::Holdings { at, source: Source::Goroutine, sites },
            Observation::Waits(waits),
        ]
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.sites.iter().copied()
    }
}

impl GoroutineCount {
    pub fn take(&mut self, thread: Pid) {
        let (began, heap) = (pace::cpu_time(), self.heap.clone());
        if let Some((runtime, mut memory)) =
            heap.goroutines().zip(Resident::open(thread, Unmetered).ok())
        {
            let all = runtime.list(&mut memory);
            let is_first = self.known.goroutines.is_empty();
            // A process that has ended has none.
            let lasting = (!all.is_empty()).then(|| self.known.update(all, self.at, self.old_age));
            self.groups =
                lasting.filter(|_| !is_first).map(|it| self.known.group(it, runtime, &mut memory));
        }
        self.took = pace::cpu_time() - began;
    }
}

impl Known {
    /// Returns those that were there the last time too. Most of the rest serve a request in hand.
    fn update(
        &mut self,
        mut all: Vec<Goroutine>,
        now: Moment,
        old_age: Duration,
    ) -> Vec<Goroutine> {
        let mut before = std::mem::take(&mut self.goroutines);
        all.retain(|goroutine| {
            let seen = before.remove(&goroutine.id);
            self.goroutines.insert(goroutine.id, seen.unwrap_or((goroutine.started_at, now)));
            seen.is_some()
        });
        let last_seen = std::mem::replace(&mut self.counted_at, now);
        for (started_at, _) in
            before.into_values().filter(|&(_, since)| last_seen - since >= old_age)
        {
            *self.expired.entry(started_at).or_default() += LEAST_STACK_BYTES;
        }
        all
    }

    fn group(
        &mut self,
        mut all: Vec<Goroutine>,
        runtime: &dyn Goroutines,
        memory: &mut Resident,
    ) -> Vec<Group> {
        all.sort_unstable_by_key(|goroutine| (goroutine.started_at, goroutine.id));
        let mut groups: Vec<_> =
            all.chunk_by(|left, right| left.started_at == right.started_at).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        groups.truncate(MAX_STARTS);
        self.expired.retain(|start, _| groups.iter().any(|group| group[0].started_at == *start));
        let describe = |(rank, group): (usize, &[Goroutine])| {
            let (started_at, count) = (group[0].started_at, group.len() as f64);
            let stack_bytes = group.iter().map(|it| it.stack_bytes as f64).sum();
            let expired = self.expired.get(&started_at).copied().unwrap_or(0.0);
            let newest =
                group.iter().rev().take(if rank < UNWOUND_STARTS { UNWOUND_EACH } else { 0 });
            let mut stacks: Vec<_> =
                newest.filter_map(|it| runtime.waiting_stack(memory, it)).collect();
            stacks.sort_unstable();
            let commonest = stacks.chunk_by(PartialEq::eq).max_by_key(|alike| alike.len());
            Group {
                started_at,
                holding: Holding {
                    expired,
                    ..Holding::new(count, count * LEAST_STACK_BYTES, stack_bytes)
                },
                waits_in: commonest.map(|alike| alike[0].clone()),
            }
        };
        groups.into_iter().enumerate().map(describe).collect()
    }
}
