//! Joins cgroups' readings to their forecasts: each cgroup target, and each service of `--all`
//! and of the pods.

use std::collections::BTreeMap;

use crate::collect::{Collector, Followed};
use crate::detect::CgroupForecast;
use crate::event::Cgroup;
use crate::model::ids::Moment;
use crate::model::reading::CgroupMemory;
use crate::model::settings::Settings;

/// More than any host has, unless its users make cgroups to no end. Those past it get no events.
const MAX_SERVICES: usize = 1024;

/// By the target's name, or the service's cgroup. Each has its names and its count of processes.
#[derive(Default)]
pub struct Cgroups(BTreeMap<String, (Cgroup, CgroupForecast)>);

/// One cgroup as of one round.
#[derive(Default)]
struct Reading {
    names: Cgroup,
    controller: Option<CgroupMemory>,
    of_processes: u64,
}

impl Reading {
    fn add(&mut self, followed: &Followed) {
        self.names.processes += 1;
        self.of_processes += followed.vitals.size().unwrap_or(0);
    }
}

impl Cgroups {
    pub fn read(&mut self, now: Moment, collector: &Collector, settings: &Settings) {
        let mut before = std::mem::take(&mut self.0);
        for (key, reading) in targets(collector, settings).chain(services(collector)) {
            let (_, mut forecast) = before.remove(&key).unwrap_or_default();
            forecast.push(now, reading.controller, reading.of_processes, settings.window);
            self.0.insert(key, (reading.names, forecast));
        }
    }

    pub fn report(&self, interval_ns: u64) -> impl Iterator<Item = Cgroup> {
        self.0.values().map(move |(names, forecast)| {
            let Cgroup { cgroup, unit, container, names, labels, processes, .. } = names.clone();
            Cgroup {
                cgroup,
                unit,
                container,
                names,
                labels,
                processes,
                interval_ns,
                ..forecast.report()
            }
        })
    }
}

fn targets(collector: &Collector, settings: &Settings) -> impl Iterator<Item = (String, Reading)> {
    collector.targets.cgroups().map(move |(index, target)| {
        let (own, place) = (&settings.targets[index], collector.targets.place_of_cgroup(target));
        let names = Cgroup {
            cgroup: place.cgroup.unwrap_or_default(),
            unit: place.unit,
            container: place.container,
            names: place.names,
            labels: own.policy.labels.clone(),
            ..Cgroup::default()
        };
        let mut reading = Reading { names, controller: target.memory(), of_processes: 0 };
        let members = collector.roster.live.values().filter(|it| it.member.targets.contains(index));
        members.for_each(|followed| reading.add(followed));
        (own.selector.to_string(), reading)
    })
}

/// The units and containers that only `--all` or a target of pods covers.
fn services(collector: &Collector) -> BTreeMap<String, Reading> {
    let (targets, mut services) = (&collector.targets, BTreeMap::<String, Reading>::new());
    let wide = targets.of_many_services();
    for followed in collector.roster.live.values() {
        let member = &followed.member;
        if member.targets.0 & wide.0 == 0 {
            continue;
        }
        let (about, has_target) =
            (&member.about, targets.cgroups().any(|it| member.targets.contains(it.0)));
        let name = about.container.as_ref().or(about.unit.as_ref());
        let Some((name, path)) =
            name.zip(about.cgroup.as_ref()).filter(|_| !has_target && !member.is_excluded())
        else {
            continue;
        };
        // A service may have cgroups of its own below its top. One that the memory controller
        // leaves in a shared cgroup is measured by its processes.
        let top = path
            .find(name.as_str())
            .map(|at| &path[..path[at..].find('/').map_or(path.len(), |end| at + end)]);
        let key = top.unwrap_or(name);
        if !services.contains_key(key) && services.len() < MAX_SERVICES {
            let names = Cgroup {
                cgroup: top.unwrap_or(path).to_owned(),
                unit: about.unit.clone(),
                container: about.container.clone(),
                names: about.names(),
                labels: about.labels.clone(),
                ..Cgroup::default()
            };
            let controller = top.and_then(|top| targets.memory_of(top));
            services.insert(key.to_owned(), Reading { names, controller, of_processes: 0 });
        }
        services.get_mut(key).into_iter().for_each(|reading| reading.add(followed));
    }
    services
}
