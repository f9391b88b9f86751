//! Hands each of a process's records from the probes to the part that keeps it.

use super::outbox::Outbox;
use super::process::Followed;
use super::requests::Requests;
use super::sampler::Frames;
use super::watch::Hit;
use super::{probing, tracing};
use crate::analysis::requests::Traffic;
use crate::model::ids::Moment;
use crate::model::observation::{Gap, Observation};
use crate::model::record::{Happening, Record, Sample, Sampled};
use crate::model::settings::Settings;
use crate::stack::Modules;

/// For any record but those of its life, which are the roster's.
pub fn take_record(
    followed: &mut Followed,
    record: Record,
    settings: &Settings,
    modules: &mut Modules,
    out: &mut Outbox,
) {
    let Record { image, time, what, .. } = record;
    let is_current = image == followed.member.image;
    if settings.trace.is_on() && !followed.member.is_excluded() {
        // Its first calls may come before its probes have been adjusted.
        followed.sampler.get_or_insert_default();
    }
    match what {
        Happening::Sampled(sample) if is_current => {
            take_sample(followed, sample, time, modules, out)
        }
        Happening::MappedCode(code) if is_current => {
            followed.sampler.iter_mut().for_each(|sampler| sampler.take_code(&code, modules))
        }
        Happening::Moving(thread, payload) => {
            traffic(followed, time, settings).take_payload(thread, payload)
        }
        Happening::Called(call) => traffic(followed, time, settings).take_call(&call, time),
        Happening::Created(thread, class) => {
            traffic(followed, time, settings).take_object(thread, class)
        }
        Happening::Traced(call) => tracing::take_call(followed, *call, settings),
        Happening::OomVictim(sizes) => {
            let sizes = sizes.or(followed.vitals.latest.map(|vitals| vitals.sizes));
            out.oom_victims.push((followed.member.id, followed.member.about.clone(), sizes));
        }
        Happening::Attached { files, outcome } => {
            followed.heap.note_attached(time, files);
            probing::take_outcome(&followed.member, &mut followed.heap, outcome, out);
        }
        Happening::Queued => {
            let message = "its heap probes wait for others, since --host-budget is spent";
            followed.member.notice("waiting_for_budget", message, out)
        }
        Happening::Detached(burst) => followed.heap.note_detached(burst),
        _ => {}
    }
}

fn take_sample(
    followed: &mut Followed,
    sample: Sample,
    time: Moment,
    modules: &mut Modules,
    out: &mut Outbox,
) {
    let gap = Observation::Gap(Gap::Samples);
    if sample.lost_stack && out.observations.last() != Some(&(followed.member.id, gap.clone())) {
        followed.observe([gap], out);
    }
    let Some(sampler) = &mut followed.sampler else { return };
    if sample.stack.is_some() {
        sampler.refresh_space(followed.member.thread, modules);
    }
    let Sample { thread, request, .. } = sample;
    let claimable = match sample.of {
        Sampled::Written { watchpoint, value } => {
            let hit = Hit { watchpoint, time, value, stack: sample.stack };
            followed.objects.watch.as_mut().and_then(|watch| watch.take_hit(hit))
        }
        ref of => {
            let block = if let Sampled::Block { address, .. } = of { Some(*address) } else { None };
            let frames = Frames::of(
                followed.interpreter.script.as_deref_mut(),
                followed.managed.runtime.as_deref(),
            );
            sampler.take_sample(sample, time, frames);
            block
        }
    };
    if let Some((address, requests)) = claimable.zip(followed.requests.as_mut()) {
        requests.traffic.take_block(thread, request, address, time);
    }
}

fn traffic<'a>(followed: &'a mut Followed, now: Moment, settings: &Settings) -> &'a mut Traffic {
    let new = || Box::new(Requests::new(now, &settings.routes));
    let traffic = &mut followed.requests.get_or_insert_with(new).traffic;
    traffic.routes.heaviest = followed.member.policy.top;
    traffic.routes.probed_since = followed.heap.unbroken_since();
    traffic.routes.counts_objects = followed.heap.counts_objects;
    followed.has_plans = true;
    traffic
}
