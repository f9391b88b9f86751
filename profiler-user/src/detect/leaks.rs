//! A process's leaks: each opens once, and clears when its growth ends.

use super::curve::Curve;
use super::history::History;
use super::parameters::{MAX_LEAKS, RELEASED_SHARE};
use super::verdict::{Gauge, Named, Unnamed, Verdicts};
use crate::event::{ClearReason, Frame, Leak, LeakKind, LeakState};
use crate::model::ids::Moment;

#[derive(Default)]
pub struct Leaks {
    cases: Vec<Case>,
    opened: u32,
}

/// One leak, from its opening until its memory is given back.
struct Case {
    opening: Leak,
    named: Option<Named>,
    overall: Pile,
    objects: Option<Pile>,
    /// With the start of the readings that it was measured in. Others have another base.
    own: Option<(Pile, Moment)>,
    /// One that has stopped is kept, to tell if its memory is given back after all.
    is_open: bool,
}

/// How much a curve has risen since its leak began.
#[derive(Clone, Copy)]
struct Pile {
    base: f64,
    peak: f64,
    rate: f64,
}

impl Leaks {
    fn open_cases(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().filter(|case| case.is_open)
    }

    /// The growth that named leaks account for, or those of one kind, in bytes a second.
    pub fn explained(&self, kind: Option<LeakKind>) -> f64 {
        let named = self.open_cases().filter_map(|case| case.named.as_ref());
        named.filter(|it| kind.is_none_or(|kind| kind == it.kind)).map(|it| it.explains).sum()
    }

    pub fn has_open_named_leak(&self) -> bool {
        self.open_cases().any(|case| case.named.is_some())
    }

    pub fn has_open_memory_leak(&self) -> bool {
        self.open_cases().any(|case| case.opening.kind != LeakKind::Descriptor)
    }

    /// Opens the verdicts that are news. A named one supersedes the leaks that name no code.
    pub fn open(&mut self, now: Moment, verdicts: Verdicts, history: &History) -> Vec<Leak> {
        let mut events = Vec::new();
        for named in verdicts.named {
            let key = |named: &Named| (named.kind, named.culprit);
            let is_known =
                self.open_cases().any(|it| it.named.as_ref().map(key) == Some(key(&named)));
            let Some(opening) = named_opening(&named, history).filter(|_| !is_known) else {
                continue;
            };
            if let Some(opened) =
                self.add(Case::new(now, opening, Some(named), history), now, history)
            {
                events.push(opened);
                let vague = self.cases.extract_if(.., |case| case.is_open && case.is_vague());
                events.extend(vague.map(|case| case.cleared(ClearReason::Superseded)));
            }
        }
        for unnamed in verdicts.unnamed {
            let is_known = match unnamed.kind {
                LeakKind::Descriptor => self.open_cases().any(|it| it.opening.kind == unnamed.kind),
                _ => self.has_open_memory_leak(),
            };
            if !is_known {
                let case = Case::new(now, unnamed_opening(unnamed), None, history);
                events.extend(self.add(case, now, history));
            }
        }
        events
    }

    fn add(&mut self, mut case: Case, now: Moment, history: &History) -> Option<Leak> {
        // Other evidence opens a leak than clears it. Where they disagree it would flap.
        if case.review(now, history).is_some() {
            return None;
        }
        if self.cases.len() >= MAX_LEAKS {
            self.cases.remove(self.cases.iter().position(|case| !case.is_open)?);
        }
        self.opened += 1;
        case.opening.leak_id = self.opened.to_string();
        Some(self.cases.push_mut(case).opening.clone())
    }

    /// Clears the leaks that have stopped or been released, and if the program `is_over`, the rest.
    pub fn review(&mut self, now: Moment, history: &History, is_over: bool) -> Vec<Leak> {
        let mut cleared = Vec::new();
        self.cases.retain_mut(|case| {
            let reason = case.review(now, history).or(is_over.then_some(ClearReason::Exited));
            if let Some(reason) =
                reason.filter(|&reason| case.is_open || reason == ClearReason::Released)
            {
                cleared.push(case.cleared(reason));
                case.is_open = false;
            }
            !is_over && reason != Some(ClearReason::Released)
        });
        cleared
    }
}

fn named_opening(named: &Named, history: &History) -> Option<Leak> {
    let stack = history.stack(named.site)?;
    Some(Leak {
        kind: named.kind,
        confidence: (named.confidence * 100.0).round() / 100.0,
        growth_bytes_per_sec: Some(named.bytes_per_sec.round()),
        message: named.message(&stack.location),
        route: named.route.clone(),
        site: Some(named.site.to_string()),
        location: Some(stack.location.clone()),
        stack: Some(Frame::list(stack)),
        truncated: stack.truncated,
        ..Leak::default()
    })
}

fn unnamed_opening(
    Unnamed { kind, per_sec, confidence, message, route, suspects }: Unnamed,
) -> Leak {
    let of_files = kind == LeakKind::Descriptor;
    Leak {
        kind,
        confidence,
        growth_bytes_per_sec: (!of_files).then(|| per_sec.round()),
        growth_fds_per_sec: of_files.then(|| (per_sec * 1e3).round() / 1e3),
        message,
        route,
        suspects,
        ..Leak::default()
    }
}

impl Case {
    fn new(now: Moment, opening: Leak, named: Option<Named>, history: &History) -> Self {
        let gauged_by = |gauge| named.as_ref().filter(|it| it.gauge == gauge);
        let own = gauged_by(Gauge::Holdings)
            .and_then(|it| history.culprit_curves(now, it.kind, it.culprit))
            .map(|curves| (Pile::new(&curves.size), curves.since));
        let objects = gauged_by(Gauge::OldObjects)
            .and_then(|_| history.collections.old_objects())
            .map(|curve| Pile::new(&curve));
        let overall = Pile::new(overall_curve(opening.kind, history));
        Self { opening, named, overall, objects, own, is_open: true }
    }

    fn is_vague(&self) -> bool {
        matches!(self.opening.kind, LeakKind::Unattributed | LeakKind::Fragmentation)
    }

    fn review(&mut self, now: Moment, history: &History) -> Option<ClearReason> {
        let overall = overall_curve(self.opening.kind, history);
        let mut released = self.overall.is_released(overall);
        let mut stalled = overall.has_stalled(self.overall.rate);
        // Old objects rise only at a collection, and memory only by whole pools. Either may pause.
        if let Some((objects, curve)) = self.objects.as_mut().zip(history.collections.old_objects())
        {
            released = objects.is_released(&curve);
            stalled = curve.has_stalled(objects.rate) && (stalled || self.overall.rate <= 0.0);
        }
        if let Some(((own, since), named)) = self.own.as_mut().zip(self.named.as_ref()) {
            match history.culprit_curves(now, named.kind, named.culprit) {
                Some(curves) if curves.since == *since => {
                    released = own.is_released(&curves.size);
                    stalled = curves.size.has_stalled(named.bytes_per_sec)
                        && curves.used.has_stalled(named.bytes_per_sec);
                }
                // What it held before a gap is not known to be freed, though it is no longer seen.
                _ => self.own = None,
            }
        }
        released.then_some(ClearReason::Released).or(stalled.then_some(ClearReason::Stopped))
    }

    fn cleared(&self, reason: ClearReason) -> Leak {
        let subject = match (&self.opening.location, self.opening.kind) {
            (Some(location), _) => format!("The leak at {location}"),
            (None, LeakKind::Descriptor) => "The growth in open files".to_owned(),
            (None, _) => "The growth in memory".to_owned(),
        };
        let ending = match reason {
            ClearReason::Stopped => "has stopped, and what it added is still held",
            ClearReason::Released => "has been given back",
            ClearReason::Superseded => "now has a stack, in another leak",
            ClearReason::Exited => "went on until the program ended",
        };
        Leak {
            state: LeakState::Cleared,
            reason: Some(reason),
            message: format!("{subject} {ending}."),
            ..self.opening.clone()
        }
    }
}

fn overall_curve(kind: LeakKind, history: &History) -> &Curve {
    if kind == LeakKind::Descriptor { history.sizes.open_files() } else { history.sizes.memory() }
}

impl Pile {
    fn new(curve: &Curve) -> Self {
        Self { base: curve.first(), peak: curve.last(), rate: curve.slope().unwrap_or(0.0) }
    }

    fn is_released(&mut self, curve: &Curve) -> bool {
        self.peak = self.peak.max(curve.last());
        self.peak > self.base
            && curve.last() - self.base <= (self.peak - self.base) * RELEASED_SHARE
    }
}
