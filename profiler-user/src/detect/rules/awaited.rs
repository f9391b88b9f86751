//! Brings back the verdicts that wait for a census. Their evidence may not come up in every round.

use super::Facts;
use crate::detect::verdict::Verdicts;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    for (_, waiting) in &facts.search.waiting {
        if !verdicts.named.iter().any(|named| named.is_same(waiting)) {
            verdicts.named.push(waiting.clone());
        }
    }
}
