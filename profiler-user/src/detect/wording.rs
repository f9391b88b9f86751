//! Turns verdicts into `leak` events that are enough to act on.

use std::time::Duration;

use super::history::History;
use super::parameters::{HIGH_URGENCY, LOW_URGENCY};
use super::verdict::{Named, Unnamed};
use crate::event::{ClearReason, Frame, Leak, LeakKind, LeakState, Urgency};
use crate::model::ids::{SiteId, nanos};

fn hundredths(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

/// What any event says of its process.
fn in_context(history: &History, site: Option<SiteId>) -> Leak {
    Leak {
        process: history.description.process.clone(),
        program: history.description.program.clone(),
        script: history.script(site),
        unreclaimable_bytes: Some(history.sizes.memory().last() as u64),
        limit_bytes: history.headroom.map(|headroom| headroom.limit_bytes),
        urgency: Some(Urgency::Medium),
        ..Leak::default()
    }
}

/// The same, and how soon a leak of this rate matters.
fn of_memory(history: &History, site: Option<SiteId>, bytes_per_sec: f64, span: Duration) -> Leak {
    let growth = history.sizes.growth.map_or(0.0, |growth| growth.bytes_per_sec).max(bytes_per_sec);
    let left =
        history.headroom.filter(|_| growth > 0.0).map(|it| (it.free_bytes as f64 / growth).round());
    let urgency = match left {
        Some(left) if left <= HIGH_URGENCY.as_secs_f64() => Urgency::High,
        Some(left) if left > LOW_URGENCY.as_secs_f64() => Urgency::Low,
        _ => Urgency::Medium,
    };
    Leak {
        growth_bytes_per_sec: Some(bytes_per_sec.round()),
        span_ns: Some(nanos(span)),
        leaked_bytes: Some((bytes_per_sec * span.as_secs_f64()) as u64),
        seconds_to_limit: left,
        urgency: Some(urgency),
        ..in_context(history, site)
    }
}

/// `None` for a site that has lost its names.
pub fn named(named: &Named, history: &History) -> Option<Leak> {
    let (stack, pid) = (history.stack(named.site)?, history.description.process.pid);
    let growth = history.sizes.over(named.span, history.window()).rate().map(|rate| rate.per_sec);
    let release = if named.kind == LeakKind::Mapping { "unmaps" } else { "frees" };
    let next_step = match &stack.allocated_at {
        Some(_) => format!(
            "Check that what {} gets from the library is given back on every path.",
            stack.location
        ),
        None => format!("Find what {release} the memory of {}.", stack.location),
    };
    Some(Leak {
        kind: named.kind,
        confidence: hundredths(named.confidence),
        explained_share: growth
            .filter(|&it| it > 0.0)
            .map(|it| hundredths((named.explains / it).clamp(0.0, 1.0))),
        message: named.message(&stack.location),
        next_step: Some(format!("{next_step} `memtide inspect --pid {pid}` names what holds it.")),
        evidence: named.evidence.clone(),
        route: named.route.clone(),
        site: Some(named.site.to_string()),
        location: Some(stack.location.clone()),
        allocated_at: Some(stack.allocated_at.as_ref().unwrap_or(&stack.location).clone()),
        stack: Some(Frame::list(stack)),
        truncated: stack.truncated,
        ..of_memory(history, Some(named.site), named.bytes_per_sec, named.span)
    })
}

pub fn unnamed(unnamed: Unnamed, history: &History) -> Leak {
    let Unnamed { kind, per_sec, span, confidence, message, next_step, route, suspects } = unnamed;
    let figures = match kind {
        LeakKind::Descriptor => Leak {
            growth_fds_per_sec: Some((per_sec * 1e3).round() / 1e3),
            span_ns: Some(nanos(span)),
            limit_bytes: None,
            ..in_context(history, None)
        },
        _ => of_memory(history, None, per_sec, span),
    };
    Leak { kind, confidence, message, next_step: Some(next_step), route, suspects, ..figures }
}

pub fn cleared(opening: &Leak, reason: ClearReason, history: &History) -> Leak {
    let subject = match (&opening.location, opening.kind) {
        (Some(location), _) => format!("The leak at {location}"),
        (None, LeakKind::Descriptor) => "The growth in open files".to_owned(),
        (None, _) => "The growth in memory".to_owned(),
    };
    let ending = match reason {
        ClearReason::Stopped => "has stopped, and what it added is still held",
        ClearReason::Bounded => "has levelled off, as a cache does",
        ClearReason::Released => "has been given back",
        ClearReason::Superseded => "now has a stack, in another leak",
        ClearReason::Exited => "went on until the program ended",
    };
    Leak {
        process: history.description.process.clone(),
        state: LeakState::Cleared,
        reason: Some(reason),
        message: format!("{subject} {ending}."),
        unreclaimable_bytes: Some(history.sizes.memory().last() as u64),
        seconds_to_limit: None,
        urgency: None,
        next_step: None,
        ..opening.clone()
    }
}
