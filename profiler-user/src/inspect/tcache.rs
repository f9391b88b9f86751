//! Recognises the freed blocks in glibc's per-thread caches, from glibc 2.32 to 2.41.
//!
//! A cached block's header still says that it is in use, the cache points to it, and it keeps its
//! old contents. Following its stale pointers would name the wrong holder, or hide a lost block.
//! glibc overwrites only its first two words: with a link to the next block, and with a key.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::glibc;
use crate::host::resident::{Resident, WORD};

const BINS: u64 = 64;
const FIRST_BIN_BYTES: u64 = 24;
const BIN_STEP_BYTES: u64 = 16;
/// `tcache_perthread_struct` is a heap block with a 16-bit count for each bin, and then each bin's
/// first block.
const COUNT_BYTES: u64 = 2;
const CACHE_BLOCK_BYTES: u64 = BINS * (COUNT_BYTES + WORD) + WORD;
/// glibc stores a link XORed with its own address, shifted by this much.
const LINK_SHIFT: u32 = 12;

/// One for the whole process from glibc 2.34, and one for each thread before that.
#[derive(Default)]
pub struct Keys(FxHashSet<u64>);

impl Keys {
    /// If the block is a thread's cache, notes the key of the blocks in it.
    #[inline]
    pub fn learn(&mut self, memory: &mut Resident, block: &Range<u64>) {
        if block.end - block.start == CACHE_BLOCK_BYTES {
            self.0.extend(key_of_cache(memory, block.start));
        }
    }

    #[inline]
    pub fn is_cached(&self, memory: &mut Resident, block: &Range<u64>) -> bool {
        let bytes = block.end - block.start;
        bytes <= bin_bytes(BINS - 1)
            && self.0.contains(&key(memory, block.start))
            && link(memory, block.start).is_none_or(|next| has_size(memory, next, bytes))
    }
}

/// `None` if the cache is empty, or is a block of the program's that has the same size.
fn key_of_cache(memory: &mut Resident, cache: u64) -> Option<u64> {
    let mut bins = Vec::new();
    for bin in 0..BINS {
        let count = memory.word(cache + bin * COUNT_BYTES, 0) as u16;
        let first = memory.word(cache + BINS * COUNT_BYTES + bin * WORD, 0);
        if (count == 0) != (first == 0) {
            return None;
        }
        bins.extend((count > 0).then_some((first, count, bin_bytes(bin))));
    }
    // Any one consistent bin will do, since the others may have changed during the read.
    bins.into_iter().find_map(|(first, count, bytes)| {
        let found = has_size(memory, first, bytes).then(|| key(memory, first))?;
        let is_consistent = match link(memory, first) {
            None => count == 1,
            Some(next) => count > 1 && has_size(memory, next, bytes) && key(memory, next) == found,
        };
        // `malloc` clears the key of a block that it takes from the cache.
        (is_consistent && found != 0).then_some(found)
    })
}

fn bin_bytes(bin: u64) -> u64 {
    FIRST_BIN_BYTES + bin * BIN_STEP_BYTES
}

fn has_size(memory: &mut Resident, start: u64, bytes: u64) -> bool {
    glibc::block_at(memory, start).is_some_and(|block| block.end - block.start == bytes)
}

/// `None` for the last block of a bin.
fn link(memory: &mut Resident, start: u64) -> Option<u64> {
    Some(memory.word(start, 0) ^ (start >> LINK_SHIFT)).filter(|&next| next != 0)
}

fn key(memory: &mut Resident, start: u64) -> u64 {
    memory.word(start + WORD, 0)
}
