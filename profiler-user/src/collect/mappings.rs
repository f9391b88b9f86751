//! The anonymous mappings that were seen made, and not seen released.

use std::collections::HashMap;
use std::ops::Range;

use rangemap::RangeMap;

use super::holdings::{Extent, Reading};
use crate::host::memory::PageMap;
use crate::model::ids::{Moment, SiteId};
use crate::model::observation::{Holding, Source};

/// Page table entries that may be read for one process: up to about 5% of a CPU. Mappings past
/// that take turns.
const ENTRIES_PER_SECOND: f64 = 4e6;
/// The least and the most for one reading.
const ENTRY_LIMITS: (u64, u64) = (1 << 19, 1 << 24);
/// What the syscall for one mapping costs, in entries.
const ENTRIES_PER_CALL: u64 = 128;
/// They take about 300 bytes each.
const MAX_MAPPINGS: usize = 32_768;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Origin {
    site: Option<SiteId>,
    /// False for one that `mremap` made from a mapping older than the probes, which may be a file's.
    anonymous: bool,
    /// Keeps neighbours from one site from being merged, and counted as one.
    serial: u64,
}

#[derive(Default)]
pub struct Mappings {
    /// Those that there was no room for. With any, the rest are no evidence.
    pub dropped: u64,
    ranges: RangeMap<u64, Origin>,
    used: HashMap<Range<u64>, u64>,
    made: u64,
    read_at: Moment,
    /// The address at which the next turn of measuring begins.
    turn: u64,
}

impl Mappings {
    /// Replaces whatever was there, as `MAP_FIXED` does.
    pub fn map(&mut self, range: Range<u64>, site: Option<SiteId>) {
        self.insert(range, site, true);
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.ranges.remove(range);
            self.make_room();
        }
    }

    /// The mapping becomes that of the site that moved it, or if that is unknown, stays its maker's.
    pub fn remap(&mut self, from: Range<u64>, to: Range<u64>, site: Option<SiteId>) {
        let old = self.ranges.get(&from.start).copied();
        self.unmap(from);
        self.insert(
            to,
            site.or(old.and_then(|old| old.site)),
            old.is_some_and(|old| old.anonymous),
        );
    }

    fn insert(&mut self, range: Range<u64>, site: Option<SiteId>, anonymous: bool) {
        if !range.is_empty() {
            self.made += 1;
            self.used.remove(&range);
            self.ranges.insert(range, Origin { site, anonymous, serial: self.made });
            self.make_room();
        }
    }

    /// Merges neighbours from one site, as the kernel does. If that is not enough, forgets all.
    fn make_room(&mut self) {
        if self.ranges.len() <= MAX_MAPPINGS {
            return;
        }
        let all = std::mem::take(&mut self.ranges).into_iter();
        self.ranges = all.map(|(range, origin)| (range, Origin { serial: 0, ..origin })).collect();
        if self.ranges.len() > MAX_MAPPINGS / 2 {
            self.dropped += std::mem::take(&mut self.ranges).len() as u64;
        }
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.ranges.iter().filter_map(|(_, origin)| origin.site)
    }

    /// Adds all to a reading. Those never measured come first, and the others take turns.
    pub fn read(&mut self, reading: &mut Reading) {
        let elapsed = reading.at - std::mem::replace(&mut self.read_at, reading.at);
        let allowed = (elapsed.as_secs_f64() * ENTRIES_PER_SECOND) as u64;
        let mut allowed = allowed.clamp(ENTRY_LIMITS.0, ENTRY_LIMITS.1);

        let known = std::mem::take(&mut self.used);
        let mut all: Vec<_> = self.ranges.iter().map(|it| (it, known.get(it.0).copied())).collect();
        all.sort_by_key(|((range, _), used)| (used.is_some(), range.start < self.turn));
        for ((range, origin), used) in all {
            self.used.extend(used.map(|used| (range.clone(), used)));
            let size = (range.end - range.start) as f64;
            let extent = Extent {
                source: Source::Mmap,
                site: origin.site,
                range: range.clone(),
                is_anonymous: origin.anonymous,
                holding: Holding::new(1.0, size, used.unwrap_or(0) as f64),
                is_sample: false,
            };
            if allowed > 0 {
                allowed = allowed.saturating_sub(PageMap::entries_for(range) + ENTRIES_PER_CALL);
                self.turn = if used.is_some() { range.end } else { self.turn };
                reading.extents.push(extent);
            } else {
                reading.is_partial |= used.is_none();
                reading.add_extent(extent);
            }
        }
    }

    /// Keeps what a reading has measured, for those in which it is not their turn.
    pub fn remember(&mut self, reading: &Reading) {
        let measured = reading.extents.iter().filter(|extent| extent.source == Source::Mmap);
        self.used.extend(measured.map(|extent| (extent.range.clone(), extent.holding.used as u64)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::holdings::tests::holdings;

    /// With half of each range that it measures in use.
    fn read(mappings: &mut Mappings, second: u64) -> Reading {
        let mut reading = Reading::new(Moment(second * 1_000_000_000), []);
        mappings.read(&mut reading);
        reading.extents.iter_mut().for_each(|it| it.holding.used = it.holding.size / 2.0);
        mappings.remember(&reading);
        reading
    }

    #[test]
    fn unmaps_overlaps_and_moves_leave_each_site_what_it_still_has() {
        let [a, b, c] = [1, 2, 3].map(|site| Some(SiteId(site)));
        let mut mappings = Mappings::default();
        mappings.map(0..100, a);
        mappings.unmap(40..50);
        mappings.map(90..120, b);
        mappings.map(200..210, b);
        mappings.remap(200..210, 300..350, c);
        mappings.unmap(7..7);

        let holdings = holdings(read(&mut mappings, 1));
        assert_eq!(holdings[&a], Holding::new(2.0, 80.0, 40.0));
        assert_eq!(holdings[&b], Holding::new(1.0, 30.0, 15.0));
        assert_eq!(holdings[&c], Holding::new(1.0, 50.0, 25.0));
    }

    #[test]
    fn too_many_mappings_are_merged_if_they_touch_and_else_dropped_and_counted() {
        let count = 3 * MAX_MAPPINGS as u64;
        let [mut touching, mut apart] = [10, 20].map(|step| {
            let mut mappings = Mappings::default();
            (0..count).for_each(|at| mappings.map(at * step..at * step + 10, Some(SiteId(1))));
            assert!(mappings.ranges.len() <= MAX_MAPPINGS);
            mappings
        });
        let size =
            |mappings: &mut Mappings| holdings(read(mappings, 1))[&Some(SiteId(1))].size as u64;
        assert_eq!((size(&mut touching), touching.dropped), (10 * count, 0));
        assert_eq!(size(&mut apart) / 10 + apart.dropped, count);
    }

    #[test]
    fn vast_mappings_take_turns_and_a_reading_is_partial_until_each_has_had_one() {
        let mut mappings = Mappings::default();
        (0..40).for_each(|index| mappings.map(index << 33..(index + 1) << 33, None));
        let readings: Vec<_> = (1..=6).map(|second| read(&mut mappings, second)).collect();
        assert!(readings.iter().all(|reading| reading.extents.len() == 16));
        let partial: Vec<_> = readings.iter().map(|reading| reading.is_partial).collect();
        assert_eq!(partial, [true, true, false, false, false, false]);
        let later = readings[3..].iter().flat_map(|it| &it.extents).map(|it| it.range.start);
        assert_eq!(later.collect::<std::collections::HashSet<_>>().len(), 40);
        assert_eq!(holdings(read(&mut mappings, 7))[&None].used, (20u64 << 33) as f64);
    }
}
