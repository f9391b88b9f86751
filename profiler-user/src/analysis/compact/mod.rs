//! `--compact`: holds reports back and joins them, so that a whole host's log stays small.
//!
//! No count is lost. Findings, notices and all that was asked for by a flag pass at once.

mod exits;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use self::exits::ExitLog;
use crate::event::{Body, Exit, Site, Source, Verdict};
use crate::model::ids::Moment;

/// A size has changed when it has moved by both of these.
const CHANGE_SHARE: f64 = 0.05;
const CHANGE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Compactor {
    /// By process key, or by a cgroup's path.
    held: BTreeMap<String, Held>,
    exits: ExitLog,
    has_reported: bool,
}

#[derive(Default)]
struct Held {
    /// Its `memory` or `cgroup` report. Most of the time, an idle process has none.
    size: Option<Box<Body>>,
    /// Its `syscalls` and `gc` reports.
    counts: Vec<Body>,
    /// For each source, its latest sites, and whether they are of the report under way.
    sites: BTreeMap<Source, (Vec<Site>, bool)>,
    /// What it was last reported to be.
    told: Option<(u64, Verdict)>,
    /// When all of it was last reported.
    told_all_at: Option<Moment>,
    /// Whether it has lived to the end of a report.
    has_lasted: bool,
    /// Whether another event has named it, so that a reader will look for the rest.
    is_named: bool,
    has_finding: bool,
}

fn join(earlier: Option<&Body>, mut later: Body) -> Body {
    earlier.into_iter().for_each(|earlier| _ = later.absorb(earlier));
    later
}

impl Compactor {
    /// Returns what is to be sent now. A `health` event ends a report.
    pub fn take(&mut self, body: Body, now: Moment, window: Duration) -> Vec<Body> {
        let key = match (&body, body.process()) {
            (Body::Health(_), _) => {
                return self.end_report(now, window).into_iter().chain([body]).collect();
            }
            (Body::Exit(exit), _) => return self.end_process(exit, now),
            (Body::Cgroup(cgroup), _) => &cgroup.cgroup,
            (_, Some(process)) => &process.process_key,
            (_, None) => return vec![body],
        };
        let held = self.held.entry(key.clone()).or_default();
        match body {
            Body::Memory(_) | Body::Cgroup(_) => {
                held.size = Some(Box::new(join(held.size.as_deref(), body)))
            }
            Body::Syscalls(_) | Body::Gc(_) => {
                let place = held.counts.iter().position(|it| it.type_name() == body.type_name());
                let earlier = place.map(|place| held.counts.remove(place));
                held.counts.reserve_exact(1);
                held.counts.push(join(earlier.as_ref(), body));
            }
            Body::Site(site) => {
                let (sites, is_current) = held.sites.entry(site.source).or_default();
                if !std::mem::replace(is_current, true) {
                    sites.clear();
                }
                sites.push(site);
            }
            _ => {
                held.is_named = true;
                held.has_finding |= matches!(body, Body::Leak(_));
                return vec![body];
            }
        }
        Vec::new()
    }

    fn end_process(&mut self, exit: &Exit, now: Moment) -> Vec<Body> {
        let mut held = self.held.remove(&exit.process.process_key).unwrap_or_default();
        let is_known = held.told_all_at.is_some() || held.is_named;
        let reports = held.take_all();
        if is_known {
            return reports.into_iter().chain([Body::Exit(exit.clone())]).collect();
        }
        self.exits.add(exit, &reports, now);
        Vec::new()
    }

    fn end_report(&mut self, now: Moment, window: Duration) -> Vec<Body> {
        let is_first = !std::mem::replace(&mut self.has_reported, true);
        // Reports come a little early or late.
        let is_due = |since: Moment| now - since >= window.mul_f64(0.95);
        let mut bodies = Vec::new();
        self.held.retain(|_, held| {
            held.sites.values_mut().for_each(|(_, is_current)| *is_current = false);
            // One that is new may yet turn out to be short-lived.
            if !std::mem::replace(&mut held.has_lasted, true) && !is_first && !held.is_named {
                return true;
            }
            if held.told_all_at.is_none_or(is_due) || std::mem::take(&mut held.has_finding) {
                let all = held.take_all();
                if all.is_empty() {
                    // With no word for this long, it has left its target.
                    return held.told_all_at.is_some_and(|at| now - at < 3 * window);
                }
                bodies.extend(all);
                held.told_all_at = Some(now);
            } else if held.has_changed() {
                bodies.extend(held.take_size());
            }
            true
        });
        bodies.extend(self.exits.take(now, is_due));
        bodies
    }

    /// All that it holds, for the last report.
    pub fn flush(&mut self, now: Moment) -> Vec<Body> {
        let held = self.held.values_mut().flat_map(Held::take_all);
        held.chain(self.exits.take(now, |_| true)).collect()
    }
}

impl Held {
    fn state(&self) -> Option<(u64, Verdict)> {
        match self.size.as_deref()? {
            Body::Memory(memory) => Some((memory.rss_bytes.unwrap_or(0), memory.verdict)),
            Body::Cgroup(cgroup) => Some((cgroup.unreclaimable_bytes.unwrap_or(0), cgroup.verdict)),
            _ => None,
        }
    }

    fn has_changed(&self) -> bool {
        self.state().zip(self.told).is_some_and(|((bytes, verdict), (told_bytes, told_verdict))| {
            let least = CHANGE_BYTES.max((told_bytes as f64 * CHANGE_SHARE) as u64);
            verdict != told_verdict
                || verdict == Verdict::Growing
                || bytes.abs_diff(told_bytes) >= least
        })
    }

    fn take_size(&mut self) -> Option<Body> {
        self.told = self.state().or(self.told);
        self.size.take().map(|size| *size)
    }

    fn take_all(&mut self) -> Vec<Body> {
        let size = self.take_size();
        let sites = std::mem::take(&mut self.sites).into_values().flat_map(|(sites, _)| sites);
        size.into_iter()
            .chain(std::mem::take(&mut self.counts))
            .chain(sites.map(Body::Site))
            .collect()
    }
}
