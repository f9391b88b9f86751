//! Where the heap's blocks begin and end, so that a pointer into one leads to all of it.
//!
//! glibc's heap has each block's size in its header. Any other heap is split at each address that a
//! word points to, which can join a lost block to the one before it, or split a live one in two.

use std::collections::BTreeMap;
use std::ops::Range;

use super::addresses::Addresses;
use super::areas::{Areas, Bounds};
use super::{glibc, tcache};
use crate::host::resident::{BLOCK_BYTES, Resident, WORD};
use crate::model::reading::PAGE_BYTES;
use crate::runtime::objects::{Object, Objects};

/// The start of a smaller block is found by looking back for it.
const LARGE_BYTES: u64 = PAGE_BYTES;
/// An interpreter puts at most this much between the start of a block and its object.
const OBJECT_START_BYTES: u64 = 48;

pub struct Cells {
    pub is_exact: bool,
    /// What is neither glibc's nor the interpreter's: the program's own mappings.
    pub mappings: Vec<Range<u64>>,
    starts: Addresses,
    /// Ends, by start.
    large: BTreeMap<u64, u64>,
    tcache: tcache::Keys,
}

impl Cells {
    /// Reads the whole heap once, and lets the interpreter `show` the objects that it finds there.
    pub fn survey(
        memory: &mut Resident,
        areas: &Areas,
        is_glibc: bool,
        mut objects: Option<&mut dyn Objects>,
        show: &mut dyn FnMut(Object),
    ) -> Self {
        let mut cells = Self {
            is_exact: is_glibc,
            mappings: Vec::new(),
            starts: Addresses::default(),
            large: BTreeMap::new(),
            tcache: tcache::Keys::default(),
        };
        let mut bounds = areas.bounds.clone();
        if !is_glibc {
            let roots =
                areas.globals.iter().map(|it| &it.0).chain(areas.stacks.iter().map(|it| &it.0));
            roots.for_each(|range| _ = cells.note_targets(memory, range.clone(), &mut bounds));
        }
        for area in &areas.heap {
            let mut at = area.start;
            while at < area.end && !memory.is_stopped() {
                let chunks = is_glibc
                    .then(|| {
                        areas
                            .brk
                            .clone()
                            .filter(|brk| brk.start == at)
                            .or_else(|| glibc::arena(memory, at))
                    })
                    .flatten();
                let mapped = (is_glibc && chunks.is_none())
                    .then(|| glibc::mapped_block(memory, at))
                    .flatten();
                let mut take_block = |memory: &mut Resident, block: Range<u64>| {
                    objects.iter_mut().for_each(|it| {
                        it.scan(
                            memory,
                            block.start..block.end.min(block.start + OBJECT_START_BYTES),
                            show,
                        )
                    });
                    cells.tcache.learn(memory, &block);
                    cells.add(block);
                };
                at = if let Some(chunks) = chunks {
                    glibc::walk(memory, chunks.clone(), take_block);
                    chunks.end
                } else if let Some(block) = mapped.filter(|block| block.end <= area.end) {
                    take_block(memory, block.clone());
                    block.end
                } else {
                    let step = if is_glibc { PAGE_BYTES } else { BLOCK_BYTES };
                    let part = at..area.end.min((at + 1).next_multiple_of(step));
                    let is_resident = match is_glibc {
                        true => !memory.take(&mut part.clone()).is_empty(),
                        false => cells.note_targets(memory, part.clone(), &mut bounds),
                    };
                    objects
                        .iter_mut()
                        .filter(|_| is_resident)
                        .for_each(|it| it.scan(memory, part.clone(), show));
                    if is_glibc && !objects.as_mut().is_some_and(|it| it.owns(memory, at)) {
                        cells.add_mapped(part.clone());
                    }
                    part.end
                };
            }
        }
        cells
    }

    /// Returns whether any of the range is resident.
    fn note_targets(
        &mut self,
        memory: &mut Resident,
        mut range: Range<u64>,
        bounds: &mut Bounds,
    ) -> bool {
        let mut is_resident = false;
        while !range.is_empty() {
            let words = memory.take(&mut range);
            is_resident |= !words.is_empty();
            words
                .iter()
                .filter(|&&word| bounds.contains(word))
                .for_each(|&word| _ = self.starts.insert(word));
        }
        is_resident
    }

    #[inline]
    fn add(&mut self, block: Range<u64>) {
        self.starts.insert(block.start);
        if block.end - block.start >= LARGE_BYTES {
            self.large.insert(block.start, block.end);
        }
    }

    fn add_mapped(&mut self, part: Range<u64>) {
        match self.mappings.last_mut().filter(|last| last.end == part.start) {
            Some(last) => last.end = part.end,
            None => self.mappings.push(part),
        }
    }

    /// Where blocks are not exact, whether any word at all points into this one.
    pub fn is_pointed_at(&self, block: &Range<u64>) -> bool {
        self.starts.first_in(block.clone()).is_some()
    }

    /// Gives a block its exact bounds, which are known since the probes saw it allocated.
    pub fn pin(&mut self, block: Range<u64>) {
        if !self.is_exact {
            while let Some(inside) = self.starts.first_in(block.clone()) {
                self.starts.remove(inside);
            }
            self.starts.insert(block.end.next_multiple_of(WORD));
            self.add(block);
        }
    }

    /// The block that a pointer leads into. A header is read now, since the block may be new.
    #[inline]
    pub fn around(
        &self,
        memory: &mut Resident,
        address: u64,
        bounds: &mut Bounds,
    ) -> Option<Range<u64>> {
        let large = || {
            self.large
                .range(..=address)
                .next_back()
                .map(|(&start, &end)| start..end)
                .filter(|it| it.contains(&address))
        };
        if !self.is_exact {
            let end = bounds.range_of(address)?.end;
            let start = self
                .starts
                .last_up_to(address, LARGE_BYTES)
                .or_else(|| Some(large()?.start))
                .unwrap_or(address / WORD * WORD);
            return Some(start..self.starts.first_in(start + WORD..end).unwrap_or(end));
        }
        let near = self
            .starts
            .last_up_to(address, LARGE_BYTES)
            .and_then(|start| glibc::block_at(memory, start));
        // The allocator's own pointers are to headers, which begin in the block before.
        let known = near
            .filter(|block| address < block.end - WORD)
            .or_else(|| large().filter(|block| address < block.end - WORD));
        let mapping = || {
            let after = self.mappings.partition_point(|mapping| mapping.start <= address);
            self.mappings[..after].last().filter(|mapping| mapping.contains(&address)).cloned()
        };
        // Any word before a stale pointer may look like a size, and then cover much of the heap.
        let is_possible = |block: &Range<u64>| {
            block.end - block.start < LARGE_BYTES || self.starts.first_in(block.clone()).is_none()
        };
        let new = || glibc::block_at(memory, address).filter(is_possible);
        let block = known.or_else(mapping).or_else(new);
        block.filter(|block| !self.tcache.is_cached(memory, block))
    }
}
