//! Strikes out growth that a cycle has taken back before, twice.

use super::Facts;
use crate::detect::parameters::LEAST_LEAKED_OBJECT_BYTES;
use crate::detect::verdict::{Gauge, Named, Verdicts};
use crate::event::LeakKind;

pub fn apply(Facts { now, history, .. }: &Facts<'_>, verdicts: &mut Verdicts) {
    let is_cycle = |rate: f64, span: std::time::Duration| {
        history.is_cycle(*now, rate * span.as_secs_f64(), span)
    };
    // Garbage rises and falls with each collection, which says nothing of old objects that pile up.
    let is_pile = |it: &Named| {
        it.gauge == Gauge::OldObjects
            && it.explains * it.span.as_secs_f64() >= LEAST_LEAKED_OBJECT_BYTES
    };
    verdicts.named.retain(|it| is_pile(it) || !is_cycle(it.explains, it.span));
    verdicts.unnamed.retain(|it| it.kind == LeakKind::Descriptor || !is_cycle(it.per_sec, it.span));
}
