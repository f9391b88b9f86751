//! What a rule is given, and the questions that several rules ask of it.

use std::time::Duration;

use crate::detect::history::{Garbage, History};
use crate::detect::leaks::Leaks;
use crate::detect::parameters::{
    LEAST_LEAKED_OBJECT_BYTES, LEAST_RESIDENT_OBJECT_SHARE, LEAST_UNNAMED_BYTES, MAIN_SHARE,
    MAX_SUSPECTS, UNNAMED_WAIT_WINDOWS, patience,
};
use crate::event::{LeakKind, SiteSummary};
use crate::model::frame::Purpose;
use crate::model::ids::{CulpritId, Moment, SiteId};
use crate::model::observation::Source;
use crate::model::settings::HeapMode;

pub struct Facts<'a> {
    pub now: Moment,
    pub history: &'a History,
    /// Those that are open already.
    pub leaks: &'a Leaks,
}

/// A line that makes an interpreter take new pools for small objects.
pub struct PoolTaker {
    pub kind: LeakKind,
    pub culprit: CulpritId,
    pub site: SiteId,
    pub bytes_per_sec: f64,
}

/// Why growth has no stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    HeapOff,
    Unfit,
    SmallObjects,
    Budget,
    NoMatch,
}

impl Facts<'_> {
    pub fn window(&self) -> Duration {
        self.history.window()
    }

    /// Whether it is a script whose stacks are sampled.
    pub fn is_script(&self) -> bool {
        self.history.coverage.is_script && self.history.coverage.mappings_since.is_some()
    }

    pub fn garbage(&self) -> Garbage {
        let (now, window) = (self.now, self.window());
        let grown_for =
            self.history.sizes.growing_since.map_or(window, |since| now - since + window);
        self.history.collections.judge(now, grown_for, window)
    }

    /// Bytes a second, by the runtime's own count, if they show in the process's size too.
    pub fn object_growth(&self) -> Option<f64> {
        self.history.collections.old_object_growth(self.window()).filter(|growth| {
            growth * self.window().as_secs_f64() >= LEAST_LEAKED_OBJECT_BYTES
                && self.history.sizes.memory().slope() >= Some(growth * LEAST_RESIDENT_OBJECT_SHARE)
        })
    }

    pub fn pool_takers(&self) -> Vec<PoolTaker> {
        let history = self.history;
        let sources = [
            (LeakKind::Heap, history.unbroken_heap()),
            (LeakKind::Mapping, Some(&history.mappings)),
        ];
        let sources = sources.into_iter().filter_map(|(kind, holdings)| Some((kind, holdings?)));
        let takers = sources.flat_map(|(kind, holdings)| {
            let culprits = history.culprits(holdings, |blame| blame.purpose == Purpose::Pool);
            culprits.into_iter().filter_map(move |(culprit, sites)| {
                let bytes_per_sec = holdings.curve_of(&sites, |held| held.used).slope()?;
                Some(PoolTaker { kind, culprit, site: *sites.last()?, bytes_per_sec })
            })
        });
        takers.collect()
    }

    /// Of small objects, in bytes a second. Ruby adds pools in steps that grow with its heap, so
    /// a runtime's own count comes first.
    pub fn pool_growth(&self) -> f64 {
        let in_pools =
            || self.pool_takers().iter().map(|it| it.bytes_per_sec).sum::<f64>().max(0.0);
        self.object_growth().unwrap_or_else(in_pools)
    }

    /// The process's growth, once the rules that name code have had their time and named none.
    pub fn unnamed_growth(&self) -> Option<(f64, Obstacle)> {
        let (history, window) = (self.history, self.window());
        let (since, growth) = history.sizes.growing_since.zip(history.sizes.present_growth())?;
        if self.leaks.has_open_memory_leak()
            || growth * window.as_secs_f64() < LEAST_UNNAMED_BYTES
            || self.garbage() == Garbage::Possible
            || history.awaits_names()
        {
            return None;
        }
        let obstacle = match history.description.heap {
            HeapMode::Off => Obstacle::HeapOff,
            _ if history.coverage.is_unfit_for_probes => Obstacle::Unfit,
            _ if self.is_script() && self.pool_growth() >= growth * MAIN_SHARE => {
                Obstacle::SmallObjects
            }
            HeapMode::Auto if history.watched_heap(self.now).is_none() => Obstacle::Budget,
            _ => Obstacle::NoMatch,
        };
        let wait = match obstacle {
            Obstacle::SmallObjects | Obstacle::Budget => patience(window),
            _ => window.mul_f64(UNNAMED_WAIT_WINDOWS),
        };
        (self.now - since >= wait).then_some((growth, obstacle))
    }

    /// The sites that grow fastest.
    pub fn suspects(&self) -> Vec<SiteSummary> {
        let sites = Source::ALL.into_iter().flat_map(|source| self.history.summaries(source));
        let mut suspects: Vec<_> = sites.filter(|it| it.growth_bytes_per_sec > Some(0.0)).collect();
        suspects.sort_by_key(|it| std::cmp::Reverse(it.growth_bytes_per_sec.unwrap_or(0.0) as u64));
        suspects.truncate(MAX_SUSPECTS);
        suspects
    }
}
