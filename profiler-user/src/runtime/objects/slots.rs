//! The slots in an interpreter's pools: which will be taken next, and what has taken one.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use super::Class;
use crate::host::resident::Resident;

pub trait Slots: Send {
    fn life(&self) -> Life;
    /// Whether its collector takes the counts of live objects down to zero, and then puts them back.
    fn restores_counts(&self) -> bool {
        false
    }
    /// Where such an object would begin in a slot that is taken after about `skip` others.
    fn coming_slot(&mut self, memory: &mut Resident, of: Specimen, skip: u64) -> Option<u64>;
    /// False once the memory of a coming slot has gone to objects of another size.
    fn is_slot(&mut self, _: &mut Resident, _address: u64, _: Specimen) -> bool {
        true
    }
    /// `None` unless such an object lives there.
    fn tenant(&mut self, memory: &mut Resident, address: u64, of: Specimen) -> Option<Tenant>;
    /// How many collections have begun. Only they free the slots of `Life::Collected`.
    fn collections(&mut self, _: &mut Resident) -> u64 {
        0
    }
}

/// Objects of one type and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Specimen {
    pub class: Class,
    pub slot_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Tenant {
    /// Of the words that only the program changes. A later tenant's is seldom the same.
    pub fingerprint: u64,
    /// Whether it is marked as having outlived `Life::Collected::marked_after` collections.
    pub is_marked: bool,
}

/// How one word shows that an object is made or freed. Zero always means that it is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// A count of references, this far into the object. Unlike the type, it is written even for an
    /// object that comes from its type's own free list.
    Counted { offset: u64 },
    /// Flags, in the first word. A dead object keeps them until a collection frees its slot.
    Collected { marked_after: u64 },
}

impl Life {
    pub fn word_of(self, object: u64) -> u64 {
        match self {
            Self::Counted { offset } => object + offset,
            Self::Collected { .. } => object,
        }
    }

    /// The value that every birth writes, if there is one.
    pub fn first_value(self) -> Option<u32> {
        matches!(self, Self::Counted { .. }).then_some(1)
    }

    pub fn is_birth(self, before: u32, after: u32) -> bool {
        match self {
            // A free slot may hold anything.
            Self::Counted { .. } => after == 1 && before != 2,
            Self::Collected { .. } => after != 0 && before == 0,
        }
    }
}

pub(super) fn fingerprint(memory: &mut Resident, words: impl Iterator<Item = u64>) -> u64 {
    let mut hasher = FxHasher::default();
    words.for_each(|address| memory.word(address, 0).hash(&mut hasher));
    hasher.finish()
}

/// The node `skip` places on in a list whose nodes begin with the next. A short list wraps round.
pub(super) fn nth_free(memory: &mut Resident, first: u64, skip: u64) -> Option<u64> {
    let next = |&node: &u64| Some(memory.pointer(node, 0));
    let nodes = std::iter::successors(Some(first), next).take_while(|&node| node != 0);
    let nodes: Vec<u64> = nodes.take(skip as usize + 1).collect();
    nodes.get((skip as usize).checked_rem(nodes.len())?).copied()
}
