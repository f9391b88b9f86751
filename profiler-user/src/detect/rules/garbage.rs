//! Holds back the verdicts that the next garbage collection may overturn.

use super::Facts;
use super::objects;
use crate::detect::history::Garbage;
use crate::detect::parameters::{
    CENSUS_RATE_MATCH, CONFIDENCE_UNCOLLECTED, LEAST_COUNTED_SHARE, LEAST_RISES,
    LEAST_UNCOLLECTED_SHARE, MAX_GARBAGE_SHARE,
};
use crate::detect::verdict::{Named, Verdicts};
use crate::event::LeakKind;
use crate::model::census::HolderKind;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let garbage = facts.garbage();
    if garbage == Garbage::RuledOut {
        return;
    }
    let mut doubted: Vec<Named> =
        verdicts.named.extract_if(.., |it| !is_no_garbage(facts, it)).collect();
    verdicts.wants_census |= !doubted.is_empty();
    // A verdict in doubt is only for growth that has no other name.
    if garbage == Garbage::Overdue && !facts.leaks.has_open_named_leak() {
        let growth: f64 = doubted.iter().chain(&verdicts.named).map(|it| it.bytes_per_sec).sum();
        doubted.retain(|it| it.bytes_per_sec >= LEAST_UNCOLLECTED_SHARE * growth);
        for mut verdict in doubted {
            verdict.confidence = CONFIDENCE_UNCOLLECTED;
            if verdict.kind == LeakKind::Heap {
                verdict.wording = "allocates {rate} that is not freed, though no full garbage collection has run yet";
            }
            verdicts.named.push(verdict);
        }
    }
}

/// A collection frees neither what can be reached, nor a block that no object owns.
fn is_no_garbage(facts: &Facts<'_>, named: &Named) -> bool {
    let (mut all, mut garbage) = (0.0, 0.0);
    for (holder, blocks) in objects::blocks(facts, named.culprit) {
        all += blocks.bytes;
        garbage += if holder.kind == HolderKind::Cycle { blocks.bytes } else { 0.0 };
    }
    // A census just after a collection finds few old blocks, and stale pointers may reach those.
    let has_the_pile = all >= named.bytes_per_sec * named.span.as_secs_f64() * LEAST_COUNTED_SHARE;
    is_kept_up_with(facts, named) || (has_the_pile && garbage < all * MAX_GARBAGE_SHARE)
}

/// Stale pointers reach a little garbage, as those in Python's free lists do, and that holder
/// grows for a moment after each collection.
fn is_kept_up_with(facts: &Facts<'_>, named: &Named) -> bool {
    let holder = named.held.as_ref().map(|held| &held.holder);
    facts.growing_holders().any(|growth| {
        Some(&growth.holder) == holder
            && growth.rises >= LEAST_RISES
            && growth.bytes_per_sec * CENSUS_RATE_MATCH >= named.bytes_per_sec
    })
}
