//! One reading of what each site holds. Its pages are counted apart, since that can be slow.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::host::memory::PageMap;
use crate::model::ids::{Moment, Pid, SiteId};
use crate::model::observation::{Gap, Holding, Observation, Source};

pub struct Reading {
    pub at: Moment,
    /// Ranges whose resident pages are to be counted.
    pub extents: Vec<Extent>,
    /// Whether some mapping has never been measured, and cannot be this time.
    pub is_partial: bool,
    sums: BTreeMap<Source, BTreeMap<Option<SiteId>, Holding>>,
}

/// A mapping or a large block.
pub struct Extent {
    pub source: Source,
    pub site: Option<SiteId>,
    pub range: Range<u64>,
    /// False for a mapping that may be a file's.
    pub is_anonymous: bool,
    /// Its `used` is the best guess until it is measured.
    pub holding: Holding,
    /// Whether it only tells which share of that guess is touched, for many blocks like it.
    pub is_sample: bool,
}

impl Reading {
    pub fn new(at: Moment, sources: impl IntoIterator<Item = Source>) -> Self {
        let sums = sources.into_iter().map(|source| (source, BTreeMap::new())).collect();
        Self { at, extents: Vec::new(), is_partial: false, sums }
    }

    pub fn add(&mut self, source: Source, site: Option<SiteId>, holding: Holding) {
        *self.sums.entry(source).or_default().entry(site).or_default() += holding;
    }

    /// Adds one without measuring it.
    pub fn add_extent(&mut self, extent: Extent) {
        if extent.is_anonymous || extent.holding.used > 0.0 {
            self.add(extent.source, extent.site, extent.holding);
        }
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        let summed = self.sums.values().flat_map(BTreeMap::keys).copied();
        summed.chain(self.extents.iter().map(|extent| extent.site)).flatten()
    }

    /// Walks the process's page tables, which can wait for its locks.
    pub fn measure(&mut self, thread: Pid) {
        let Ok(pages) = PageMap::open(thread) else { return };
        for Extent { range, is_anonymous, holding, is_sample, .. } in &mut self.extents {
            holding.used = match pages.used_bytes(range, *is_anonymous) {
                Ok(bytes) if *is_sample => {
                    holding.used * (bytes as f64 / (range.end - range.start) as f64).min(1.0)
                }
                Ok(bytes) => bytes as f64 * holding.count,
                Err(_) => holding.used,
            };
        }
    }

    pub fn into_observations(mut self) -> Vec<Observation> {
        std::mem::take(&mut self.extents).into_iter().for_each(|extent| self.add_extent(extent));
        let holdings = self.sums.into_iter().map(|(source, sums)| Observation::Holdings {
            at: self.at,
            source,
            sites: sums.into_iter().map(|(site, holding)| (site, holding.rounded())).collect(),
        });
        // Mappings that are measured one after another would seem to grow.
        self.is_partial
            .then_some(Observation::Gap(Gap::Mappings))
            .into_iter()
            .chain(holdings)
            .collect()
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn holdings(reading: Reading) -> BTreeMap<Option<SiteId>, Holding> {
        let sites = |observation| match observation {
            Observation::Holdings { sites, .. } => sites,
            _ => Vec::new(),
        };
        reading.into_observations().into_iter().flat_map(sites).collect()
    }
}
