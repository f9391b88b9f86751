//! A process's traffic, and which of its routes made what it holds.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use wildmatch::WildMatch;

use super::blocks::{BlockSites, Origin};
use super::sampler::Sampler;
use crate::analysis::requests::Traffic;
use crate::model::ids::Moment;
use crate::model::observation::RouteShares;
use crate::model::traffic::RouteId;
use crate::protocol::http::Foreign;

/// A process that serves only other protocols is not listened to for longer than this.
const LISTENING_TIME: Duration = Duration::from_secs(10);

pub struct Requests {
    pub traffic: Traffic,
    pub reported_at: Moment,
    listened_since: Moment,
    told: BTreeSet<Foreign>,
}

impl Requests {
    /// If there are any `globs`, only the routes that match one are reported.
    pub fn new(now: Moment, globs: &[String]) -> Self {
        let mut traffic = Traffic::default();
        traffic.routes.wanted = globs.iter().map(|glob| WildMatch::new(glob)).collect();
        Self { traffic, reported_at: now, listened_since: now, told: BTreeSet::new() }
    }

    pub fn shares(&self, blocks: Option<&BlockSites>) -> RouteShares {
        let routes = &self.traffic.routes;
        let mut held: Vec<_> = blocks.iter().flat_map(|blocks| blocks.by_route()).collect();
        held.sort_by_key(|(origin, _)| **origin);
        let share = |(&(site, route), bytes): (&Origin, &f64)| {
            Some((site?, route.and_then(|route| routes.name(route)), bytes.round()))
        };
        RouteShares {
            blocks: held.into_iter().filter_map(share).collect(),
            descriptors: routes.most_descriptors(),
        }
    }

    /// What to tell of the protocols that it has newly been seen to serve, and memtide cannot read.
    pub fn take_unknown_protocols(&mut self) -> Vec<&'static str> {
        let new = self.traffic.foreign.iter().filter(|&&foreign| self.told.insert(foreign));
        let message = |foreign: &Foreign| match foreign {
            Foreign::Tls => {
                "it serves TLS, whose requests cannot be read: watch the service behind the proxy that ends it"
            }
            Foreign::Http2 => "it serves HTTP/2, whose requests cannot be read: only HTTP/1.x can",
            Foreign::Other => {
                "it serves a protocol that is not HTTP, so those connections have no requests"
            }
        };
        new.map(message).collect()
    }

    /// Whether the probes should stop reporting its calls, for now.
    pub fn is_due_for_muting(&mut self, now: Moment) -> bool {
        let is_due = !self.traffic.has_served
            && !self.told.is_empty()
            && now - self.listened_since >= LISTENING_TIME;
        if is_due {
            self.listened_since = now;
        }
        is_due
    }
}

/// The live bytes that each route has made. A pool that it happened to refill is not its own.
pub fn retained(sampler: &Sampler) -> HashMap<RouteId, f64> {
    let mut bytes = HashMap::new();
    for (&(site, route), held) in sampler.memory.blocks.by_route() {
        if let Some(route) = route.filter(|_| !site.is_some_and(|it| sampler.catalog.is_pool(it))) {
            *bytes.entry(route).or_insert(0.0) += held;
        }
    }
    bytes
}
