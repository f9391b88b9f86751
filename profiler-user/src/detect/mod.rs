//! Turns observations into findings, and into wishes for more evidence.
//!
//! All of it is pure: time is passed in, nothing is read or written, and all iteration is ordered.
//! So the same observations always give the same findings. docs/verdicts.md has the rules in words.

mod archive;
mod attribution;
mod case;
mod curve;
mod forecast;
mod history;
mod investigation;
mod leaks;
mod object_search;
mod parameters;
mod process;
mod rules;
mod services;
#[cfg(test)]
mod tests;
mod timeline;
mod trend;
mod verdict;
mod wording;

use std::collections::{BTreeMap, BTreeSet};

pub use self::forecast::CgroupForecast;
pub use self::history::{History, RankedSite};
use self::process::ProcessDetector;
use self::services::Services;
use crate::event::{Leak, Notice};
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::Observation;
use crate::model::wish::Wish;

#[derive(Default)]
pub struct Detector {
    /// Boxed, since a tree whose keys only rise leaves half of its room empty.
    processes: BTreeMap<ProcessId, Box<ProcessDetector>>,
    services: Services,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The leaks that have opened or cleared.
    pub findings: Vec<Leak>,
    pub notices: Vec<Notice>,
    pub wishes: Vec<(ProcessId, Wish)>,
}

impl Detector {
    /// Takes in all the observations, and then judges each process whose size is among them.
    pub fn step(&mut self, now: Moment, observations: &[(ProcessId, Observation)]) -> Outcome {
        let (mut outcome, mut measured) = (Outcome::default(), BTreeSet::new());
        for (id, observation) in observations {
            if let Observation::Described(description) = observation {
                let new = || Box::new(ProcessDetector::new(*id, description.clone()));
                self.processes.entry(*id).or_insert_with(new);
            }
            let Some(process) = self.processes.get_mut(id) else { continue };
            process.observe(now, observation, &mut self.services, &mut outcome);
            match observation {
                Observation::Size { .. } => drop(measured.insert(id)),
                Observation::Ended {} => drop(self.processes.remove(id)),
                _ => {}
            }
        }
        for id in measured {
            if let Some(process) = self.processes.get_mut(id) {
                process.judge(now, &mut self.services, &mut outcome);
            }
        }
        outcome
    }

    /// For reports, which give the same figures that verdicts rest on.
    pub fn history(&self, process: ProcessId) -> Option<&History> {
        self.processes.get(&process).map(|it| it.history())
    }
}
