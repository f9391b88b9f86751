//! What a stream of events adds up to, in bounded memory.
//!
//! Rotated files come in any order, so the latest gauge is chosen by timestamp, not by arrival.

mod calls;
mod curve;
mod findings;
mod inspections;
mod processes;
mod profiles;
mod requests;
mod sites;
mod traced;

use std::collections::{BTreeMap, BTreeSet};

pub use calls::{CallTotal, add_calls, routine_errors};
pub use curve::{Curve, Point};
pub use findings::{Finding, Findings};
pub use inspections::Inspections;
use jiff::{SignedDuration, Timestamp};
pub use processes::{History, ProcessId, Processes};
pub use profiles::{FunctionShare, Measure, Profiles, Samples};
pub use requests::{Requests, RouteKey, RouteTotal};
pub use sites::{SiteTotal, Sites, Stacks};
pub use traced::{TracedCalls, TracedRow};

use crate::event::{
    Body, Call, Census, Cgroup, ContainerNames, Event, Exits, Holder, LeakState, Memory, Notice,
    Start, StartSettings, SyscallCount, Verdict,
};

/// Hosts, runs, cgroups and kinds of notice past this many are not told apart.
const MAX_NAMES: usize = 10_000;

#[derive(Clone, Default)]
pub struct Digest {
    pub events: u64,
    pub period: Option<Period>,
    pub hosts: BTreeSet<String>,
    pub runs: BTreeSet<String>,
    /// Those of the latest run whose start was seen.
    pub settings: Option<(Timestamp, StartSettings)>,
    pub processes: Processes,
    pub findings: Findings,
    pub profiles: Profiles,
    pub requests: Requests,
    pub inspections: Inspections,
    pub calls: BTreeMap<String, CallTotal>,
    pub traced: TracedCalls,
    /// The last report of each cgroup, by host and path.
    pub cgroups: BTreeMap<(String, String), (Timestamp, Cgroup)>,
    /// By name, unit and container.
    pub short_lived: BTreeMap<(String, Option<String>, ContainerNames), Exits>,
    pub notices: BTreeMap<String, NoticeTotal>,
    pub losses: Losses,
    /// Whether any process was watched for a whole window.
    pub judged: bool,
    pub has_estimated_calls: bool,
    /// About how many heap blocks were sampled.
    pub heap_samples: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Period {
    pub fn at(time: Timestamp) -> Self {
        Self { from: time, to: time }
    }

    pub fn including(self, time: Timestamp) -> Self {
        Self { from: self.from.min(time), to: self.to.max(time) }
    }

    pub fn seconds(self) -> f64 {
        super::units::seconds_between(self.from, self.to)
    }
}

/// The notices with one code.
#[derive(Clone)]
pub struct NoticeTotal {
    pub time: Timestamp,
    pub first: Notice,
    pub count: u64,
}

#[derive(Clone, Default)]
pub struct Losses {
    pub lost_samples: u64,
    pub map_overflows: u64,
    pub dropped_events: u64,
    /// Gaps in the recording's sequence numbers, which its reader counts.
    pub missing_events: u64,
}

impl Digest {
    pub fn observe(&mut self, event: &Event) {
        let time = event.time;
        self.events += 1;
        self.period = Some(self.period.map_or(Period::at(time), |period| period.including(time)));
        for (names, name) in [(&mut self.hosts, &event.host), (&mut self.runs, &event.run)] {
            if names.len() < MAX_NAMES && !names.contains(name) {
                names.insert(name.clone());
            }
        }
        self.processes.observe(event);
        match &event.body {
            Body::Start(start) => self.start(time, start),
            Body::Memory(memory) => self.memory(memory),
            Body::Syscalls(syscalls) => {
                add_calls(&mut self.calls, &syscalls.calls);
                self.has_estimated_calls |= syscalls.estimated == Some(true);
            }
            Body::Exits(exits) => self.exits(exits),
            Body::Call(call) => {
                self.traced.observe(call);
                self.profiles.observe_call(call);
            }
            Body::Cgroup(cgroup) => self.cgroup(event, cgroup),
            Body::Leak(leak) => self.findings.leak(event, leak),
            Body::Oom(oom) => self.findings.oom(event, oom),
            Body::Notice(notice) => self.notice(time, notice),
            Body::Health(health) => {
                add(&mut self.losses.lost_samples, health.lost_samples);
                add(&mut self.losses.map_overflows, health.map_overflows);
                add(&mut self.losses.dropped_events, health.dropped_events);
            }
            Body::Request(request) => self.requests.request(event, request),
            Body::Route(route) => self.requests.route(event, route),
            Body::Profile(profile) => self.profiles.observe(profile),
            Body::Census(Census { process, .. }) | Body::Holder(Holder { process, .. }) => {
                self.inspections.observe(event, process)
            }
            // Only a recording of the first release has no `requests` in its settings.
            Body::Exit(exit) => {
                if let Some((_, old)) =
                    self.settings.as_ref().filter(|(_, it)| it.requests.is_none())
                {
                    let interval = SignedDuration::from_nanos(old.interval_ns as i64);
                    self.findings.exit(&ProcessId::new(event, &exit.process), time, interval);
                }
            }
            Body::Site(_) | Body::Gc(_) => {}
        }
    }

    /// Takes in events from before the period: the settings, and the leaks still open in it.
    pub fn recall(&mut self, earlier: &[Event]) {
        let mut open = BTreeMap::new();
        for event in earlier {
            match &event.body {
                Body::Start(start) if self.runs.contains(&event.run) => {
                    self.start(event.time, start)
                }
                Body::Leak(leak) => {
                    let last = open.entry((&event.run, &leak.leak_id)).or_insert((event, leak));
                    if leak.state == LeakState::Cleared {
                        *last = (event, leak);
                    }
                }
                _ => {}
            }
        }
        for (event, leak) in open.into_values() {
            if leak.state == LeakState::Open
                && self.runs.contains(&event.run)
                && self.processes.mark_leaking(&ProcessId::new(event, &leak.process))
            {
                self.findings.leak(event, leak);
            }
        }
    }

    pub fn seconds(&self) -> f64 {
        self.period.map_or(0.0, Period::seconds)
    }

    pub fn window_seconds(&self) -> Option<f64> {
        self.settings.as_ref().map(|(_, settings)| settings.window_ns as f64 / 1e9)
    }

    fn start(&mut self, time: Timestamp, start: &Start) {
        if self.settings.as_ref().is_none_or(|(latest, _)| *latest <= time) {
            self.settings = Some((time, start.settings.clone()));
        }
    }

    fn memory(&mut self, memory: &Memory) {
        self.judged |= memory.verdict != Verdict::Unknown;
        let mean = self.settings.as_ref().and_then(|(_, settings)| settings.sample_bytes);
        let by_size = memory.malloc_bytes.unwrap_or(0) / mean.unwrap_or(8192).max(1);
        add(&mut self.heap_samples, by_size.min(memory.malloc_count.unwrap_or(0)));
    }

    fn exits(&mut self, exits: &Exits) {
        let call = |it: &SyscallCount| Call {
            name: it.name.clone(),
            count: it.count,
            errors: it.errors,
            ..Call::default()
        };
        add_calls(&mut self.calls, &exits.syscalls.iter().map(call).collect::<Vec<_>>());
        let mut key = (exits.comm.clone(), exits.unit.clone(), exits.names.clone());
        if self.short_lived.len() >= MAX_NAMES && !self.short_lived.contains_key(&key) {
            key = ("(other)".into(), None, ContainerNames::default());
        }
        let sums = self.short_lived.entry(key).or_default();
        add(&mut sums.count, exits.count);
        add(&mut sums.failed, exits.failed);
        add(&mut sums.signalled, exits.signalled);
        sums.peak_rss_bytes = sums.peak_rss_bytes.max(exits.peak_rss_bytes);
        exits.cpu_user_ns.into_iter().for_each(|ns| add(sums.cpu_user_ns.get_or_insert(0), ns));
        exits.cpu_system_ns.into_iter().for_each(|ns| add(sums.cpu_system_ns.get_or_insert(0), ns));
    }

    fn cgroup(&mut self, event: &Event, cgroup: &Cgroup) {
        let key = (event.host.clone(), cgroup.cgroup.clone());
        let room = self.cgroups.len() < MAX_NAMES;
        if self.cgroups.get(&key).map_or(room, |(latest, _)| *latest <= event.time) {
            self.cgroups.insert(key, (event.time, cgroup.clone()));
        }
    }

    fn notice(&mut self, time: Timestamp, notice: &Notice) {
        let room = self.notices.len() < MAX_NAMES;
        match self.notices.get_mut(&notice.code) {
            Some(total) => {
                total.count += 1;
                if time < total.time {
                    (total.time, total.first) = (time, notice.clone());
                }
            }
            None if room => {
                let total = NoticeTotal { time, first: notice.clone(), count: 1 };
                self.notices.insert(notice.code.clone(), total);
            }
            None => {}
        }
    }
}

/// A recording may hold any number, and a sum must not wrap or panic.
pub fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

pub fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}
