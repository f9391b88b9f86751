//! A process's censuses and watchpoints: grants the wishes for them, and observes what they show.

use std::time::Duration;

use super::census::{self, CensusState, Job, MAX_HEAP_BYTES};
use super::outbox::Outbox;
use super::process::Followed;
use super::sampler::Frames;
use super::watch::Watch;
use crate::inspect::census::{Answer, Guide, Request};
use crate::kernel::Kernel;
use crate::model::ids::Moment;
use crate::model::observation::Observation;
use crate::model::reading::Block;
use crate::model::wish::Pile;

/// One part in this many may be swapped out, as a few cold pages are on any host with swap.
const MAX_SWAPPED_PARTS: u64 = 20;

/// For one program of a process.
#[derive(Default)]
pub struct ObjectSearch {
    pub census: CensusState,
    pub watch: Option<Box<Watch>>,
    pub lacks_watchpoints: bool,
    wished: Option<Pile>,
    /// From the last census, until a watch takes it.
    guide: Option<Box<Guide>>,
}

impl ObjectSearch {
    pub fn wish_for_watch(&mut self, pile: Option<Pile>) {
        let ended = self.watch.take_if(|watch| Some(&watch.pile) != pile.as_ref());
        self.guide = self.guide.take().or(ended.map(|watch| Box::new(watch.into_guide())));
        self.wished = pile;
    }

    /// For a process that is no longer sampled.
    pub fn rest(&mut self) {
        (self.watch, self.wished, self.guide) = (None, None, None);
    }

    pub fn is_watching(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_active())
    }

    pub fn take_cost(&mut self) -> Duration {
        self.watch.as_mut().map(|watch| watch.take_cost()).unwrap_or_default()
    }
}

/// `None` for a process that can have none.
pub fn begin_census(followed: &mut Followed, blocks: &[Block], out: &mut Outbox) -> Option<Job> {
    if followed.vitals.size() > Some(MAX_HEAP_BYTES) {
        refuse_census(followed, "it has over 4 GiB of memory", out);
        return None;
    }
    let Followed { member, objects, sampler, managed, .. } = followed;
    let sampled = objects.watch.as_ref().map(|watch| watch.objects()).unwrap_or_default();
    let type_name = objects.wished.as_ref().map(|pile| pile.type_name.clone());
    let heap = managed.runtime.as_ref().map(|runtime| runtime.heap.clone());
    let request = Request {
        heap,
        type_name,
        ..objects.census.request(member, blocks, sampler.as_deref(), sampled)
    };
    Some(Job { process: member.id, image: member.image, request })
}

pub fn end_census(
    followed: &mut Followed,
    request: &Request,
    answer: Result<Answer, String>,
    out: &mut Outbox,
) {
    let mut answer = match answer {
        Ok(answer) => answer,
        Err(cause) => return refuse_census(followed, &cause, out),
    };
    // What is swapped out is not read, and all that it holds would seem lost.
    if followed.vitals.latest.is_some_and(|it| it.sizes.swap > it.sizes.anon / MAX_SWAPPED_PARTS) {
        return refuse_census(followed, "some of its memory is swapped out", out);
    }
    followed.claim_routes();
    let Followed { objects, sampler, requests, managed, .. } = followed;
    let route_name = |route| requests.as_ref()?.traffic.routes.name(route);
    let makers = objects.watch.as_mut().and_then(|it| it.makers(request, &answer, &route_name));
    let site_of = |line| sampler.as_mut()?.site_of_line(managed.runtime.as_ref()?.stack_of(line));
    let constructions =
        std::mem::take(&mut answer.constructions).into_iter().filter_map(site_of).collect();
    objects.watch.iter_mut().zip(&answer.guide).for_each(|(watch, guide)| watch.follow(guide));
    let live = sampler.as_ref().map(|sampler| &sampler.memory.blocks);
    let observation = census::observation(request, &mut answer, live, makers, constructions);
    objects.guide = answer.guide.filter(|_| sampler.is_some()).map(Box::new);
    followed.observe([observation], out);
}

fn refuse_census(followed: &mut Followed, cause: &str, out: &mut Outbox) {
    (followed.objects.census.is_refused, followed.objects.census.wished_at) = (true, None);
    let pid = followed.member.pid;
    let message = format!(
        "a census of its heap stopped short, so its leaks get no type or holder: {cause}. `memtide inspect --pid {pid}` has no such limit"
    );
    followed.member.notice("census_stopped", message, out);
}

/// Returns when to come again. A new watch begins only if there `is_room` for one.
pub fn move_watchpoints(
    followed: &mut Followed,
    is_room: bool,
    kernel: &Kernel,
    out: &mut Outbox,
) -> Option<Moment> {
    let Followed { member, objects, sampler, interpreter, managed, .. } = followed;
    let (sampler, subject) = (sampler.as_deref_mut()?, member.subject());
    if objects.watch.is_none() && is_room && !objects.lacks_watchpoints {
        let pile = objects.wished.clone()?;
        objects.watch = Watch::new(pile, *objects.guide.take()?, subject).ok().map(Box::new);
    }
    let terms = (subject, member.policy.budget_percent);
    let watch = objects.watch.as_mut().filter(|watch| watch.is_active())?;
    let frames = Frames::of(interpreter.script.as_deref_mut(), managed.runtime.as_deref());
    let outcome = watch.tick(terms, kernel, sampler, frames);
    let refuse = |cause| {
        (objects.watch, objects.lacks_watchpoints) = (None, true);
        let message = format!(
            "its small objects cannot be tied to their lines: {cause}. Their type and holder are still named"
        );
        member.notice("no_watchpoints", message, out);
    };
    outcome.map_err(refuse).ok()
}

pub fn additions(followed: &Followed) -> Option<Observation> {
    let route_name = |route| followed.requests.as_ref()?.traffic.routes.name(route);
    followed.objects.watch.as_ref()?.additions(&route_name).map(Observation::Additions)
}
