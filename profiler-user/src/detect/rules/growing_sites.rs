//! Names the code whose blocks or mappings grew for a whole window under watch.
//!
//! Page faults have no say here. The function that first touches a page is often not the one
//! that keeps it.

use super::Facts;
use super::candidates::{self, Candidate};
use crate::detect::curve::Curve;
use crate::detect::parameters::{EARLY_GROWTH_WINDOWS, RATE_MATCH};
use crate::detect::verdict::Verdicts;
use crate::event::Evidence;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let (history, window) = (facts.history, facts.window());
    let heap = history.watched_heap(facts.now);
    let candidates = facts.steady_candidates(heap, window);
    if candidates.is_empty() {
        return;
    }
    let size = history.sizes.growth.map(|_| history.sizes.memory());
    let blocks = facts.net_blocks(window);
    let blocks =
        heap.and(Some(&blocks)).filter(|it| it.covers(window.mul_f64(EARLY_GROWTH_WINDOWS)));
    let needed = candidates::needed(&candidates, size, blocks, Curve::is_rising_now);
    (verdicts.named, verdicts.in_caches) = (needed.leaks, needed.in_caches);

    // Sites that were seen from the start hold just what they seem to. But a cache can pass from
    // one to another, so their sum must grow too.
    let bytes: f64 = candidates.iter().map(|it| it.verdict.explains).sum();
    if growth_of_all_sites(facts).is_some_and(|growth| bytes <= growth * RATE_MATCH) {
        // The sum is made of the same samples, so it wanders with them as a full cache turns over.
        for Candidate { mut verdict, .. } in
            candidates.into_iter().filter(|it| it.can_be_named && it.is_beyond_doubt)
        {
            let known = verdicts.named.extract_if(.., |it| it.is_same(&verdict));
            verdict.evidence = known.last().map_or(verdict.evidence, |known| known.evidence);
            verdict.evidence.push(Evidence::SeenFromStart);
            verdicts.named.push(verdict);
        }
    }
}

/// `None` unless every block and mapping of the program was seen made, with nothing lost.
fn growth_of_all_sites(Facts { now, history, .. }: &Facts<'_>) -> Option<f64> {
    let coverage = history.coverage;
    let is_complete =
        coverage.has_every_block && coverage.has_every_mapping && !history.is_lossy(*now);
    let sources = history.watched_heap(*now).into_iter().chain([&history.mappings]);
    is_complete.then(|| sources.filter_map(|it| it.total(|held| held.used).slope()).sum())
}
