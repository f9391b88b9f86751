//! Joins the kernel's live blocks to their stacks, and scales the samples up.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::holdings::{Extent, Reading};
use crate::model::ids::{Address, Moment, SiteId};
use crate::model::observation::{Holding, Source};
use crate::model::reading::Block;
use crate::model::traffic::RouteId;

/// The largest few blocks are measured page by page. A buffer that doubles when it is full grows
/// in rare steps, and only its touched pages show the steady leak behind them.
const MEASURED_BLOCKS: usize = 32;
const MEASURED_FROM_BYTES: u64 = 128 << 10;
/// Smaller buffers may be mostly untouched too, as zlib's are. A few of each site's speak for the rest.
const BUFFER_BYTES: u64 = 32 << 10;
const MEASURED_BUFFERS_EACH: usize = 16;
const MEASURED_BUFFER_SITES: usize = 16;

/// What a sampled block stands for: itself, over its chance of being sampled.
pub fn estimate(block: &Block, footprint: fn(u64) -> u64) -> Holding {
    let size = block.size as f64;
    let exact = block.sample_bytes <= 1 || block.size == 0;
    let count = if exact { 1.0 } else { -1.0 / (-size / block.sample_bytes as f64).exp_m1() };
    Holding::new(count, size * count, footprint(block.size) as f64 * count)
}

#[derive(Default)]
pub struct BlockSites {
    /// Each with the bytes that it stands for, once a reading has seen it old.
    origins: HashMap<(Address, Moment), (Origin, f64)>,
    /// For each site, the bytes of its blocks that were freed when old.
    expired: HashMap<SiteId, f64>,
    by_route: HashMap<Origin, f64>,
}

/// The stack that made a block, and the route of the request that it was made in.
pub type Origin = (Option<SiteId>, Option<RouteId>);

impl BlockSites {
    pub fn note(&mut self, address: Address, born: Moment, site: Option<SiteId>) {
        self.origins.insert((address, born), ((site, None), 0.0));
    }

    pub fn claim(&mut self, address: Address, born: Moment, route: RouteId) {
        self.origins.entry((address, born)).and_modify(|(origin, _)| origin.1 = Some(route));
    }

    pub fn site_of(&self, block: &Block) -> Option<SiteId> {
        self.origins.get(&(block.address, block.born))?.0.0
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.origins.values().filter_map(|(origin, _)| origin.0)
    }

    /// The live bytes when they were last summed.
    pub fn by_route(&self) -> &HashMap<Origin, f64> {
        &self.by_route
    }

    /// Adds `live` to a reading, and forgets the blocks that were gone when that began.
    /// One that was last seen live at `old_age` or more has expired.
    pub fn read(
        &mut self,
        live: &[Block],
        footprint: fn(u64) -> u64,
        old_age: Duration,
        reading: &mut Reading,
    ) {
        let mut large: Vec<&Block> =
            live.iter().filter(|block| block.size >= MEASURED_FROM_BYTES).collect();
        large.sort_by_key(|block| (std::cmp::Reverse(block.size), block.born));
        large.truncate(MEASURED_BLOCKS);

        self.by_route.clear();
        let mut buffers = Buffers::new();
        let mut kept: HashMap<_, _> =
            self.origins.extract_if(|&(_, born), _| born >= reading.at).collect();
        for block in live {
            let key = (block.address, block.born);
            let origin =
                self.origins.remove(&key).or(kept.get(&key).copied()).map(|(origin, _)| origin);
            let holding = estimate(block, footprint);
            let old_bytes = if reading.at - block.born >= old_age { holding.size } else { 0.0 };
            kept.extend(origin.map(|origin| (key, (origin, old_bytes))));
            let origin = origin.unwrap_or_default();
            *self.by_route.entry(origin).or_default() += holding.size;
            let (source, site) = (Source::Malloc, origin.0);
            if block.size >= MEASURED_FROM_BYTES && large.contains(&block) {
                reading.extents.push(extent(block, site, holding));
            } else if block.size >= BUFFER_BYTES {
                let (sum, blocks) = buffers.entry(site).or_default();
                *sum += holding;
                blocks.push(block);
            } else {
                reading.add(source, site, holding);
            }
        }
        add_buffers(buffers, reading);
        for ((site, _), old_bytes) in std::mem::replace(&mut self.origins, kept).into_values() {
            if let Some(site) = site.filter(|_| old_bytes > 0.0) {
                *self.expired.entry(site).or_default() += old_bytes;
            }
        }
        let holders: HashSet<SiteId> = self.sites().collect();
        self.expired.retain(|site, _| holders.contains(site));
        for (&site, &expired) in &self.expired {
            reading.add(Source::Malloc, Some(site), Holding { expired, ..Holding::default() });
        }
    }
}

/// By site, what its buffers add up to.
type Buffers<'a> = BTreeMap<Option<SiteId>, (Holding, Vec<&'a Block>)>;

fn extent(block: &Block, site: Option<SiteId>, holding: Holding) -> Extent {
    let range = block.address.0..block.address.0.saturating_add(block.size);
    Extent { source: Source::Malloc, site, range, is_anonymous: true, holding, is_sample: false }
}

fn add_buffers(buffers: Buffers<'_>, reading: &mut Reading) {
    let mut sites = Vec::from_iter(buffers);
    sites.sort_by(|(_, (left, _)), (_, (right, _))| right.size.total_cmp(&left.size));
    for (rank, (site, (sum, mut blocks))) in sites.into_iter().enumerate() {
        // The same ones are chosen in each reading, and a new one as often as any.
        blocks.sort_by_key(|block| FxBuildHasher.hash_one(block.born));
        blocks.truncate(if rank < MEASURED_BUFFER_SITES { MEASURED_BUFFERS_EACH } else { 0 });
        let each = Holding::new(0.0, 0.0, sum.used / blocks.len() as f64);
        reading.add(
            Source::Malloc,
            site,
            if blocks.is_empty() { sum } else { Holding { used: 0.0, ..sum } },
        );
        reading.extents.extend(
            blocks.into_iter().map(|it| Extent { is_sample: true, ..extent(it, site, each) }),
        );
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::ids::{Image, ProcessId};

    pub fn block(address: u64, size: u64, born: Moment, sample_bytes: u64) -> Block {
        Block {
            process: ProcessId(1),
            image: Image(0),
            address: Address(address),
            size,
            born,
            sample_bytes,
        }
    }

    #[test]
    fn sampling_by_bytes_is_unbiased_for_small_and_large_blocks_alike() {
        let mut random = fastrand::Rng::with_seed(3);
        for size in [24, 1000, 8192, 100_000] {
            let blocks = 100_000_000 / size;
            let (mut until_sample, mut total) = (0, 0.0);
            for _ in 0..blocks {
                if size >= until_sample {
                    total += estimate(&block(0, size, Moment(0), 8192), |size| size).size;
                    until_sample = profiler_common::sample_gap(random.u32(..), 8192);
                } else {
                    until_sample -= size;
                }
            }
            assert!((total / (blocks * size) as f64 - 1.0).abs() < 0.03, "{size}: {total}");
        }
    }

    #[test]
    fn a_block_at_a_reused_address_does_not_inherit_the_old_stack() {
        let mut sites = BlockSites::default();
        sites.note(Address(16), Moment(1), Some(SiteId(7)));
        let mut reading = Reading::new(Moment(3), []);
        sites.read(&[block(16, 10, Moment(2), 1)], |size| size, Duration::ZERO, &mut reading);
        let holdings = crate::collect::holdings::tests::holdings(reading);
        assert_eq!(holdings, [(None, Holding::new(1.0, 10.0, 10.0))].into());
        assert_eq!(sites.sites().count(), 0);
    }

    #[test]
    fn buffers_count_by_the_share_of_them_that_is_touched() {
        const BYTES: u64 = 64 << 10;
        let mut mapping = memmap2::MmapMut::map_anon(100 * BYTES as usize).unwrap();
        mapping.advise(memmap2::Advice::NoHugePage).unwrap();
        mapping.chunks_mut(BYTES as usize).for_each(|buffer| buffer[..BYTES as usize / 4].fill(1));
        let at = |index| block(mapping.as_ptr() as u64 + index * BYTES, BYTES, Moment(index), 1);
        let (blocks, mut reading) =
            (Vec::from_iter((0..100).map(at)), Reading::new(Moment(100), []));
        BlockSites::default().read(&blocks, |size| size, Duration::ZERO, &mut reading);
        reading.measure(crate::model::ids::Pid(std::process::id()));
        let (held, all) =
            (crate::collect::holdings::tests::holdings(reading), 100.0 * BYTES as f64);
        assert_eq!(held[&None], Holding::new(100.0, all, all / 4.0));
    }

    #[test]
    fn only_a_block_that_was_seen_old_has_expired_when_it_is_gone() {
        let (mut sites, site) = (BlockSites::default(), Some(SiteId(7)));
        let blocks =
            [(16, 1), (32, 1), (48, 8)].map(|(address, born)| block(address, 10, Moment(born), 1));
        blocks.iter().for_each(|it| sites.note(it.address, it.born, site));
        let expired = [(10, &blocks[..]), (20, &blocks[..1])].map(|(now, live)| {
            let mut reading = Reading::new(Moment(now), []);
            sites.read(live, |size| size, Duration::from_nanos(5), &mut reading);
            crate::collect::holdings::tests::holdings(reading)[&site].expired
        });
        assert_eq!(expired, [0.0, 10.0]);
    }
}
