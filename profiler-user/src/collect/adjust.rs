//! Brings one process's probes in line with its settings and the detector's wishes.

use super::interpreter::InterpreterReader;
use super::jobs::{Job, Jobs};
use super::member::Member;
use super::outbox::Outbox;
use super::probing;
use super::process::{Followed, Stage};
use super::readings;
use crate::kernel::Kernel;
use crate::model::ids::Moment;
use crate::model::reading::Block;
use crate::model::settings::{HeapMode, Settings};
use crate::model::wish::Tier;
use crate::stack::{AddressSpace, Modules};

/// `None` if it should have no heap probes.
fn wanted_probes(followed: &Followed) -> Option<probing::Terms> {
    probing::terms(&followed.member.policy, followed.tier)
        .filter(|_| !followed.heap.is_refused && !followed.member.is_excluded())
}

/// Brings its probes in line with what is wanted. Returns when to look again.
pub fn probes(
    followed: &mut Followed,
    now: Moment,
    settings: &Settings,
    has_links: bool,
    kernel: &mut Kernel,
    modules: &mut Modules,
    out: &mut Outbox,
) -> Option<Moment> {
    let wants_memory = followed.member.policy.heap == HeapMode::On || followed.tier != Tier::Sizes;
    let wants_stacks =
        (wants_memory || settings.takes_all_stacks()) && !followed.member.is_excluded();
    let wants_memory = wants_memory && wants_stacks;
    match followed.stage {
        Stage::Newborn { until } if now < until && !settings.trace.is_on() => {
            return wants_stacks.then_some(until);
        }
        _ if !wants_stacks && followed.sampler.is_none() && !followed.heap.has_blocks() => {
            return None;
        }
        _ => {}
    }
    let infancy = match followed.stage {
        Stage::Newborn { until } => Some(until).filter(|&until| now < until),
        _ => None,
    };
    let terms = wanted_probes(followed);
    if terms.is_none() {
        followed.member.order(followed.heap.release(), out);
        if followed.heap.is_off() {
            forget_heap(followed);
        }
    }
    sampler(followed, now, wants_memory, settings, kernel, out);
    let sampler = followed.sampler.as_mut().filter(|_| !matches!(followed.stage, Stage::Held));
    let mut retry = None;
    if let Some(sampler) = sampler {
        sampler.refresh_space(followed.member.thread, modules);
        if followed.heap.lacks_allocator && sampler.space().has_allocator() {
            (followed.heap.is_refused, followed.heap.lacks_allocator) = (false, false);
        }
        retry = open_interpreter(
            &followed.member,
            &mut followed.interpreter,
            sampler.space(),
            now,
            settings,
            kernel,
            out,
        );
        let starting = followed.managed.open(now, &followed.member, sampler.space(), kernel, out);
        retry = retry.into_iter().chain(starting).min();
    }

    if infancy.is_some() {
        return retry.into_iter().chain(infancy).min();
    }
    let Some((terms, sampler)) = terms.zip(followed.sampler.as_ref()) else { return retry };
    let (member, heap) = (&mut followed.member, &mut followed.heap);
    let marks = (settings.ruby_objects)
        .then(|| probing::object_marks(member, heap, &mut followed.interpreter, has_links, out));
    let places = probing::places(
        sampler,
        matches!(followed.stage, Stage::Held),
        marks.flatten(),
        followed.managed.runtime.as_deref(),
        kernel.return_probes(),
        settings,
    );
    let loading = match places {
        Some(places) => {
            probing::attach(now, member, heap, terms, places, out);
            None
        }
        None if matches!(followed.stage, Stage::Held) || followed.managed.is_pending() => None,
        None => probing::await_allocator(now, member, heap, sampler.space(), out),
    };
    retry.into_iter().chain(loading).min()
}

/// Starts or stops sampling its stacks, and among them those of its mappings and faults.
pub fn sampler(
    followed: &mut Followed,
    now: Moment,
    wants_memory: bool,
    settings: &Settings,
    kernel: &mut Kernel,
    out: &mut Outbox,
) {
    let (id, mut outcome) = (followed.member.id, Ok(()));
    if settings.profile.is_on() && !std::mem::replace(&mut followed.is_profiled, true) {
        outcome = kernel.profile(id);
    }
    let sampler = followed.sampler.get_or_insert_default();
    if sampler.memory.since.is_some() != wants_memory {
        sampler.sample_memory(wants_memory.then_some(now), kernel.hook_status.unbroken_since());
        if wants_memory {
            outcome = outcome.and(kernel.start_sampling(id));
        } else {
            kernel.stop_sampling(id);
            followed.objects.rest();
        }
    }
    if let Err(error) = outcome {
        let message = format!("{error:#}, so some of its stacks are not sampled");
        followed.member.notice("probe_failed", message, out);
    }
    followed.sampler.take_if(|_| !wants_memory && !settings.takes_all_stacks());
    followed.has_plans = true;
}

fn forget_heap(followed: &mut Followed) {
    if followed.heap.tracked_since.take().is_some() {
        followed.sampler.iter_mut().for_each(|sampler| sampler.forget_heap());
    }
}

/// Keeps the blocks that later bursts should look out for. Any other may now be freed unseen.
pub fn check_survivors(followed: &mut Followed, unfreed: &[Block], kernel: &Kernel, jobs: &Jobs) {
    let Some(burst) = followed.heap.begin_check() else { return };
    let goes_on = wanted_probes(followed).is_some_and(|terms| terms.budget_percent.is_some());
    let check =
        followed.sampler.as_mut().filter(|_| goes_on).map(|it| it.begin_check(burst, unfreed));
    let kept = check.as_ref().map(|check| check.blocks()).unwrap_or_default();
    unfreed.iter().filter(|block| !kept.contains(block)).for_each(|it| kernel.forget_block(it));
    match check {
        Some(check) => readings::submit(followed, Job::Survivors(check), jobs),
        None => {
            followed.heap.end_check();
            forget_heap(followed);
        }
    }
}

/// Returns when to try again.
pub fn open_interpreter(
    member: &Member,
    interpreter: &mut InterpreterReader,
    space: &AddressSpace,
    now: Moment,
    settings: &Settings,
    kernel: &Kernel,
    out: &mut Outbox,
) -> Option<Moment> {
    if settings.experiment.native_frames {
        return None;
    }
    let opened = interpreter.open(now, (member.id, member.image, member.thread), space, kernel);
    opened.map_err(|message| member.notice("unknown_interpreter", message, out)).ok()?
}
