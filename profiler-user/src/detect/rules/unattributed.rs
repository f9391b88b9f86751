//! Growth that no other rule explains.

use super::Facts;
use super::facts::Obstacle;
use crate::detect::parameters::CONFIDENCE_UNATTRIBUTED;
use crate::detect::verdict::{Unnamed, Verdicts, byte_rate};
use crate::event::LeakKind;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let Some((growth, obstacle)) = facts.unnamed_growth() else { return };
    let reason = match obstacle {
        Obstacle::HeapOff => "with --heap off no heap block is tracked to say where",
        Obstacle::Unfit => "its heap cannot be probed to say where",
        Obstacle::SmallObjects => {
            "it is in small objects whose container has not been seen to grow"
        }
        Obstacle::Budget => "probes within the budget single out no stack; --heap on may",
        Obstacle::NoMatch => "no stack's blocks or mappings grow to match",
    };
    verdicts.unnamed.push(Unnamed {
        kind: LeakKind::Unattributed,
        per_sec: growth,
        confidence: CONFIDENCE_UNATTRIBUTED,
        message: format!("Memory grows by {}, and {reason}.", byte_rate(growth)),
        route: None,
        suspects: facts.suspects(),
    });
}
