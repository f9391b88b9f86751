//! pymalloc: aligned pools, each cut into equal blocks of up to 512 bytes.

use std::ops::Range;

use super::ALIGNMENT;
use crate::host::resident::{Resident, WORD};
use crate::runtime::objects::slots;

const HEADER_BYTES: u64 = 48;
const USED_BLOCKS: u32 = 0;
const FREE_BLOCKS: u32 = 8;
const NEXT_POOL: u32 = 16;
const SIZE_CLASS: u32 = 36;
const FIRST_UNTOUCHED: u32 = 40;
const LAST_BLOCK: u32 = 44;
const LARGEST_BLOCK_BYTES: u64 = 512;
/// The heads of the size classes' lists lie this far apart.
const HEAD_SPACING: u64 = 2 * WORD;
const MAX_LISTED_POOLS: usize = 1 << 16;
const MAX_SEARCHED_POOLS: usize = 64;

pub struct Pools {
    pool_bytes: u64,
    /// The head of the list of partly used pools, for the smallest size. It has no symbol.
    first_head: Option<u64>,
}

impl Pools {
    pub fn new(pool_bytes: u64) -> Self {
        Self { pool_bytes, first_head: None }
    }

    /// The size of the blocks in the pool that an address is in.
    #[inline]
    pub fn block_bytes(&self, memory: &mut Resident, address: u64) -> Option<u64> {
        let pool = address & !(self.pool_bytes - 1);
        let size = (memory.half(pool, SIZE_CLASS) + 1) * ALIGNMENT;
        (size <= LARGEST_BLOCK_BYTES && memory.half(pool, LAST_BLOCK) == self.pool_bytes - size)
            .then_some(size)
    }

    #[inline]
    pub fn block(&self, memory: &mut Resident, address: u64) -> Option<Range<u64>> {
        let size = self.block_bytes(memory, address)?;
        let within = (address & (self.pool_bytes - 1)).checked_sub(HEADER_BYTES)?;
        let start = address - u64::from(within as u32 % size as u32);
        Some(start..start + size)
    }

    fn is_pool(&self, memory: &mut Resident, address: u64, size: u64) -> bool {
        address.is_multiple_of(self.pool_bytes) && self.block_bytes(memory, address) == Some(size)
    }

    /// If a partly used pool begins here, follows its list to the head.
    pub fn find_heads(&mut self, memory: &mut Resident, pool: u64) {
        if self.first_head.is_some() || !pool.is_multiple_of(self.pool_bytes) {
            return;
        }
        let Some(size) = self.block_bytes(memory, pool) else { return };
        if memory.half(pool, USED_BLOCKS) == 0 || memory.pointer(pool, FREE_BLOCKS) == 0 {
            return;
        }
        let last = self.listed(memory, pool, size, MAX_LISTED_POOLS).pop().unwrap_or(pool);
        let head = memory.pointer(last, NEXT_POOL);
        // The list may have changed meanwhile, but a head is never aligned as a pool is.
        let first = memory.pointer(head, NEXT_POOL);
        if !head.is_multiple_of(self.pool_bytes) && self.is_pool(memory, first, size) {
            self.first_head = head.checked_sub((size / ALIGNMENT - 1) * HEAD_SPACING);
        }
    }

    /// The pools after `node` in its list.
    fn listed(&self, memory: &mut Resident, mut node: u64, size: u64, most: usize) -> Vec<u64> {
        let next = || {
            node = memory.pointer(node, NEXT_POOL);
            self.is_pool(memory, node, size).then_some(node)
        };
        std::iter::from_fn(next).take(most).collect()
    }

    /// A free block, in the order that they are handed out. With fewer than `skip`, it wraps round.
    pub fn coming_block(&self, memory: &mut Resident, size: u64, skip: u64) -> Option<u64> {
        let head = self.first_head? + (size / ALIGNMENT).checked_sub(1)? * HEAD_SPACING;
        let capacity = (self.pool_bytes - HEADER_BYTES) / size;
        let pools = self.listed(memory, head, size, MAX_SEARCHED_POOLS);
        let with_room = |pool| (pool, capacity.saturating_sub(memory.half(pool, USED_BLOCKS)));
        let pools: Vec<(u64, u64)> = pools.into_iter().map(with_room).collect();
        let mut skip = skip.checked_rem(pools.iter().map(|&(_, free)| free).sum())?;
        for (pool, free) in pools {
            if skip >= free {
                skip -= free;
                continue;
            }
            // Freed blocks go first, and then the tail that was never used.
            let untouched = memory.half(pool, FIRST_UNTOUCHED);
            let freed = free.saturating_sub(self.pool_bytes.saturating_sub(untouched) / size);
            let first = memory.pointer(pool, FREE_BLOCKS);
            return match skip.checked_sub(freed) {
                Some(index) => Some(pool + untouched + index * size),
                None => slots::nth_free(memory, first, skip),
            };
        }
        None
    }
}
