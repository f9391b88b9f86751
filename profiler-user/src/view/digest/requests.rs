//! Requests, summed by route, and the heaviest of them whole.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{ProcessId, add};
use crate::event::{self, Backend, Bucket, ContainerNames, Cost, Event, Process, Request, Route};

const MAX_ROUTES: usize = 10_000;
const MAX_STATEMENTS: usize = 200;
const MAX_HOLDERS: usize = 1024;
/// Twice this many are kept, so at least as many for each way of being heavy as a page shows.
const MAX_REQUESTS: usize = 500;

#[derive(Clone, Default)]
pub struct Requests {
    pub routes: BTreeMap<RouteKey, RouteTotal>,
    heaviest: Vec<(String, Request)>,
}

/// A proxy and the server behind it both have each request, so a route is one service's.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteKey {
    pub comm: String,
    pub unit: Option<String>,
    pub container: Option<String>,
    pub names: ContainerNames,
    pub method: String,
    pub route: String,
}

#[derive(Clone, Default)]
pub struct RouteTotal {
    pub count: u64,
    pub errors: u64,
    pub aborted: u64,
    pub attributed: u64,
    pub total_ns: u64,
    pub max_ns: Option<u64>,
    pub sent_bytes: u64,
    pub cost: Cost,
    pub rss_delta_bytes: i64,
    /// By kind and statement.
    pub backends: BTreeMap<(String, String), Backend>,
    is_retained_by_task: bool,
    buckets: BTreeMap<u64, u64>,
    /// The last that each process said it held: bytes, and descriptors.
    held: BTreeMap<ProcessId, (Timestamp, [Option<u64>; 2])>,
}

impl Requests {
    pub fn route(&mut self, event: &Event, route: &Route) {
        let Process { comm, unit, container, .. } = route.process.clone();
        let mut key = RouteKey {
            comm,
            unit,
            container,
            names: route.process.names(),
            method: route.method.clone(),
            route: route.route.clone(),
        };
        if self.routes.len() >= MAX_ROUTES && !self.routes.contains_key(&key) {
            key =
                RouteKey { method: "OTHER".into(), route: "(other)".into(), ..RouteKey::default() };
        }
        self.routes.entry(key).or_default().add(event, route);
    }

    pub fn request(&mut self, event: &Event, request: &Request) {
        self.heaviest.push((event.host.clone(), request.clone()));
        if self.heaviest.len() > 4 * MAX_REQUESTS {
            let kept = self.heaviest().into_iter().take(2 * MAX_REQUESTS);
            self.heaviest = kept.cloned().collect();
        }
    }

    /// With their hosts. The slowest, the one that grew most and the one that allocated most take turns.
    pub fn heaviest(&self) -> Vec<&(String, Request)> {
        let weights: [fn(&Request) -> u64; 3] = [
            |it| it.duration_ns,
            |it| it.rss_after_bytes.saturating_sub(it.rss_before_bytes),
            |it| it.cost.malloc_bytes.unwrap_or(0),
        ];
        let mut ranked: Vec<_> = self.heaviest.iter().map(|it| ((usize::MAX, 0), it)).collect();
        for (turn, weight) in weights.into_iter().enumerate() {
            ranked.sort_by_key(|(_, (_, it))| Reverse((weight(it), it.ended)));
            let heavy = ranked.iter_mut().take_while(|(_, (_, it))| turn == 0 || weight(it) > 0);
            heavy.enumerate().for_each(|(rank, (best, _))| *best = (rank, turn).min(*best));
        }
        ranked.sort_by_key(|&(best, _)| best);
        ranked.into_iter().map(|(_, request)| request).collect()
    }
}

impl RouteTotal {
    fn add(&mut self, event: &Event, route: &Route) {
        for (total, more) in [
            (&mut self.count, route.count),
            (&mut self.errors, route.errors),
            (&mut self.aborted, route.aborted),
            (&mut self.attributed, route.attributed),
            (&mut self.total_ns, route.total_ns),
            (&mut self.sent_bytes, route.sent_bytes),
        ] {
            add(total, more);
        }
        self.max_ns = self.max_ns.max(route.max_ns);
        self.cost.absorb(&route.cost);
        self.rss_delta_bytes = self.rss_delta_bytes.saturating_add(route.rss_delta_bytes);
        route
            .buckets
            .iter()
            .for_each(|bucket| add(self.buckets.entry(bucket.le_ns).or_default(), bucket.count));
        for backend in route.backends.iter().flatten() {
            let mut key = (backend.kind.clone(), backend.statement.clone());
            if self.backends.len() >= MAX_STATEMENTS && !self.backends.contains_key(&key) {
                key.1 = "(other)".into();
            }
            self.backends.entry(key).or_default().absorb(backend);
        }

        self.is_retained_by_task |= route.retained_by_task;
        let retained = route.retained_bytes.filter(|_| route.tracking.heap_coverage != Some(0.0));
        let (id, held) = (ProcessId::new(event, &route.process), [retained, route.fds_left_open]);
        if self.held.get(&id).is_none_or(|(latest, _)| *latest <= event.time) {
            self.held.insert(id, (event.time, held));
        }
        if self.held.len() > MAX_HOLDERS {
            let oldest = self.held.values().map(|(time, _)| *time).min();
            self.held.retain(|_, (time, _)| Some(*time) > oldest);
        }
    }

    pub fn percentile(&self, share: f64) -> Option<u64> {
        self.buckets.values().try_fold(0u64, |sum, count| sum.checked_add(*count))?;
        let buckets: Vec<_> =
            self.buckets.iter().map(|(&le_ns, &count)| Bucket { le_ns, count }).collect();
        event::percentile(&buckets, share, self.max_ns?)
    }

    fn is_mostly_attributed(&self) -> bool {
        Route::is_mostly_attributed(self.count, self.attributed)
    }

    pub fn retained_bytes(&self) -> Option<u64> {
        self.held(0).filter(|_| self.is_retained_by_task || self.is_mostly_attributed())
    }

    pub fn fds_left_open(&self) -> Option<u64> {
        self.held(1).filter(|_| self.is_mostly_attributed())
    }

    fn held(&self, index: usize) -> Option<u64> {
        self.held.values().filter_map(|(_, held)| held[index]).reduce(u64::saturating_add)
    }
}
