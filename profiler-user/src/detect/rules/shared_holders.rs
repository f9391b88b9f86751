//! Makes one leak of the lines whose objects one holder keeps, such as a map and its values.
//!
//! What leaked goroutines hold is a part of their leak.

use super::Facts;
use crate::detect::verdict::{Named, Verdicts};
use crate::event::LeakKind;
use crate::model::census::HolderKind;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let is_part_of = |part: &Named, whole: &Named| {
        let holder = part.held.as_ref().map(|held| &held.holder);
        holder.is_some_and(|holder| match whole.kind {
            LeakKind::Goroutine => holder.kind == HolderKind::Stack,
            _ => whole.held.as_ref().is_some_and(|held| held.holder == *holder),
        })
    };
    let is_new_object = |it: &mut Named| {
        it.kind == LeakKind::Heap
            && facts.history.is_managed(it.culprit)
            && !facts.leaks.is_open(it)
    };
    let mut parts: Vec<Named> = verdicts.named.extract_if(.., is_new_object).collect();
    parts.retain(|part| !facts.leaks.open_named().any(|open| is_part_of(part, open)));
    parts.sort_by(|left, right| right.explains.total_cmp(&left.explains));
    for part in parts {
        match verdicts.named.iter_mut().find(|whole| is_part_of(&part, whole)) {
            Some(whole) => whole.explains += part.explains,
            None => verdicts.named.push(part),
        }
    }
}
