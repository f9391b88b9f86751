//! Samples the lines that add to one container, by watching its length for a few writes at a time.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::{Armed, Hit, Tick};
use crate::kernel::WatchTerms;
use crate::model::census::Additions;
use crate::model::ids::{Address, ContainerId, Moment, SiteId, WatchpointId};
use crate::model::record::StackCopy;
use crate::model::traffic::RouteId;

const HITS_PER_RUN: u32 = 8;
/// Runs are spread out, so that they fall in many requests.
const RUN_SPACING: Duration = Duration::from_millis(100);
/// A run that has had its first write is ended after this long.
const LONGEST_RUN: Duration = Duration::from_secs(1);
const ENOUGH_SAMPLES: usize = 256;

pub struct Keepers {
    container: ContainerId,
    length: Address,
    run: Option<Run>,
    next_run: Moment,
    samples: Vec<Addition<SiteId>>,
    removed: u64,
}

/// The writes that one arming has seen. They count only if none was missed.
struct Run {
    armed: Armed,
    added: Vec<Addition<Box<StackCopy>>>,
    removed: u64,
}

struct Addition<T> {
    time: Moment,
    by: T,
    entries: u64,
    route: Option<RouteId>,
}

impl Keepers {
    pub fn new(container: ContainerId, length: Address) -> Self {
        let (run, next_run, samples, removed) = Default::default();
        Self { container, length, run, next_run, samples, removed }
    }

    pub fn wants_more(&self) -> bool {
        self.samples.len() < ENOUGH_SAMPLES
    }

    pub fn is_armed(&self) -> bool {
        self.run.is_some()
    }

    pub fn move_to(&mut self, length: Address) {
        if std::mem::replace(&mut self.length, length) != length {
            self.disarm();
        }
    }

    pub fn disarm(&mut self) {
        self.run = None;
    }

    pub fn has(&self, watchpoint: WatchpointId) -> bool {
        self.run.as_ref().is_some_and(|run| run.armed.watchpoint.id == watchpoint)
    }

    /// Returns the length's address, for an addition.
    pub fn take_hit(&mut self, hit: Hit) -> Option<Address> {
        let run = self.run.as_mut()?;
        let change = hit.value.wrapping_sub(run.armed.note(&hit)?) as i32;
        let entries = u64::from(change.unsigned_abs());
        if change <= 0 {
            run.removed += entries;
            return None;
        }
        run.added.push(Addition { time: hit.time, by: hit.stack?, entries, route: None });
        Some(self.length)
    }

    pub fn claim(&mut self, time: Moment, route: RouteId) {
        let running =
            self.run.iter_mut().flat_map(|run| &mut run.added).map(|it| (it.time, &mut it.route));
        let sampled = self.samples.iter_mut().map(|it| (it.time, &mut it.route));
        running.chain(sampled).filter(|&(at, _)| at == time).for_each(|(_, it)| *it = Some(route));
    }

    pub fn tick(&mut self, tick: &mut Tick<'_>) -> io::Result<()> {
        let now = tick.now;
        let is_over = |run: &mut Run| {
            let is_long = run.armed.hits > 0 && now - run.armed.since >= LONGEST_RUN;
            is_long || run.armed.hits >= HITS_PER_RUN.into()
        };
        if let Some(run) = self.run.take_if(is_over) {
            self.end_run(run, tick);
        }
        self.run.take_if(|run| (tick.has_new_threads)(run.armed.started_threads));
        if self.run.is_none() && self.wants_more() && now >= self.next_run && tick.may_arm() {
            let terms =
                WatchTerms { address: self.length, max_hits: HITS_PER_RUN, stack_at_value: None };
            self.run = Some(Run { armed: tick.arm(terms)?, added: Vec::new(), removed: 0 });
            self.next_run = now + RUN_SPACING;
        }
        Ok(())
    }

    fn end_run(&mut self, Run { armed, added, removed }: Run, tick: &mut Tick<'_>) {
        if armed.watchpoint.hits().count != armed.hits
            || (tick.has_new_threads)(armed.started_threads)
        {
            return;
        }
        // What has gone since the last write that was seen may be just what that run added.
        let fall = (armed.value.wrapping_sub(tick.read(self.length)) as i32).max(0) as u64;
        self.removed += removed + fall.min(added.iter().map(|it| it.entries).sum());
        for Addition { time, by, entries, route } in added {
            self.samples.extend((tick.site_of)(&by).map(|by| Addition {
                time,
                by: by.site,
                entries,
                route,
            }));
        }
    }

    pub fn additions(&self, route_name: &dyn Fn(RouteId) -> Option<String>) -> Additions {
        let mut added = BTreeMap::<_, u64>::new();
        for sample in &self.samples {
            *added.entry((sample.by, sample.route.and_then(route_name))).or_default() +=
                sample.entries;
        }
        let added = added.into_iter().map(|((site, route), entries)| (site, route, entries));
        Additions { container: self.container, added: added.collect(), removed: self.removed }
    }
}
