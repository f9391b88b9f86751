//! Joins what was collected on a process, and what the detector makes of it, into its reports.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use clap::ValueEnum;
use nix::sys::signal::Signal;

use super::emitter::Emitter;
use super::health::Charge;
use crate::analysis::memory::Snapshot;
use crate::analysis::{sites, trace};
use crate::collect::{self, Followed, Stage};
use crate::detect::{History, RankedSite};
use crate::event::{
    Body, Exit, Gc, Memory, Profile, Request, Route, Site, Source, Start, StartSettings, Syscalls,
    Traced, Tracking,
};
use crate::host::memory::EXACT_RANGE_BYTES;
use crate::host::system;
use crate::model::ids::{Moment, nanos};
use crate::model::reading::{Activity, HeapCalls};
use crate::model::settings::{DEFAULT_SAMPLE_BYTES, HeapMode, Settings};
use crate::model::trace::{Outcome, Times, TracedCall};

pub fn start(settings: &Settings) -> Start {
    fn word(value: &impl ValueEnum) -> String {
        value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
    // A target's table can have settings of its own.
    let policy = match &settings.targets[..] {
        [only] => &only.policy,
        _ => &settings.policy,
    };
    Start {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        kernel: system::kernel_release(),
        settings: StartSettings {
            targets: settings.targets.iter().map(|target| target.selector.to_string()).collect(),
            interval_ns: nanos(settings.interval),
            window_ns: nanos(settings.window),
            duration_ns: settings.duration.map(nanos),
            syscalls: word(&settings.syscalls),
            heap: word(&policy.heap),
            sample_bytes: policy
                .sample_bytes
                .or((policy.heap == HeapMode::On).then_some(DEFAULT_SAMPLE_BYTES)),
            budget_percent: policy.budget_percent,
            host_budget_percent: settings.host_budget_percent,
            top: policy.top as u64,
            requests: Some(settings.requests),
            compact: Some(settings.compact),
        },
    }
}

#[derive(Clone, Copy)]
pub struct Report {
    pub now: Moment,
    /// Whether memtide is about to end.
    pub is_final: bool,
    pub is_tracing: bool,
}

impl Report {
    pub fn new(now: Moment, is_final: bool, settings: &Settings) -> Self {
        Self { now, is_final, is_tracing: settings.trace.is_on() }
    }
}

/// Sends one interval's events. `history` is `None` for a process that was never read.
pub fn send(
    followed: &mut Followed,
    Activity { calls, unlisted, mapped, heap, unhooked }: Activity,
    history: Option<&History>,
    Report { now, is_final, is_tracing }: Report,
    emitter: &mut Emitter,
) -> Charge {
    let (process, covered) = (followed.member.about.clone(), followed.heap.take_covered(now));
    let (window, syscall_coverage) = (followed.member.window, unhooked.coverage());
    let ending = followed.ending().cloned();
    let snapshot = Snapshot {
        vitals: followed.vitals.latest,
        sharing: followed.vitals.sharing,
        ending: ending.as_ref(),
        mapped,
        verdict: history.map(|history| history.sizes.verdict()).unwrap_or_default(),
        growth: history.and_then(|history| history.sizes.memory().slope()),
    };
    let has_calls = heap.mallocs + heap.frees > 0;
    let gc = followed.interpreter.log.report();
    let managed_live_bytes = followed.managed.live_bytes().filter(|_| ending.is_none());
    // A collection changes a live size, and may change nothing that `/proc` shows.
    let has_news = has_calls
        || (gc.is_some() && managed_live_bytes.is_some())
        || followed.sampler.is_some()
        || followed.memory_log.has_news(now, &snapshot, window);
    let mut memory = has_news.then(|| Memory {
        process: process.clone(),
        syscall_coverage,
        managed_live_bytes,
        ..followed.memory_log.report(now, snapshot)
    });
    if let Some(memory) = memory.as_mut().filter(|_| has_calls || followed.has_heap_figures(heap)) {
        add_heap_figures(memory, followed, heap, history, covered, emitter);
    }
    followed.memory_log.heap_calls += heap;
    let (interval_ns, tracking) =
        memory.as_ref().map(|it| (it.interval_ns, it.tracking)).unwrap_or_default();

    let mut bodies = Vec::from_iter(memory.map(Body::Memory));
    let calls = followed.call_log.report(now, calls, window);
    bodies.extend(calls.map(|calls| {
        let (process, estimated) = (process.clone(), Some(syscall_coverage.is_some()));
        Body::Syscalls(Syscalls { process, estimated, syscall_coverage, ..calls })
    }));
    let runtime = followed.language().into();
    bodies.extend(gc.map(|gc| Body::Gc(Gc { process: process.clone(), runtime, ..gc })));
    let may_wait = !is_final && followed.awaits_names(now);
    for site in
        history.map(|it| held(followed, it, tracking, may_wait, emitter)).unwrap_or_default()
    {
        bodies.push(Body::Site(Site { process: process.clone(), interval_ns, ..site }));
    }
    if let Some(sampler) = followed.sampler.as_deref_mut() {
        for profile in sampler.profile.report(|site| sampler.catalog.stack(site)) {
            bodies.push(Body::Profile(Profile {
                process: process.clone(),
                interval_ns,
                ..profile
            }));
        }
    }
    if is_tracing {
        let is_last = is_final || !matches!(followed.stage, Stage::Running | Stage::Newborn { .. });
        let calls = traced(followed, unlisted, interval_ns, now, is_last, emitter);
        bodies.extend(calls.into_iter().map(Body::Call));
    }
    bodies.extend(requests(followed, now, tracking, is_tracing, emitter));
    bodies.into_iter().for_each(|body| emitter.emit(body));
    let probe_cost_ns = heap.probe_cost_ns + nanos(followed.objects.take_cost());
    Charge { probe_cost_ns, was_probed: !covered.is_zero(), overflows: followed.take_overflows() }
}

fn add_heap_figures(
    memory: &mut Memory,
    followed: &Followed,
    calls: HeapCalls,
    history: Option<&History>,
    covered: Duration,
    emitter: &Emitter,
) {
    let live = history.and_then(|history| history.heap.latest_total());
    let coverage = (nanos(covered) as f64 / memory.interval_ns.max(1) as f64).min(1.0);
    let in_bursts = history.is_some_and(|history| !history.bursts.is_empty());
    memory.malloc_count = Some(calls.mallocs);
    memory.malloc_bytes = Some(calls.malloc_bytes);
    memory.free_count = Some(calls.frees);
    memory.heap_live_bytes = live.map(|live| live.size.round() as u64);
    memory.heap_footprint_bytes = live.map(|live| live.used.round() as u64);
    memory.tracking = Tracking {
        estimated: Some(followed.heap.sample_bytes > 1 || in_bursts),
        heap_coverage: Some((coverage * 1e3).round() / 1e3),
        tracked_since: followed.heap.tracked_since.map(|since| emitter.wall_time(since)),
    };
}

/// `of_heap` says how its heap is tracked. A site that `may_wait` for its names is left for the next
/// report, rather than given as bare offsets.
fn held(
    followed: &mut Followed,
    history: &History,
    of_heap: Tracking,
    may_wait: bool,
    emitter: &Emitter,
) -> Vec<Site> {
    let Some(sampler) = followed.sampler.as_deref_mut() else { return Vec::new() };
    let tracked_since = sampler.memory.since.map(|since| emitter.wall_time(since));
    let mut sites = Vec::new();
    for source in Source::ALL {
        let mut ranked = history.ranked(source, followed.member.policy.top);
        // A reader must hear that the last site is gone, but not that probes have left.
        if sampler.memory.log.has_emptied(source, ranked.is_empty())
            && history.of(source).since.is_some()
        {
            ranked.push(RankedSite::default());
        }
        ranked.retain(|it| !may_wait || it.site.is_none_or(|site| sampler.catalog.is_named(site)));
        sites.extend(ranked.into_iter().map(|RankedSite { site, holding, growth }| {
            let estimated =
                Some(source == Source::Fault || holding.size > EXACT_RANGE_BYTES as f64);
            let tracking = match source {
                Source::Malloc => of_heap,
                Source::Managed => Tracking {
                    estimated: Some(true),
                    heap_coverage: None,
                    tracked_since: history.managed.since.map(|since| emitter.wall_time(since)),
                },
                _ => Tracking { estimated, heap_coverage: None, tracked_since },
            };
            let stack = site.and_then(|site| sampler.catalog.stack(site));
            Site { tracking, ..sites::describe(source, site, holding, growth, stack.as_deref()) }
        }));
    }
    sites
}

/// Calls whose lines have no names yet are left for the next report, unless this `is_last`.
fn traced(
    followed: &mut Followed,
    unlisted: BTreeMap<Outcome, Times>,
    interval_ns: u64,
    now: Moment,
    is_last: bool,
    emitter: &mut Emitter,
) -> Vec<Traced> {
    collect::settle_routes(followed, now, is_last);
    let queue =
        followed.sampler.as_mut().filter(|_| is_last).map(|it| std::mem::take(&mut it.trace.queue));
    queue.into_iter().flatten().for_each(|call| send_single_call(followed, call, emitter));

    let sampler = &mut **followed.sampler.get_or_insert_default();
    unlisted.into_iter().for_each(|(outcome, times)| sampler.trace.add_unlisted(outcome, times));
    sampler.trace.interval_ns += interval_ns;
    if !is_last && sampler.awaits_names(now) {
        return Vec::new();
    }
    let name_of = |route| followed.requests.as_ref()?.traffic.routes.method_and_name(route);
    let calls = sampler.trace.report(|site| sampler.catalog.stack(site), name_of).into_iter();
    calls.map(|call| Traced { process: followed.member.about.clone(), ..call }).collect()
}

pub fn send_single_call(followed: &Followed, call: TracedCall, emitter: &mut Emitter) {
    let stack = call.site.and_then(|site| followed.sampler.as_ref()?.catalog.stack(site));
    emitter.emit(Body::Call(Traced {
        process: followed.member.about.clone(),
        ended: Some(emitter.wall_time(call.ended)),
        result: call.result,
        ..trace::describe(&call.outcome, Some(call.subject), call.times, stack.as_deref())
    }));
}

fn requests(
    followed: &mut Followed,
    now: Moment,
    tracking: Tracking,
    is_tracing: bool,
    emitter: &Emitter,
) -> Vec<Body> {
    // Between bursts, blocks are made and freed unseen.
    let is_in_bursts = followed.member.policy.heap != HeapMode::On
        && followed
            .heap
            .unbroken_since()
            .is_none_or(|since| Some(since) > followed.heap.tracked_since);
    let Some(requests) = followed.requests.as_deref_mut() else { return Vec::new() };
    let sampler =
        followed.sampler.as_ref().filter(|_| tracking.tracked_since.is_some() && !is_in_bursts);
    let retained = sampler.map(|sampler| collect::retained(sampler));
    let interval_ns = nanos(now - std::mem::replace(&mut requests.reported_at, now));
    let (log, process) = (&mut requests.traffic.routes, &followed.member.about);
    let locate = |site| trace::location(&*followed.sampler.as_ref()?.catalog.stack(site)?);
    let locate = is_tracing.then_some(&locate as &dyn Fn(_) -> _);
    let heaviest = log.take_requests(|moment| emitter.wall_time(moment), locate).into_iter();
    let routes = log.take_routes(retained.as_ref()).into_iter();
    (heaviest.map(|request| Body::Request(Request { process: process.clone(), ..request })))
        .chain(
            routes.map(|it| {
                Body::Route(Route { process: process.clone(), interval_ns, tracking, ..it })
            }),
        )
        .collect()
}

/// `None` for a process that has left its targets alive.
pub fn exit(followed: &Followed) -> Option<Exit> {
    let ending = followed.ending()?;
    let status = ending.wait_status.map(ExitStatus::from_raw);
    let signal_name = |number| {
        Signal::try_from(number)
            .map_or_else(|_| format!("SIG{number}"), |it| it.as_str().to_owned())
    };
    Some(Exit {
        process: followed.member.about.clone(),
        exit_code: status.and_then(|status| status.code()),
        signal: status.and_then(|status| status.signal()).map(signal_name),
        peak_rss_bytes: ending.peak_resident.max(followed.vitals.latest.map(|it| it.peak_resident)),
    })
}
