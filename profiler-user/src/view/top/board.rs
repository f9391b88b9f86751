//! What `top` knows: the digest, and what each process did in its last interval.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::event::{Body, Event, Memory, Syscalls};
use crate::view::digest::{self, CallTotal, Digest, History, ProcessId, TracedCalls};
use crate::view::units;

#[derive(Clone, Default)]
pub struct Board {
    pub digest: Digest,
    /// Whether the events come from probes. If so, a process is hidden soon after it ends.
    pub live: bool,
    activities: BTreeMap<ProcessId, Activity>,
    /// The time of each host's newest event. Clocks differ between hosts.
    clocks: BTreeMap<String, Timestamp>,
}

#[derive(Clone, Default)]
pub struct Activity {
    pub totals: BTreeMap<String, CallTotal>,
    pub traced: TracedCalls,
    pub requests: u64,
    /// The method and route of the last request that was reported.
    pub last_request: Option<String>,
    /// Calls and errors a second in the last report, by name. Routine errors are left out.
    rates: BTreeMap<String, (f64, f64)>,
    reported: Option<Report>,
    cpu: Option<(Report, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Report {
    time: Timestamp,
    seconds: f64,
}

impl Report {
    fn new(time: Timestamp, interval_ns: u64) -> Self {
        Self { time, seconds: interval_ns.max(1) as f64 / 1e9 }
    }

    /// An idle process sends no report, so an old report means that it has been idle since.
    fn is_current(self, now: Timestamp) -> bool {
        units::seconds_between(self.time, now) <= self.seconds * 1.5
    }
}

impl Board {
    pub fn new(live: bool) -> Self {
        Self { live, ..Self::default() }
    }

    pub fn observe(&mut self, event: &Event) {
        self.digest.observe(event);
        let clock = self.clocks.entry(event.host.clone()).or_insert(event.time);
        *clock = event.time.max(*clock);
        let Some(process) = event.body.process() else { return };
        let activity = self.activities.entry(ProcessId::new(event, process)).or_default();
        match &event.body {
            Body::Syscalls(syscalls) => activity.syscalls(event.time, syscalls),
            Body::Call(call) => activity.traced.observe(call),
            Body::Memory(memory) => activity.memory(event.time, memory),
            Body::Route(route) => digest::add(&mut activity.requests, route.count),
            Body::Request(request) => {
                activity.last_request = Some(format!("{} {}", request.method, request.route))
            }
            _ => {}
        }
        if self.activities.len() > 2 * self.digest.processes.listed() {
            self.activities.retain(|id, _| self.digest.processes.get(id).is_some());
        }
    }

    pub fn activity(&self, id: &ProcessId) -> &Activity {
        &self.activities[id]
    }

    pub fn has_traced_calls(&self, id: &ProcessId) -> bool {
        self.activities.get(id).is_some_and(|activity| !activity.traced.is_empty())
    }

    /// The moment that the process's rates describe: now, or its last if it has ended.
    pub fn now(&self, id: &ProcessId, history: &History) -> Timestamp {
        if history.exit.is_some() { history.period.to } else { self.clocks[&id.host] }
    }

    pub fn seconds_since_exit(&self, id: &ProcessId, history: &History) -> Option<f64> {
        history
            .exit
            .as_ref()
            .map(|_| units::seconds_between(history.period.to, self.clocks[&id.host]))
    }

    /// False under `--syscalls off`, where the rate is unknown and must not show as zero.
    pub fn counts_syscalls(&self) -> bool {
        self.digest.settings.as_ref().is_none_or(|(_, settings)| settings.syscalls != "off")
    }
}

impl Activity {
    fn syscalls(&mut self, time: Timestamp, syscalls: &Syscalls) {
        digest::add_calls(&mut self.totals, &syscalls.calls);
        let report = Report::new(time, syscalls.interval_ns);
        if self.reported.replace(report) != Some(report) {
            self.rates.clear();
        }
        for call in &syscalls.calls {
            let failures = call.errors.saturating_sub(digest::routine_errors(call));
            let rates = (call.count as f64 / report.seconds, failures as f64 / report.seconds);
            self.rates.insert(call.name.clone(), rates);
        }
    }

    fn memory(&mut self, time: Timestamp, memory: &Memory) {
        let report = Report::new(time, memory.interval_ns);
        if let Some((user, system)) = memory.cpu_user_ns.zip(memory.cpu_system_ns) {
            self.cpu = Some((report, (user as f64 + system as f64) / 1e7 / report.seconds));
        }
    }

    /// Calls and errors a second, of one syscall or of all.
    pub fn rates(&self, name: Option<&str>, now: Timestamp) -> (f64, f64) {
        let current = self.reported.is_some_and(|report| report.is_current(now));
        let wanted =
            self.rates.iter().filter(|(key, _)| current && name.is_none_or(|name| name == *key));
        wanted.fold((0.0, 0.0), |sum, (_, rates)| (sum.0 + rates.0, sum.1 + rates.1))
    }

    pub fn cpu_percent(&self, now: Timestamp) -> Option<f64> {
        self.cpu.map(|(report, percent)| if report.is_current(now) { percent } else { 0.0 })
    }
}
