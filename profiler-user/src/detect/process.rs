//! Judges one process: runs the rules on its history, and opens and clears its leaks.

use std::rc::Rc;
use std::time::Duration;

use super::Outcome;
use super::history::{Growth, History};
use super::investigation::{Investigation, Sighting, sample_bytes};
use super::leaks::Leaks;
use super::object_search::ObjectSearch;
use super::parameters::{
    CHECK_SPACING_WINDOWS, CHECK_WINDOWS, EARLY_GROWTH_WINDOWS, LEAST_UNNAMED_BYTES,
    LEAST_WORKER_WINDOWS, LONG_STEP_WINDOWS, MAPPINGS_WAIT_WINDOWS, NOTICE_SPACING_WINDOWS,
    UNNAMED_WAIT_WINDOWS,
};
use super::rules::{self, Facts};
use super::services::{FindingId, Services};
use super::verdict::{Named, Verdicts, byte_rate};
use crate::event::Notice;
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::{Description, Observation};
use crate::model::settings::HeapMode;
use crate::model::wish::{Tier, Wish};

pub struct ProcessDetector {
    id: ProcessId,
    history: History,
    program: Program,
}

/// What starts anew when the process calls `exec`.
#[derive(Default)]
struct Program {
    leaks: Leaks,
    investigation: Investigation,
    wished: Tier,
    wishes_for_mappings: bool,
    search: ObjectSearch,
    /// When probes last came to check a leak that was about to clear, and its rate.
    check: Option<(Moment, f64)>,
    /// The last verdicts that a young worker had, and when. Its very end may be a teardown.
    provisional: (Moment, Vec<Named>),
    /// The last moment at which it had grown all its short life, and for how long.
    young_growth: Option<(Moment, Duration)>,
    /// When the user was last told of growth that has no explanation yet.
    told_at: Option<Moment>,
}

impl Program {
    fn facts<'a>(&'a self, now: Moment, history: &'a History, services: &'a Services) -> Facts<'a> {
        Facts { now, history, leaks: &self.leaks, services, search: &self.search }
    }
}

impl ProcessDetector {
    pub fn new(id: ProcessId, description: Rc<Description>) -> Self {
        Self { id, history: History::new(description), program: Program::default() }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn observe(
        &mut self,
        now: Moment,
        observation: &Observation,
        services: &mut Services,
        outcome: &mut Outcome,
    ) {
        if matches!(observation, Observation::Executed | Observation::Ended {}) {
            self.end_program(now, services, outcome);
        }
        self.history.record(now, observation);
        if let Observation::BurstEnded { .. } = observation {
            let dropped = self.history.bursts.thin();
            outcome
                .wishes
                .extend((!dropped.is_empty()).then_some((self.id, Wish::Unwatch(dropped))));
        }
    }

    fn end_program(&mut self, now: Moment, services: &mut Services, outcome: &mut Outcome) {
        let Program { mut leaks, provisional: (at, provisional), young_growth, search, .. } =
            std::mem::take(&mut self.program);
        // No census will come for them now.
        let named = search.waiting.into_iter().map(|(_, named)| named).collect();
        let verdicts = Verdicts { named, ..Verdicts::default() };
        outcome.findings.extend(leaks.open(now, verdicts, &self.history, services));
        outcome.findings.extend(leaks.end(&self.history, services));
        let (process, window) = (&self.history.description.process, self.history.window());
        let is_recent = |at: Moment| now - at <= window.mul_f64(LEAST_WORKER_WINDOWS) / 2;
        for named in provisional.iter().filter(|_| is_recent(at)) {
            services.note_worker(
                now,
                FindingId::new(process, named.kind, Some(named.culprit)),
                named.span,
                window,
            );
        }
        if let Some((_, span)) = young_growth.filter(|&(at, _)| is_recent(at)) {
            services.note_worker(now, FindingId::of_growth(process), span, window);
        }
    }

    pub fn judge(&mut self, now: Moment, services: &mut Services, outcome: &mut Outcome) {
        self.history.derive(now);
        let (history, program) = (&self.history, &mut self.program);
        outcome.findings.extend(program.leaks.review(now, history, services));
        let mut verdicts = rules::apply(&program.facts(now, history, services));
        if !verdicts.provisional.is_empty() {
            program.provisional = (now, std::mem::take(&mut verdicts.provisional));
        }
        let (has_caches, wants_census) = (verdicts.in_caches > 0.0, verdicts.wants_census);
        let awaits_watchpoints = verdicts.awaits_watchpoints;
        program.search.waiting = std::mem::take(&mut verdicts.waiting);
        outcome.findings.extend(program.leaks.open(now, verdicts, history, services));
        if !has_caches {
            outcome.notices.extend(self.early_notice(now, services));
        }

        let tier = self.next_tier(now, services, awaits_watchpoints);
        if std::mem::replace(&mut self.program.wished, tier) != tier {
            outcome.wishes.push((self.id, Wish::Evidence(tier)));
        }
        let is_probed = matches!(self.program.investigation, Investigation::Probing { .. });
        let needs_mappings = is_probed && self.has_only_mappings_left(now);
        if std::mem::replace(&mut self.program.wishes_for_mappings, needs_mappings)
            != needs_mappings
        {
            outcome.wishes.push((self.id, Wish::Mappings(needs_mappings)));
        }
        let facts = self.program.facts(now, &self.history, services);
        let (search, wishes) = ObjectSearch::next(&facts, is_probed, wants_census);
        self.program.search = search;
        outcome.wishes.extend(wishes.into_iter().map(|wish| (self.id, wish)));
    }

    /// Whether its growth has no name, and heap probes have had their time or cannot be had.
    fn has_only_mappings_left(&self, now: Moment) -> bool {
        let (history, coverage) = (&self.history, self.history.coverage);
        let has_waited = |since| now - since >= history.window().mul_f64(MAPPINGS_WAIT_WINDOWS);
        !self.program.leaks.has_open_named_leak()
            && (history.description.heap == HeapMode::Off
                || coverage.is_unfit_for_probes
                || coverage.mappings_since.is_some_and(has_waited))
    }

    /// Where a verdict has to wait for bursts or for a collection, the growth is told before it.
    fn early_notice(&mut self, now: Moment, services: &Services) -> Option<Notice> {
        let (history, program) = (&self.history, &mut self.program);
        let (since, _) = history.sizes.growing_since?;
        let spacing = history.window() * NOTICE_SPACING_WINDOWS;
        if program.told_at.is_some_and(|at| at >= since || now - at < spacing) {
            return None;
        }
        let (growth, obstacle, waited) =
            program.facts(now, history, services).unexplained_growth()?;
        let process = &history.description.process;
        let is_known = services
            .bound(FindingId::of_growth(process))
            .is_some_and(|it| history.sizes.memory().last() < it);
        // By then, probes that were never detached would have named the line.
        if is_known
            || waited
                <= growth.span.mul_f64(UNNAMED_WAIT_WINDOWS)
                    + history.window().mul_f64(LONG_STEP_WINDOWS)
        {
            return None;
        }
        program.told_at = Some(now);
        let (rate, (reason, next_step)) =
            (byte_rate(growth.bytes_per_sec), obstacle.words(process.pid));
        let message = format!("its memory grows by {rate}, and so far {reason}. {next_step}");
        Some(Notice { process: Some(process.clone()), code: "unexplained_growth".into(), message })
    }

    /// For a worker too young to judge: its growth, if its forerunners grew until they were replaced.
    fn worker_growth(&mut self, now: Moment, services: &Services) -> Option<Growth> {
        let (history, window) = (&self.history, self.history.window());
        let memory = history.sizes.memory();
        if !history.description.is_worker || memory.covers(window) {
            return None;
        }
        let age = memory.duration();
        if age >= window.mul_f64(LEAST_WORKER_WINDOWS)
            && memory.grows(LEAST_UNNAMED_BYTES * LEAST_WORKER_WINDOWS)
        {
            self.program.young_growth = Some((now, age));
        }
        let finding = FindingId::of_growth(&history.description.process);
        let bytes_per_sec =
            memory.slope().unwrap_or(0.0).max(LEAST_UNNAMED_BYTES / window.as_secs_f64());
        services
            .shown_by_workers(now, finding, window)
            .map(|_| Growth { bytes_per_sec, span: window })
    }

    fn next_tier(&mut self, now: Moment, services: &Services, awaits_watchpoints: bool) -> Tier {
        let as_worker = self.worker_growth(now, services);
        let (history, program) = (&self.history, &mut self.program);
        let window = history.window();
        let in_objects = || {
            let bytes_per_sec =
                history.collections.old_object_growth(window.mul_f64(EARLY_GROWTH_WINDOWS))?;
            Some(Growth { bytes_per_sec, span: window })
        };
        let growth = history.sizes.early_growth.or_else(in_objects).or(as_worker);
        program.investigation = program.investigation.next(&Sighting {
            now,
            growth,
            explained: program.leaks.explained(None),
            probed_for: history.coverage.heap_since.map(|since| now - since).unwrap_or_default(),
            awaits_watchpoints,
            window,
        });

        let to_check = program.leaks.to_check(now, history);
        let is_check_due =
            program.check.is_none_or(|(at, _)| now - at >= window * CHECK_SPACING_WINDOWS);
        program.check = to_check.filter(|_| is_check_due).map(|rate| (now, rate)).or(program.check);
        let check = program.check.filter(|&(at, _)| {
            now - at <= window.mul_f64(CHECK_WINDOWS) * 2 && program.leaks.has_open_named_leak()
        });
        let probes = |Growth { bytes_per_sec, span }| Tier::Blocks {
            sample_bytes: sample_bytes(bytes_per_sec, span, !history.bursts.is_empty()),
            bytes_per_sec: bytes_per_sec as u64,
        };
        match (program.investigation, check) {
            (Investigation::Probing { growth, .. }, _) => probes(growth),
            (_, Some((_, bytes_per_sec))) => probes(Growth { bytes_per_sec, span: window }),
            (Investigation::Resting { .. }, None) => Tier::Mappings,
            (Investigation::Idle, None) => Tier::Sizes,
        }
    }
}
