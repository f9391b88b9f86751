//! Strikes out a second leak until the process's growth over several windows has room for it.
//!
//! A leak keeps the process growing, so a batch or a cache beside it can seem needed in a window
//! in which it happens to rise. Of two that come up together either may be that one, so both wait.

use super::Facts;
use crate::detect::parameters::{MAIN_SHARE, SECOND_LEAK_WINDOWS};
use crate::detect::verdict::{Named, Verdicts};

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let span = facts.window() * SECOND_LEAK_WINDOWS;
    let is_untested = |it: &Named| it.span < span && !facts.leaks.is_open(it);
    let rates: Vec<_> =
        verdicts.named.iter().filter(|it| is_untested(it)).map(|it| it.explains).collect();
    if rates.len() + usize::from(facts.leaks.has_open_named_leak()) < 2 {
        return;
    }
    let size = facts.history.sizes.over(span, facts.window());
    let Some(growth) = size.rate().filter(|_| size.covers(span)) else { return };
    if growth.per_sec - facts.leaks.explained(None) < rates.iter().sum::<f64>() * MAIN_SHARE {
        verdicts.named.retain(|it| !is_untested(it));
    }
}
