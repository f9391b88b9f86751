//! A process's leaks: each opens once, and clears when its growth ends.

use std::time::Duration;

use super::case::Case;
use super::history::{History, HolderGrowth};
use super::parameters::{MAIN_SHARE, MAX_LEAKS};
use super::services::{FindingId, Services};
use super::verdict::{Named, Verdicts};
use super::wording;
use crate::event::{ClearReason, Leak, LeakKind};
use crate::model::ids::Moment;

#[derive(Default)]
pub struct Leaks {
    cases: Vec<Case>,
    opened: u32,
}

impl Leaks {
    fn open_cases(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().filter(|case| case.is_open())
    }

    pub fn open_named(&self) -> impl Iterator<Item = &Named> {
        self.open_cases().filter_map(|case| case.named.as_ref())
    }

    /// The growth that named leaks account for, or those of one kind, in bytes a second.
    pub fn explained(&self, kind: Option<LeakKind>) -> f64 {
        self.open_named()
            .filter(|it| kind.is_none_or(|kind| kind == it.kind))
            .map(|it| it.explains)
            .sum()
    }

    pub fn is_open(&self, named: &Named) -> bool {
        self.open_named().any(|it| it.is_same(named))
    }

    /// Whether open leaks account for what a holder gains.
    pub fn explains_holder(&self, growth: &HolderGrowth) -> bool {
        let own = self
            .open_named()
            .filter(|it| it.held.as_ref().is_some_and(|held| held.holder == growth.holder));
        own.map(|it| it.explains).sum::<f64>() >= growth.bytes_per_sec * MAIN_SHARE
    }

    pub fn has_open_named_leak(&self) -> bool {
        self.open_cases().any(|case| case.named.is_some())
    }

    pub fn has_open_memory_leak(&self) -> bool {
        self.open_cases().any(|case| case.opening.kind != LeakKind::Descriptor)
    }

    /// The rate of a leak that heap probes should have a last look at.
    pub fn to_check(&self, now: Moment, history: &History) -> Option<f64> {
        self.cases.iter().find(|case| case.needs_check(now, history))?.opening.growth_bytes_per_sec
    }

    /// Opens the verdicts that are news. A named one supersedes the leaks that name no code.
    pub fn open(
        &mut self,
        now: Moment,
        verdicts: Verdicts,
        history: &History,
        services: &mut Services,
    ) -> Vec<Leak> {
        let mut events = Vec::new();
        for named in verdicts.named {
            if self.is_open(&named) {
                continue;
            }
            let Some(opening) = wording::named(&named, history) else { continue };
            if let Some(opened) = self.add(now, opening, Some(named), history, services) {
                events.push(opened);
                for case in self.cases.extract_if(.., |case| case.is_open() && case.is_vague()) {
                    events.push(clear(&case, ClearReason::Superseded, history, services));
                }
            }
        }
        for unnamed in verdicts.unnamed {
            let is_known = match unnamed.kind {
                LeakKind::Descriptor => self.open_cases().any(|it| it.opening.kind == unnamed.kind),
                _ => self.has_open_memory_leak(),
            };
            if !is_known {
                events.extend(self.add(
                    now,
                    wording::unnamed(unnamed, history),
                    None,
                    history,
                    services,
                ));
            }
        }
        events
    }

    fn add(
        &mut self,
        now: Moment,
        opening: Leak,
        named: Option<Named>,
        history: &History,
        services: &mut Services,
    ) -> Option<Leak> {
        let finding = FindingId::new(
            &history.description.process,
            opening.kind,
            named.as_ref().map(|it| it.culprit),
        );
        let earlier = self
            .cases
            .iter()
            .rfind(|case| case.finding == finding)
            .and_then(|case| case.cleared_at);
        let pause = earlier.map_or(Duration::ZERO, |cleared_at| now - cleared_at);
        let mut case = Case::new(now, opening, finding, named, pause, history);
        // Other evidence opens a leak than clears it. Where they disagree it would flap.
        case.review(now, history);
        if case.is_doubted() {
            return None;
        }
        if self.cases.len() >= MAX_LEAKS {
            self.cases.remove(self.cases.iter().position(|case| !case.is_open())?);
        }
        self.opened += 1;
        case.opening.leak_id =
            format!("{}-{}", history.description.process.process_key, self.opened);
        case.opening.finding_id = Some(finding.to_string());
        case.opening.processes = Some(services.count(finding, true));
        Some(self.cases.push_mut(case).opening.clone())
    }

    /// Clears the leaks that have stopped, levelled off or been released.
    pub fn review(&mut self, now: Moment, history: &History, services: &mut Services) -> Vec<Leak> {
        let mut cleared = Vec::new();
        self.cases.retain_mut(|case| {
            let Some(reason) = case.review(now, history) else { return true };
            if reason == ClearReason::Bounded {
                let (size, process) = (history.sizes.memory().last(), &history.description.process);
                services.note_bound(now, case.finding, size);
                services.note_bound(now, FindingId::of_growth(process), size);
            }
            cleared.push(clear(case, reason, history, services));
            case.cleared_at = Some(now);
            reason != ClearReason::Released
        });
        cleared
    }

    /// For a program that is over.
    pub fn end(&mut self, history: &History, services: &mut Services) -> Vec<Leak> {
        let open = self.cases.drain(..).filter(Case::is_open);
        open.map(|case| clear(&case, ClearReason::Exited, history, services)).collect()
    }
}

fn clear(case: &Case, reason: ClearReason, history: &History, services: &mut Services) -> Leak {
    let processes = match case.is_open() {
        true => services.count(case.finding, false),
        false => services.open_count(case.finding),
    };
    let cleared = wording::cleared(&case.opening, reason, history);
    Leak { processes: Some(processes), leaked_bytes: case.leaked_bytes(), ..cleared }
}
