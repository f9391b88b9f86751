//! Lowers the confidence in a process that has lately lost samples.

use super::Facts;
use crate::detect::parameters::LOSS_DISCOUNT;
use crate::detect::verdict::Verdicts;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    if facts.history.is_lossy(facts.now) {
        verdicts.named.iter_mut().for_each(|named| named.confidence *= LOSS_DISCOUNT);
    }
}
