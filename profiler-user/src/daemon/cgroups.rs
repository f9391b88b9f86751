//! Joins each cgroup target's readings to its forecast.

use std::collections::HashMap;

use crate::collect::{Collector, Followed};
use crate::detect::CgroupForecast;
use crate::event::Cgroup;
use crate::model::ids::Moment;
use crate::model::settings::Settings;

/// By each target's name.
#[derive(Default)]
pub struct Cgroups(HashMap<String, CgroupForecast>);

impl Cgroups {
    pub fn read(&mut self, now: Moment, collector: &Collector, settings: &Settings) {
        for (index, target) in collector.targets.cgroups() {
            let sizes = members(collector, index).filter_map(|followed| followed.vitals.latest);
            let bytes = sizes.map(|vitals| vitals.sizes.unreclaimable()).sum();
            let forecast = self.0.entry(settings.targets[index].selector.to_string()).or_default();
            forecast.push(now, target.memory(), bytes, settings.window);
        }
    }

    pub fn report(
        &self,
        interval_ns: u64,
        collector: &Collector,
        settings: &Settings,
    ) -> Vec<Cgroup> {
        let reports = collector.targets.cgroups().filter_map(|(index, target)| {
            let (own, place) = (&settings.targets[index], target.place());
            Some(Cgroup {
                cgroup: place.cgroup.unwrap_or_default(),
                unit: place.unit,
                container: place.container,
                labels: own.policy.labels.clone(),
                interval_ns,
                processes: members(collector, index).count() as u64,
                ..self.0.get(&own.selector.to_string())?.report()
            })
        });
        reports.collect()
    }

    /// Forgets those that are no longer targets.
    pub fn retain(&mut self, settings: &Settings) {
        self.0.retain(|name, _| settings.targets.iter().any(|it| it.selector.to_string() == *name));
    }
}

fn members(collector: &Collector, target: usize) -> impl Iterator<Item = &Followed> {
    collector.roster.live.values().filter(move |followed| followed.member.targets.contains(target))
}
