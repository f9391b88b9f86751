//! Takes in traced calls, and gives them their stacks and their routes.

use super::process::Followed;
use super::roster::Roster;
use super::sampler::NAMES_PATIENCE;
use crate::model::ids::{Moment, ProcessId};
use crate::model::settings::Settings;
use crate::model::trace::TracedCall;
use crate::stack::names::Namer;

pub fn take_call(followed: &mut Followed, mut call: TracedCall, settings: &Settings) {
    let Some(log) = followed.sampler.as_mut().map(|sampler| &mut sampler.trace) else { return };
    call.site = log.take_stack(&call);
    let now = call.ended;
    match &mut followed.requests {
        _ if settings.trace.each_call => log.enqueue(call),
        Some(requests) => requests.traffic.hold_traced(call),
        None => log.add(call, None),
    }
    settle_routes(followed, now, false);
}

/// Sums the calls that no longer wait for a request to end. In a process's last report, none waits.
pub fn settle_routes(followed: &mut Followed, now: Moment, is_last: bool) {
    if let Some((requests, sampler)) = followed.requests.as_mut().zip(followed.sampler.as_mut()) {
        for (call, route) in requests.traffic.take_traced(now, is_last) {
            sampler.trace.add(call, route);
        }
    }
}

/// The calls to report singly, in the order that they returned, up to the first that still waits
/// for the names in its stack. Also whether any does.
pub fn take_named(roster: &mut Roster, namer: &mut Namer) -> (Vec<(ProcessId, TracedCall)>, bool) {
    let (now, mut first_unnamed) = (Moment::now(), None::<Moment>);
    for sampler in roster.all_mut().filter_map(|followed| followed.sampler.as_deref_mut()) {
        let (queue, catalog) = (&sampler.trace.queue, &mut sampler.catalog);
        if !queue.is_empty() {
            catalog.ask(namer, queue.iter().filter_map(|call| call.site));
            catalog.settle();
        }
        let waits = |call: &&TracedCall| {
            now - call.ended < NAMES_PATIENCE && call.site.is_some_and(|it| !catalog.is_named(it))
        };
        let own = queue.iter().find(waits).map(|call| call.ended);
        first_unnamed = first_unnamed.into_iter().chain(own).min();
    }
    let is_ready = |call: &mut TracedCall| first_unnamed.is_none_or(|first| call.ended < first);
    let mut ready = Vec::new();
    for Followed { member, sampler, .. } in roster.all_mut() {
        while let Some(call) = sampler.as_mut().and_then(|it| it.trace.queue.pop_front_if(is_ready))
        {
            ready.push((member.id, call));
        }
    }
    ready.sort_by_key(|(_, call)| call.ended);
    (ready, first_unnamed.is_some())
}
