//! Reads a target's own resident pages, through a cache.
//!
//! Reading any other page would fault it in, so those read as zeros. So does one that is unmapped
//! meanwhile. No value here can be trusted, and each accessor bounds what it returns.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::files;
use super::memory::{self, Region};
pub use super::pages::{BLOCK_BYTES, Meter, Unmetered};
use super::pages::{Block, Pages};
use crate::model::ids::Pid;
use crate::model::reading::PAGE_BYTES;

pub const WORD: u64 = 8;
/// Few enough to stay in the CPU's own cache.
const SLOTS: usize = 16;
/// Once this many of a block's pages are wanted, it is cheaper to read them all.
const DENSE_PAGES: u32 = 4;
const USER_SPACE: Range<u64> = PAGE_BYTES..1 << 47;
const MAX_SIZE: u64 = 1 << 40;

pub struct Resident {
    /// In rising order, as of the last `refresh`.
    pub regions: Vec<Region>,
    thread: Pid,
    pages: Pages,
    slots: [Slot; SLOTS],
    /// The slot that a block was last in, by the low byte of its number.
    hints: [u8; 256],
    clock: u64,
}

#[derive(Default)]
struct Slot {
    block: Block,
    /// The pages that were asked for.
    touched: u16,
    used_at: u64,
}

impl Resident {
    pub fn open(thread: Pid, meter: impl Meter + 'static) -> io::Result<Self> {
        let (regions, pages) = (memory::regions(thread)?, Pages::open(thread, Box::new(meter))?);
        Ok(Self { regions, thread, pages, slots: Default::default(), hints: [0; 256], clock: 0 })
    }

    /// Forgets all that it has read.
    pub fn refresh(&mut self) -> io::Result<()> {
        self.regions = memory::regions(self.thread)?;
        self.forget_pages();
        Ok(())
    }

    /// The same, but for its regions.
    pub fn forget_pages(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.block.number = u64::MAX);
    }

    /// From now on, also reads the pages that it shares, if it has touched them.
    pub fn include_shared_pages(&mut self) {
        self.pages.with_shared = true;
        self.forget_pages();
    }

    /// Whether its meter has ended the reading.
    pub fn is_stopped(&self) -> bool {
        self.pages.is_stopped
    }

    #[inline]
    pub fn word(&mut self, object: u64, offset: u32) -> u64 {
        let address = object.wrapping_add(offset.into());
        let within = address % BLOCK_BYTES;
        self.block_with(address, 1 << (within / PAGE_BYTES)).words[(within / WORD) as usize]
            >> (within % WORD * 8)
    }

    /// Zero unless it could be one.
    #[inline]
    pub fn pointer(&mut self, object: u64, offset: u32) -> u64 {
        Some(self.word(object, offset)).filter(|it| USER_SPACE.contains(it)).unwrap_or(0)
    }

    /// A length or a count. Zero if it is absurd.
    #[inline]
    pub fn size(&mut self, object: u64, offset: u32) -> u64 {
        Some(self.word(object, offset)).filter(|&it| it < MAX_SIZE).unwrap_or(0)
    }

    #[inline]
    pub fn half(&mut self, object: u64, offset: u32) -> u64 {
        (self.word(object, offset) as u32).into()
    }

    #[inline]
    pub fn byte(&mut self, object: u64, offset: u32) -> u8 {
        self.word(object, offset) as u8
    }

    /// Takes the start of a range, up to the end of a block. No words if none of them is resident.
    pub fn take(&mut self, range: &mut Range<u64>) -> &[u64] {
        let start = range.start / WORD * WORD;
        let within = start % BLOCK_BYTES;
        let end = within + range.end.saturating_sub(start).clamp(1, BLOCK_BYTES - within);
        range.start = start + (end - within);
        let pages = ((1u32 << end.div_ceil(PAGE_BYTES)) - (1 << (within / PAGE_BYTES))) as u16;
        let block = self.block_with(start, pages);
        if block.present & pages == 0 {
            &[]
        } else {
            &block.words[(within / WORD) as usize..(end / WORD) as usize]
        }
    }

    #[inline]
    fn block_with(&mut self, address: u64, pages: u16) -> &Block {
        let number = address / BLOCK_BYTES;
        let mut index = usize::from(self.hints[usize::from(number as u8)]) % SLOTS;
        if self.slots[index].block.number != number || self.slots[index].touched & pages != pages {
            index = self.turn_to(number, pages) % SLOTS;
        }
        self.slots[index].used_at = self.clock;
        &self.slots[index].block
    }

    /// A sweep reads whole blocks, and a scattered object costs only its page.
    #[cold]
    fn turn_to(&mut self, number: u64, pages: u16) -> usize {
        let is_dense = |slot: &Slot| slot.touched.count_ones() >= DENSE_PAGES;
        let (found, mut is_sweep) =
            (self.slots.iter().position(|slot| slot.block.number == number), false);
        let index = found.unwrap_or_else(|| {
            (0..SLOTS).min_by_key(|&index| self.slots[index].used_at).unwrap_or(0)
        });
        if found.is_none() {
            is_sweep = self
                .slots
                .iter()
                .any(|slot| slot.block.number.abs_diff(number) == 1 && is_dense(slot));
            self.pages.begin(&mut self.slots[index].block, number);
            self.slots[index].touched = 0;
        }
        self.clock += 1;
        let slot = &mut self.slots[index];
        (slot.used_at, slot.touched) = (self.clock, slot.touched | pages);
        if slot.block.loaded & pages != pages {
            let pages = if is_sweep || is_dense(slot) { u16::MAX } else { pages };
            self.pages.load(&mut slot.block, pages);
        }
        self.hints[usize::from(number as u8)] = index as u8;
        index
    }

    pub fn region(&self, address: u64) -> Option<&Region> {
        let after = self.regions.partition_point(|region| region.range.start <= address);
        self.regions[..after].last().filter(|region| region.range.contains(&address))
    }

    /// A word that may be a constant, whose page is a file's and is read from there.
    pub fn constant(&mut self, address: u64) -> u64 {
        let word = self.word(address, 0);
        let is_own =
            self.block_with(address, 0).present >> (address % BLOCK_BYTES / PAGE_BYTES) & 1 == 1;
        let from_file = || {
            let region =
                self.region(address).filter(|region| region.inode != 0 && !region.is_shared)?;
            let (file, mut bytes) =
                (files::open_mapped(self.thread, &region.range).ok()?, [0; WORD as usize]);
            file.read_at(&mut bytes, region.offset.0.checked_add(address - region.range.start)?)
                .ok()?;
            Some(u64::from_le_bytes(bytes))
        };
        if is_own { word } else { from_file().unwrap_or(0) }
    }

    /// Text up to a NUL, or to `limit` bytes.
    pub fn text(&mut self, address: u64, limit: u64) -> String {
        let words = (address / WORD..).map(|index| self.constant(index.wrapping_mul(WORD)));
        let bytes =
            words.flat_map(u64::to_le_bytes).skip((address % WORD) as usize).take(limit as usize);
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>())
            .into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::memory::PageMap;

    #[test]
    fn pages_that_are_not_resident_read_as_zeros_and_stay_so() {
        let own = Pid(std::process::id());
        let mut mapping = memmap2::MmapMut::map_anon(3 * BLOCK_BYTES as usize).unwrap();
        let start = mapping.as_ptr() as u64;
        mapping[5000..5004].copy_from_slice(b"word");
        let mut memory = Resident::open(own, Unmetered).unwrap();

        let (mut rest, mut found) = (start..start + 3 * BLOCK_BYTES, Vec::new());
        while !rest.is_empty() {
            found.extend(memory.take(&mut rest).iter().copied().filter(|&word| word != 0));
        }
        assert_eq!(found, [u64::from_le_bytes(*b"word\0\0\0\0")]);
        assert_eq!(memory.text(start + 5001, 2), "or");
        let used = PageMap::open(own).unwrap().used_bytes(&(start..rest.end), true).unwrap();
        assert_eq!((used, memory.word(u64::MAX, 9)), (PAGE_BYTES, 0));
    }

    #[test]
    fn constants_come_from_their_file() {
        let mut memory = Resident::open(Pid(std::process::id()), Unmetered).unwrap();
        assert_eq!(memory.text(c"a constant".as_ptr() as u64, 100), "a constant");
    }
}
