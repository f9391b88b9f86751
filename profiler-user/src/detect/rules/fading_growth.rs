//! Strikes out growth with no line that is much slower than it just was, as a cache's is near its end.
//!
//! A leak after a start-up looks the same for one span more, and opens then.

use super::Facts;
use crate::detect::parameters::FADED_SHARE;
use crate::detect::verdict::{Unnamed, Verdicts};
use crate::event::LeakKind;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let has_faded = |growth: &Unnamed| {
        let longer = facts.history.sizes.over(growth.span * 2, facts.window());
        let before = longer.rise() - longer.latest(growth.span).rise();
        growth.per_sec * growth.span.as_secs_f64() < before * FADED_SHARE
    };
    verdicts.unnamed.retain(|it| it.kind != LeakKind::Unattributed || !has_faded(it));
}
