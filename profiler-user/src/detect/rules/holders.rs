//! Gives each verdict its type and its holder, and holds one back for up to a window until it has them.
//!
//! A script's small blocks are parts of objects, so their verdict also waits for the objects' line.
//! And one census can miss a holder, so a script's verdict waits for some more to show it growing.

use super::Facts;
use super::objects;
use crate::detect::parameters::{LEAST_RISES, LONGEST_LOOK_PATIENCES, patience};
use crate::detect::verdict::{Named, Verdicts};
use crate::event::{Evidence, LeakKind};
use crate::model::census::HolderKind;
use crate::model::ids::Moment;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let (now, history) = (facts.now, facts.history);
    for mut named in std::mem::take(&mut verdicts.named) {
        named.held = named.held.or_else(|| objects::holder_of_blocks(facts, named.culprit));
        let earlier = facts.search.waiting.iter().find(|(_, waiting)| waiting.is_same(&named));
        let since = earlier.map_or(now, |&(since, _)| since);
        let is_answered = |named: &Named| {
            let is_asked = history.censuses.last().is_some_and(|census| census.at > since);
            // A script's holder has its rate from the second census.
            (named.held.is_some() || is_asked)
                && (!facts.is_script() || history.censuses.count() > 1)
        };
        let may_wait = named.kind == LeakKind::Heap
            && history.coverage.takes_census
            && !facts.leaks.is_open(&named);
        let awaits_holder = now - since < facts.window() && !is_answered(&named);
        let awaits_line = facts.is_script()
            && named.is_in_small_blocks()
            && (facts.awaits_censuses() || verdicts.awaits_watchpoints);
        if may_wait && (awaits_holder || awaits_line || awaits_growth(facts, &named, since)) {
            verdicts.wants_census = true;
            verdicts.waiting.push((since, named));
        } else {
            verdicts.named.push(named);
        }
    }
    if !verdicts.waiting.is_empty() {
        verdicts.unnamed.retain(|unnamed| unnamed.kind == LeakKind::Descriptor);
    }
}

fn awaits_growth(facts: &Facts<'_>, named: &Named, since: Moment) -> bool {
    let waited = facts.now - since;
    facts.is_script()
        && !named.evidence.contains(&Evidence::HolderGrows)
        && named.held.as_ref().is_none_or(|held| held.holder.kind != HolderKind::Nothing)
        && facts.history.censuses.count_within(facts.now, waited) < LEAST_RISES
        && waited < patience(facts.window()) * LONGEST_LOOK_PATIENCES
}
