//! Strikes out a second leak until the process's growth over several windows has room for it.
//!
//! A leak keeps the process growing, so a batch or a cache beside it can seem needed in a window
//! in which it happens to rise. Of two that come up together either may be that one, so both wait.
//! So does one in a process that has long been growing, whose first leak may have no name yet.

use super::Facts;
use crate::detect::parameters::{EARLIER_GROWTH_WINDOWS, MAIN_SHARE, SECOND_LEAK_WINDOWS};
use crate::detect::verdict::{Named, Verdicts};

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let span = facts.window() * SECOND_LEAK_WINDOWS;
    let is_untested = |it: &Named| it.span < span && !facts.leaks.is_open(it);
    let rates: Vec<_> =
        verdicts.named.iter().filter(|it| is_untested(it)).map(|it| it.explains).collect();
    let has_grown_before = |rate: f64| {
        let spans = span..=facts.window() * EARLIER_GROWTH_WINDOWS;
        facts.history.sizes.has_kept_rising(
            rate * facts.window().as_secs_f64(),
            spans,
            facts.window(),
        )
    };
    let is_second = match rates[..] {
        [] => false,
        [only] => facts.leaks.has_open_named_leak() || has_grown_before(only),
        _ => true,
    };
    if !is_second {
        return;
    }
    let size = facts.history.sizes.over(span, facts.window());
    let Some(growth) = size.rate().filter(|_| size.covers(span)) else { return };
    if growth.per_sec - facts.leaks.explained(None) < rates.iter().sum::<f64>() * MAIN_SHARE {
        verdicts.named.retain(|it| !is_untested(it));
    }
}
