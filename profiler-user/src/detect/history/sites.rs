//! What each site has held over the window.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::detect::archive::{Archive, Merge};
use crate::detect::curve::Curve;
use crate::detect::parameters::LEAST_ARCHIVED_BYTES;
use crate::detect::timeline::Timeline;
use crate::model::ids::{Moment, SiteId};
use crate::model::observation::{Holding, Source};

/// `None` holds the memory whose stack is unknown.
type Holdings = BTreeMap<Option<SiteId>, Holding>;

/// The least that each of the larger sites held over a stretch of time, in order of site.
struct Floors(Vec<(SiteId, Holding)>);

impl Floors {
    fn of(&self, site: SiteId) -> Option<&Holding> {
        self.0.binary_search_by_key(&site, |&(site, _)| site).ok().map(|index| &self.0[index].1)
    }
}

impl Merge for Floors {
    fn merge(&mut self, later: Self) {
        self.0.retain_mut(|(site, held)| {
            let Some(later) = later.of(*site) else { return false };
            *held = if later.used < held.used {
                Holding { expired: held.expired, ..*later }
            } else {
                *held
            };
            true
        });
    }
}

/// For one source.
#[derive(Default)]
pub struct SiteHistory {
    timeline: Timeline<Holdings>,
    archive: Archive<Floors>,
    /// Its first reading. Nothing is known of what was made before that.
    pub since: Option<Moment>,
}

/// One `site` event's figures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RankedSite {
    pub site: Option<SiteId>,
    pub holding: Holding,
    pub growth: Option<f64>,
}

impl SiteHistory {
    pub fn push(&mut self, at: Moment, sites: &[(Option<SiteId>, Holding)], window: Duration) {
        self.since.get_or_insert(at);
        let holdings: Holdings = sites.iter().copied().collect();
        let large = holdings.iter().filter(|(_, held)| held.size >= LEAST_ARCHIVED_BYTES);
        let large = large.filter_map(|(&site, &held)| Some((site?, held)));
        self.archive.push(at, Floors(large.collect()), window);
        self.timeline.push(at, holdings, window);
    }

    /// The same as `curve_of`, from its first reading or a week ago.
    pub fn floors_of(&self, sites: &[SiteId], value: impl Fn(&Holding) -> f64) -> Curve {
        self.archive.curve(|floors| value(&sites.iter().filter_map(|&site| floors.of(site)).sum()))
    }

    pub fn curve_of(&self, sites: &[SiteId], value: impl Fn(&Holding) -> f64) -> Curve {
        self.timeline
            .curve(|all| value(&sites.iter().filter_map(|&site| all.get(&Some(site))).sum()))
    }

    pub fn total(&self, value: impl Fn(&Holding) -> f64) -> Curve {
        self.timeline.curve(|all| value(&all.values().sum()))
    }

    /// `None` before its first reading.
    pub fn latest_total(&self) -> Option<Holding> {
        self.timeline.last().map(|all| all.values().sum())
    }

    /// What a site holds now.
    pub fn latest(&self, site: SiteId) -> Holding {
        self.timeline.last().and_then(|all| all.get(&Some(site))).copied().unwrap_or_default()
    }

    /// Those that hold something now.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.timeline.last().into_iter().flat_map(BTreeMap::keys).flatten().copied()
    }

    pub fn largest(&self, sites: &[SiteId]) -> Option<SiteId> {
        sites.iter().copied().max_by_key(|&site| (self.latest(site).size as u64, site))
    }

    /// The `top` largest sites, and then the sum of all else if there is any.
    pub fn ranked(
        &self,
        source: Source,
        top: usize,
        is_hidden: impl Fn(SiteId) -> bool,
    ) -> Vec<RankedSite> {
        let Some(latest) = self.timeline.last() else { return Vec::new() };
        let mut sites: Vec<SiteId> = self.sites().filter(|&site| !is_hidden(site)).collect();
        let key = |site: SiteId| {
            (latest[&Some(site)].live(source) as u64, latest[&Some(site)].size as u64)
        };
        sites.sort_by_key(|&site| (std::cmp::Reverse(key(site)), site));
        sites.truncate(top);

        let rank = |&site: &SiteId| {
            let growth = self.curve_of(&[site], |holding| holding.live(source)).slope();
            RankedSite { site: Some(site), holding: latest[&Some(site)], growth }
        };
        let mut ranked: Vec<RankedSite> = sites.iter().map(rank).collect();
        if latest.len() > sites.len() {
            let rest = |all: &Holdings| {
                all.iter()
                    .filter(|(site, _)| site.is_none_or(|site| !sites.contains(&site)))
                    .map(|it| it.1)
                    .sum::<Holding>()
            };
            let growth = self.timeline.curve(|all| rest(all).live(source)).slope();
            ranked.push(RankedSite { site: None, holding: rest(latest), growth });
        }
        ranked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_past_the_top_or_has_no_stack_is_summed_and_not_lost() {
        let holding = |size| Holding::new(1.0, size, size);
        let mut history = SiteHistory::default();
        for second in 0..3u32 {
            let growing = holding(100.0 * f64::from(second));
            let all = [
                (Some(SiteId(1)), holding(50.0)),
                (Some(SiteId(2)), growing),
                (None, holding(7.0)),
            ];
            history.push(Moment(u64::from(second) * 1_000_000_000), &all, Duration::from_secs(10));
        }
        let ranked = history.ranked(Source::Malloc, 1, |_| false);
        let figures: Vec<_> =
            ranked.iter().map(|it| (it.site, it.holding.size, it.growth)).collect();
        assert_eq!(figures, [(Some(SiteId(2)), 200.0, Some(100.0)), (None, 57.0, Some(0.0))]);
    }
}
