//! Walks glibc's heap, in which the word before each block has its size.

use std::ops::Range;

use crate::host::resident::{Resident, WORD};
use crate::model::reading::PAGE_BYTES;

const ALIGNMENT: u64 = 16;
const SMALLEST_BYTES: u64 = 32;
const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
const FLAGS: u64 = 7;
/// The heaps of other arenas than the main one are aligned to their greatest size.
const ARENA_BYTES: u64 = 64 << 20;
const ARENA_SIZE_OFFSET: u32 = 16;
/// This many valid sizes in a row, each leading to the next, are unlikely to be chance.
const CONVINCING_RUN: usize = 4;

/// The block that begins at an address, if its header says that one in use does.
#[inline]
pub fn block_at(memory: &mut Resident, start: u64) -> Option<Range<u64>> {
    let header =
        start.is_multiple_of(ALIGNMENT).then(|| memory.size(start.wrapping_sub(WORD), 0))?;
    let size = header & !FLAGS;
    if size < SMALLEST_BYTES || !size.is_multiple_of(ALIGNMENT) {
        return None;
    }
    if header & MAPPED != 0 {
        // Up to glibc 2.42 the size counts the header too.
        let mut ends = [start + size - ALIGNMENT, start + size].into_iter();
        let end = ends.find(|end| header & FLAGS == MAPPED && end.is_multiple_of(PAGE_BYTES))?;
        return Some(start..end);
    }
    let end = start + size - WORD;
    (memory.word(end, 0) & PREVIOUS_IN_USE != 0).then_some(start..end)
}

/// The block that has a mapping to itself from this page on.
pub fn mapped_block(memory: &mut Resident, page: u64) -> Option<Range<u64>> {
    let is_mapped = memory.word(page, 0) == 0 && memory.word(page + WORD, 0) & FLAGS == MAPPED;
    is_mapped.then(|| block_at(memory, page + ALIGNMENT)).flatten()
}

pub fn may_begin_arena(page: u64) -> bool {
    page.is_multiple_of(ARENA_BYTES)
}

/// The heap of another arena, if one begins at this page.
pub fn arena(memory: &mut Resident, page: u64) -> Option<Range<u64>> {
    let state = may_begin_arena(page).then(|| memory.pointer(page, 0))?;
    let size = memory.size(page, ARENA_SIZE_OFFSET);
    let is_heap = (1..PAGE_BYTES).contains(&(state % ARENA_BYTES))
        && (1..=ARENA_BYTES).contains(&size)
        && size.is_multiple_of(PAGE_BYTES);
    is_heap.then_some(page..page + size)
}

/// Calls `show` for each block in use. Where a size is invalid, as in an arena's own header or
/// where the heap has just changed, it skips ahead to the next run of valid sizes.
pub fn walk(
    memory: &mut Resident,
    heap: Range<u64>,
    mut show: impl FnMut(&mut Resident, Range<u64>),
) {
    let next = |memory: &mut Resident, start: u64| {
        let size = memory.size(start - WORD, 0) & !(FLAGS & !MAPPED);
        Some(start + size).filter(|&next| {
            size >= SMALLEST_BYTES
                && size.is_multiple_of(ALIGNMENT)
                && next <= heap.end + MAX_GROWTH_BYTES
        })
    };
    const MAX_GROWTH_BYTES: u64 = 16 << 20;
    let is_convincing = |memory: &mut Resident, start| {
        (0..CONVINCING_RUN)
            .try_fold(
                start,
                |start, _| if start >= heap.end { Some(start) } else { next(memory, start) },
            )
            .is_some()
    };
    let (mut start, mut is_in_step) = (heap.start.next_multiple_of(ALIGNMENT) + ALIGNMENT, false);
    while start < heap.end && !memory.is_stopped() {
        let following = next(memory, start).filter(|_| is_in_step || is_convincing(memory, start));
        if let Some(following) = following
            .filter(|&it| it < heap.end && memory.word(it - WORD, 0) & PREVIOUS_IN_USE != 0)
        {
            show(memory, start..following - WORD);
        }
        (start, is_in_step) = (following.unwrap_or(start + ALIGNMENT), following.is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::resident::Unmetered;
    use crate::model::ids::Pid;

    #[test]
    fn a_mapped_block_ends_with_its_mapping_before_and_from_glibc_2_43() {
        for size in [3 * PAGE_BYTES, 3 * PAGE_BYTES - 16] {
            let mut mapping = memmap2::MmapMut::map_anon(3 * PAGE_BYTES as usize).unwrap();
            mapping[8..16].copy_from_slice(&(size | MAPPED).to_le_bytes());
            let page = mapping.as_ptr() as u64;
            let mut memory = Resident::open(Pid(std::process::id()), Unmetered).unwrap();
            assert_eq!(mapped_block(&mut memory, page), Some(page + 16..page + 3 * PAGE_BYTES));
        }
    }
}
