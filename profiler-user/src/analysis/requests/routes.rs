//! Sums requests by route, and keeps the heaviest of them whole.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use wildmatch::WildMatch;

use super::Served;
use super::backends::Backends;
use super::objects::Objects;
use super::work::{MAX_PATHS, Work};
use crate::event::{
    Bucket, Cost, Request, RequestCall, RequestFiles, RequestGc, RequestSyscall, Route, percentile,
};
use crate::model::ids::{Address, Moment, SiteId, nanos};
use crate::model::trace::TracedCall;
use crate::model::traffic::{Gauges, RouteId};
use crate::protocol::route::Routes;

const MAX_ROUTES: usize = 500;
const MAX_SYSCALLS: usize = 12;
const OTHER: &str = "(other)";
const FIRST_BUCKET_NS: u64 = 128;

#[derive(Default)]
pub struct RouteLog {
    /// If any, the only routes to report.
    pub wanted: Vec<WildMatch>,
    /// How many requests to keep for each way of being heavy.
    pub heaviest: usize,
    /// Since when heap probes have seen every allocation, if they do now.
    pub probed_since: Option<Moment>,
    pub counts_objects: bool,
    /// Whether blocks are known by the asyncio task that made them, and not by its thread.
    pub reads_tasks: bool,
    /// Sampled blocks whose routes have become known.
    pub claimed: Vec<(Address, Moment, RouteId)>,
    folder: Routes,
    ids: HashMap<(&'static str, String), RouteId>,
    routes: Vec<Totals>,
    /// The route that opened each descriptor, and when.
    descriptors: HashMap<u32, (RouteId, Moment)>,
    kept: Vec<Kept>,
    previous: Option<Gauges>,
}

#[derive(Default)]
struct Totals {
    sums: Route,
    buckets: BTreeMap<u64, u64>,
    backends: Backends,
    objects: Option<Objects>,
    /// Of all its requests so far: how many, and how many were attributed.
    ever: (u64, u64),
}

struct Kept {
    route: RouteId,
    served: Served,
    previous: Option<Gauges>,
}

fn change(before: u64, after: u64) -> i64 {
    after.wrapping_sub(before) as i64
}

impl RouteLog {
    /// `None` if its route is not wanted.
    pub fn add(&mut self, mut served: Served) -> Option<RouteId> {
        let previous = self.previous.replace(served.after);
        let name = self.folder.fold(&std::mem::take(&mut served.path), served.status != Some(404));
        if !self.wanted.is_empty() && !self.wanted.iter().any(|glob| glob.matches(&name)) {
            return None;
        }
        let route = self.intern(served.method, name);
        let mut blocks = std::mem::take(&mut served.task_blocks);
        if let Some(work) = &mut served.work {
            work.cost
                .malloc_bytes
                .take_if(|_| self.probed_since.is_none_or(|since| since > served.began));
            let is_counted = self.counts_objects && work.cost.malloc_bytes.is_some();
            work.objects = is_counted.then(|| work.objects.take().unwrap_or_default());
            blocks.append(&mut work.blocks);
            self.descriptors.extend(
                work.left_open.iter().map(|(&descriptor, &(at, _))| (descriptor, (route, at))),
            );
        }
        self.claimed.extend(blocks.into_iter().map(|(address, born)| (address, born, route)));
        self.routes[route.0].add(&served);
        self.kept.push(Kept { route, served, previous });
        if self.kept.len() > 16 * self.heaviest {
            self.keep_heaviest();
        }
        Some(route)
    }

    fn intern(&mut self, method: &'static str, name: String) -> RouteId {
        let mut key = (method, name);
        if self.routes.len() >= MAX_ROUTES && !self.ids.contains_key(&key) {
            key.1 = OTHER.to_owned();
        }
        *self.ids.entry(key).or_insert_with_key(|(method, route)| {
            let sums =
                Route { method: (*method).to_owned(), route: route.clone(), ..Route::default() };
            self.routes.push(Totals { sums, ..Totals::default() });
            RouteId(self.routes.len() - 1)
        })
    }

    /// By time, by growth and by allocation. The latest stays too, to show what the worker is at.
    fn keep_heaviest(&mut self) {
        let weights: [fn(&Served) -> i64; 3] = [
            |it| nanos(it.ended - it.began) as i64,
            |it| change(it.before.resident_bytes, it.after.resident_bytes),
            |it| it.work.as_ref().and_then(|work| work.cost.malloc_bytes).unwrap_or(0) as i64,
        ];
        let mut rest = std::mem::take(&mut self.kept);
        rest.sort_by_key(|it| it.served.ended);
        self.kept.extend(rest.pop());
        for weight in weights {
            rest.sort_by_key(|it| Reverse(weight(&it.served)));
            let heavy =
                rest.iter().take(self.heaviest).take_while(|it| weight(&it.served) > 0).count();
            self.kept.extend(rest.drain(..heavy));
        }
    }

    /// Another thread may be given the number again before a `close` that `began` earlier returns.
    pub fn close_descriptor(&mut self, descriptor: u32, began: Moment) {
        if self.descriptors.get(&descriptor).is_some_and(|&(_, opened)| opened <= began) {
            self.descriptors.remove(&descriptor);
        }
    }

    fn open_descriptors(&self) -> HashMap<RouteId, u64> {
        let mut counts = HashMap::new();
        self.descriptors.values().for_each(|&(route, _)| *counts.entry(route).or_default() += 1);
        counts
    }

    pub fn name(&self, route: RouteId) -> Option<String> {
        self.routes.get(route.0).map(|totals| totals.sums.route.clone())
    }

    pub fn method_and_name(&self, route: RouteId) -> Option<(String, String)> {
        self.routes.get(route.0).map(|it| (it.sums.method.clone(), it.sums.route.clone()))
    }

    /// The route that has left most descriptors open, and how many.
    pub fn most_descriptors(&self) -> Option<(String, u64)> {
        let (route, count) =
            self.open_descriptors().into_iter().max_by_key(|&(route, count)| (count, route))?;
        Some((self.name(route)?, count))
    }

    /// Those with requests, or that still hold something. `retained` is `None` without heap probes.
    pub fn take_routes(&mut self, retained: Option<&HashMap<RouteId, f64>>) -> Vec<Route> {
        let descriptors = self.open_descriptors();
        let report = |(index, totals): (usize, &mut Totals)| {
            let (count, attributed) = totals.ever;
            let (route, known) = (RouteId(index), Route::is_mostly_attributed(count, attributed));
            let retained_bytes = retained
                .filter(|_| known || self.reads_tasks)
                .map(|all| all.get(&route).map_or(0, |it| it.round() as u64));
            let fds_left_open = known.then(|| descriptors.get(&route).copied().unwrap_or(0));
            let has_news = totals.sums.count > 0
                || retained_bytes > Some(0)
                || fds_left_open > Some(0)
                || totals.sums.retained_bytes > Some(0)
                || totals.sums.fds_left_open > Some(0);
            has_news.then(|| Route {
                retained_by_task: self.reads_tasks,
                ..totals.take(retained_bytes, fds_left_open)
            })
        };
        self.routes.iter_mut().enumerate().filter_map(report).collect()
    }

    /// In the order that they ended. `locate` is `None` without `--trace`.
    pub fn take_requests(
        &mut self,
        wall_time: impl Fn(Moment) -> Timestamp,
        locate: Option<&dyn Fn(SiteId) -> Option<String>>,
    ) -> Vec<Request> {
        self.keep_heaviest();
        self.kept.sort_by_key(|it| it.served.ended);
        let describe = |kept: Kept| Request {
            slowest_calls: locate.filter(|_| kept.served.work.is_some()).map(|locate| {
                kept.served.slowest_calls.iter().map(|it| traced_call(it, locate)).collect()
            }),
            ..request(&self.routes[kept.route.0].sums, wall_time(kept.served.ended), &kept)
        };
        self.kept.drain(..).map(describe).collect()
    }
}

impl Totals {
    fn add(&mut self, served: &Served) {
        let (sums, duration_ns) = (&mut self.sums, nanos(served.ended - served.began));
        sums.count += 1;
        self.ever.0 += 1;
        sums.errors += u64::from(served.status >= Some(500));
        sums.aborted += u64::from(served.aborted);
        (sums.total_ns, sums.max_ns) =
            (sums.total_ns + duration_ns, sums.max_ns.max(Some(duration_ns)));
        sums.received_bytes += served.received_bytes;
        sums.sent_bytes += served.sent_bytes;
        sums.rss_delta_bytes += change(served.before.resident_bytes, served.after.resident_bytes);
        *self.buckets.entry(duration_ns.next_power_of_two().max(FIRST_BUCKET_NS)).or_default() += 1;
        if let Some(work) = &served.work {
            sums.attributed += 1;
            sums.cost.absorb(&work.cost);
            self.backends.absorb(&work.backends);
            work.objects
                .iter()
                .for_each(|objects| self.objects.get_or_insert_default().absorb(objects));
            self.ever.1 += 1;
        }
    }

    fn take(&mut self, retained_bytes: Option<u64>, fds_left_open: Option<u64>) -> Route {
        let (method, route) = (self.sums.method.clone(), self.sums.route.clone());
        let sums = std::mem::replace(
            &mut self.sums,
            Route { method, route, retained_bytes, fds_left_open, ..Route::default() },
        );
        let buckets: Vec<_> = std::mem::take(&mut self.buckets)
            .into_iter()
            .map(|(le_ns, count)| Bucket { le_ns, count })
            .collect();
        let [p50_ns, p99_ns] = [0.5, 0.99].map(|share| percentile(&buckets, share, sums.max_ns?));
        let backends =
            Some(std::mem::take(&mut self.backends).list()).filter(|_| sums.attributed > 0);
        Route {
            p50_ns,
            p99_ns,
            buckets,
            backends,
            objects: self.objects.take().map(|it| it.list()),
            retained_bytes,
            fds_left_open,
            ..sums
        }
    }
}

fn request(route: &Route, ended: Timestamp, Kept { served, previous, .. }: &Kept) -> Request {
    let (before, after, work) = (served.before, served.after, served.work.as_ref());
    let since = |field: fn(Gauges) -> Option<u64>| field(after)?.checked_sub(field(before)?);
    Request {
        ended,
        method: route.method.clone(),
        route: route.route.clone(),
        status: served.status,
        aborted: served.aborted,
        duration_ns: nanos(served.ended - served.began),
        received_bytes: served.received_bytes,
        sent_bytes: served.sent_bytes,
        cost: work.map_or_else(Cost::default, |work| work.cost),
        rss_before_bytes: before.resident_bytes,
        rss_after_bytes: after.resident_bytes,
        virtual_before_bytes: before.virtual_bytes,
        virtual_after_bytes: after.virtual_bytes,
        rss_since_previous_bytes: previous
            .map(|it| change(it.resident_bytes, after.resident_bytes)),
        virtual_since_previous_bytes: previous
            .map(|it| change(it.virtual_bytes, after.virtual_bytes)),
        syscalls: work.map(syscalls),
        backends: work.map(|work| work.backends.list()),
        files: work.map(files),
        objects: work.and_then(|work| Some(work.objects.as_ref()?.list())),
        gc: since(|it| it.collections)
            .map(|count| RequestGc { count, total_ns: since(|it| it.collecting_ns) }),
        ..Request::default()
    }
}

fn traced_call(call: &TracedCall, locate: &dyn Fn(SiteId) -> Option<String>) -> RequestCall {
    RequestCall {
        syscall: call.outcome.0.to_string(),
        errno: call.outcome.1.as_deref().map(String::from),
        subject: call.subject.clone(),
        duration_ns: call.times.total_ns,
        location: call.site.and_then(locate),
    }
}

fn syscalls(work: &Work) -> Vec<RequestSyscall> {
    let each = work.syscalls.iter().map(|(name, &(count, total_ns))| RequestSyscall {
        name: name.to_string(),
        count,
        total_ns,
    });
    let mut listed: Vec<_> = each.collect();
    listed.sort_by_key(|call| Reverse(call.total_ns));
    let rest = listed.drain(MAX_SYSCALLS.min(listed.len())..).reduce(|sum, call| RequestSyscall {
        name: OTHER.to_owned(),
        count: sum.count + call.count,
        total_ns: sum.total_ns + call.total_ns,
    });
    listed.extend(rest);
    listed
}

fn files(work: &Work) -> RequestFiles {
    RequestFiles {
        opened: work.opened,
        closed: work.closed,
        left_open: work.left_open.len() as u64,
        left_open_paths: work
            .left_open
            .values()
            .filter_map(|(_, path)| path.clone())
            .take(MAX_PATHS)
            .collect(),
        modules_loaded: work.modules,
        module_paths: work.module_paths.clone(),
    }
}
