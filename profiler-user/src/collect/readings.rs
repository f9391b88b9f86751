//! What a round reads of one process. The slow readings are jobs, whose results come later.

use super::jobs::{Job, Jobs};
use super::managed::ObjectSamples;
use super::member::Member;
use super::outbox::Outbox;
use super::process::Followed;
use super::{adjust, objects, tracing};
use crate::host::process;
use crate::kernel::Kernel;
use crate::model::ids::{Image, Moment};
use crate::model::observation::{Headroom, OLD_AGE_WINDOWS, Observation};
use crate::model::reading::{Block, HeapCalls};
use crate::model::settings::Settings;
use crate::stack::names::Namer;
use crate::stack::symbolizer::shorten_path;
use crate::stack::{Modules, build_id_of};
use crate::targets::Targets;

/// `--compact` reports a process that sleeps only once a window, unless it loses many pages.
const IDLE_READS_PER_COMPACT_WINDOW: u32 = 4;

/// When each slow reading that is under way began.
#[derive(Default)]
pub struct Pending {
    sharing: Option<Moment>,
    pages: Option<Moment>,
    /// Of the memory outside a managed heap.
    outside: Option<Moment>,
}

impl Pending {
    pub fn has_any_from(&self, moment: Moment) -> bool {
        [self.sharing, self.pages, self.outside].contains(&Some(moment))
    }
}

/// Reads its sizes and its garbage collector.
pub fn read_vitals(
    followed: &mut Followed,
    now: Moment,
    is_report: bool,
    settings: &Settings,
    kernel: &Kernel,
    modules: &mut Modules,
    out: &mut Outbox,
) {
    let member = &mut followed.member;
    let stale_before = match is_report {
        true if settings.compact => now - member.window / IDLE_READS_PER_COMPACT_WINDOW,
        true => now,
        false => Moment(0),
    };
    if let Some((thread, comm)) = followed.vitals.read(member.pid, now, stale_before) {
        member.thread = thread;
        comm.clone_into(&mut member.about.comm);
    }
    if followed.sampler.is_none()
        && let Some(space) =
            followed.interpreter.survey(member.thread, now - member.image_began, modules)
    {
        adjust::open_interpreter(
            member,
            &mut followed.interpreter,
            &space,
            now,
            settings,
            kernel,
            out,
        );
        followed.has_plans = true;
    }
    let threads = followed.vitals.latest.map_or(0, |vitals| vitals.threads);
    if followed.sampler.is_none()
        && let Some(space) = followed.managed.survey(member.thread, threads, modules)
    {
        followed.managed.open(now, member, &space, kernel, out);
        followed.has_plans = true;
    }
    let managed =
        followed.managed.read_collections().inspect(|&it| followed.interpreter.log.push(now, it));
    if let Some(reading) = managed.or_else(|| followed.interpreter.read_collections(now)) {
        followed.observe([Observation::Collections(reading)], out);
    }
}

/// Reads what a leak's event needs beside its evidence, for a process that may get one.
pub fn read_context(followed: &mut Followed, targets: &Targets, out: &mut Outbox) {
    let (unread, member) = (followed.unread_runtime(), &mut followed.member);
    if member.program.is_none() && followed.vitals.latest.is_some() {
        member.program = process::program(member.thread).map(|path| shorten_path(&path));
    }
    let Some(sampler) = followed.sampler.as_mut().filter(|it| it.memory.since.is_some()) else {
        return;
    };
    if member.build_id.is_none() {
        member.build_id = build_id_of(member.thread);
    }
    if let Some(runtime) = unread
        && !std::mem::replace(&mut sampler.memory.was_told_of_runtime, true)
    {
        let message = format!(
            "its {runtime} heap cannot be read, so a leak there gets no line. Native code is still judged"
        );
        member.notice("unknown_runtime", message, out);
    }
    let in_heap = followed.managed.size.and_then(|(_, heap)| {
        let limit_bytes = heap.limit_bytes?;
        Some(Headroom { limit_bytes, free_bytes: limit_bytes.saturating_sub(heap.live_bytes) })
    });
    let headroom =
        targets.headroom(member.thread).into_iter().chain(in_heap).min_by_key(|it| it.free_bytes);
    followed.observe(headroom.map(Observation::Headroom), out);
}

/// Begins the slow reads of a managed runtime.
pub fn read_managed(followed: &mut Followed, now: Moment, jobs: &Jobs) {
    let sizes =
        followed.vitals.latest.filter(|_| followed.pending.outside.is_none()).map(|it| it.sizes);
    if let Some(outside) = sizes.and_then(|sizes| followed.managed.begin_outside(sizes)) {
        followed.pending.outside = Some(now);
        submit(followed, Job::Outside(outside), jobs);
    }
    let old_age = followed.member.window.mul_f64(OLD_AGE_WINDOWS);
    let sampled =
        followed.sampler.as_mut().map(|it| &mut it.memory).filter(|it| it.since.is_some());
    let both = sampled.zip(followed.managed.runtime.as_ref());
    if let Some(count) =
        both.and_then(|(it, runtime)| it.goroutines.begin_count(now, &runtime.heap, old_age))
    {
        submit(followed, Job::Goroutines(count), jobs);
    }
}

/// Notes what each site holds. Without `jobs`, no pages are counted, as for a process that is gone.
pub fn read_sites(
    followed: &mut Followed,
    now: Moment,
    blocks: &[Block],
    jobs: Option<&Jobs>,
    namer: &mut Namer,
    out: &mut Outbox,
) {
    let mut news = Vec::new();
    followed.claim_routes();
    tracing::settle_routes(followed, now, jobs.is_none());
    news.extend(objects::additions(followed));
    let is_free = jobs.is_none() || followed.pending.pages.is_none();
    if let Some(sampler) = followed.sampler.as_mut().filter(|_| is_free) {
        let reading = sampler.begin_reading(
            now,
            followed.heap.tracked_since.map(|_| blocks),
            followed.member.window,
        );
        news.extend(sampler.ask_for_names(now, namer));
        news.extend(sampler.take_names());
        match (reading, jobs) {
            (Some(reading), Some(jobs)) if !reading.extents.is_empty() => {
                followed.pending.pages = Some(now);
                submit(followed, Job::Pages(reading), jobs);
            }
            (Some(reading), _) => news.extend(sampler.end_reading(reading)),
            (None, _) => {}
        }
    }
    let blocks = followed.sampler.as_ref().map(|sampler| &sampler.memory.blocks);
    news.extend(followed.requests.as_ref().map(|it| Observation::Routes(it.shares(blocks))));
    if !news.is_empty() {
        followed.observe(news, out);
    }
}

/// Returns whether they were due. While it seems to grow, pages that it has freed lazily are
/// counted in each round.
pub fn read_sharing(followed: &mut Followed, now: Moment, is_report: bool, jobs: &Jobs) -> bool {
    let is_urgent = followed.is_sampled() && followed.vitals.frees_lazily();
    let is_due = (is_report || is_urgent)
        && followed.pending.sharing.is_none()
        && followed.vitals.claim_sharing(now, followed.member.window, is_urgent);
    if is_due {
        followed.pending.sharing = Some(now);
        submit(followed, Job::Sharing(None), jobs);
    }
    is_due
}

pub fn read_losses(followed: &mut Followed, kernel: &Kernel, out: &mut Outbox) {
    if let Some(sampler) = followed.sampler.as_mut().filter(|it| it.memory.since.is_some()) {
        let gaps = sampler.take_losses(
            kernel.own_losses(followed.member.id),
            kernel.hook_status.unbroken_since(),
        );
        followed.observe(gaps.into_iter().map(Observation::Gap), out);
    }
}

/// `unreported` is what the probes have counted since its last report.
pub fn note_heap_calls(
    followed: &mut Followed,
    at: Moment,
    unreported: HeapCalls,
    out: &mut Outbox,
) {
    let mut calls = followed.memory_log.heap_calls;
    calls += unreported;
    followed.observe(
        [Observation::HeapCalls {
            at,
            allocations: calls.mallocs,
            frees: calls.frees,
            bytes: Some(calls.malloc_bytes),
        }],
        out,
    );
}

/// Follows the sampled objects of a managed heap. Returns when to come again.
pub fn follow_objects(followed: &mut Followed) -> Option<Moment> {
    let runtime =
        followed.managed.runtime.as_ref().filter(|_| followed.heap.tracked_since.is_some())?;
    let (sampling, samples) =
        (runtime.heap.sampling()?, &mut followed.sampler.as_mut()?.memory.objects);
    if samples.is_none() {
        *samples = ObjectSamples::begin(followed.member.thread, sampling, &runtime.memory)
            .ok()
            .map(Box::new);
    }
    Some(samples.as_mut()?.tick(
        sampling,
        &runtime.memory,
        followed.member.window.mul_f64(OLD_AGE_WINDOWS),
    ))
}

/// Its size comes last of a round's observations, since that has it judged.
pub fn observe_size(followed: &mut Followed, out: &mut Outbox) {
    if let Some(bytes) =
        followed.vitals.size().filter(|_| std::mem::take(&mut followed.vitals.is_fresh))
    {
        let open_files = followed.vitals.latest.and_then(|vitals| vitals.open_fds);
        let lazily_freed = followed.vitals.sharing.map_or(0, |sharing| sharing.lazily_freed);
        let live = followed.managed.size().map(|live| live.saturating_sub(lazily_freed));
        // What a request's end frees is no leak, however long the request takes.
        let passing = followed.interpreter.script.as_ref().and_then(|it| it.request_bytes());
        let live = live.or(passing.map(|passing| bytes.saturating_sub(passing)));
        let (bytes, whole_bytes) = (live.unwrap_or(bytes), live.and(Some(bytes)));
        followed.observe([Observation::Size { bytes, whole_bytes, open_files }], out);
    }
}

pub fn submit(followed: &Followed, job: Job, jobs: &Jobs) {
    let Member { id, image, thread, .. } = followed.member;
    jobs.submit(move || (id, image, job.run(thread)));
}

pub fn take_job(
    followed: &mut Followed,
    image: Image,
    job: Job,
    kernel: &Kernel,
    out: &mut Outbox,
) {
    let sampler = followed.sampler.as_mut().filter(|_| image == followed.member.image);
    match job {
        Job::Sharing(sharing) => {
            followed.pending.sharing = None;
            followed.vitals.sharing = sharing.filter(|_| image == followed.member.image);
        }
        Job::Pages(reading) => {
            followed.pending.pages = None;
            let news = sampler.map(|sampler| sampler.end_reading(reading));
            followed.observe(news.into_iter().flatten(), out);
        }
        Job::Outside(measured) => {
            followed.pending.outside = None;
            if image == followed.member.image {
                followed.managed.end_outside(measured);
            }
        }
        Job::Goroutines(count) => {
            let news = sampler.map(|sampler| sampler.end_count(count));
            followed.observe(news.into_iter().flatten(), out);
        }
        Job::Survivors(check) => {
            followed.heap.end_check();
            if let Some((news, dead)) = sampler.map(|it| it.memory.survivors.end_check(check)) {
                dead.iter().for_each(|block| kernel.forget_block(block));
                followed.observe([news], out);
            }
        }
    }
}
