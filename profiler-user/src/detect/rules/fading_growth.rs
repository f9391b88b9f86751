//! Strikes out growth with no line that is much slower than it just was, or has slowed twice in a
//! row, as a cache's does near its end.
//!
//! A leak after a start-up looks the same for a while, and opens when its rate has held.

use super::Facts;
use crate::detect::parameters::{FADED_SHARE, FADING_SHARE, FADING_SPANS};
use crate::detect::verdict::{Unnamed, Verdicts};
use crate::event::LeakKind;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let has_faded = |&Unnamed { per_sec, span, .. }: &Unnamed| {
        // The rises of the last three stretches of this many spans, the oldest first.
        let rises = |spans: u32| {
            let all = facts.history.sizes.over(span * spans * 3, facts.window());
            let [one, two, three] = [1, 2, 3].map(|count| all.latest(span * spans * count).rise());
            [three - two, two - one, one]
        };
        let keeps_slowing = |[first, second, last]: [f64; 3]| {
            second < first * FADING_SHARE && last < second * FADING_SHARE
        };
        per_sec * span.as_secs_f64() < rises(1)[1] * FADED_SHARE
            || FADING_SPANS.into_iter().map(rises).any(keeps_slowing)
    };
    let rests_on_size = |kind| matches!(kind, LeakKind::Unattributed | LeakKind::Fragmentation);
    verdicts.unnamed.retain(|it| !rests_on_size(it.kind) || !has_faded(it));
}
