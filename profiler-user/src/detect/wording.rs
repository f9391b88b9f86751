//! Turns verdicts into `leak` events that are enough to act on.

use std::time::Duration;

use super::history::History;
use super::parameters::{HIGH_URGENCY, LOW_URGENCY};
use super::verdict::{Held, Named, Unnamed, byte_rate, in_requests};
use crate::event::{ClearReason, Evidence, Frame, Leak, LeakKind, LeakState, Urgency};
use crate::model::census::HolderKind;
use crate::model::frame::NamedStack;
use crate::model::ids::{SiteId, nanos};
use crate::model::text::grouped;

fn hundredths(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

/// What any event says of its process.
fn in_context(history: &History, site: Option<SiteId>) -> Leak {
    Leak {
        process: history.description.process.clone(),
        program: history.description.program.clone(),
        build_id: history.description.build_id.clone(),
        script: history.script(site),
        unreclaimable_bytes: Some(history.whole_bytes),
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
    let stack = history.stack(named.site)?;
    let growth = history.sizes.over(named.span, history.window()).rate().map(|rate| rate.per_sec);
    let location_of = |site: Option<SiteId>| Some(history.stack(site?)?.location.clone());
    let kept_at = named.held.as_ref().and_then(|held| location_of(held.kept_at));
    // Where only a container's additions were seen, the line that makes its entries is unknown.
    let is_only_keeper =
        named.evidence.contains(&Evidence::ContainerGrows) && named.made_at.is_none();
    let made_at = history
        .stack(named.made_at.unwrap_or(named.site))
        .filter(|_| !is_only_keeper && named.kind != LeakKind::Goroutine);
    let goroutines_per_sec = named.goroutines_per_sec.map(hundredths);
    let (deed, held) =
        (named.wording.replace("{rate}", &byte_rate(named.bytes_per_sec)), named.held.as_ref());
    let deed = deed.replace("{goroutines}", &goroutines_per_sec.unwrap_or_default().to_string());
    let wait = history.waits.get(&named.site).and_then(|&site| history.stack(site));
    let deed = deed + &wait.map(|it| format!(", and wait at {}", it.location)).unwrap_or_default();
    let caller = stack.called_from.as_ref().map(|line| format!(", called from {line},"));
    let adder = kept_at.as_ref().filter(|&line| *line != stack.location);
    let message = format!(
        "{}{} {deed}{}{}{}.",
        stack.location,
        caller.unwrap_or_default(),
        held.map(held_by).unwrap_or_default(),
        adder.map(|line| format!(", where {line} adds them")).unwrap_or_default(),
        in_requests(named.route.as_deref())
    );
    Some(Leak {
        kind: named.kind,
        confidence: hundredths(named.confidence),
        explained_share: growth
            .filter(|&it| it > 0.0)
            .map(|it| hundredths((named.explains / it).clamp(0.0, 1.0))),
        message,
        next_step: Some(next_step(named, stack, history)),
        evidence: named.evidence.clone(),
        route: named.route.clone(),
        site: Some(named.site.to_string()),
        location: Some(stack.location.clone()),
        allocated_at: made_at.map(|it| it.allocated_at.as_ref().unwrap_or(&it.location).clone()),
        called_from: stack.called_from.clone(),
        kept_at,
        waits_at: wait.map(|it| it.location.clone()),
        growth_goroutines_per_sec: goroutines_per_sec,
        stack: Some(wait.into_iter().chain([stack]).flat_map(Frame::list).collect()),
        truncated: stack.truncated,
        ..with_holder(held, of_memory(history, Some(named.site), named.bytes_per_sec, named.span))
    })
}

fn next_step(named: &Named, stack: &NamedStack, history: &History) -> String {
    let (location, holder) = (&stack.location, named.held.as_ref().map(|held| &held.holder));
    if named.kind == LeakKind::Goroutine {
        return format!(
            "Find what should end the goroutines of {location}: a close, a cancel, or room in a channel."
        );
    } else if history.is_managed(named.culprit) {
        let name = holder.map_or("what refers to them", |holder| &holder.name);
        return format!("Find what should remove these from {name}, or give it a limit.");
    }
    let pid = history.description.process.pid;
    let release = if named.kind == LeakKind::Mapping { "unmaps" } else { "frees" };
    let step = match (holder.map(|holder| (holder.kind, &holder.name)), &stack.allocated_at) {
        (Some((HolderKind::ReferenceCount, _)), _) => {
            let line = stack.called_from.as_ref().unwrap_or(location);
            format!(
                "Native code that {line} calls takes a reference and never drops it. Check for a fixed version."
            )
        }
        (Some((HolderKind::Cycle, _)), _) => {
            format!("Break the cycle that {location} makes, or make one of its references weak.")
        }
        (Some((HolderKind::Variable | HolderKind::Object, name)), _) => {
            format!("Find what should remove these from {name}, or give it a limit.")
        }
        (_, Some(_)) => {
            format!("Check that what {location} gets from the library is given back on every path.")
        }
        (_, None) => format!("Find what {release} the memory of {location}."),
    };
    match holder {
        Some(_) => step,
        None => format!("{step} `memtide inspect --pid {pid}` names what holds it."),
    }
}

fn with_holder(held: Option<&Held>, leak: Leak) -> Leak {
    let Some(held) = held else { return leak };
    let (holder, holder_kind) = (Some(holder(held)), Some(held.holder.kind));
    Leak { type_name: held.type_name.clone(), holder, holder_kind, ..leak }
}

/// Such as `app.SESSIONS (dict, 48,211 entries, +160/s)`.
fn holder(Held { holder, container, .. }: &Held) -> String {
    let name = match holder.kind {
        HolderKind::ReferenceCount => "nothing but a reference count".to_owned(),
        HolderKind::Cycle => "a cycle of references".to_owned(),
        HolderKind::Nothing => "nothing".to_owned(),
        HolderKind::Object => format!("an unnamed {}", holder.name),
        HolderKind::Block => format!("a block from {}", holder.name),
        _ => holder.name.clone(),
    };
    let Some((container, per_sec)) = container else { return name };
    let (entries, decimals) = (grouped(container.entries), if *per_sec < 10.0 { 2 } else { 0 });
    format!("{name} ({}, {entries} entries, +{per_sec:.decimals$}/s)", container.type_name)
}

/// The end of a sentence about memory.
fn held_by(held: &Held) -> String {
    match &held.type_name {
        Some(name) => format!(", in {name} objects held by {}", holder(held)),
        None => format!(", held by {}", holder(held)),
    }
}

pub fn unnamed(unnamed: Unnamed, history: &History) -> Leak {
    let Unnamed { kind, per_sec, span, confidence, message, next_step, route, suspects, held } =
        unnamed;
    let figures = match kind {
        LeakKind::Descriptor => Leak {
            growth_fds_per_sec: Some((per_sec * 1e3).round() / 1e3),
            span_ns: Some(nanos(span)),
            limit_bytes: None,
            ..in_context(history, None)
        },
        _ => of_memory(history, None, per_sec, span),
    };
    let message = match &held {
        Some(held) => format!("{message} It is{}.", held_by(held).trim_start_matches(',')),
        None => message,
    };
    let figures = with_holder(held.as_ref(), figures);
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
        unreclaimable_bytes: Some(history.whole_bytes),
        seconds_to_limit: None,
        urgency: None,
        next_step: None,
        ..opening.clone()
    }
}
