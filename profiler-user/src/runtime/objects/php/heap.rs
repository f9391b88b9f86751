//! PHP's allocator. A chunk's pages are cut into slots of thirty sizes, or handed out in runs. A block
//! that no chunk can hold is a mapping of its own.
//!
//! No header has its records, so their fields are found by what they hold.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::host::resident::{Resident, WORD};
use crate::model::reading::PAGE_BYTES;
use crate::runtime::interpreter::php::CHUNK_BYTES;
use crate::runtime::objects::{slots, words};

/// The size of each bin's slots, and the pages that it takes at a time.
#[rustfmt::skip]
const BINS: [(u64, u64); 30] = [
    (8, 1), (16, 1), (24, 1), (32, 1), (40, 1), (48, 1), (56, 1), (64, 1), (80, 1), (96, 1),
    (112, 1), (128, 1), (160, 1), (192, 1), (224, 1), (256, 1), (320, 5), (384, 3), (448, 1),
    (512, 1), (640, 5), (768, 3), (896, 2), (1024, 2), (1280, 5), (1536, 3), (1792, 7), (2048, 4),
    (2560, 5), (3072, 3),
];
const PAGES: u64 = CHUNK_BYTES / PAGE_BYTES;
const NEXT_CHUNK: u32 = 8;
const FREE_PAGES: u32 = 24;
/// The heap's record lies in its first chunk, and has no more words than this.
const RECORD_WORDS: u64 = 128;
/// Between the lists of free slots and the first chunk: two sizes, a limit, a flag and the huge blocks.
const WORDS_AFTER_FREE_SLOTS: u64 = 5;
/// A chunk has a bit for each page that is in use, and then an entry for each.
const USED_PAGES_BYTES: u64 = PAGES / 8;
const IS_RUN: u64 = 1 << 30;
const IS_SLOTS: u64 = 1 << 31;
const RUN_PAGES_MASK: u64 = 0x3ff;
const BIN_MASK: u64 = 0x1f;
const MAX_CHUNKS: usize = 1 << 16;
const MAX_FREE_SLOTS_EACH: usize = 20_000;
/// A leak uses up a list of free slots like this within seconds.
const SHORT_LIST_SLOTS: usize = 256;
/// About a third of the distances that are asked for are less. A slot that churn takes is dear to watch.
const LISTED_SKIPS: u64 = 12;

pub struct Heap {
    record: u64,
    /// The address of the record's pointer to the first chunk.
    first_chunk: u64,
    /// From a chunk to its entries for pages.
    entries: u64,
    /// Ends, by start.
    huge: BTreeMap<u64, u64>,
    free: FxHashSet<u64>,
}

enum Run {
    Slots { bin: usize },
    Block { pages: u64 },
}

impl Heap {
    /// `block` is any that lies in a chunk.
    pub fn around(memory: &mut Resident, block: u64) -> Option<Self> {
        let record = memory.pointer(chunk_of(block), 0);
        let chunk = Some(chunk_of(record)).filter(|&it| it != 0)?;
        let mut fields = words(record, RECORD_WORDS).step_by(WORD as usize);
        let first_chunk = fields.find(|&field| memory.word(field, 0) == chunk)?;
        // The first page is the chunk's own, and so a run of one.
        let entries = fields.find(|&field| memory.half(field, 0) == IS_RUN | 1)? - chunk;
        let (huge, free) = Default::default();
        let heap = Self { record, first_chunk, entries, huge, free };
        heap.is_chunk(memory, chunk).then_some(heap)
    }

    fn is_chunk(&self, memory: &mut Resident, chunk: u64) -> bool {
        memory.word(chunk, 0) == self.record
    }

    /// The first that passes a test, in the order in which the allocator tries them.
    fn find_in_chunks<T>(
        &self,
        memory: &mut Resident,
        mut test: impl FnMut(&mut Resident, u64) -> Option<T>,
    ) -> Option<T> {
        let (mut chunk, mut seen) = (chunk_of(self.record), FxHashSet::default());
        while seen.len() < MAX_CHUNKS && self.is_chunk(memory, chunk) && seen.insert(chunk) {
            if let Some(found) = test(memory, chunk) {
                return Some(found);
            }
            chunk = chunk_of(memory.pointer(chunk, NEXT_CHUNK));
        }
        None
    }

    fn chunks(&self, memory: &mut Resident) -> Vec<u64> {
        let mut chunks = Vec::new();
        self.find_in_chunks::<()>(memory, |_, chunk| {
            chunks.push(chunk);
            None
        });
        chunks
    }

    fn first_free(&self, memory: &mut Resident, bin: usize) -> u64 {
        let words_before = WORDS_AFTER_FREE_SLOTS + (BINS.len() - bin) as u64;
        memory.pointer(self.first_chunk - words_before * WORD, 0)
    }

    /// Reads its lists of huge blocks and of free slots again.
    pub fn catch_up(&mut self, memory: &mut Resident) {
        self.huge.clear();
        let mut node = memory.pointer(self.first_chunk - WORD, 0);
        // A node is a start, a size and the next node.
        while node != 0 && self.huge.len() < MAX_CHUNKS {
            let start = memory.pointer(node, 0);
            let is_new = self.huge.insert(start, start + memory.size(node, 8)).is_none();
            node = if is_new { memory.pointer(node, 16) } else { 0 };
        }
        self.free.clear();
        for bin in 0..BINS.len() {
            let first = self.first_free(memory, bin);
            self.free.extend(free_slots(memory, first).take(MAX_FREE_SLOTS_EACH));
        }
    }

    pub fn owns(&self, memory: &mut Resident, address: u64) -> bool {
        self.huge_block(address).is_some() || self.is_chunk(memory, chunk_of(address))
    }

    /// As of the last `catch_up`, and only for the nearest slots of a long list.
    pub fn was_free(&self, slot: u64) -> bool {
        self.free.contains(&slot)
    }

    fn huge_block(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.huge.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    fn is_used(&self, memory: &mut Resident, chunk: u64, page: u64) -> bool {
        memory.byte(chunk + self.entries - USED_PAGES_BYTES + page / 8, 0) >> (page % 8) & 1 == 1
    }

    /// What begins at a page. An entry with both bits only continues some slots.
    fn run_at(&self, memory: &mut Resident, chunk: u64, page: u64) -> Option<Run> {
        let entry = memory.half(chunk + self.entries + 4 * page, 0);
        let bin = (entry & BIN_MASK) as usize;
        match entry & (IS_RUN | IS_SLOTS) {
            IS_SLOTS if bin < BINS.len() => Some(Run::Slots { bin }),
            IS_RUN => Some(Run::Block { pages: (entry & RUN_PAGES_MASK).max(1) }),
            _ => None,
        }
    }

    /// The slot, run or huge block that an address is in. A slot may be free.
    pub fn block(&self, memory: &mut Resident, address: u64) -> Option<Range<u64>> {
        if let Some(block) = self.huge_block(address) {
            return Some(block);
        }
        let (chunk, page) = (chunk_of(address), address % CHUNK_BYTES / PAGE_BYTES);
        if !self.is_chunk(memory, chunk) || !self.is_used(memory, chunk, page) {
            return None;
        }
        let (first, run) =
            (1..=page).rev().find_map(|page| Some((page, self.run_at(memory, chunk, page)?)))?;
        let start = chunk + first * PAGE_BYTES;
        let (bytes, pages) = run.shape();
        let block = start + (address - start) / bytes * bytes;
        Some(block..block + bytes).filter(|it| it.end <= start + pages * PAGE_BYTES)
    }

    /// Shows each block, and each slot whether it is free or not.
    pub fn list(&self, memory: &mut Resident, mut show: impl FnMut(&mut Resident, Range<u64>)) {
        for chunk in self.chunks(memory) {
            for page in 1..PAGES {
                let run = self.run_at(memory, chunk, page);
                let Some(run) = run.filter(|_| self.is_used(memory, chunk, page)) else { continue };
                let (start, (bytes, pages)) = (chunk + page * PAGE_BYTES, run.shape());
                for block in (0..pages * PAGE_BYTES / bytes).map(|index| start + index * bytes) {
                    show(memory, block..block + bytes);
                }
            }
        }
        self.huge.iter().for_each(|(&start, &end)| show(memory, start..end));
    }

    /// Where a block of this size begins that is handed out after about `skip` others.
    pub fn coming_block(&self, memory: &mut Resident, bytes: u64, skip: u64) -> Option<u64> {
        let Some(bin) = BINS.iter().position(|&(size, _)| size == bytes) else {
            return self.coming_run(memory, bytes.div_ceil(PAGE_BYTES), skip);
        };
        let first = self.first_free(memory, bin);
        let list: Vec<u64> = free_slots(memory, first).take(SHORT_LIST_SLOTS + 1).collect();
        if list.len() > SHORT_LIST_SLOTS {
            return slots::nth_free(memory, first, skip);
        }
        // Churn takes a short list's slots again and again, and may never leave the first to a leak.
        if skip < LISTED_SKIPS && !list.is_empty() {
            return fastrand::choice(list);
        }
        // A leak soon gets to the slots of the pages that the bin takes next.
        let (pages, slots_each) = (BINS[bin].1, BINS[bin].1 * PAGE_BYTES / bytes);
        Some(self.coming_run(memory, pages, skip / slots_each)? + skip % slots_each * bytes)
    }

    /// False once the page is in use for blocks that begin elsewhere, or have another size.
    pub fn may_hand_out(&self, memory: &mut Resident, block: Range<u64>) -> bool {
        let page = block.start % CHUNK_BYTES / PAGE_BYTES;
        !self.is_used(memory, chunk_of(block.start), page)
            || self.block(memory, block.start) == Some(block)
    }

    /// A run is cut from the start of the smallest gap that fits, in the first chunk that has one.
    /// The gap at a chunk's end comes last.
    fn coming_run(&self, memory: &mut Resident, pages: u64, skip: u64) -> Option<u64> {
        self.find_in_chunks(memory, |memory, chunk| {
            if memory.half(chunk, FREE_PAGES) < pages {
                return None;
            }
            let mut gaps = self.gaps(memory, chunk);
            gaps.sort_by_key(|gap| (gap.end == PAGES, gap.end - gap.start));
            let runs = |gap: Range<u64>| {
                (0..(gap.end - gap.start) / pages).map(move |run| gap.start + run * pages)
            };
            let places: Vec<u64> = gaps.into_iter().flat_map(runs).collect();
            Some(chunk + places[(skip as usize).checked_rem(places.len())?] * PAGE_BYTES)
        })
    }

    /// The ranges of a chunk's pages that are not in use.
    fn gaps(&self, memory: &mut Resident, chunk: u64) -> Vec<Range<u64>> {
        let mut gaps: Vec<Range<u64>> = Vec::new();
        for page in (1..PAGES).filter(|&page| !self.is_used(memory, chunk, page)) {
            match gaps.last_mut() {
                Some(gap) if gap.end == page => gap.end += 1,
                _ => gaps.push(page..page + 1),
            }
        }
        gaps
    }
}

impl Run {
    /// The size of its blocks, and its pages.
    fn shape(&self) -> (u64, u64) {
        match *self {
            Self::Slots { bin } => BINS[bin],
            Self::Block { pages } => (pages * PAGE_BYTES, pages),
        }
    }
}

fn free_slots(memory: &mut Resident, first: u64) -> impl Iterator<Item = u64> {
    let next = |&slot: &u64| Some(memory.pointer(slot, 0));
    std::iter::successors(Some(first), next).take_while(|&slot| slot != 0)
}

fn chunk_of(address: u64) -> u64 {
    address & !(CHUNK_BYTES - 1)
}
