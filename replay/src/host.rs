//! Runs one simulated service under the detector with `--heap auto`, and grants its wishes.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use memtide_tests::corpus::{self, Truth};
use memtide_tests::opened::Opened;

use crate::DAY;
use crate::detect::Detector;
use crate::event::{Leak, LeakState};
use crate::model::frame::{Blame, NamedStack, Purpose};
use crate::model::ids::{CulpritId, Moment, ProcessId, SiteId};
use crate::model::observation::{Coverage, Description, Observation};
use crate::model::process::Process;
use crate::model::settings::HeapMode;
use crate::model::wish::{Tier, Wish};
use crate::probes::Probes;
use crate::scenarios::{GUILTY, Service};
use crate::site::Live;

/// As in the daemon.
const ROUNDS_PER_WINDOW: f64 = 30.0;
const BASE_BYTES: f64 = 50e6;
/// An allocator extends its heap by this much.
const HEAP_STEP_BYTES: f64 = 132.0 * 1024.0;

#[derive(Default)]
pub struct Run {
    pub truth: Truth,
    pub opened: Vec<Opened>,
    /// A line for each `leak` event.
    pub log: Vec<String>,
}

pub fn moment(seconds: f64) -> Moment {
    Moment((seconds * 1e9) as u64)
}

pub fn run(service: Service, window: Duration, seconds: f64, seed: u64) -> Run {
    let mut random = Rng::with_seed(seed);
    // Half of all allocators give back what is freed, and half keep their peak.
    let (keeps_peak, mut peak) = (random.bool(), 0.0f64);
    let mut heap: Vec<Live> = service.sites.iter().copied().map(Live::new).collect();
    let (mut detector, mut run) =
        (Detector::default(), Run { truth: truth(&service), ..Run::default() });
    let (mut coverage, mut probes) = (Coverage::default(), None::<Probes>);
    let description = Description {
        process: Process::default(),
        heap: HeapMode::Auto,
        window,
        program: None,
        build_id: None,
        is_worker: false,
    };
    let mut observations = vec![Observation::Described(description.into())];

    let period = window.as_secs_f64() / ROUNDS_PER_WINDOW;
    for round in (-2.0 * DAY / period) as i64..=(seconds / period) as i64 {
        let now = round as f64 * period;
        let advance = |live: &mut Live| {
            let before = live.bytes;
            (live.site, live.advance(now - period, now, &mut random), live.bytes - before)
        };
        let changes: Vec<_> = heap.iter_mut().map(advance).collect();
        let held: f64 = heap.iter().map(|live| live.bytes).sum();
        peak = if keeps_peak { peak.max(held) } else { held };
        if round < 0 {
            continue;
        }
        if let Some(probes) = &mut probes {
            observations.extend(probes.observe((now - period, now), &changes, &mut random));
        }
        let bytes = (BASE_BYTES + (peak / HEAP_STEP_BYTES).ceil() * HEAP_STEP_BYTES) as u64;
        observations.push(Observation::Size { bytes, whole_bytes: None, open_files: Some(8) });

        let step: Vec<_> = observations.drain(..).map(|it| (ProcessId(1), it)).collect();
        let outcome = detector.step(moment(now), &step);
        outcome.findings.iter().for_each(|leak| run.note(now, leak));
        for (_, wish) in outcome.wishes {
            if let Wish::Evidence(tier) = wish {
                observations.extend(grant(tier, now, window, &service, &mut coverage, &mut probes));
            }
        }
    }
    // Until it has evicted or repeated, nothing can tell a cache or a cycle from a leak beside it.
    run.opened.retain(|open| open.function == GUILTY || open.seconds > service.innocent_warm);
    run
}

fn grant(
    tier: Tier,
    now: f64,
    window: Duration,
    service: &Service,
    coverage: &mut Coverage,
    probes: &mut Option<Probes>,
) -> Vec<Observation> {
    let before = *coverage;
    match (tier, probes.as_mut()) {
        // Each burst takes the latest wish, and probes that stay attached keep their first.
        (Tier::Blocks { sample_bytes, .. }, Some(probes)) if !probes.is_unbroken() => {
            probes.sample_bytes = sample_bytes as f64
        }
        (Tier::Blocks { .. }, Some(_)) => {}
        (Tier::Blocks { sample_bytes, .. }, None) => {
            *probes = Some(Probes::attach(now, sample_bytes, service, window))
        }
        _ => *probes = None,
    }
    coverage.mappings_since =
        (tier != Tier::Sizes).then(|| before.mappings_since.unwrap_or(moment(now)));
    coverage.heap_since = probes.as_ref().map(|probes| probes.since);
    coverage.sample_bytes =
        probes.as_ref().filter(|it| it.is_unbroken()).map_or(0, |it| it.sample_bytes as u64);
    coverage.unbroken_since = coverage.heap_since.filter(|_| !service.is_busy);

    let mut observations =
        Vec::from_iter((*coverage != before).then_some(Observation::Coverage(*coverage)));
    if coverage.mappings_since != before.mappings_since {
        observations.extend((0..).zip(&service.sites).map(|(index, site)| {
            let blame =
                Blame { culprit: CulpritId(index), purpose: Purpose::Plain, is_script: false };
            let stack = NamedStack {
                frames: Vec::new(),
                truncated: false,
                location: site.name.into(),
                allocated_at: None,
                called_from: None,
                blame,
            };
            Observation::Named { site: SiteId(index), stack: Rc::new(stack) }
        }));
    }
    observations
}

fn truth(service: &Service) -> Truth {
    let (guilty, innocent): (Vec<_>, Vec<_>) =
        service.sites.iter().partition(|it| it.name == GUILTY);
    let leak = |site: &crate::site::Site| corpus::Leak {
        kind: "heap".into(),
        function: site.name.into(),
        per_second: site.bytes_per_sec,
    };
    Truth {
        leaks: guilty.into_iter().map(leak).collect(),
        innocent: innocent.into_iter().map(|site| site.name.into()).collect(),
        warm_seconds: service.warm,
    }
}

impl Run {
    fn note(&mut self, seconds: f64, leak: &Leak) {
        self.log.push(format!(
            "{:8.2} h  {} ({}, {:?})\n",
            seconds / 3600.0,
            leak.message,
            leak.confidence,
            leak.evidence
        ));
        if leak.state == LeakState::Open {
            self.opened.push(Opened {
                seconds,
                kind: format!("{:?}", leak.kind).to_lowercase(),
                function: leak.location.clone().unwrap_or("-".into()),
                confidence: leak.confidence,
                site: (1, leak.site.clone().unwrap_or_default()),
                per_second: leak.growth_bytes_per_sec.unwrap_or(0.0),
            });
        }
    }
}
