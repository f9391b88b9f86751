//! Adds up the evidence of workers that are replaced before a window ends.

use super::Facts;
use super::candidates;
use crate::detect::curve::Curve;
use crate::detect::parameters::{CONFIDENCE_WORKERS, EARLY_GROWTH_WINDOWS, LEAST_WORKER_WINDOWS};
use crate::detect::services::FindingId;
use crate::detect::verdict::{Named, Verdicts};
use crate::event::Evidence;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let (history, window) = (facts.history, facts.window());
    let Some(since) = history.heap.since.filter(|_| history.description.is_worker) else { return };
    let (Some(heap), span) = (history.unbroken_heap(), facts.now - since) else { return };
    if !(window.mul_f64(LEAST_WORKER_WINDOWS)..window).contains(&span) {
        return;
    }
    let (size, blocks) = (history.sizes.over(span, window), facts.net_blocks(span));
    let blocks = Some(&blocks).filter(|it| it.covers(span.mul_f64(EARLY_GROWTH_WINDOWS)));
    let candidates = facts.steady_candidates(Some(heap), span);
    verdicts.provisional = candidates::needed(
        &candidates,
        Some(&size).filter(|it| it.rise() > 0.0),
        blocks,
        Curve::is_rising_now,
    )
    .leaks;

    for named in &verdicts.provisional {
        let finding = FindingId::new(&history.description.process, named.kind, Some(named.culprit));
        if facts.services.shown_by_workers(facts.now, finding, window) >= Some(window) {
            let evidence = [&named.evidence[..], &[Evidence::SeenInEarlierWorkers]].concat();
            verdicts.named.push(Named {
                confidence: CONFIDENCE_WORKERS,
                evidence,
                ..named.clone()
            });
        }
    }
}
