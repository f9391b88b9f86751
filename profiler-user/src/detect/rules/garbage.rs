//! Holds back the verdicts that the next garbage collection may overturn.

use super::Facts;
use crate::detect::history::Garbage;
use crate::detect::parameters::{CONFIDENCE_UNCOLLECTED, LEAST_UNCOLLECTED_SHARE};
use crate::detect::verdict::Verdicts;
use crate::event::LeakKind;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let named = &mut verdicts.named;
    match facts.garbage() {
        Garbage::RuledOut => {}
        // A verdict in doubt is only for growth that has no other name.
        Garbage::Overdue if !facts.leaks.has_open_named_leak() => {
            let growth: f64 = named.iter().map(|it| it.bytes_per_sec).sum();
            named.retain(|it| it.bytes_per_sec >= LEAST_UNCOLLECTED_SHARE * growth);
            for verdict in named {
                verdict.confidence = CONFIDENCE_UNCOLLECTED;
                if verdict.kind == LeakKind::Heap {
                    verdict.wording = "allocates {rate} that is not freed, though no full garbage collection has run yet";
                }
            }
        }
        Garbage::Possible | Garbage::Overdue => named.clear(),
    }
}
