//! The detector as a whole, on one process that is observed each second.

mod bursts;
mod clearing;
mod descriptors;
mod managed;
mod objects;
mod scripts;
mod sites;
mod spans;

use std::rc::Rc;
use std::time::Duration;

use super::Detector;
use crate::event::{ClearReason, Leak, LeakKind, LeakState};
use crate::model::frame::{Blame, NamedStack, Purpose};
use crate::model::ids::{CulpritId, Moment, ProcessId, SiteId};
use crate::model::observation::{Coverage, Description, Holding, Observation, Source};
use crate::model::process::Process;
use crate::model::settings::HeapMode;

const MB: f64 = 1e6;
/// The size of a process before it grows.
const BASE: f64 = 100.0 * MB;

/// What a site holds at each second.
type Held<'a> = &'a dyn Fn(f64) -> Holding;

struct Run {
    detector: Detector,
    /// Each with its second.
    findings: Vec<(u32, Leak)>,
}

fn at(second: f64) -> Moment {
    Moment((second * 1e9) as u64)
}

/// Under `--heap on`, since before the first second.
fn probed() -> Coverage {
    let since = Some(Moment(0));
    Coverage {
        mappings_since: since,
        heap_since: since,
        unbroken_since: since,
        ..Coverage::default()
    }
}

fn blocks(bytes_per_sec: f64) -> impl Fn(f64) -> Holding {
    move |time| Holding::new(0.01, 1.0, 1.0).times(bytes_per_sec * time)
}

/// Site `n` holds `sites[n]`, and is numbered from `first`.
fn holdings(source: Source, first: u64, sites: &[Held<'_>], time: f64) -> Observation {
    let sites = (first..).zip(sites).map(|(site, held)| (Some(SiteId(site)), held(time))).collect();
    Observation::Holdings { at: at(time), source, sites }
}

fn size(bytes: f64) -> Observation {
    Observation::Size { bytes: bytes as u64, whole_bytes: None, open_files: None }
}

impl Run {
    /// Site `n` has `purposes[n]`, and its location is its number.
    fn new(window: u64, heap: HeapMode, coverage: Coverage, purposes: &[Purpose]) -> Self {
        let description = Description {
            process: Process::default(),
            heap,
            window: Duration::from_secs(window),
            program: None,
            build_id: None,
            is_worker: false,
        };
        let named = (0..).zip(purposes).map(|(site, &purpose)| {
            let blame = Blame { culprit: CulpritId(site), purpose, is_script: coverage.is_script };
            let stack = NamedStack {
                frames: Vec::new(),
                truncated: false,
                location: site.to_string(),
                allocated_at: None,
                called_from: None,
                blame,
            };
            Observation::Named { site: SiteId(site), stack: Rc::new(stack) }
        });
        let mut run = Self { detector: Detector::default(), findings: Vec::new() };
        let first = [Observation::Described(description.into()), Observation::Coverage(coverage)];
        run.step(0.0, first.into_iter().chain(named));
        run
    }

    fn step(&mut self, time: f64, observations: impl IntoIterator<Item = Observation>) {
        let observations: Vec<_> = observations.into_iter().map(|it| (ProcessId(1), it)).collect();
        let findings = self.detector.step(at(time), &observations).findings;
        self.findings.extend(findings.into_iter().map(|leak| (time as u32, leak)));
    }

    fn play(mut self, seconds: u32, observe: impl Fn(f64) -> Vec<Observation>) -> Self {
        (0..=seconds).map(f64::from).for_each(|time| self.step(time, observe(time)));
        self
    }

    fn opened(&self) -> impl Iterator<Item = &Leak> {
        self.findings.iter().map(|(_, leak)| leak).filter(|leak| leak.state == LeakState::Open)
    }

    /// The site and the rate of each leak that names one.
    fn named(&self) -> Vec<(u64, f64)> {
        let named =
            |leak: &Leak| Some((leak.location.as_ref()?.parse().ok()?, leak.growth_bytes_per_sec?));
        self.opened().filter_map(named).collect()
    }

    fn clearings(&self) -> Vec<(u32, ClearReason)> {
        self.findings.iter().filter_map(|(second, leak)| Some((*second, leak.reason?))).collect()
    }
}
