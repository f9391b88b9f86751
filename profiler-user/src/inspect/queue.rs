//! The pointers that are yet to be followed, given back in sweeps through the address space, so
//! that neighbours are read together.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::paths::Path;
use crate::host::resident::BLOCK_BYTES;

/// How a pointer was reached.
#[derive(Clone, Copy)]
pub struct Origin {
    pub path: Path,
    /// The native blocks since the last object.
    pub hops: u8,
    /// Whether it may be stale, as any in native memory may.
    pub is_doubtful: bool,
}

/// Eight bytes, since there may be millions.
#[derive(Clone, Copy)]
struct Waiting {
    offset: u16,
    hops: u8,
    is_doubtful: bool,
    path: Path,
}

#[derive(Default)]
pub struct Queue {
    block: u64,
    here: Vec<Waiting>,
    elsewhere: FxHashMap<u64, Vec<Waiting>>,
    blocks: BTreeSet<u64>,
    is_falling: bool,
    pub length: usize,
}

impl Queue {
    #[inline]
    pub fn push(&mut self, address: u64, Origin { path, hops, is_doubtful }: Origin) {
        let (block, waiting) = (
            address / BLOCK_BYTES,
            Waiting { offset: (address % BLOCK_BYTES) as u16, hops, is_doubtful, path },
        );
        self.length += 1;
        if block == self.block {
            return self.here.push(waiting);
        }
        let others = self.elsewhere.entry(block).or_default();
        if others.is_empty() {
            self.blocks.insert(block);
        }
        others.push(waiting);
    }

    /// Pointers mostly lead to older blocks, which mostly have lower addresses.
    pub fn sweep_from_the_top(&mut self) {
        if self.here.is_empty() {
            (self.block, self.is_falling) = (u64::MAX, true);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(u64, Origin)> {
        if self.here.is_empty() {
            self.move_on()?;
        }
        let Waiting { offset, hops, is_doubtful, path } = self.here.pop()?;
        self.length -= 1;
        Some((self.block * BLOCK_BYTES + u64::from(offset), Origin { path, hops, is_doubtful }))
    }

    fn move_on(&mut self) -> Option<()> {
        let (above, below) =
            (self.blocks.range(self.block..).next(), self.blocks.range(..self.block).next_back());
        let block = *if self.is_falling { below.or(above) } else { above.or(below) }?;
        (self.is_falling, self.block) = (block < self.block, block);
        self.blocks.remove(&block);
        self.here = self.elsewhere.remove(&block)?;
        Some(())
    }
}
