//! Values, strings and arrays, which are laid out alike in every PHP 8.

use std::ops::Range;

use super::Layout;
use crate::host::resident::{Resident, WORD};
use crate::model::reading::PAGE_BYTES;
use crate::runtime::objects::{MAX_NAME_BYTES, MAX_VARIABLES, Parts, identifier};

/// The types of values. What is counted begins with its count, and then has its type too.
pub const STRING: u64 = 6;
pub const ARRAY: u64 = 7;
pub const OBJECT: u64 = 8;
pub const RESOURCE: u64 = 9;
pub const REFERENCE: u64 = 10;
/// A table's entry that leads to a variable elsewhere.
const INDIRECT: u64 = 12;
pub const TYPE_MASK: u64 = 0xf;
pub const HEADER_TYPE: u32 = 4;

pub const VALUE_BYTES: u64 = 16;
const VALUE_TYPE: u32 = 8;
const IS_COUNTED: u64 = 1 << 8;
pub const REFERENCE_VALUE: u64 = 8;
pub const STRING_LENGTH: u32 = 16;
pub const STRING_TEXT: u64 = 24;

pub const ARRAY_BYTES: u64 = 56;
const ARRAY_FLAGS: u32 = 8;
const ARRAY_MASK: u32 = 12;
pub const ARRAY_DATA: u32 = 16;
const ARRAY_USED: u32 = 24;
pub const ARRAY_ENTRIES: u32 = 28;
const ARRAY_ROOM: u32 = 32;
/// A value, a hash and a key.
const BUCKET_BYTES: u64 = 32;
const BUCKET_KEY: u32 = 24;

/// An array's entries, which follow its index in one block.
pub struct Table {
    pub block: Range<u64>,
    used: Range<u64>,
    entry_bytes: u64,
    has_keys: bool,
}

impl Table {
    pub fn of(memory: &mut Resident, layout: &Layout, array: u64) -> Self {
        let flags = memory.half(array, ARRAY_FLAGS);
        let has_keys = flags & layout.packed_flag == 0;
        let entry_bytes = if has_keys { BUCKET_BYTES } else { layout.packed_bytes };
        let (data, room) = (memory.pointer(array, ARRAY_DATA), memory.half(array, ARRAY_ROOM));
        if data == 0 || flags & layout.uninitialized_flag != 0 {
            return Self { block: 0..0, used: 0..0, entry_bytes, has_keys };
        }
        let index_bytes = 4 * u64::from((memory.half(array, ARRAY_MASK) as u32).wrapping_neg());
        let block = data.saturating_sub(index_bytes)..data + room * entry_bytes;
        let used = data..data + memory.half(array, ARRAY_USED).min(room) * entry_bytes;
        // A table that has moved meanwhile may be unmapped, and a forged one has any length.
        let end = memory.region(data).map_or(data, |region| region.range.end);
        Self { block, used: data..used.end.min(end), entry_bytes, has_keys }
    }

    /// The whole pages after its last entry.
    pub fn spare_pages_bytes(&self) -> u64 {
        self.block.end.saturating_sub(self.used.end) / PAGE_BYTES * PAGE_BYTES
    }

    fn entries(&self) -> impl Iterator<Item = u64> + use<> {
        self.used.clone().step_by(self.entry_bytes as usize)
    }

    pub fn refer(&self, memory: &mut Resident, parts: &mut Parts) {
        for entry in self.entries() {
            refer(memory, entry, parts);
            if self.has_keys && is_set(memory, entry) && memory.word(entry, BUCKET_KEY) != 0 {
                add_word(entry + u64::from(BUCKET_KEY), parts);
            }
        }
    }

    /// The entries whose keys are names, each as its key and the address of its value.
    pub fn named(&self, memory: &mut Resident) -> Vec<(u64, u64)> {
        let named = |entry| {
            let key = memory.pointer(entry, BUCKET_KEY);
            (self.has_keys && key != 0 && is_set(memory, entry)).then_some((key, entry))
        };
        self.entries().take(MAX_VARIABLES).filter_map(named).collect()
    }
}

fn is_set(memory: &mut Resident, value: u64) -> bool {
    memory.byte(value, VALUE_TYPE) != 0
}

/// Adds a value's pointer. One that is unset or has another type by now keeps a stale one.
pub fn refer(memory: &mut Resident, value: u64, parts: &mut Parts) {
    if memory.half(value, VALUE_TYPE) & IS_COUNTED != 0 {
        add_word(value, parts);
    }
}

/// What lies between a value and the next word to add is a type or a hash, so one range does for many.
fn add_word(word: u64, parts: &mut Parts) {
    match parts.references.last_mut() {
        Some(last) if word == last.end || word == last.end + WORD => last.end = word + WORD,
        _ => parts.references.push(word..word + WORD),
    }
}

/// What a variable holds, if that is counted.
pub fn target(memory: &mut Resident, variable: u64) -> Option<u64> {
    let mut value = variable;
    if u64::from(memory.byte(value, VALUE_TYPE)) == INDIRECT {
        value = memory.pointer(value, 0);
    }
    (memory.half(value, VALUE_TYPE) & IS_COUNTED != 0).then(|| memory.pointer(value, 0))
}

/// `None` unless it is an identifier.
pub fn name(memory: &mut Resident, string: u64) -> Option<String> {
    identifier(memory.text(Some(string).filter(|&it| it != 0)? + STRING_TEXT, MAX_NAME_BYTES))
}
