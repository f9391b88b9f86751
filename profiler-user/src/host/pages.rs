//! Copies a target's own resident pages a block at a time.

use std::io;

use indicatif::ProgressBar;

use super::memory::{Contents, PageMap};
use crate::model::ids::{Address, Pid};
use crate::model::reading::PAGE_BYTES;

/// A bit of a `u16` stands for each of a block's pages.
pub const BLOCK_BYTES: u64 = u16::BITS as u64 * PAGE_BYTES;
const PAGE_WORDS: usize = PAGE_BYTES as usize / size_of::<u64>();

pub struct Block {
    /// Its address, over `BLOCK_BYTES`.
    pub number: u64,
    pub present: u16,
    pub loaded: u16,
    pub words: Box<[u64]>,
}

impl Default for Block {
    fn default() -> Self {
        Self {
            number: u64::MAX,
            present: 0,
            loaded: 0,
            words: vec![0; u16::BITS as usize * PAGE_WORDS].into(),
        }
    }
}

/// Hears of each read, to show progress or to set the pace.
pub trait Meter: Send {
    /// Returns whether to go on. After that, all pages read as zeros.
    fn note(&mut self, bytes: u64) -> bool;
}

impl Meter for ProgressBar {
    fn note(&mut self, bytes: u64) -> bool {
        self.inc(bytes);
        true
    }
}

/// For a few small reads.
pub struct Unmetered;

impl Meter for Unmetered {
    fn note(&mut self, _: u64) -> bool {
        true
    }
}

pub struct Pages {
    contents: Contents,
    map: PageMap,
    meter: Box<dyn Meter>,
    pub is_stopped: bool,
    pub with_shared: bool,
}

impl Pages {
    pub fn open(thread: Pid, meter: Box<dyn Meter>) -> io::Result<Self> {
        let (contents, map) = (Contents::open(thread)?, PageMap::open(thread)?);
        Ok(Self { contents, map, meter, is_stopped: false, with_shared: false })
    }

    /// Makes `block` the one with this number, with none of it loaded.
    pub fn begin(&mut self, block: &mut Block, number: u64) {
        self.note(0);
        let address = Address(number * BLOCK_BYTES);
        let present =
            if self.is_stopped { 0 } else { self.map.resident_pages(address, self.with_shared) };
        (block.number, block.loaded, block.present) = (number, 0, present);
    }

    fn note(&mut self, bytes: u64) {
        self.is_stopped = self.is_stopped || !self.meter.note(bytes);
    }

    /// A page that is not present, or is unmapped meanwhile, becomes zeros.
    pub fn load(&mut self, block: &mut Block, mut pages: u16) {
        (pages, block.loaded) = (pages & !block.loaded, pages | block.loaded);
        while pages != 0 {
            let first = pages.trailing_zeros();
            let is_present = block.present >> first & 1 == 1;
            let count = ((pages & if is_present { block.present } else { !block.present })
                >> first)
                .trailing_ones();
            pages &= !((((1u32 << count) - 1) << first) as u16);
            let words =
                &mut block.words[first as usize * PAGE_WORDS..][..count as usize * PAGE_WORDS];
            let from = Address(block.number * BLOCK_BYTES + u64::from(first) * PAGE_BYTES);
            if is_present && self.contents.read(from, bytemuck::cast_slice_mut(words)).is_ok() {
                self.note(u64::from(count) * PAGE_BYTES);
            } else {
                words.fill(0);
            }
        }
    }
}
