//! Strikes out growth that a cycle has taken back before, twice.

use super::Facts;
use crate::detect::verdict::{Gauge, Verdicts};
use crate::event::LeakKind;

pub fn apply(Facts { now, history, .. }: &Facts<'_>, verdicts: &mut Verdicts) {
    let is_cycle = |rate: f64, span: std::time::Duration| {
        history.is_cycle(*now, rate * span.as_secs_f64(), span)
    };
    // Garbage rises and falls with each collection, which says nothing of the objects that are held.
    verdicts.named.retain(|it| it.gauge == Gauge::OldObjects || !is_cycle(it.explains, it.span));
    verdicts.unnamed.retain(|it| it.kind == LeakKind::Descriptor || !is_cycle(it.per_sec, it.span));
}
