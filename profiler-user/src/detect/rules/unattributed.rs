//! Growth that no other rule explains.

use super::{Facts, objects};
use crate::detect::history::Growth;
use crate::detect::parameters::CONFIDENCE_UNATTRIBUTED;
use crate::detect::verdict::{Unnamed, Verdicts, byte_rate};
use crate::event::LeakKind;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let Some((Growth { bytes_per_sec: growth, span }, obstacle)) = facts.unnamed_growth() else {
        return;
    };
    if verdicts.has_counted_objects || facts.awaits_censuses() {
        return;
    }
    let (reason, next_step) = obstacle.words(facts.history.description.process.pid);
    let pile = facts.main_pile(growth);
    verdicts.unnamed.push(Unnamed {
        kind: LeakKind::Unattributed,
        per_sec: growth,
        span,
        next_step,
        confidence: CONFIDENCE_UNATTRIBUTED,
        message: format!("Memory grows by {}, and {reason}.", byte_rate(growth)),
        route: None,
        // Their pages are first touched by any line that makes an object.
        suspects: if pile.is_some() { Vec::new() } else { facts.suspects() },
        held: pile.map(|pile| objects::held(facts, pile)),
    });
}
