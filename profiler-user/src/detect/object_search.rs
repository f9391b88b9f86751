//! Decides when a process needs a census, and which of its holders needs watchpoints.

use std::time::Duration;

use super::history::HolderGrowth;
use super::parameters::{CENSUS_SPACING_AGE, CENSUS_SPACING_SPANS};
use super::rules::Facts;
use super::verdict::Named;
use crate::model::census::Holder;
use crate::model::ids::Moment;
use crate::model::wish::{Pile, Wish};

#[derive(Clone, Default)]
pub struct ObjectSearch {
    /// The verdicts that open once a census has told their holders, each with when it was reached.
    pub waiting: Vec<(Moment, Named)>,
    /// When the first and the last of the present run of censuses were wished for.
    asked: Option<(Moment, Moment)>,
    watch: Option<(Pile, Moment)>,
}

impl ObjectSearch {
    /// `None` unless watchpoints are wished for on this holder.
    pub fn watched_for(&self, now: Moment, holder: &Holder) -> Option<Duration> {
        self.watch
            .as_ref()
            .filter(|(pile, _)| pile.holder == *holder)
            .map(|&(_, since)| now - since)
    }

    /// A script is searched for as long as it `is_probed`. Any other process has a census only for a
    /// verdict that `wants` one.
    pub fn next(facts: &Facts<'_>, is_probed: bool, wants: bool) -> (Self, Vec<Wish>) {
        let (mut next, mut wishes) = (facts.search.clone(), Vec::new());
        let (now, history) = (facts.now, facts.history);
        let is_wanted =
            history.coverage.takes_census && (wants || (is_probed && facts.is_script()));
        let is_due = |(first, last): (Moment, Moment)| {
            let spacing = history.growth_span().mul_f64(CENSUS_SPACING_SPANS);
            let is_answered = history.censuses.last().is_some_and(|census| census.at >= last);
            is_answered && now - last >= spacing.max((last - first).mul_f64(CENSUS_SPACING_AGE))
        };
        if is_wanted && next.asked.is_none_or(is_due) {
            next.asked = Some((next.asked.map_or(now, |(first, _)| first), now));
            wishes.push(Wish::Census);
        } else if !is_wanted {
            next.asked.take_if(|&mut asked| is_due(asked));
        }

        let is_open = |it: &&HolderGrowth| {
            is_wanted && facts.can_watch(it) && !facts.leaks.explains_holder(it)
        };
        let is_watched = |it: &HolderGrowth| facts.search.watched_for(now, &it.holder).is_some();
        let mut open = facts.growing_holders().filter(is_open).peekable();
        let fastest = open.peek().and_then(|growth| pile(growth));
        if !open.any(is_watched) && (fastest.is_some() || next.watch.is_some()) {
            next.watch = fastest.clone().map(|pile| (pile, now));
            wishes.push(Wish::Watch(fastest));
        }
        (next, wishes)
    }
}

fn pile(growth: &HolderGrowth) -> Option<Pile> {
    Some(Pile {
        holder: growth.holder.clone(),
        type_name: growth.element.as_ref()?.0.clone(),
        container: growth.container.as_ref().map(|(container, _)| container.id),
    })
}
