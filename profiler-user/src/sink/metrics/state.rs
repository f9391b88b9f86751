//! Folds events into figures for a bounded number of services.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::event::{
    Body, Cgroup, ClearReason, ContainerNames, Health, Label, Leak, LeakKind, LeakState, Memory,
    Process, Syscalls, Verdict,
};

/// Processes past these limits are added up under `OTHER`.
pub const MAX_SERVICES: usize = 200;
/// Extra room for services that have lived a window, leaked or been killed, so that short jobs
/// cannot displace them.
pub const RESERVED_SERVICES: usize = 100;
pub const MAX_SYSCALL_SERIES: usize = 4000;
/// Longer than the kernel lets a process's name be, so that none can pose as it.
pub const OTHER: &str = "(other processes)";
/// How long a service's counters outlive its last process.
const LINGER: Duration = Duration::from_secs(15 * 60);
/// How long a container's findings wait for its restart. The kubelet waits five minutes at most.
const RESTART_WAIT: Duration = Duration::from_mins(6);

/// The processes that share a set of labels. A PID label would make series without bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceKey {
    pub comm: String,
    pub unit: String,
    pub container: String,
    pub names: ContainerNames,
    pub labels: Vec<(String, String)>,
}

pub struct Service {
    /// By `process_key`.
    pub processes: HashMap<String, Gauges>,
    pub syscalls: BTreeMap<String, Calls>,
    /// The findings whose processes have ended, and when. Their successors take a while to show them.
    ended_findings: HashMap<String, (LeakKind, Instant)>,
    pub leaks_opened: u64,
    pub oom_kills: u64,
    pub exits: u64,
    last_event: Instant,
}

#[derive(Default)]
pub struct Gauges {
    pub rss_bytes: Option<u64>,
    pub anon_bytes: Option<u64>,
    pub swap_bytes: Option<u64>,
    pub heap_live_bytes: Option<u64>,
    pub open_fds: Option<u64>,
    pub growth_bytes_per_sec: Option<f64>,
    pub growing: bool,
    /// By `leak_id`.
    pub leaks: HashMap<String, OpenLeak>,
    /// Anonymous, shared and swapped memory.
    size: Option<f64>,
    last_report: Option<Instant>,
}

pub struct OpenLeak {
    pub kind: LeakKind,
    pub growth_bytes_per_sec: Option<f64>,
    finding_id: String,
    /// The time to the limit as it opened, and the process's size then.
    forecast: Option<(f64, f64)>,
}

impl Gauges {
    /// The forecast of its leaks, less what the process has grown since.
    pub fn seconds_to_limit(&self) -> Option<f64> {
        let rate: f64 = self.leaks.values().filter_map(|leak| leak.growth_bytes_per_sec).sum();
        let left = |(seconds, size): (f64, f64)| {
            (seconds - (self.size.unwrap_or(size) - size) / rate.max(1.0)).max(0.0)
        };
        self.leaks.values().filter_map(|leak| leak.forecast).map(left).reduce(f64::min)
    }
}

#[derive(Default)]
pub struct Calls {
    pub count: u64,
    pub errors: u64,
    pub total_ns: Option<u64>,
    pub idle_ns: u64,
}

#[derive(Default)]
pub struct State {
    pub services: BTreeMap<Arc<ServiceKey>, Service>,
    /// By path, with the rounds of reports that have passed without it.
    pub cgroups: BTreeMap<String, (Cgroup, u32)>,
    /// The latest gauges, with the counts summed since the start.
    pub health: Option<Health>,
    /// When the daemon's loop last sent `start` or `health`.
    pub last_heartbeat: Option<Instant>,
    /// Rendered at most once a report, so that no flood of scrapes can keep the daemon waiting.
    pub page: Option<Arc<str>>,
    pub interval: Duration,
    pub window: Duration,
    service_keys: HashMap<String, Arc<ServiceKey>>,
    syscall_series: usize,
}

impl State {
    pub fn record(&mut self, body: &Body, now: Instant) {
        let notable = match body {
            Body::Memory(memory) => memory.verdict != Verdict::Unknown,
            body => matches!(body, Body::Leak(_) | Body::Oom(_)),
        };
        if let Some(process) = body.process().filter(|_| notable)
            && self.services.len() < MAX_SERVICES + RESERVED_SERVICES
        {
            self.services
                .entry(ServiceKey::of(process).into())
                .or_insert_with(|| Service::new(now));
        }
        match body {
            Body::Start(_) => self.last_heartbeat = Some(now),
            Body::Memory(memory) => self.memory(memory, now),
            Body::Syscalls(syscalls) => self.syscalls(syscalls, now),
            Body::Cgroup(cgroup) => {
                self.cgroups.insert(cgroup.cgroup.clone(), (cgroup.clone(), 0));
            }
            Body::Leak(leak) => self.leak(leak, now),
            Body::Oom(oom) => self.service(&oom.process, now).oom_kills += 1,
            Body::Exit(exit) => {
                let service = self.service(&exit.process, now);
                service.exits += 1;
                service.processes.remove(&exit.process.process_key);
                self.service_keys.remove(&exit.process.process_key);
            }
            Body::Health(health) => self.health(health, now),
            Body::Site(_)
            | Body::Request(_)
            | Body::Route(_)
            | Body::Census(_)
            | Body::Holder(_)
            | Body::Call(_)
            | Body::Exits(_)
            | Body::Gc(_)
            | Body::Profile(_)
            | Body::Notice(_) => {}
        }
    }

    fn service(&mut self, process: &Process, now: Instant) -> &mut Service {
        let key = self.assign_service(process, now);
        self.services.get_mut(&key).expect("assigned just now")
    }

    /// Finds a process's service, and moves its gauges there if its name or unit has changed.
    fn assign_service(&mut self, process: &Process, now: Instant) -> Arc<ServiceKey> {
        let mut key = ServiceKey::of(process);
        if self.services.len() >= MAX_SERVICES && !self.services.contains_key(&key) {
            key = ServiceKey { comm: OTHER.into(), ..ServiceKey::default() };
        }
        // All processes of a service share one copy.
        let key = match self.services.get_key_value(&key) {
            Some((shared, _)) => shared.clone(),
            None => Arc::new(key),
        };
        let old_key =
            self.service_keys.get_mut(&process.process_key).filter(|known| **known != key);
        let moved = old_key.and_then(|known| {
            let old = self.services.get_mut(&std::mem::replace(known, key.clone()))?;
            old.processes.remove_entry(&process.process_key)
        });
        let service = self.services.entry(key.clone()).or_insert_with(|| Service::new(now));
        service.processes.extend(moved);
        service.last_event = now;
        key
    }

    fn memory(&mut self, memory: &Memory, now: Instant) {
        let gauges = self.gauges(&memory.process, now);
        *gauges = Gauges {
            rss_bytes: memory.rss_bytes,
            anon_bytes: memory.anon_bytes,
            swap_bytes: memory.swap_bytes,
            heap_live_bytes: memory.heap_live_bytes,
            open_fds: memory.open_fds,
            growth_bytes_per_sec: memory.growth_bytes_per_sec,
            growing: memory.verdict == Verdict::Growing,
            size: [memory.anon_bytes, memory.shmem_bytes, memory.swap_bytes]
                .into_iter()
                .sum::<Option<u64>>()
                .map(|it| it as f64),
            leaks: std::mem::take(&mut gauges.leaks),
            last_report: Some(now),
        };
    }

    fn gauges(&mut self, process: &Process, now: Instant) -> &mut Gauges {
        let key = self.assign_service(process, now);
        self.service_keys.insert(process.process_key.clone(), key);
        self.service(process, now).processes.entry(process.process_key.clone()).or_default()
    }

    fn leak(&mut self, leak: &Leak, now: Instant) {
        if leak.state == LeakState::Open {
            let found = OpenLeak {
                kind: leak.kind,
                growth_bytes_per_sec: leak.growth_bytes_per_sec,
                finding_id: leak.finding_id.as_ref().unwrap_or(&leak.leak_id).clone(),
                forecast: leak
                    .seconds_to_limit
                    .zip(leak.unreclaimable_bytes.map(|size| size as f64)),
            };
            self.gauges(&leak.process, now).leaks.insert(leak.leak_id.clone(), found);
            self.service(&leak.process, now).leaks_opened += 1;
            return;
        }
        let service = self.service(&leak.process, now);
        let gauges = service.processes.get_mut(&leak.process.process_key);
        if let Some(open) = gauges.and_then(|gauges| gauges.leaks.remove(&leak.leak_id))
            && leak.reason == Some(ClearReason::Exited)
        {
            service.ended_findings.insert(open.finding_id, (open.kind, now));
        }
    }

    fn syscalls(&mut self, syscalls: &Syscalls, now: Instant) {
        let mut series = self.syscall_series;
        let totals = &mut self.service(&syscalls.process, now).syscalls;
        for call in &syscalls.calls {
            let fits = series < MAX_SYSCALL_SERIES || totals.contains_key(&call.name);
            let name = if fits { &call.name } else { "other" };
            let total = totals.entry(name.into()).or_insert_with(|| {
                series += 1;
                Calls::default()
            });
            total.count += call.count;
            total.errors += call.errors;
            total.idle_ns += call.idle_ns.unwrap_or(0);
            if let Some(ns) = call.total_ns {
                *total.total_ns.get_or_insert(0) += ns;
            }
        }
        self.syscall_series = series;
    }

    fn health(&mut self, health: &Health, now: Instant) {
        let before = self.health.take().unwrap_or_default();
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        self.health = Some(Health {
            cpu_user_ns: sum(before.cpu_user_ns, health.cpu_user_ns),
            cpu_system_ns: sum(before.cpu_system_ns, health.cpu_system_ns),
            lost_samples: before.lost_samples + health.lost_samples,
            map_overflows: before.map_overflows + health.map_overflows,
            dropped_events: before.dropped_events + health.dropped_events,
            ..health.clone()
        });
        self.last_heartbeat = Some(now);
        self.page = None;
        self.drop_silent_processes(now);
        self.hand_over_findings(now);
    }

    /// A restarted container has a new id, and so new series. They take over the old one's findings.
    fn hand_over_findings(&mut self, now: Instant) {
        let is_orphan = |it: &Service| it.processes.is_empty() && !it.ended_findings.is_empty();
        let ended = self
            .services
            .iter()
            .filter(|(key, it)| key.names.container_name.is_some() && is_orphan(it));
        for old in ended.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let Some(service) = self.services.get_mut(&old) else { continue };
            let (findings, waited) =
                (std::mem::take(&mut service.ended_findings), now - service.last_event);
            let is_heir = |key: &ServiceKey, it: &Service| {
                !it.processes.is_empty() && key.is_restart_of(&old)
            };
            let heir =
                self.services.iter().find(|(key, it)| is_heir(key, it)).map(|(key, _)| key.clone());
            let keeper = heir.or((waited <= RESTART_WAIT).then_some(old));
            if let Some(keeper) = keeper.and_then(|key| self.services.get_mut(&key)) {
                keeper.ended_findings.extend(findings);
            }
        }
    }

    /// Drops processes that have stopped reporting. One that leaves its target sends no `exit`,
    /// while one that stays reports at least once a window.
    fn drop_silent_processes(&mut self, now: Instant) {
        let silent =
            |gauges: &mut Gauges| now - *gauges.last_report.get_or_insert(now) > self.window * 3;
        for service in self.services.values_mut() {
            service.ended_findings.retain(|_, (_, ended)| now - *ended <= self.window * 3);
            for (process_key, _) in service.processes.extract_if(|_, gauges| silent(gauges)) {
                self.service_keys.remove(&process_key);
            }
        }
        self.services.retain(|_, it| !it.processes.is_empty() || now - it.last_event < LINGER);
        self.syscall_series = self.services.values().map(|service| service.syscalls.len()).sum();
        self.cgroups.retain(|_, (_, rounds)| {
            *rounds += 1;
            *rounds <= 2
        });
    }
}

impl ServiceKey {
    fn of(process: &Process) -> Self {
        Self {
            comm: process.comm.clone(),
            unit: process.unit.clone().unwrap_or_default(),
            container: process.container.clone().unwrap_or_default(),
            names: process.names(),
            labels: pairs(&process.labels),
        }
    }

    /// Whether it is the same program in another start of a container of the same name.
    fn is_restart_of(&self, old: &Self) -> bool {
        let identity = |it: &Self| (it.comm.clone(), it.names.path());
        self.container != old.container && identity(self) == identity(old)
    }
}

pub fn pairs(labels: &[Label]) -> Vec<(String, String)> {
    let set = labels.iter().filter(|label| !label.value.is_empty());
    set.map(|label| (label.name.clone(), label.value.clone())).collect()
}

impl Service {
    /// Each counts once, in however many processes it is open, and outlasts a change of workers.
    /// A container's outlasts its last process too, since it may be restarted.
    pub fn findings(&self, key: &ServiceKey, kind: LeakKind) -> usize {
        let open = self.processes.values().flat_map(|gauges| gauges.leaks.values());
        let open = open.map(|leak| (&leak.finding_id, leak.kind));
        let ended = self
            .ended_findings
            .iter()
            .map(|(id, &(kind, _))| (id, kind))
            .filter(|_| !self.processes.is_empty() || key.names.container_name.is_some());
        open.chain(ended).filter(|it| it.1 == kind).collect::<HashSet<_>>().len()
    }

    fn new(now: Instant) -> Self {
        let (processes, syscalls, ended_findings) = Default::default();
        Self {
            processes,
            syscalls,
            ended_findings,
            leaks_opened: 0,
            oom_kills: 0,
            exits: 0,
            last_event: now,
        }
    }
}
