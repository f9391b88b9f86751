//! Infers leaks from heap probes that are on only for moments.
//!
//! Nothing is known of a block between bursts. One that outlives its burst counts as kept until its
//! content changes, or a later burst sees it freed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Facts;
use crate::detect::history::History;
use crate::detect::parameters::{
    BURST_RATE_MATCH, CONFIDENCE_BURSTS, CONFIDENCE_FEW_SURVIVORS, LEAST_BURST_SHARE,
    LEAST_SURVIVING_SHARE, LEAST_SURVIVORS, MAIN_SHARE, MANY_SURVIVORS, MAX_RECYCLED_SHARE,
    MAX_SLOWDOWN, MOSTLY_FREED_SLOWDOWN, QUEUE_SLOWDOWN, TRUE_COST_FACTOR, UNIFORM_SHARE,
    proof_age,
};
use crate::detect::verdict::{Named, Verdicts};
use crate::event::LeakKind;
use crate::model::frame::Purpose;
use crate::model::ids::{CulpritId, SiteId};
use crate::model::observation::{Burst, Holding};

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    let history = facts.history;
    let growth =
        history.sizes.present_growth().filter(|_| history.watched_heap(facts.now).is_none());
    let Some((growth, probing)) = growth.zip(Probing::old_enough(history)) else { return };
    let growth = growth - facts.leaks.explained(Some(LeakKind::Mapping)) - verdicts.explained();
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
        case.survivors >= LEAST_SURVIVORS
            && case.is_not_recycled(history, slowdown)
            && (mostly_survives || fits(case.kept.used, slowdown.min(MOSTLY_FREED_SLOWDOWN)))
            && !(case.is_uniform() && case.exceeds(net_blocks))
    });
    let all_kept = |cases: &BTreeMap<_, Case>| cases.values().map(|it| &it.kept).sum::<Holding>();
    let is_vouched_for = all_kept(&cases).count <= net_blocks * BURST_RATE_MATCH
        || !cases.values().any(Case::is_uniform);
    if !is_vouched_for || !fits(all_kept(&cases).used, slowdown) {
        cases.retain(|_, case| fits(case.kept.used, slowdown));
        if cases.len() > 1 {
            return;
        }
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
            let named = Named::heap(culprit, site, explains * kept.size / kept.used, confidence);
            let blocks_per_sec = explains * kept.count / kept.used;
            verdicts.named.push(Named { explains, blocks_per_sec, ..named });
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
    net_blocks: f64,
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
        (!old.is_empty()).then(|| Self {
            bursts: old.len(),
            seconds,
            slowdown: seconds / (running - TRUE_COST_FACTOR * cost).max(running / MAX_SLOWDOWN),
            net_blocks: old.iter().map(|burst| burst.net_blocks as f64).sum(),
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
    /// that they were watched, in sum. So there must have been time for that, and next to no frees.
    fn is_not_recycled(&self, history: &History, slowdown: f64) -> bool {
        // Where content cannot tell, allow for a queue that turns over as slowly as the work goes.
        let slowdown = if self.is_uniform() { slowdown.clamp(1.0, QUEUE_SLOWDOWN) } else { 1.0 };
        let records = || self.sites.keys().filter_map(|site| history.bursts.recycling.get(site));
        let expected = records().map(|it| it.watched_block_seconds).sum::<f64>()
            / (proof_age(history.window()).as_secs_f64() * slowdown);
        expected >= 1.0
            && records().map(|it| it.seen_freed).sum::<f64>() <= MAX_RECYCLED_SHARE * expected
    }
}
