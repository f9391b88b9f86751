//! Judges one process: runs the rules on its history, and opens and clears its leaks.

use super::Outcome;
use super::history::History;
use super::investigation::{Investigation, Sighting, sample_bytes};
use super::leaks::Leaks;
use super::parameters::EARLY_GROWTH_WINDOWS;
use super::rules::{self, Facts};
use crate::event::Leak;
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::{Description, Observation};
use crate::model::wish::{Tier, Wish};

pub struct ProcessDetector {
    id: ProcessId,
    history: History,
    leaks: Leaks,
    investigation: Investigation,
    wished: Tier,
}

impl ProcessDetector {
    pub fn new(id: ProcessId, description: Description) -> Self {
        let (leaks, investigation, wished) = Default::default();
        Self { id, history: History::new(description), leaks, investigation, wished }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn observe(&mut self, now: Moment, observation: &Observation, outcome: &mut Outcome) {
        if *observation == Observation::Executed {
            self.review(now, true, outcome);
            (self.investigation, self.wished) = Default::default();
        }
        self.history.record(now, observation);
        match observation {
            Observation::BurstEnded { .. } => {
                let dropped = self.history.bursts.thin();
                outcome
                    .wishes
                    .extend((!dropped.is_empty()).then_some((self.id, Wish::Unwatch(dropped))));
            }
            Observation::Ended { .. } => self.review(now, true, outcome),
            _ => {}
        }
    }

    pub fn judge(&mut self, now: Moment, outcome: &mut Outcome) {
        self.history.derive(now);
        self.review(now, false, outcome);
        let verdicts = rules::apply(&Facts { now, history: &self.history, leaks: &self.leaks });
        let opened = self.leaks.open(now, verdicts, &self.history);
        self.publish(opened, outcome);

        let tier = self.next_tier(now);
        if std::mem::replace(&mut self.wished, tier) != tier {
            outcome.wishes.push((self.id, Wish::Evidence(tier)));
        }
    }

    fn review(&mut self, now: Moment, is_over: bool, outcome: &mut Outcome) {
        let cleared = self.leaks.review(now, &self.history, is_over);
        self.publish(cleared, outcome);
    }

    fn publish(&self, leaks: Vec<Leak>, outcome: &mut Outcome) {
        let process = &self.history.description.process;
        outcome.findings.extend(leaks.into_iter().map(|leak| Leak {
            process: process.clone(),
            leak_id: format!("{}-{}", process.process_key, leak.leak_id),
            ..leak
        }));
    }

    fn next_tier(&mut self, now: Moment) -> Tier {
        let history = &self.history;
        let (window, memory) = (history.window(), history.sizes.memory());
        let early = window.mul_f64(EARLY_GROWTH_WINDOWS);
        self.investigation = self.investigation.next(&Sighting {
            now,
            memory,
            is_growing: history.sizes.is_growing()
                || history.collections.old_object_growth(early).is_some(),
            explained: self.leaks.explained(None),
            probed_for: history.coverage.heap_since.map(|since| now - since).unwrap_or_default(),
            window,
        });
        match self.investigation {
            Investigation::Idle => Tier::Sizes,
            Investigation::Resting { .. } => Tier::Mappings,
            Investigation::Probing { .. } => {
                let growth = memory.latest(early).slope().unwrap_or(0.0);
                Tier::Blocks {
                    sample_bytes: sample_bytes(growth, window, !history.bursts.is_empty()),
                }
            }
        }
    }
}
