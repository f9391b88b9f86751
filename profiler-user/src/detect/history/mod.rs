//! What is remembered of one process. The rules read it, and only observations change it.

mod bursts;
mod censuses;
mod collections;
mod containers;
mod levels;
mod sites;
mod sizes;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use self::bursts::BurstHistory;
pub use self::bursts::Recycling;
use self::censuses::Censuses;
pub use self::censuses::HolderGrowth;
use self::collections::CollectionHistory;
pub use self::collections::Garbage;
use self::containers::{Container, Containers};
pub use self::levels::Levels;
pub use self::sites::{RankedSite, SiteHistory};
pub use self::sizes::Growth;
use self::sizes::Sizes;
use super::curve::Curve;
use super::parameters::{LOSS_WINDOWS, MAX_SUMMARIES};
use super::timeline::Timeline;
use crate::event::{LeakKind, SiteSummary};
use crate::model::frame::{Blame, NamedStack, Purpose};
use crate::model::ids::{CulpritId, Moment, SiteId};
use crate::model::observation::{
    Coverage, Description, Gap, Headroom, Observation, RouteShares, Source,
};

pub struct History {
    pub description: Rc<Description>,
    pub coverage: Coverage,
    pub sizes: Sizes,
    pub collections: CollectionHistory,
    pub heap: SiteHistory,
    /// Running totals of allocations and of frees.
    pub heap_calls: Timeline<(u64, u64)>,
    allocated_bytes: Timeline<u64>,
    /// Allocations less frees, since the first of those totals.
    pub net_blocks: Levels,
    /// All that heap probes see. It shows a cycle whose memory the allocator never gives back.
    pub heap_levels: Levels,
    /// Where `heap_levels` stood when the present probes came, and where it stands.
    heap_level: (f64, f64),
    pub headroom: Option<Headroom>,
    pub bursts: BurstHistory,
    pub mappings: SiteHistory,
    pub faults: SiteHistory,
    /// Its scale is the runtime's own count, so it has no breaks between bursts.
    pub managed: SiteHistory,
    pub goroutines: SiteHistory,
    /// For each site that starts goroutines, where they were last seen to wait.
    pub waits: BTreeMap<SiteId, SiteId>,
    /// Its last size with all of a managed heap, live or not.
    pub whole_bytes: u64,
    pub containers: Containers,
    pub censuses: Censuses,
    pub routes: RouteShares,
    /// The largest heap sites when probes last left.
    pub last_heap_sites: Vec<SiteSummary>,
    stacks: BTreeMap<SiteId, Rc<NamedStack>>,
    last_loss: Option<Moment>,
}

/// What all of one culprit's sites have held.
pub struct CulpritCurves {
    /// The bytes asked for.
    pub size: Curve,
    pub used: Curve,
    pub expired: Curve,
    /// Where the unbroken readings begin.
    pub since: Moment,
}

impl History {
    pub fn new(description: Rc<Description>) -> Self {
        let (coverage, sizes, collections, heap, heap_calls, bursts) = Default::default();
        let (mappings, faults, containers, routes, last_heap_sites, stacks) = Default::default();
        Self {
            description,
            coverage,
            sizes,
            collections,
            heap,
            heap_calls,
            allocated_bytes: Timeline::default(),
            net_blocks: Levels::default(),
            heap_levels: Levels::default(),
            heap_level: (0.0, 0.0),
            headroom: None,
            bursts,
            mappings,
            faults,
            managed: SiteHistory::default(),
            goroutines: SiteHistory::default(),
            waits: BTreeMap::new(),
            whole_bytes: 0,
            containers,
            censuses: Censuses::default(),
            routes,
            last_heap_sites,
            stacks,
            last_loss: None,
        }
    }

    pub(super) fn record(&mut self, now: Moment, observation: &Observation) {
        let window = self.window();
        match observation {
            Observation::Described(description) => self.description = description.clone(),
            Observation::Coverage(coverage) => self.cover(*coverage),
            &Observation::Size { bytes, whole_bytes, open_files } => {
                self.whole_bytes = whole_bytes.unwrap_or(bytes);
                let counted = bytes.saturating_sub(self.collections.uncounted_bytes(now) as u64);
                self.sizes.push(now, counted, open_files, window)
            }
            Observation::Collections(reading) => self.collections.push(now, *reading, window),
            &Observation::HeapCalls { at, allocations, frees, bytes } => {
                bytes.into_iter().for_each(|bytes| self.allocated_bytes.push(at, bytes, window));
                self.heap_calls.push(at, (allocations, frees), window);
                self.net_blocks.push(at, allocations as f64 - frees as f64, window);
            }
            Observation::Holdings { at, source, sites } => match source {
                Source::Malloc => {
                    self.heap.push(*at, sites, window);
                    if self.unbroken_heap().is_some() {
                        self.heap_level.1 =
                            self.heap_level.0 + sites.iter().map(|it| it.1.used).sum::<f64>();
                        self.heap_levels.push(*at, self.heap_level.1, window);
                    }
                }
                Source::Mmap => self.mappings.push(*at, sites, window),
                Source::Fault => self.faults.push(*at, sites, window),
                Source::Managed => self.managed.push(*at, sites, window),
                Source::Goroutine => self.goroutines.push(*at, sites, window),
            },
            Observation::Waits(waits) => self.waits = waits.iter().copied().collect(),
            Observation::Named { site, stack } => drop(self.stacks.insert(*site, stack.clone())),
            Observation::Forgotten(sites) => {
                sites.iter().for_each(|it| drop(self.stacks.remove(it)))
            }
            Observation::BurstEnded { burst, born, freed, changed } => {
                self.bursts.push(burst, born, freed, changed)
            }
            Observation::Census(census) => self.censuses.push(census.clone(), self.growth_span()),
            Observation::Additions(additions) => self.censuses.additions = Some(additions.clone()),
            Observation::Routes(routes) => self.routes = routes.clone(),
            Observation::Headroom(headroom) => self.headroom = Some(*headroom),
            Observation::Gap(Gap::Mappings) => self.mappings = SiteHistory::default(),
            Observation::Gap(Gap::Samples) => self.last_loss = Some(now),
            Observation::Executed => *self = Self::new(self.description.clone()),
            Observation::Ended {} => {}
        }
    }

    fn cover(&mut self, coverage: Coverage) {
        let before = std::mem::replace(&mut self.coverage, coverage);
        let is_new_sampling = coverage.mappings_since != before.mappings_since;
        if is_new_sampling
            || (coverage.heap_since != before.heap_since && before.heap_since.is_some())
        {
            self.last_heap_sites = self.heap_summaries();
            (self.heap, self.managed, self.heap_calls, self.net_blocks, self.bursts) =
                Default::default();
            self.allocated_bytes = Timeline::default();
            self.heap_level.0 = self.heap_level.1;
        }
        if is_new_sampling {
            (self.mappings, self.faults, self.containers) = Default::default();
            (self.goroutines, self.waits, self.stacks, self.last_heap_sites) = Default::default();
        }
    }

    /// Updates what follows from several kinds of observation, once all of a step's are in.
    pub(super) fn derive(&mut self, now: Moment) {
        if !self.coverage.is_script || self.coverage.mappings_since.is_none() {
            return;
        }
        // Without heap probes, a block shows only if the allocator gives it a mapping of its own.
        let (holdings, is_block): (_, fn(Purpose) -> bool) = match self.unbroken_heap() {
            Some(heap) => (heap, |purpose| purpose != Purpose::Pool),
            None => (&self.mappings, |purpose| purpose == Purpose::OneBlock),
        };
        let follow = |(culprit, sites)| {
            let before = self.containers.get(&culprit).copied();
            Some((culprit, Container::follow(before, sites, holdings, now, self.window())?))
        };
        let lines = self.culprits(holdings, |blame| blame.is_script && is_block(blame.purpose));
        if holdings.since.is_some() {
            self.containers = lines.into_iter().filter_map(follow).collect();
        }
    }

    pub fn window(&self) -> Duration {
        self.description.window
    }

    /// The span over which its growth shows: the window, unless that is too short.
    pub fn growth_span(&self) -> Duration {
        self.sizes.early_growth.map_or(self.window(), |growth| growth.span)
    }

    /// Whether a loss can still be bending its curves.
    pub fn is_lossy(&self, now: Moment) -> bool {
        self.last_loss.is_some_and(|loss| now - loss < self.window() * LOSS_WINDOWS)
    }

    pub fn of(&self, source: Source) -> &SiteHistory {
        match source {
            Source::Malloc => &self.heap,
            Source::Mmap => &self.mappings,
            Source::Fault => &self.faults,
            Source::Managed => &self.managed,
            Source::Goroutine => &self.goroutines,
        }
    }

    /// `None` unless heap probes have been on for all of the window.
    pub fn watched_heap(&self, now: Moment) -> Option<&SiteHistory> {
        self.coverage
            .unbroken_since
            .filter(|&since| now - since >= self.window())
            .map(|_| &self.heap)
    }

    /// `None` unless heap probes have never left since they came, however lately that was.
    pub fn unbroken_heap(&self) -> Option<&SiteHistory> {
        self.coverage.unbroken_since.filter(|_| self.bursts.is_empty()).map(|_| &self.heap)
    }

    pub fn stack(&self, site: SiteId) -> Option<&NamedStack> {
        self.stacks.get(&site).map(Rc::as_ref)
    }

    /// The outermost file of script in a site's stack, or else in any.
    pub fn script(&self, site: Option<SiteId>) -> Option<String> {
        let mut stacks =
            site.and_then(|site| self.stacks.get(&site)).into_iter().chain(self.stacks.values());
        stacks.find_map(|stack| {
            let mut scripts = stack.frames.iter().rev().filter(|frame| frame.language.is_some());
            scripts.find_map(|frame| {
                frame.file.clone().filter(|file| !stack.truncated && !file.starts_with('<'))
            })
        })
    }

    /// Whether a `rise` over a `span` may be only the upswing of a cycle that has repeated.
    pub fn is_cycle(&self, now: Moment, rise: f64, span: Duration) -> bool {
        [&self.sizes.levels, &self.heap_levels]
            .iter()
            .any(|levels| levels.is_cycle(now, rise, span))
    }

    /// `None` until the site has its names.
    pub fn blame(&self, site: SiteId) -> Option<Blame> {
        self.stack(site).map(|stack| stack.blame)
    }

    pub fn awaits_names(&self) -> bool {
        let mut sites = Source::ALL.into_iter().flat_map(|source| self.of(source).sites());
        sites.any(|site| !self.stacks.contains_key(&site))
    }

    /// The sites that hold memory, by the code to blame for them.
    pub fn culprits(
        &self,
        holdings: &SiteHistory,
        wanted: impl Fn(Blame) -> bool,
    ) -> BTreeMap<CulpritId, Vec<SiteId>> {
        let mut culprits = BTreeMap::<_, Vec<_>>::new();
        for site in holdings.sites() {
            if let Some(blame) = self.blame(site).filter(|&blame| wanted(blame)) {
                culprits.entry(blame.culprit).or_default().push(site);
            }
        }
        culprits
    }

    /// `None` unless its blocks or mappings are watched.
    pub fn culprit_curves(
        &self,
        now: Moment,
        kind: LeakKind,
        culprit: CulpritId,
    ) -> Option<CulpritCurves> {
        let holdings = match kind {
            LeakKind::Heap if self.is_managed(culprit) => &self.managed,
            LeakKind::Heap if self.has_unprobed_blocks(culprit) => &self.mappings,
            LeakKind::Heap => self.watched_heap(now)?,
            LeakKind::Goroutine => &self.goroutines,
            _ => &self.mappings,
        };
        let own = self.stacks.iter().filter(|(_, stack)| stack.blame.culprit == culprit);
        let sites: Vec<SiteId> = own.map(|(&site, _)| site).collect();
        Some(CulpritCurves {
            since: holdings.since?,
            size: holdings.curve_of(&sites, |held| held.size),
            used: holdings.curve_of(&sites, |held| held.used),
            expired: holdings.curve_of(&sites, |held| held.expired),
        })
    }

    /// Whether its blocks are mappings of an interpreter's own allocator, and none is from `malloc`.
    pub fn has_unprobed_blocks(&self, culprit: CulpritId) -> bool {
        let holds = |holdings, wanted: fn(Blame) -> bool| {
            self.culprits(holdings, wanted).contains_key(&culprit)
        };
        self.coverage.has_unprobed_tables
            && holds(&self.mappings, |blame| blame.purpose == Purpose::OneBlock)
            && !holds(&self.heap, |_| true)
    }

    /// Whether it holds objects in a managed heap.
    pub fn is_managed(&self, culprit: CulpritId) -> bool {
        self.managed.sites().any(|site| self.blame(site).is_some_and(|it| it.culprit == culprit))
    }

    /// How fast a culprit has made blocks that last, since heap probes last came.
    pub fn lasting_bytes_per_sec(&self, now: Moment, culprit: CulpritId) -> Option<f64> {
        let is_own = |site| self.blame(site).is_some_and(|blame| blame.culprit == culprit);
        if self.is_managed(culprit) {
            let own: Vec<SiteId> = self.managed.sites().filter(|&site| is_own(site)).collect();
            return self.managed.curve_of(&own, |held| held.size).slope();
        }
        if let Some(heap) = self.unbroken_heap() {
            let held: f64 =
                heap.sites().filter(|&site| is_own(site)).map(|site| heap.latest(site).size).sum();
            return Some(held / (now - self.coverage.unbroken_since?).as_secs_f64());
        }
        let live = self
            .bursts
            .survivors
            .iter()
            .filter(|(_, it)| it.fingerprint.is_some() && is_own(it.site));
        let probed: Duration =
            self.bursts.bursts.iter().map(|burst| burst.span.end - burst.span.start).sum();
        (!probed.is_zero())
            .then(|| live.map(|(_, it)| it.weight.size).sum::<f64>() / probed.as_secs_f64())
    }

    /// The bytes a second that the probed allocator hands out, freed or not.
    pub fn allocation_rate(&self, now: Moment) -> Option<f64> {
        self.watched_heap(now)?;
        self.allocated_bytes.curve(|&bytes| bytes as f64).slope()
    }

    /// Allocations less frees, over the last window of probes.
    pub fn recent_net_blocks(&self) -> Curve {
        self.heap_calls.curve(|&(made, freed)| made as f64 - freed as f64)
    }

    /// The `top` largest sites, and then the sum of all else. An interpreter's pools are part of that
    /// sum, since the line that happened to refill one does not hold it.
    pub fn ranked(&self, source: Source, top: usize) -> Vec<RankedSite> {
        let is_pool = |site| self.blame(site).is_some_and(|blame| blame.purpose == Purpose::Pool);
        self.of(source).ranked(source, top, is_pool)
    }

    /// The largest sites of one source, without their stacks.
    pub fn summaries(&self, source: Source) -> Vec<SiteSummary> {
        let summary = |RankedSite { site, holding, growth }| {
            let stack = self.stack(site?);
            // An allocator's mappings hold the blocks of every site, and would be counted twice.
            let is_counted_twice = source == Source::Mmap
                && self.heap.since.is_some()
                && stack.is_some_and(|it| {
                    matches!(it.blame.purpose, Purpose::Allocator | Purpose::OneBlock)
                });
            (!is_counted_twice).then_some(SiteSummary {
                site: site?.to_string(),
                source,
                location: stack.map(|stack| stack.location.clone()),
                live_bytes: holding.live(source).round() as u64,
                growth_bytes_per_sec: growth.map(f64::round),
            })
        };
        self.ranked(source, MAX_SUMMARIES).into_iter().filter_map(summary).collect()
    }

    fn heap_summaries(&self) -> Vec<SiteSummary> {
        [Source::Malloc, Source::Managed].into_iter().flat_map(|it| self.summaries(it)).collect()
    }

    /// Heap blocks and mappings, or page faults where neither is known.
    pub fn largest_sites(&self) -> Vec<SiteSummary> {
        let mut sites = self.heap_summaries();
        if sites.is_empty() {
            sites.clone_from(&self.last_heap_sites);
        }
        sites.extend(self.summaries(Source::Mmap));
        if sites.is_empty() {
            sites = self.summaries(Source::Fault);
        }
        sites.sort_by_key(|site| std::cmp::Reverse(site.live_bytes));
        sites.truncate(MAX_SUMMARIES);
        sites
    }
}
