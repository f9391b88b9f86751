//! Memory that grows in the allocator's hands, and not in the program's.

use super::Facts;
use crate::detect::history::Growth;
use crate::detect::parameters::{CONFIDENCE_FRAGMENTATION, FLAT_SHARE};
use crate::detect::verdict::{Unnamed, Verdicts, byte_rate};
use crate::event::LeakKind;
use crate::model::frame::Purpose;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let history = facts.history;
    let Some(heap) = history.watched_heap(facts.now) else { return };
    let growth = facts.unnamed_growth().map(|(growth, _)| growth);
    let Some(Growth { bytes_per_sec: growth, span }) =
        growth.filter(|it| it.span <= facts.window())
    else {
        return;
    };
    let own = history
        .culprits(&history.mappings, |it| matches!(it.purpose, Purpose::Plain | Purpose::Pool));
    let own: Vec<_> = own.into_values().flatten().collect();
    let held = [heap.total(|it| it.used), history.mappings.curve_of(&own, |it| it.used)];
    let frees = history.heap_calls.curve(|&(_, frees)| frees as f64);
    // With blocks missing from a full map, or in a heap that is not probed, flat bytes prove nothing.
    let sees_all = !history.is_lossy(facts.now) && !history.coverage.has_private_heap;
    if sees_all
        && facts.growing_holders().next().is_none()
        && frees.last() > frees.first()
        && held.iter().all(|curve| curve.slope().unwrap_or(0.0) < growth * FLAT_SHARE)
    {
        verdicts.unnamed.push(Unnamed {
            kind: LeakKind::Fragmentation,
            per_sec: growth,
            span,
            next_step: "Try another allocator such as jemalloc, or fewer arenas with MALLOC_ARENA_MAX=2.".into(),
            confidence: CONFIDENCE_FRAGMENTATION,
            message: format!(
                "Memory grows by {} while live heap blocks do not, so the allocator is not reusing or returning what is freed.",
                byte_rate(growth)
            ),
            route: None,
            suspects: facts.suspects(),
            held: None,
        });
    }
}
