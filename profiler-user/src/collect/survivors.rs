//! Watches the blocks that outlive a burst of heap probes, for signs that they were freed after all.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::blocks::{BlockSites, estimate};
use crate::host::memory::Contents;
use crate::model::ids::{Address, BlockId, Pid, SiteId};
use crate::model::observation::{Burst, Observation, Survivor};
use crate::model::reading::Block;
use crate::runtime::Allocator;

/// For each site and burst. More would not make its rate any surer.
const MAX_NEW_SURVIVORS: usize = 256;
/// An allocator keeps its free lists at the start of a block.
const FINGERPRINT_BYTES: usize = 64;

#[derive(Default)]
pub struct Survivors {
    watched: BTreeMap<BlockId, (Block, Survivor)>,
    last_id: u64,
    /// Random, so that a recorded fingerprint cannot be matched against guesses.
    key: RandomState,
}

/// The check at the end of one burst.
pub struct Check {
    burst: Burst,
    freed: Vec<BlockId>,
    /// Old survivors and new ones. `read` gives each its present fingerprint.
    blocks: Vec<(Block, Survivor)>,
    allocator: &'static Allocator,
    key: RandomState,
}

impl Survivors {
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.watched.values().map(|(_, survivor)| survivor.site)
    }

    pub fn unwatch(&mut self, blocks: &[BlockId]) {
        for block in blocks {
            self.watched.remove(block);
        }
    }

    /// `unfreed` has all the process's blocks that are still in the kernel's map.
    pub fn begin_check(
        &mut self,
        burst: Burst,
        unfreed: &[Block],
        sites: &BlockSites,
        allocator: &'static Allocator,
    ) -> Check {
        let still_there: HashSet<&Block> = unfreed.iter().collect();
        let freed = self.watched.extract_if(.., |_, (block, _)| !still_there.contains(block));
        let freed = freed.map(|(id, _)| id).collect();

        let mut fresh = BTreeMap::<SiteId, Vec<Block>>::new();
        for block in unfreed.iter().filter(|block| burst.span.contains(&block.born)) {
            sites
                .site_of(block)
                .into_iter()
                .for_each(|site| fresh.entry(site).or_default().push(*block));
        }
        let mut blocks: Vec<_> = self.watched.values().copied().collect();
        for (site, made) in fresh {
            let every = made.len().div_ceil(MAX_NEW_SURVIVORS);
            for block in made.into_iter().step_by(every) {
                self.last_id += 1;
                let weight = estimate(&block, allocator.footprint).times(every as f64).rounded();
                blocks.push((
                    block,
                    Survivor { block: BlockId(self.last_id), site, weight, fingerprint: None },
                ));
            }
        }
        Check { burst, freed, blocks, allocator, key: self.key.clone() }
    }

    /// Also returns the blocks that are no longer worth a place in the kernel's map.
    pub fn end_check(
        &mut self,
        Check { burst, freed, blocks, .. }: Check,
    ) -> (Observation, Vec<Block>) {
        let (mut born, mut changed, mut dead) = (Vec::new(), Vec::new(), Vec::new());
        for (block, survivor) in blocks {
            if burst.span.contains(&block.born) {
                born.push(survivor);
                match survivor.fingerprint {
                    Some(_) => drop(self.watched.insert(survivor.block, (block, survivor))),
                    None => dead.push(block),
                }
            } else if self.watched.get(&survivor.block) != Some(&(block, survivor)) {
                self.watched.remove(&survivor.block);
                changed.push(survivor.block);
                dead.push(block);
            }
        }
        (Observation::BurstEnded { burst, born, freed, changed }, dead)
    }
}

impl Check {
    pub fn blocks(&self) -> HashSet<Block> {
        self.blocks.iter().map(|&(block, _)| block).collect()
    }

    /// Reads the process's memory, which can wait for its locks or for swap.
    pub fn read(&mut self, thread: Pid) {
        let contents = Contents::open(thread).ok();
        for (block, survivor) in &mut self.blocks {
            let start = contents.as_ref().and_then(|it| first_bytes(it, block, self.allocator));
            survivor.fingerprint = start.map(|bytes| self.key.hash_one(bytes));
        }
    }
}

/// With the block's header, if it has one.
fn first_bytes(contents: &Contents, block: &Block, allocator: &Allocator) -> Option<Vec<u8>> {
    let header = if allocator.has_size_header { size_of::<u64>() } else { 0 };
    let mut bytes = vec![0; header + FINGERPRINT_BYTES.min(block.size as usize)];
    contents.read(Address(block.address.0.checked_sub(header as u64)?), &mut bytes).ok()?;
    if allocator.has_size_header {
        // This bit says whether the neighbour is in use.
        bytes[0] &= !1;
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::collect::blocks::tests::block;
    use crate::model::ids::Moment;

    #[test]
    fn a_later_burst_tells_the_freed_and_the_changed_from_the_kept() {
        let mut memory = vec![[7u64; 16]; 4];
        let blocks = [1, 2, 3].map(|at| block(memory[at].as_ptr() as u64, 64, Moment(5), 1));
        let (mut survivors, mut sites) = (Survivors::default(), BlockSites::default());
        blocks.iter().for_each(|it| sites.note(it.address, it.born, Some(SiteId(1))));
        let mut check = |span, unfreed: &[Block]| {
            let burst = Burst { span, cost: Duration::ZERO, cpu: None, net_blocks: 0 };
            let mut check =
                survivors.begin_check(burst, unfreed, &sites, Allocator::in_use([].into_iter()));
            check.read(Pid(std::process::id()));
            let (Observation::BurstEnded { born, freed, changed, .. }, dead) =
                survivors.end_check(check)
            else {
                panic!("not the end of a burst")
            };
            (born.len(), freed, changed, dead)
        };
        assert_eq!(check(Moment(0)..Moment(10), &blocks), (3, vec![], vec![], vec![]));
        memory[2][0] = 8;
        std::hint::black_box(&memory);
        let later = check(Moment(20)..Moment(30), &blocks[1..]);
        assert_eq!(later, (0, vec![BlockId(1)], vec![BlockId(2)], vec![blocks[1]]));
    }
}
