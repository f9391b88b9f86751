//! What censuses and watchpoints say: who holds a line's blocks, and which lines feed a holder.

use std::collections::BTreeMap;

use super::Facts;
use crate::detect::history::HolderGrowth;
use crate::detect::parameters::{LEAST_ADDITIONS, LEAST_EXPIRED_SHARE, MAIN_SHARE};
use crate::detect::verdict::Held;
use crate::model::census::{HeldBlocks, Holder};
use crate::model::ids::{CulpritId, SiteId};

/// The samples of one culprit.
#[derive(Clone, Default)]
pub struct Line {
    /// The objects that the holder has, or the entries added.
    pub count: u64,
    /// The objects that it made, kept or not.
    made: u64,
    sites: BTreeMap<SiteId, u64>,
    routes: BTreeMap<Option<String>, u64>,
}

impl Line {
    fn add(&mut self, site: SiteId, route: &Option<String>, count: u64) {
        self.count += count;
        *self.sites.entry(site).or_default() += count;
        *self.routes.entry(route.clone()).or_default() += count;
    }

    pub fn site(&self) -> Option<SiteId> {
        self.sites.iter().max_by_key(|&(_, count)| count).map(|(&site, _)| site)
    }

    pub fn route(&self) -> Option<String> {
        let is_main = |&(_, &count): &(_, &u64)| count as f64 > self.count as f64 * MAIN_SHARE;
        self.routes.iter().find(is_main)?.0.clone()
    }
}

/// The line that made most of a holder's sampled objects. One whose objects mostly died is passed
/// over, since any that seem kept may be later tenants of their slots.
pub fn maker(facts: &Facts<'_>, holder: &Holder) -> Option<Line> {
    let (watched, makers) = facts.history.censuses.last()?.makers.as_ref()?;
    let mut lines = BTreeMap::<CulpritId, Line>::new();
    for maker in makers.iter().filter(|_| watched == holder) {
        let line = lines.entry(facts.history.blame(maker.site)?.culprit).or_default();
        line.add(maker.site, &maker.route, maker.kept);
        line.made += maker.made;
    }
    let lasting = lines.into_values().filter(|it| it.count as f64 >= it.made as f64 * MAIN_SHARE);
    lasting.max_by_key(|line| line.count)
}

/// The line that adds most to a holder's container, unless the removals may all be its entries.
pub fn keeper(facts: &Facts<'_>, growth: &HolderGrowth) -> Option<Line> {
    let (container, _) = growth.container.as_ref()?;
    let additions =
        facts.history.censuses.additions.as_ref().filter(|it| it.container == container.id)?;
    let mut lines = BTreeMap::<CulpritId, Line>::new();
    for (site, route, entries) in &additions.added {
        lines.entry(facts.history.blame(*site)?.culprit).or_default().add(*site, route, *entries);
    }
    let (all, removed) =
        (lines.values().map(|it| it.count as f64).sum::<f64>(), additions.removed as f64);
    lines.into_values().max_by_key(|line| line.count).filter(|line| {
        let (own, net) = (line.count as f64, all - removed);
        net >= LEAST_ADDITIONS && (removed <= own * MAIN_SHARE || all - own < net * MAIN_SHARE)
    })
}

/// Whether a holder's container loses entries too, as a cache does.
pub fn evicts(facts: &Facts<'_>, growth: &HolderGrowth) -> bool {
    let own = growth.container.as_ref().map(|(container, _)| container.id);
    facts.history.censuses.additions.as_ref().filter(|it| Some(it.container) == own).is_some_and(
        |it| {
            let added: u64 = it.added.iter().map(|&(.., entries)| entries).sum();
            it.removed as f64 > added as f64 * LEAST_EXPIRED_SHARE
        },
    )
}

pub fn held(facts: &Facts<'_>, growth: &HolderGrowth) -> Held {
    Held {
        holder: growth.holder.clone(),
        type_name: growth.element.as_ref().map(|(name, _)| name.clone()),
        container: growth.container.clone(),
        kept_at: keeper(facts, growth).and_then(|line| line.site()),
    }
}

/// A culprit's old blocks in the last census, each with its holder.
pub fn blocks<'a>(facts: &Facts<'a>, culprit: CulpritId) -> Vec<(&'a Holder, &'a HeldBlocks)> {
    let history = facts.history;
    let census = history.censuses.recent(facts.now, history.growth_span());
    let all = census.into_iter().flat_map(|census| &census.holdings);
    all.flat_map(|it| it.blocks.iter().map(|blocks| (&it.holder, blocks)))
        .filter(|(_, blocks)| history.blame(blocks.site).is_some_and(|it| it.culprit == culprit))
        .collect()
}

/// The one that has most of them, if any has.
pub fn holder_of_blocks(facts: &Facts<'_>, culprit: CulpritId) -> Option<Held> {
    fn main<K: Ord>(bytes: impl Iterator<Item = (K, f64)>) -> Option<K> {
        let mut sums = BTreeMap::<K, f64>::new();
        bytes.for_each(|(key, bytes)| *sums.entry(key).or_default() += bytes);
        let total: f64 = sums.values().sum();
        sums.into_iter().find(|&(_, bytes)| bytes > total * MAIN_SHARE).map(|(key, _)| key)
    }
    let blocks = blocks(facts, culprit);
    let holder = main(blocks.iter().map(|&(holder, it)| (holder, it.bytes)))?;
    let own = blocks.iter().filter(|(other, _)| *other == holder);
    let type_name = main(own.map(|(_, it)| (&it.type_name, it.bytes))).cloned().flatten();
    let growing = facts.history.censuses.growing(facts.now, facts.history.growth_span());
    Some(match growing.iter().find(|it| it.holder == *holder) {
        Some(growth) => held(facts, growth),
        None => Held { holder: holder.clone(), type_name, ..Held::default() },
    })
}
