//! What is remembered of one process. The rules read it, and only observations change it.

mod bursts;
mod collections;
mod containers;
mod sites;
mod sizes;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use self::bursts::BurstHistory;
use self::collections::CollectionHistory;
pub use self::collections::Garbage;
use self::containers::{Container, Containers};
pub use self::sites::{RankedSite, SiteHistory};
use self::sizes::Sizes;
use super::curve::Curve;
use super::parameters::{LOSS_WINDOWS, MAX_SUMMARIES};
use super::timeline::Timeline;
use crate::event::{LeakKind, SiteSummary};
use crate::model::frame::{Blame, NamedStack, Purpose};
use crate::model::ids::{CulpritId, Moment, SiteId};
use crate::model::observation::{Coverage, Description, Gap, Observation, RouteShares, Source};

pub struct History {
    pub description: Description,
    pub coverage: Coverage,
    pub sizes: Sizes,
    pub collections: CollectionHistory,
    pub heap: SiteHistory,
    /// Running totals of allocations and of frees.
    pub heap_calls: Timeline<(u64, u64)>,
    pub bursts: BurstHistory,
    pub mappings: SiteHistory,
    pub faults: SiteHistory,
    pub containers: Containers,
    pub routes: RouteShares,
    /// A script's size when its mappings came to be sampled.
    pub first_size: Option<f64>,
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
    /// Where the unbroken readings begin.
    pub since: Moment,
}

impl History {
    pub fn new(description: Description) -> Self {
        let (coverage, sizes, collections, heap, heap_calls, bursts) = Default::default();
        let (mappings, faults, containers, routes, last_heap_sites, stacks) = Default::default();
        Self {
            description,
            coverage,
            sizes,
            collections,
            heap,
            heap_calls,
            bursts,
            mappings,
            faults,
            containers,
            routes,
            first_size: None,
            last_heap_sites,
            stacks,
            last_loss: None,
        }
    }

    pub(super) fn record(&mut self, now: Moment, observation: &Observation) {
        let window = self.window();
        match observation {
            Observation::Described(description) => self.description = (**description).clone(),
            Observation::Coverage(coverage) => self.cover(*coverage),
            &Observation::Size { bytes, open_files } => {
                self.sizes.push(now, bytes, open_files, window)
            }
            Observation::Collections(reading) => self.collections.push(now, *reading, window),
            &Observation::HeapCalls { at, allocations, frees } => {
                self.heap_calls.push(at, (allocations, frees), window)
            }
            Observation::Holdings { at, source, sites } => match source {
                Source::Malloc => self.heap.push(*at, sites, window),
                Source::Mmap => self.mappings.push(*at, sites, window),
                Source::Fault => self.faults.push(*at, sites, window),
            },
            Observation::Named { site, stack } => drop(self.stacks.insert(*site, stack.clone())),
            Observation::Forgotten(sites) => {
                sites.iter().for_each(|it| drop(self.stacks.remove(it)))
            }
            Observation::BurstEnded { burst, born, freed, changed } => {
                self.bursts.push(burst, born, freed, changed)
            }
            Observation::Routes(routes) => self.routes = routes.clone(),
            Observation::Gap(Gap::Mappings) => self.mappings = SiteHistory::default(),
            Observation::Gap(Gap::Samples) => self.last_loss = Some(now),
            Observation::Executed => *self = Self::new(self.description.clone()),
            // What it gave back just before its end decides whether a leak was released.
            &Observation::Ended { bytes: Some(bytes) } => self.sizes.push(now, bytes, None, window),
            Observation::Ended { bytes: None } => {}
        }
    }

    fn cover(&mut self, coverage: Coverage) {
        let before = std::mem::replace(&mut self.coverage, coverage);
        let is_new_sampling = coverage.mappings_since != before.mappings_since;
        if is_new_sampling
            || (coverage.heap_since != before.heap_since && before.heap_since.is_some())
        {
            self.last_heap_sites = self.summaries(Source::Malloc);
            (self.heap, self.heap_calls, self.bursts) = Default::default();
        }
        if is_new_sampling {
            (self.mappings, self.faults, self.containers) = Default::default();
            (self.stacks, self.last_heap_sites, self.first_size) = Default::default();
        }
    }

    /// Updates what follows from several kinds of observation, once all of a step's are in.
    pub(super) fn derive(&mut self, now: Moment) {
        if !self.coverage.is_script || self.coverage.mappings_since.is_none() {
            return;
        }
        self.first_size.get_or_insert(self.sizes.memory().last());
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

    /// Whether a loss can still be bending its curves.
    pub fn is_lossy(&self, now: Moment) -> bool {
        self.last_loss.is_some_and(|loss| now - loss < self.window() * LOSS_WINDOWS)
    }

    pub fn of(&self, source: Source) -> &SiteHistory {
        match source {
            Source::Malloc => &self.heap,
            Source::Mmap => &self.mappings,
            Source::Fault => &self.faults,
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
        let holdings =
            if kind == LeakKind::Heap { self.watched_heap(now)? } else { &self.mappings };
        let own = self.stacks.iter().filter(|(_, stack)| stack.blame.culprit == culprit);
        let sites: Vec<SiteId> = own.map(|(&site, _)| site).collect();
        Some(CulpritCurves {
            since: holdings.since?,
            size: holdings.curve_of(&sites, |held| held.size),
            used: holdings.curve_of(&sites, |held| held.used),
        })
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
        self.of(source).ranked(source, MAX_SUMMARIES).into_iter().filter_map(summary).collect()
    }

    /// Heap blocks and mappings, or page faults where neither is known.
    pub fn largest_sites(&self) -> Vec<SiteSummary> {
        let mut sites = self.summaries(Source::Malloc);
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
