//! Infers leaks from heap probes that are on only for moments.
//!
//! Nothing is known of a block between bursts. One that outlives its burst counts as kept until its
//! content changes, or a later burst sees it freed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Facts;
use crate::detect::attribution::{Role, roles};
use crate::detect::curve::Rate;
use crate::detect::history::{Growth, History, Recycling};
use crate::detect::parameters::{
    BURST_RATE_MATCH, CONFIDENCE_BURSTS, CONFIDENCE_FEW_SURVIVORS, LEAST_BURST_SHARE,
    LEAST_SURVIVING_SHARE, LEAST_SURVIVORS, MAIN_SHARE, MANY_SURVIVORS, MAX_COST_FACTOR,
    MAX_RECYCLED_SHARE, MAX_SLOWDOWN, MOSTLY_FREED_SLOWDOWN, NET_BLOCKS_ERROR, QUEUE_SLOWDOWN,
    SMALL_COUNT_MARGIN, TRUE_COST_FACTOR, UNIFORM_SHARE, proof_age,
};
use crate::detect::verdict::{Named, Verdicts};
use crate::event::{Evidence, LeakKind};
use crate::model::frame::Purpose;
use crate::model::ids::{CulpritId, SiteId};
use crate::model::observation::{Burst, Holding};

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let history = facts.history;
    let growth =
        history.sizes.present_growth().filter(|_| history.watched_heap(facts.now).is_none());
    let Some((Growth { bytes_per_sec, span }, probing)) = growth.zip(Probing::old_enough(history))
    else {
        return;
    };
    let growth =
        bytes_per_sec - facts.leaks.explained(Some(LeakKind::Mapping)) - verdicts.explained();
    let Probing { seconds, slowdown, net_blocks, .. } = probing;
    // A leak that follows the clock went on at full speed under the probes, and one that follows
    // the work was slowed with it. So a rate is known only between two bounds.
    let fits = |kept: f64, slowdown: f64| {
        let rate = kept / seconds;
        (rate / BURST_RATE_MATCH..=rate * slowdown * BURST_RATE_MATCH).contains(&growth)
    };

    let mut cases = cases(history, probing.bursts);
    cases.retain(|_, case| {
        let mostly_survives = case.survivors as f64 >= case.born as f64 * LEAST_SURVIVING_SHARE;
        case.survivors > 0
            && !case.is_recycled(history, slowdown)
            && (mostly_survives || fits(case.kept.used, slowdown.min(MOSTLY_FREED_SLOWDOWN)))
            && !(case.is_uniform() && case.exceeds(net_blocks))
    });
    // Each case must be needed by the bursts' own count of blocks, which the slowdown does not bend.
    // A match of rates is not enough: a busy line's freed blocks may lie untouched, and match by chance.
    let kept =
        |case: &Case| Rate { per_sec: case.kept.count, error: case.kept.count * case.error() };
    let total = Rate { per_sec: net_blocks, error: probing.net_error };
    let mut roles = roles(Some(total), &cases.values().map(kept).collect::<Vec<_>>()).into_iter();
    let least = if cases.len() > 1 { MANY_SURVIVORS } else { LEAST_SURVIVORS };
    cases.retain(|_, case| {
        roles.next() == Some(Role::Needed)
            && case.survivors >= least
            && case.expected_frees(history, slowdown) >= 1.0
    });
    let all_kept = |cases: &BTreeMap<_, Case>| cases.values().map(|it| &it.kept).sum::<Holding>();
    if !fits(all_kept(&cases).used, probing.most_slowdown) {
        return;
    }
    let total = all_kept(&cases).used;
    for (culprit, Case { sites, kept, survivors, .. }) in cases {
        let explains = growth * kept.used / total;
        let site = sites.into_iter().max_by_key(|&(site, count)| (count, site));
        if let Some((site, _)) = site.filter(|_| explains >= growth * LEAST_BURST_SHARE) {
            let confidence = if survivors >= MANY_SURVIVORS {
                CONFIDENCE_BURSTS
            } else {
                CONFIDENCE_FEW_SURVIVORS
            };
            let named =
                Named::heap(culprit, site, explains * kept.size / kept.used, span, confidence);
            let blocks_per_sec = explains * kept.count / kept.used;
            let evidence = vec![Evidence::SurvivesBursts, Evidence::NeededByCount];
            verdicts.named.push(Named { explains, blocks_per_sec, evidence, ..named });
        }
    }
}

/// The sum of the first few bursts.
#[derive(Clone, Copy)]
struct Probing {
    bursts: usize,
    seconds: f64,
    /// How many times slower the program ran under them.
    slowdown: f64,
    /// The same if they cost as much as they ever do. Only a line that the count needs gets this room.
    most_slowdown: f64,
    net_blocks: f64,
    /// Of that sum, by how it varies from burst to burst.
    net_error: f64,
}

impl Probing {
    /// Those whose survivors had reached the proof age when the last burst checked them.
    fn old_enough(history: &History) -> Option<Self> {
        let all = &history.bursts.bursts;
        let (checked, age) = (all.last()?.span.end, proof_age(history.window()));
        let old = &all[..all.partition_point(|burst| checked - burst.span.end >= age)];
        let sum =
            |of: fn(&Burst) -> Duration| old.iter().map(|it| of(it).as_secs_f64()).sum::<f64>();
        let (seconds, cost) = (sum(|it| it.span.end - it.span.start), sum(|it| it.cost));
        // On a crowded host the process ran for less than the time that passed.
        let running = sum(|it| (it.span.end - it.span.start).min(it.cpu.unwrap_or(Duration::MAX)));
        let net_blocks: f64 = old.iter().map(|burst| burst.net_blocks as f64).sum();
        let stray =
            |burst: &Burst| (burst.net_blocks as f64 - net_blocks / old.len() as f64).powi(2);
        let slowdown =
            |factor: f64| seconds / (running - factor * cost).max(running / MAX_SLOWDOWN);
        (!old.is_empty()).then(|| Self {
            bursts: old.len(),
            seconds,
            slowdown: slowdown(TRUE_COST_FACTOR),
            most_slowdown: slowdown(MAX_COST_FACTOR),
            net_blocks,
            net_error: old.iter().map(stray).sum::<f64>().sqrt().max(NET_BLOCKS_ERROR),
        })
    }
}

/// The blocks of one culprit that outlived their bursts.
#[derive(Default)]
struct Case {
    born: usize,
    /// Those of them that still seem to be live.
    survivors: usize,
    kept: Holding,
    /// How many survivors each site has, and each fingerprint.
    sites: BTreeMap<SiteId, usize>,
    fingerprints: BTreeMap<u64, usize>,
}

fn cases(history: &History, bursts: usize) -> BTreeMap<CulpritId, Case> {
    let mut cases = BTreeMap::<_, Case>::new();
    for (_, block) in history.bursts.survivors.iter().take_while(|(born_in, _)| *born_in < bursts) {
        let Some(blame) = history.blame(block.site).filter(|it| it.purpose != Purpose::Pool) else {
            continue;
        };
        let case = cases.entry(blame.culprit).or_default();
        case.born += 1;
        if let Some(fingerprint) = block.fingerprint {
            case.survivors += 1;
            case.kept += block.weight;
            *case.sites.entry(block.site).or_default() += 1;
            *case.fingerprints.entry(fingerprint).or_default() += 1;
        }
    }
    cases
}

impl Case {
    /// Of what it keeps, as a share. A count that is low by chance would understate its own error.
    fn error(&self) -> f64 {
        let survivors = self.survivors as f64;
        (survivors.sqrt() + SMALL_COUNT_MARGIN) / survivors
    }

    /// Whether a block that was freed, and made again by the same code, would look untouched.
    fn is_uniform(&self) -> bool {
        self.fingerprints
            .values()
            .any(|&alike| alike as f64 > self.survivors as f64 * UNIFORM_SHARE)
    }

    /// Blocks that are never freed add to the net flow. Where that is far below zero it says
    /// nothing: probes slow allocation, but not what expires by the clock.
    fn exceeds(&self, net_blocks: f64) -> bool {
        net_blocks > -self.kept.count * MAIN_SHARE
            && self.kept.count > net_blocks * BURST_RATE_MATCH
    }

    /// Blocks that are recycled within the proof age would be seen freed once for each proof age
    /// that they were watched, in sum.
    fn expected_frees(&self, history: &History, slowdown: f64) -> f64 {
        // Where content cannot tell, allow for a queue that turns over as slowly as the work goes.
        let slowdown = if self.is_uniform() { slowdown.clamp(1.0, QUEUE_SLOWDOWN) } else { 1.0 };
        let watched: f64 = self.recycling(history).map(|it| it.watched_block_seconds).sum();
        watched / (proof_age(history.window()).as_secs_f64() * slowdown)
    }

    fn is_recycled(&self, history: &History, slowdown: f64) -> bool {
        let seen_freed: f64 = self.recycling(history).map(|it| it.seen_freed).sum();
        seen_freed > MAX_RECYCLED_SHARE * self.expected_frees(history, slowdown)
    }

    fn recycling(&self, history: &History) -> impl Iterator<Item = Recycling> {
        self.sites.keys().filter_map(|site| history.bursts.recycling.get(site).copied())
    }
}
