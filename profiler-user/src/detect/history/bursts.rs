//! The blocks that have outlived bursts of heap probes, and what has become of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::detect::parameters::MAX_SURVIVORS;
use crate::model::ids::{BlockId, SiteId};
use crate::model::observation::{Burst, Survivor};

#[derive(Default)]
pub struct BurstHistory {
    pub bursts: Vec<Burst>,
    /// Each with the index of its burst. One that is known to be dead has no fingerprint.
    pub survivors: Vec<(usize, Survivor)>,
    pub recycling: BTreeMap<SiteId, Recycling>,
}

/// How often a site's survivors were seen freed while they still looked untouched. An allocator
/// can hand an address back to the same site, which then writes the same content.
#[derive(Clone, Copy, Default)]
pub struct Recycling {
    pub seen_freed: f64,
    pub watched_block_seconds: f64,
}

impl BurstHistory {
    pub fn is_empty(&self) -> bool {
        self.bursts.is_empty()
    }

    pub fn push(
        &mut self,
        burst: &Burst,
        born: &[Survivor],
        freed: &[BlockId],
        changed: &[BlockId],
    ) {
        let [freed, changed] = [freed, changed].map(BTreeSet::from_iter);
        let (index, seconds) =
            (self.bursts.len(), (burst.span.end - burst.span.start).as_secs_f64());
        for (born_in, survivor) in self.survivors.iter_mut().filter(|it| it.1.fingerprint.is_some())
        {
            let seen_freed = freed.contains(&survivor.block);
            // Any site has a few blocks in hand when a burst ends, and the next one sees them go.
            if *born_in + 1 < index {
                let recycling = self.recycling.entry(survivor.site).or_default();
                recycling.seen_freed += f64::from(u8::from(seen_freed));
                recycling.watched_block_seconds += seconds;
            }
            survivor.fingerprint.take_if(|_| seen_freed || changed.contains(&survivor.block));
        }
        self.survivors.reserve_exact(born.len());
        self.survivors.extend(born.iter().map(|&survivor| (index, survivor)));
        self.bursts.push(burst.clone());
    }

    /// Halves the survivors of the site that has most, until all fit. Returns the ones dropped.
    pub fn thin(&mut self) -> Vec<BlockId> {
        let mut dropped = Vec::new();
        while self.survivors.len() > MAX_SURVIVORS {
            let mut counts = BTreeMap::<SiteId, usize>::new();
            self.survivors.iter().for_each(|(_, it)| *counts.entry(it.site).or_default() += 1);
            let crowded =
                counts.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|it| it.0);
            let mut keep = true;
            self.survivors.retain_mut(|(_, survivor)| {
                if Some(survivor.site) != crowded {
                    return true;
                }
                (survivor.weight, keep) = (survivor.weight.times(2.0), !keep);
                dropped.extend((!keep).then_some(survivor.block));
                keep
            });
        }
        dropped
    }
}
