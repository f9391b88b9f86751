//! Recognises C++ vectors, whose slots past the last element keep their old pointers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::host::resident::WORD;

/// An allocator rounds a block up by less than this, or by under a page for a mapped one.
const MAX_PADDING_BYTES: u64 = 4096;
/// Fewer stale slots than these cannot hold much.
const LEAST_SPARE_BYTES: u64 = 8 * WORD;
const MAX_VECTOR_BYTES: u64 = 1 << 36;
const MAX_REMEMBERED: usize = 1 << 16;

/// The spare capacity of those whose blocks are yet to be read, by where each block begins.
#[derive(Default)]
pub struct Vectors(FxHashMap<u64, Range<u64>>);

impl Vectors {
    /// A vector is three pointers: to its first element, past its last, and past its capacity.
    #[inline]
    pub fn note(&mut self, words: &[u64]) {
        for &[first, end, capacity] in words.array_windows() {
            if first <= end
                && end.saturating_add(LEAST_SPARE_BYTES) <= capacity
                && capacity - first < MAX_VECTOR_BYTES.min(first)
                && (first | end | capacity).is_multiple_of(WORD)
            {
                if self.0.len() >= MAX_REMEMBERED {
                    self.0.clear();
                }
                self.0.insert(first, end..capacity);
            }
        }
    }

    /// All of a block, unless it is exactly a vector's.
    #[inline]
    pub fn in_use(&mut self, block: Range<u64>) -> Range<u64> {
        let padding = ((block.end - block.start) / 8).clamp(3 * WORD, MAX_PADDING_BYTES);
        match self.0.remove(&block.start) {
            Some(spare) if block.end.wrapping_sub(spare.end) < padding => block.start..spare.start,
            _ => block,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_capacity_that_ends_with_its_block_is_a_vectors() {
        let mut vectors = Vectors::default();
        vectors.note(&[7, 0x10000, 0x10010, 0x10800, 0x20000, 0x20010, 0x30000]);
        assert_eq!(vectors.in_use(0x10000..0x10808), 0x10000..0x10010);
        assert_eq!(vectors.in_use(0x20000..0x20808), 0x20000..0x20808);
    }
}
