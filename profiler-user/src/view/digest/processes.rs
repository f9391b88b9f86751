//! Each process's history.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Curve, Period, Point, SiteTotal, Sites, Stacks, add};
use crate::event::{Body, Event, Exit, Memory, Process, Source, Verdict};

/// Past this many processes, the least interesting of those that have ended are dropped.
const KEPT_PROCESSES: usize = 2048;
/// Past this many, the least interesting are dropped even if they were not seen to end.
const MAX_PROCESSES: usize = 32_768;
/// The points of all curves together, and of one.
const ALL_POINTS: usize = 200_000;
const CURVE_POINTS: usize = 1000;

/// The same for one process across restarts of memtide.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId {
    pub pid: u32,
    pub host: String,
    key: String,
}

impl ProcessId {
    pub fn new(event: &Event, process: &Process) -> Self {
        Self { pid: process.pid, host: event.host.clone(), key: process.process_key.clone() }
    }
}

#[derive(Clone)]
pub struct History {
    /// As last seen: `exec` changes the name.
    pub process: Process,
    pub period: Period,
    pub curve: Curve,
    /// The last report that had sizes.
    pub latest: Option<(Timestamp, Memory)>,
    /// The run of that report.
    latest_run: String,
    /// The last verdict that was known, with its time, run and growth.
    judged: Option<(Timestamp, String, Verdict, Option<f64>)>,
    pub peak_rss_bytes: Option<u64>,
    pub cpu_ns: Option<u64>,
    pub gc_count: Option<u64>,
    pub gc_ns: Option<u64>,
    pub calls: u64,
    pub errors: u64,
    pub sites: Sites,
    pub exit: Option<Exit>,
    /// Whether a leak or an OOM kill names it.
    pub accused: bool,
}

impl History {
    fn new(process: &Process, time: Timestamp) -> Self {
        Self {
            process: process.clone(),
            period: Period::at(time),
            curve: Curve::default(),
            latest: None,
            latest_run: String::new(),
            judged: None,
            peak_rss_bytes: None,
            cpu_ns: None,
            gc_count: None,
            gc_ns: None,
            calls: 0,
            errors: 0,
            sites: Sites::default(),
            exit: None,
            accused: false,
        }
    }

    pub fn memory(&self) -> Option<&Memory> {
        self.latest.as_ref().map(|(_, memory)| memory)
    }

    /// Whether it was growing when last seen, and had not been watched for a window.
    pub fn grew_unjudged(&self) -> bool {
        const LEAST_BYTES: f64 = 1024.0 * 1024.0;
        let seconds = self.period.to.duration_since(self.period.from).as_secs_f64();
        let growth = self.memory().and_then(|memory| memory.growth_bytes_per_sec).unwrap_or(0.0);
        self.verdict() == Verdict::Unknown && growth * seconds >= LEAST_BYTES
    }

    pub fn verdict(&self) -> Verdict {
        self.memory().map_or(Verdict::Unknown, |memory| memory.verdict)
    }

    /// Whether it was ever watched for a whole window.
    pub fn was_judged(&self) -> bool {
        self.judged.is_some()
    }

    /// `None` unless heap probes saw its last interval.
    pub fn heap_live_bytes(&self) -> Option<u64> {
        self.curve.ends()?.1.heap
    }

    /// How much the resident size changed from the first report to the last.
    pub fn change_bytes(&self) -> Option<f64> {
        self.curve.ends().map(|(first, last)| last.rss as f64 - first.rss as f64)
    }

    fn interest(&self) -> impl Ord + use<> {
        let change = self.change_bytes().unwrap_or(0.0) as i64;
        (self.accused, self.verdict() == Verdict::Growing, change.max(0), self.peak_rss_bytes)
    }

    fn observe_memory(
        &mut self,
        &Event { time, ref run, .. }: &Event,
        memory: &Memory,
        max_points: usize,
    ) {
        self.peak_rss_bytes = self.peak_rss_bytes.max(memory.peak_rss_bytes).max(memory.rss_bytes);
        for ns in [memory.cpu_user_ns, memory.cpu_system_ns].into_iter().flatten() {
            add(self.cpu_ns.get_or_insert(0), ns);
        }
        if memory.heap_live_bytes == Some(0) {
            self.sites.heap_is_empty(time);
        }
        let Some(point) = Point::of(time, memory) else { return };
        self.curve.add(point, max_points);
        self.sites.note_coverage(time, point.heap.is_some());
        if memory.verdict != Verdict::Unknown && self.judged.as_ref().is_none_or(|it| it.0 <= time)
        {
            self.judged = Some((time, run.clone(), memory.verdict, memory.growth_bytes_per_sec));
        }
        if self.latest.as_ref().is_none_or(|(latest, _)| *latest <= time) {
            self.latest = Some((time, memory.clone()));
            self.latest_run.clone_from(run);
        }
        // A short run beside the daemon's, such as an inspection, knows less and not better.
        if let Some(((_, latest), (_, run, verdict, growth))) =
            self.latest.as_mut().zip(self.judged.as_ref())
            && *run != self.latest_run
        {
            (latest.verdict, latest.growth_bytes_per_sec) = (*verdict, *growth);
        }
    }
}

#[derive(Clone, Default)]
pub struct Processes {
    histories: BTreeMap<ProcessId, History>,
    stacks: Stacks,
    prune_above: usize,
    /// How many were forgotten. Their syscalls and findings still count.
    pub unlisted: u64,
    /// How many sites lost their stacks for want of room.
    pub folded_sites: u64,
}

impl Processes {
    pub fn observe(&mut self, event: &Event) {
        let Some(process) = event.body.process() else { return };
        if self.histories.len() > self.prune_above {
            self.prune();
        }
        if self.stacks.are_too_many() {
            self.fold_small_sites();
        }
        let (time, max_points) = (event.time, self.max_points());
        let history = self.histories.entry(ProcessId::new(event, process));
        let history = history.or_insert_with(|| History::new(process, time));
        if time >= history.period.to && history.process != *process {
            history.process = process.clone();
        }
        history.period = history.period.including(time);
        match &event.body {
            Body::Memory(memory) => history.observe_memory(event, memory, max_points),
            Body::Site(site) => history.sites.observe(time, site, &mut self.stacks),
            Body::Syscalls(syscalls) => {
                for call in &syscalls.calls {
                    add(&mut history.calls, call.count);
                    add(&mut history.errors, call.errors);
                }
            }
            Body::Exit(exit) => {
                history.peak_rss_bytes = history.peak_rss_bytes.max(exit.peak_rss_bytes);
                history.exit = Some(exit.clone());
            }
            Body::Gc(gc) => {
                super::add(history.gc_count.get_or_insert(0), gc.count);
                gc.total_ns
                    .into_iter()
                    .for_each(|ns| super::add(history.gc_ns.get_or_insert(0), ns));
            }
            Body::Leak(_) | Body::Oom(_) => history.accused = true,
            _ => {}
        }
    }

    fn max_points(&self) -> usize {
        (ALL_POINTS / (self.histories.len() + 1)).min(CURVE_POINTS)
    }

    fn prune(&mut self) {
        let mut ranked: Vec<_> = self.histories.iter().collect();
        ranked.sort_by_cached_key(|(_, history)| (history.exit.is_none(), history.interest()));
        let ended = ranked.iter().filter(|(_, history)| history.exit.is_some()).count();
        let excess =
            ended.saturating_sub(KEPT_PROCESSES).max(ranked.len().saturating_sub(MAX_PROCESSES));
        let dullest: Vec<ProcessId> =
            ranked[..excess].iter().map(|(id, _)| (*id).clone()).collect();
        for id in &dullest {
            self.histories.remove(id);
        }
        self.unlisted += excess as u64;
        let max_points = self.max_points();
        self.histories.values_mut().for_each(|history| history.curve.thin(max_points));
        self.prune_above = self.histories.len() * 5 / 4 + 64;
    }

    fn fold_small_sites(&mut self) {
        let kept = Stacks::largest(self.histories.values().flat_map(|history| history.sites.all()));
        self.folded_sites +=
            self.histories.values_mut().map(|it| it.sites.fold_others(&kept)).sum::<u64>();
        self.stacks.sweep();
    }

    /// For a leak that opened before the events that were observed.
    pub fn mark_leaking(&mut self, id: &ProcessId) -> bool {
        self.histories.get_mut(id).map(|history| history.accused = true).is_some()
    }

    pub fn count(&self) -> u64 {
        self.histories.len() as u64 + self.unlisted
    }

    pub fn listed(&self) -> usize {
        self.histories.len()
    }

    pub fn all(&self) -> impl Iterator<Item = (&ProcessId, &History)> {
        self.histories.iter()
    }

    pub fn get(&self, id: &ProcessId) -> Option<&History> {
        self.histories.get(id)
    }

    /// Those with findings first, then those that grow, by how much they grew.
    pub fn ranked(&self) -> Vec<(&ProcessId, &History)> {
        let mut ranked: Vec<_> = self.histories.iter().collect();
        ranked.sort_by_cached_key(|(_, history)| std::cmp::Reverse(history.interest()));
        ranked
    }

    /// The sites of all processes at their last reports, from `source` or else all that hold memory.
    pub fn sites(&self, source: Option<Source>) -> Vec<SiteTotal> {
        SiteTotal::by_stack(self.histories.values().flat_map(|history| history.sites.of(source)))
    }
}
