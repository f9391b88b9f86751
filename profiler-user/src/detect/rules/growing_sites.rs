//! Names the code whose blocks or mappings grew for a whole window under watch.
//!
//! Page faults have no say here. The function that first touches a page is often not the one
//! that keeps it.

use super::Facts;
use crate::detect::curve::Curve;
use crate::detect::history::SiteHistory;
use crate::detect::parameters::{
    CONFIDENCE_COUNTED, CONFIDENCE_MATCHED, CONFIDENCE_ONLY_FIT, EARLY_GROWTH_WINDOWS,
    LEAST_BLOCK_SHARE, LEAST_NET_BLOCKS, LEAST_SITE_GROWTH_BYTES, RATE_MATCH,
};
use crate::detect::verdict::{Named, Verdicts};
use crate::event::LeakKind;
use crate::model::frame::Purpose;
use crate::model::ids::{CulpritId, SiteId};

struct Candidate {
    verdict: Named,
    is_rising_now: bool,
    is_beyond_doubt: bool,
}

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let history = facts.history;
    // A large block that `realloc` moves with `mremap` shows even without heap probes.
    let blocks: (_, fn(Purpose) -> bool) = match history.watched_heap(facts.now) {
        Some(heap) => (heap, |purpose| purpose != Purpose::Pool),
        None => (&history.mappings, |purpose| purpose == Purpose::OneBlock),
    };
    let mappings: (_, fn(Purpose) -> bool) =
        (&history.mappings, |purpose| purpose == Purpose::Plain);
    let mut candidates = Vec::new();
    for (kind, (holdings, wanted)) in [(LeakKind::Heap, blocks), (LeakKind::Mapping, mappings)] {
        for (culprit, sites) in history.culprits(holdings, |blame| wanted(blame.purpose)) {
            candidates.extend(candidate(facts, holdings, kind, culprit, &sites));
        }
    }
    if !candidates.is_empty() {
        let confirmed = corroborate(candidates, facts).into_iter().filter(|it| it.is_rising_now);
        verdicts.named.extend(confirmed.map(|candidate| candidate.verdict));
    }
}

fn candidate(
    facts: &Facts<'_>,
    holdings: &SiteHistory,
    kind: LeakKind,
    culprit: CulpritId,
    sites: &[SiteId],
) -> Option<Candidate> {
    let size = holdings.curve_of(sites, |holding| holding.size);
    if !size.covers(facts.window()) || size.last() - size.first() < LEAST_SITE_GROWTH_BYTES {
        return None;
    }
    let used = holdings.curve_of(sites, |holding| holding.used);
    let count = holdings.curve_of(sites, |holding| holding.count);
    let leaks = |curve: &Curve| curve.grows(LEAST_SITE_GROWTH_BYTES) && curve.is_beyond_chance();
    // One block or mapping that was made once, and is slowly being used, is no leak.
    let fills_and_is_enlarged = size.first() > 0.0 && leaks(&used);
    let is_one_buffer = count.last() <= count.first() + 1.0;
    let judged = match kind {
        LeakKind::Heap if leaks(&size) && !(is_one_buffer && fills_and_is_enlarged) => &size,
        _ if fills_and_is_enlarged => &used,
        _ => return None,
    };
    let heap = Named::heap(culprit, holdings.largest(sites)?, judged.slope()?, CONFIDENCE_MATCHED);
    let heap = Named { explains: used.slope()?, ..heap };
    Some(Candidate {
        verdict: match kind {
            LeakKind::Heap => Named { blocks_per_sec: count.slope()?, ..heap },
            _ => Named { kind, wording: "maps {rate} that it uses and does not unmap", ..heap },
        },
        is_rising_now: judged.is_rising_now(),
        is_beyond_doubt: judged.is_beyond_doubt(),
    })
}

/// A full cache seems to grow as new entries replace ones that the probes never saw, or that other
/// code made. So the growth must also show in a figure that covers everything: the process's size,
/// the sum of all sites since its start, or the exact count of its blocks.
fn corroborate(mut candidates: Vec<Candidate>, facts: &Facts<'_>) -> Vec<Candidate> {
    let bytes: f64 = candidates.iter().map(|it| it.verdict.explains).sum();
    let blocks: f64 = candidates.iter().map(|it| it.verdict.blocks_per_sec).sum();
    let process_growth = facts.history.sizes.growth();
    if process_growth.is_some_and(|growth| bytes <= growth * RATE_MATCH) {
        return candidates;
    }
    // The sum is made of the same samples, so it wanders with them as a full cache turns over.
    let is_certain = |it: &Candidate| it.is_beyond_doubt;
    if candidates.iter().any(is_certain)
        && growth_of_all_sites(facts).is_some_and(|growth| bytes <= growth * RATE_MATCH)
    {
        candidates.retain(is_certain);
        return candidates;
    }
    if growth_in_blocks(facts).is_some_and(|growth| blocks <= growth * RATE_MATCH) {
        let counts = |own: f64| own >= blocks * LEAST_BLOCK_SHARE && own > 0.0;
        candidates.retain(|it| counts(it.verdict.blocks_per_sec));
        candidates.iter_mut().for_each(|it| it.verdict.confidence = CONFIDENCE_COUNTED);
        return candidates;
    }
    // Some of the growth is replacement. Name a site only if it alone fits what is left.
    let fits = |growth: f64, own: f64| (growth / RATE_MATCH..=growth * RATE_MATCH).contains(&own);
    candidates.retain(|it| process_growth.is_some_and(|growth| fits(growth, it.verdict.explains)));
    candidates.iter_mut().for_each(|it| it.verdict.confidence = CONFIDENCE_ONLY_FIT);
    if candidates.len() == 1 { candidates } else { Vec::new() }
}

/// `None` unless every block and mapping of the program was seen made, with nothing lost.
fn growth_of_all_sites(Facts { now, history, .. }: &Facts<'_>) -> Option<f64> {
    let coverage = history.coverage;
    let is_complete =
        coverage.has_every_block && coverage.has_every_mapping && !history.is_lossy(*now);
    let sources = history.watched_heap(*now).into_iter().chain([&history.mappings]);
    is_complete.then(|| sources.filter_map(|it| it.total(|held| held.used).slope()).sum())
}

/// Allocations less frees, sampled or not, if that is growing: blocks a second.
fn growth_in_blocks(facts: &Facts<'_>) -> Option<f64> {
    let net = facts.history.heap_calls.curve(|&(made, freed)| made as f64 - freed as f64);
    let span = facts.window().mul_f64(EARLY_GROWTH_WINDOWS);
    net.slope().filter(|_| net.covers(span) && net.grows(LEAST_NET_BLOCKS))
}
