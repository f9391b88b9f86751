//! The slots that a census has yet to follow, and their order.

use std::collections::VecDeque;

use super::holders::{Path, RANKS};
use super::values;
use crate::host::resident::{Resident, WORD};

/// Only a heap that changes under the reader, or a forged one, has a longer array.
const MAX_SLOTS: u64 = 1 << 27;
/// V8 never moves an array of this many slots, so it can wait until the rest is done.
const TABLE_SLOTS: u64 = 1 << 14;
/// This many take 8 MB. A table with more costs a pass over its objects for each such part.
const MAX_REFERENCES: usize = 1 << 19;

#[derive(Default)]
pub struct Waiting {
    ranks: [VecDeque<Slots>; RANKS],
    tables: Vec<Slots>,
}

struct Slots {
    next: u64,
    left: u32,
    path: Path,
}

/// A slot, and the object that it had when it was read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub object: u64,
    pub slot: u64,
}

impl Slots {
    fn take(&mut self) -> u64 {
        self.left -= 1;
        self.next += WORD;
        self.next - WORD
    }
}

impl Waiting {
    pub fn add(&mut self, next: u64, count: u64, path: Path) {
        let slots = Slots { next, left: count as u32, path };
        match count {
            0 | MAX_SLOTS.. => {}
            TABLE_SLOTS.. if path.is_settled => self.tables.push(slots),
            _ => self.ranks[path.rank()].push_back(slots),
        }
    }

    /// Settled slots go last in, first out, so an object is read soon after the one that has it.
    pub fn next_slot(&mut self) -> Option<(u64, Path)> {
        let (rank, queue) = self.ranks.iter_mut().enumerate().find(|(_, it)| !it.is_empty())?;
        let index = if rank == RANKS - 1 { queue.len() - 1 } else { 0 };
        let slots = &mut queue[index];
        let found = (slots.take(), slots.path);
        if slots.left == 0 {
            queue.remove(index);
        }
        Some(found)
    }

    /// The next part of a large table, by the addresses of its objects. In the order of a hash
    /// table's slots, each object would cost a read of its own.
    pub fn next_table(
        &mut self,
        memory: &mut Resident,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<(Vec<Reference>, Path)> {
        let (mut table, mut references) = (self.tables.pop()?, Vec::new());
        while table.left > 0 && references.len() < MAX_REFERENCES {
            let slot = table.take();
            let object = values::strong(memory.word(slot, 0)).filter(|&it| is_wanted(it));
            references.extend(object.map(|object| Reference { object, slot }));
        }
        references.sort_unstable();
        let path = table.path;
        self.tables.extend((table.left > 0).then_some(table));
        Some((references, path))
    }
}
