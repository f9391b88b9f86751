//! Names the code whose growth shows only over several windows: a slow leak, one in rare steps, or
//! one under a sawtooth.

use super::Facts;
use super::candidates::{self, Curves};
use crate::detect::curve::Curve;
use crate::detect::parameters::{
    LEAST_SITE_GROWTH_BYTES, MAIN_SHARE, MINOR_SHARE, PAUSE_STEP_SHARE, SHORT_PAUSE_WINDOWS,
    STEADY_EXPIRY, least_long_growth, long_spans,
};
use crate::detect::verdict::Verdicts;
use crate::event::Evidence;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let (history, window) = (facts.history, facts.window());
    if !history.sizes.is_long_due {
        return;
    }
    let least = least_long_growth(history.sizes.memory().last());
    let heap = history.unbroken_heap();
    // Smaller ones are never named here, but may have a share in the growth.
    let mut culprits = candidates::culprits(facts, heap);
    culprits.retain(|culprit| culprit.size() >= least * MINOR_SHARE);
    if culprits.iter().all(|culprit| culprit.size() < least) {
        return;
    }
    let floors: Vec<Curves> = culprits.iter().map(|culprit| culprit.floors()).collect();
    let watched = floors.iter().map(|it| it.size.duration()).max().unwrap_or_default();
    let short_pause = window.mul_f64(SHORT_PAUSE_WINDOWS);
    let goes_on = |curve: &Curve| {
        curve.rise() >= least && curve.pauses(LEAST_SITE_GROWTH_BYTES).are_usual(short_pause)
    };

    for span in long_spans(window).take_while(|&span| span <= watched) {
        let candidate = |(culprit, floors): (&candidates::Culprit<'_>, &Curves)| {
            let expires_steadily =
                span >= watched.mul_f64(MAIN_SHARE) && is_steady(&floors.expired);
            let curves = Curves { expires_steadily, ..floors.latest(span) };
            culprit.candidate(
                facts,
                &curves,
                span,
                |it| it.floor_rises::<4>(least * MINOR_SHARE),
                goes_on,
            )
        };
        let candidates: Vec<_> = culprits.iter().zip(&floors).filter_map(candidate).collect();
        if !candidates.iter().any(|candidate| candidate.can_be_named) {
            continue;
        }
        let (size, blocks) = (history.sizes.over(span, window), facts.net_blocks(span));
        let size = Some(&size).filter(|size| size.covers(span) && size.floor_rises::<4>(least));
        let blocks = heap.and(Some(&blocks)).filter(|blocks| blocks.covers(span));
        let go_on =
            |curve: &Curve| curve.pauses(curve.rise() * PAUSE_STEP_SHARE).are_usual(short_pause);
        for mut named in candidates::needed(&candidates, size, blocks, go_on).leaks {
            let rise = named.explains * span.as_secs_f64();
            // A batch's floor drifts as its period beats against the stretches of the history.
            let may_be_batch = ![Evidence::OldBlocksStay, Evidence::NeededBySize]
                .iter()
                .any(|it| named.evidence.contains(it));
            if !may_be_batch
                && !verdicts.named.iter().any(|it| it.is_same(&named))
                && !history.is_cycle(facts.now, rise, span)
            {
                named.evidence.push(Evidence::RateHolds);
                verdicts.named.push(named);
            }
        }
    }
}

/// A cache frees old blocks ever faster from when probes came, and a line that leaks beside other
/// work frees them at one rate.
fn is_steady(expired: &Curve) -> bool {
    let later = expired.latest(expired.duration() / 2).rise();
    later <= (expired.rise() - later) * STEADY_EXPIRY
}
