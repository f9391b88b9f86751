//! The stacks that hold memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::event::{Frame, Site, Source};

/// Past this many, the smaller half are summed with no stack.
const MAX_STACKS: usize = 8000;

#[derive(Debug, PartialEq)]
pub struct Stack {
    pub id: String,
    pub location: Option<String>,
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub truncated: bool,
}

/// One copy of each stack, however many processes and reports name it.
#[derive(Clone, Default)]
pub struct Stacks {
    by_id: HashMap<String, Arc<Stack>>,
    /// As of the last sweep.
    in_use: usize,
    sweep_at: usize,
}

impl Stacks {
    pub fn sweep(&mut self) {
        self.by_id.retain(|_, stack| Arc::strong_count(stack) > 1);
        self.in_use = self.by_id.len();
        self.sweep_at = self.in_use + 1024;
    }

    pub fn are_too_many(&self) -> bool {
        self.in_use > MAX_STACKS
    }

    /// The ids of those to keep.
    pub fn largest<'a>(sites: impl Iterator<Item = &'a SiteTotal>) -> HashSet<String> {
        let largest = SiteTotal::by_stack(sites).into_iter().take(MAX_STACKS / 2);
        largest.filter_map(|site| Some(site.stack?.id.clone())).collect()
    }

    fn share(&mut self, site: &Site) -> Option<Arc<Stack>> {
        let id = site.site.as_ref()?;
        // Names can improve in the course of a run, when a debug file turns up.
        if let Some(stack) = self.by_id.get(id).filter(|stack| stack.location == site.location) {
            return Some(stack.clone());
        }
        if self.by_id.len() >= self.sweep_at {
            self.sweep();
        }
        let (location, frames) = (site.location.clone(), site.stack.clone());
        let stack = Arc::new(Stack { id: id.clone(), location, frames, truncated: site.truncated });
        self.by_id.insert(id.clone(), stack.clone());
        Some(stack)
    }
}

/// What one stack holds, in one process or summed over several.
#[derive(Clone, Debug)]
pub struct SiteTotal {
    pub source: Source,
    /// `None` for the sum of the sites that a report left out.
    pub stack: Option<Arc<Stack>>,
    pub live_bytes: u64,
    pub live_count: u64,
    pub growth_bytes_per_sec: Option<f64>,
    pub estimated: bool,
    pub processes: u64,
    /// When it was last measured, if its process has since been reported with no heap probes.
    pub as_of: Option<Timestamp>,
}

impl SiteTotal {
    pub fn location(&self) -> &str {
        match &self.stack {
            Some(stack) => stack.location.as_deref().unwrap_or("[unnamed code]"),
            None => "[other sites]",
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        super::add(&mut self.live_bytes, other.live_bytes);
        super::add(&mut self.live_count, other.live_count);
        if let Some(growth) = other.growth_bytes_per_sec {
            *self.growth_bytes_per_sec.get_or_insert(0.0) += growth;
        }
        self.estimated |= other.estimated;
        self.processes += other.processes;
        self.as_of = self.as_of.max(other.as_of);
    }

    /// Sums the sites that have the same key and source. The largest come first.
    pub fn merge<'a, K: Ord>(
        sites: impl IntoIterator<Item = &'a Self>,
        key: impl Fn(&'a Self) -> K,
    ) -> Vec<Self> {
        let mut merged: BTreeMap<(Source, K), Self> = BTreeMap::new();
        for site in sites {
            let entry = merged.entry((site.source, key(site)));
            entry.and_modify(|total| total.absorb(site)).or_insert_with(|| site.clone());
        }
        let mut merged: Vec<Self> = merged.into_values().collect();
        merged.sort_by_key(|site| (site.stack.is_none(), std::cmp::Reverse(site.live_bytes)));
        merged
    }

    pub fn by_stack<'a>(sites: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        Self::merge(sites, |site| site.stack.as_ref().map(|stack| &stack.id))
    }
}

/// A process's latest report of sites, for each source. The events of a report share a time.
#[derive(Clone, Default)]
pub struct Sites(BTreeMap<Source, (Timestamp, Vec<SiteTotal>)>);

impl Sites {
    pub fn observe(&mut self, time: Timestamp, site: &Site, stacks: &mut Stacks) {
        let Some(report) = self.report_at(time, site.source) else { return };
        if site.live_bytes > 0 {
            report.push(SiteTotal {
                source: site.source,
                stack: stacks.share(site),
                live_bytes: site.live_bytes,
                live_count: site.live_count,
                growth_bytes_per_sec: site.growth_bytes_per_sec,
                estimated: site.tracking.estimated == Some(true),
                processes: 1,
                as_of: None,
            });
        }
    }

    /// An empty heap sends no site events, so the sites reported earlier must be cleared here.
    pub fn heap_is_empty(&mut self, time: Timestamp) {
        self.report_at(time, Source::Malloc);
    }

    /// Marks the heap's sites as stale once a later report has no heap probes.
    pub fn note_coverage(&mut self, time: Timestamp, is_probed: bool) {
        if let Some((measured, report)) = self.0.get_mut(&Source::Malloc).filter(|it| it.0 < time) {
            report.iter_mut().for_each(|site| site.as_of = (!is_probed).then_some(*measured));
        }
    }

    /// Sums the sites that are not `kept` with no stack. Returns how many they were.
    pub fn fold_others(&mut self, kept: &HashSet<String>) -> u64 {
        let mut folded = 0;
        for (_, report) in self.0.values_mut() {
            for site in report.iter_mut() {
                folded +=
                    u64::from(site.stack.take_if(|stack| !kept.contains(&stack.id)).is_some());
            }
            *report = SiteTotal::by_stack(&*report);
            report.iter_mut().for_each(|site| site.processes = 1);
        }
        folded
    }

    pub fn all(&self) -> impl Iterator<Item = &SiteTotal> {
        self.0.values().flat_map(|(_, report)| report)
    }

    /// `None` if a later report has been seen.
    fn report_at(&mut self, time: Timestamp, source: Source) -> Option<&mut Vec<SiteTotal>> {
        let (latest, report) = self.0.entry(source).or_insert((time, Vec::new()));
        if time > *latest {
            *latest = time;
            report.clear();
        }
        (time == *latest).then_some(report)
    }

    /// Those from `source`, or else those that hold memory: heap blocks and mappings.
    pub fn of(&self, source: Option<Source>) -> impl Iterator<Item = &SiteTotal> {
        let wanted = move |found| source.map_or(found != Source::Fault, |source| source == found);
        self.0.iter().filter(move |(found, _)| wanted(**found)).flat_map(|(_, (_, report))| report)
    }
}
