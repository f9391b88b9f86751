//! The weakest verdict on small objects, for when no container has turned up: the line that takes
//! most of the new pools.

use super::Facts;
use crate::detect::history::Garbage;
use crate::detect::parameters::{
    CONFIDENCE_POOLS, DOMINANT_POOL_SHARE, LEAST_CONTAINER_SHARE, MAIN_SHARE, PILE_GROWTH_FACTOR,
};
use crate::detect::verdict::{Gauge, Named, Verdicts};

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let (history, size) = (facts.history, facts.history.sizes.memory().last());
    let Some((growth, first_size)) = history.sizes.present_growth().zip(history.first_size) else {
        return;
    };
    let may_have_container = size < first_size * PILE_GROWTH_FACTOR
        || history.containers.values().any(|it| it.size >= size * LEAST_CONTAINER_SHARE);
    let is_named = !verdicts.named.is_empty() || facts.leaks.has_open_named_leak();
    if may_have_container || is_named || facts.garbage() == Garbage::Possible {
        return;
    }
    let takers = facts.pool_takers();
    let total: f64 = takers.iter().map(|taker| taker.bytes_per_sec).sum();
    let dominant = takers.iter().find(|taker| taker.bytes_per_sec >= total * DOMINANT_POOL_SHARE);
    if let Some(taker) = dominant.filter(|_| total >= growth * MAIN_SHARE) {
        verdicts.named.push(Named {
            kind: taker.kind,
            wording: "takes {rate} for small objects, though another line may be what keeps them",
            gauge: Gauge::Process,
            ..Named::heap(taker.culprit, taker.site, growth, CONFIDENCE_POOLS)
        });
    }
}
