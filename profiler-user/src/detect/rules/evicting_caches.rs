//! Strikes out growth that is a cache's: one that is still filling, but already frees old blocks.

use super::Facts;
use crate::detect::parameters::MAIN_SHARE;
use crate::detect::verdict::Verdicts;
use crate::event::LeakKind;

pub fn apply(_: &Facts<'_>, verdicts: &mut Verdicts) {
    let in_caches = verdicts.in_caches;
    verdicts
        .unnamed
        .retain(|it| it.kind == LeakKind::Descriptor || in_caches < it.per_sec * MAIN_SHARE);
}
