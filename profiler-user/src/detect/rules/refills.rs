//! Strikes out a line that only refills memory which the allocator kept, as in a cycle.
//!
//! Its blocks and their count both rise, but faster than the growth that probes came for.

use super::Facts;
use crate::detect::parameters::{RATE_MATCH, USUAL_GROWTH_WINDOWS};
use crate::detect::verdict::Verdicts;
use crate::event::Evidence;
use crate::model::settings::HeapMode;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let (sizes, window) = (&facts.history.sizes, facts.window());
    if facts.history.description.heap != HeapMode::Auto || verdicts.named.is_empty() {
        return;
    }
    let usual = sizes.over(window * USUAL_GROWTH_WINDOWS, window).rate().unwrap_or_default();
    let growth = sizes.growth.map_or(0.0, |it| it.bytes_per_sec).max(usual.per_sec);
    verdicts.named.retain(|it| {
        it.evidence.contains(&Evidence::NeededBySize) || it.explains <= growth * RATE_MATCH
    });
}
