//! CPython. An object begins with a count of references, which is zero once it is freed, and a type.

mod pools;
mod variables;

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use self::pools::Pools;
use super::{
    Class, Counting, Found, Length, Life, Linked, Object, Objects, Parts, Slots, Specimen, Tenant,
    Variable, slots, words,
};
use crate::host::resident::{Resident, WORD};
use crate::runtime::interpreter::{self, Unfit};

pub const LAYOUTS: &str = include_str!("../layouts/python.json");
pub const SYMBOLS: &[&str] = &[
    "PyType_Type",
    "PyModule_Type",
    "PyUnicode_Type",
    "PyLong_Type",
    "PyBytes_Type",
    "PyByteArray_Type",
    "PyList_Type",
    "PyDict_Type",
    "PySet_Type",
    "PyFrozenSet_Type",
    "_PyWeakref_RefType",
    "PyBaseObject_Type",
];
/// In the order of `SYMBOLS`.
const SHAPES: [Shape; 12] = {
    use Shape::*;
    [Type, Module, Text, Integer, Opaque, ByteArray, List, Dict, Set, Set, Opaque, Plain]
};

const ALIGNMENT: u64 = 16;
const HEADER_BYTES: u64 = 16;
const TYPE_OFFSET: u32 = 8;
const LENGTH_OFFSET: u32 = 16;
const SET_LENGTH_OFFSET: u32 = 24;
const COLLECTOR_LINKS_BYTES: u64 = 16;
const MAX_BASIC_BYTES: u64 = 1 << 20;
const MAX_BASES: usize = 64;
const MAX_NAMESPACES: usize = 50_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    type_name: u32,
    type_basic_size: u32,
    type_item_size: u32,
    type_flags: u32,
    type_base: u32,
    type_dict: u32,
    collected_flag: u64,
    heap_type_flag: u64,
    preheader_flags: u64,
    inline_values_flag: u64,
    integer_length_shift: u32,
    string_state: u32,
    ascii_data: u32,
    compact_data: u32,
    bytearray_size: u32,
    bytearray_data: u32,
    list_items: u32,
    list_size: u32,
    set_mask: u32,
    set_table: u32,
    dict_keys: u32,
    dict_values: u32,
    /// From 3.11 a byte with its logarithm.
    keys_size: u32,
    keys_log_index_bytes: Option<u32>,
    keys_kind: Option<u32>,
    keys_entry_count: u32,
    keys_indices: u32,
    module_dict: u32,
    pool_bytes: u64,
}

/// Which built-in type a type derives from, of those whose insides matter here.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Plain,
    Type,
    Module,
    Text,
    Integer,
    /// It keeps no other object alive.
    Opaque,
    ByteArray,
    List,
    Dict,
    Set,
    Deque,
}

impl Shape {
    fn is_container(self) -> bool {
        matches!(self, Self::List | Self::Dict | Self::Set | Self::Deque)
    }
}

#[derive(Clone, Copy)]
struct Type {
    address: u64,
    shape: Shape,
    basic_bytes: u64,
    item_bytes: u64,
    flags: u64,
}

struct Python {
    layout: Layout,
    /// In the order of `SYMBOLS`.
    built_in: Vec<u64>,
    pools: Pools,
    types: FxHashMap<u64, Type>,
    modules: Vec<u64>,
    classes: Vec<u64>,
    scratch: Parts,
}

pub fn open(linked: Linked<'_>) -> Result<Box<dyn Objects>, Unfit> {
    let layout: Layout = interpreter::layout(LAYOUTS, linked.version)?;
    Ok(Box::new(Python {
        built_in: SYMBOLS.iter().map(|name| linked.symbol(name)).collect::<Result<_, _>>()?,
        pools: Pools::new(layout.pool_bytes),
        layout,
        types: FxHashMap::default(),
        modules: Vec::new(),
        classes: Vec::new(),
        scratch: Parts::default(),
    }))
}

impl Objects for Python {
    fn counting(&self) -> Counting {
        Counting::Scanned
    }

    fn scan(&mut self, memory: &mut Resident, range: Range<u64>, show: &mut dyn FnMut(Object)) {
        self.pools.find_heads(memory, range.start);
        let (mut address, mut parts) = (range.start, std::mem::take(&mut self.scratch));
        while address < range.end {
            let found = self
                .type_of(memory, address)
                .filter(|&it| !self.is_lookalike(memory, address, it))
                .and_then(|it| Some((it, self.measure(memory, address, it, &mut parts)?)));
            let Some((kind, (object, end))) = found else {
                address += ALIGNMENT;
                continue;
            };
            match kind.shape {
                Shape::Module if self.modules.len() < MAX_NAMESPACES => self.modules.push(address),
                Shape::Type if self.classes.len() < MAX_NAMESPACES => self.classes.push(address),
                _ => {}
            }
            show(object);
            parts.clear();
            address = end.next_multiple_of(ALIGNMENT);
        }
        self.scratch = parts;
    }

    fn at(&mut self, memory: &mut Resident, address: u64, parts: &mut Parts) -> Found {
        if let Some((object, _)) =
            self.type_of(memory, address).and_then(|it| self.measure(memory, address, it, parts))
        {
            return Found::Object(object);
        }
        // The collector links all objects by their headers, and keeps none of them alive.
        let (block, start) = match self.pools.block(memory, address) {
            Some(block) => (Found::Block(block.clone()), block.start),
            None if self.pools.block_bytes(memory, address).is_some() => return Found::Nothing,
            None => (Found::Foreign, address),
        };
        let mut has_object = |before| {
            self.type_of(memory, start + before)
                .is_some_and(|it| self.preheader_bytes(it) == before)
        };
        let is_header = has_object(0)
            || has_object(COLLECTOR_LINKS_BYTES)
            || has_object(2 * COLLECTOR_LINKS_BYTES);
        if is_header { Found::Nothing } else { block }
    }

    fn owns(&mut self, memory: &mut Resident, page: u64) -> bool {
        self.pools.block_bytes(memory, page).is_some()
    }

    fn variables(&mut self, memory: &mut Resident) -> Vec<Variable> {
        self.named_roots(memory)
    }

    fn name(&mut self, memory: &mut Resident, Class(class): Class) -> String {
        self.class_name(memory, class)
    }
}

impl Slots for Python {
    fn life(&self) -> Life {
        Life::Counted { offset: 0 }
    }

    fn coming_slot(&mut self, memory: &mut Resident, of: Specimen, skip: u64) -> Option<u64> {
        let before = self.preheader_bytes(*self.types.get(&of.class.0)?);
        Some(self.pools.coming_block(memory, of.slot_bytes, skip)? + before)
    }

    fn tenant(&mut self, memory: &mut Resident, address: u64, of: Specimen) -> Option<Tenant> {
        let kind = self.type_of(memory, address).filter(|it| it.address == of.class.0)?;
        let block = self.pools.block(memory, address)?;
        // The collector's links and the count of references change in any object.
        let changing = address - self.preheader_bytes(kind).min(COLLECTOR_LINKS_BYTES)..=address;
        let words = block.step_by(WORD as usize).filter(|word| !changing.contains(word));
        Some(Tenant { fingerprint: slots::fingerprint(memory, words), is_marked: false })
    }
}

impl Python {
    /// The type of the live object at an address, if one is there.
    #[inline]
    fn type_of(&mut self, memory: &mut Resident, address: u64) -> Option<Type> {
        // A freed block may begin with a pointer instead. From 3.14 the top bits are flags.
        let count = memory.word(address, 0);
        if count as u32 == 0 || count >> 32 & 0xffff != 0 || !address.is_multiple_of(WORD) {
            return None;
        }
        let address = memory.pointer(address, TYPE_OFFSET);
        self.types.get(&address).copied().or_else(|| self.learn(memory, address))
    }

    fn learn(&mut self, memory: &mut Resident, address: u64) -> Option<Type> {
        const MAX_TYPES: usize = 500_000;
        if !address.is_multiple_of(WORD)
            || !memory.region(address)?.is_writable
            || self.types.len() >= MAX_TYPES
        {
            return None;
        }
        let metatype = memory.pointer(address, TYPE_OFFSET);
        if metatype == 0 || self.shape(memory, metatype) != Some(Shape::Type) {
            return None;
        }
        let layout = &self.layout;
        let (shape, name) =
            (self.shape(memory, address)?, memory.pointer(address, layout.type_name));
        // It is in a module of its own, and has no symbol.
        let is_deque = shape == Shape::Plain && memory.text(name, 20) == "collections.deque";
        let kind = Type {
            address,
            shape: if is_deque { Shape::Deque } else { shape },
            basic_bytes: Some(memory.size(address, layout.type_basic_size))
                .filter(|it| (HEADER_BYTES..MAX_BASIC_BYTES).contains(it))?,
            item_bytes: memory.size(address, layout.type_item_size).min(u16::MAX.into()),
            flags: memory.word(address, layout.type_flags),
        };
        self.types.insert(address, kind);
        Some(kind)
    }

    /// `None` if its bases do not lead to `object`, as those of every type do.
    fn shape(&self, memory: &mut Resident, address: u64) -> Option<Shape> {
        let base =
            |&it: &u64| Some(memory.pointer(it, self.layout.type_base)).filter(|&base| base != 0);
        let mut bases = std::iter::successors(Some(address), base).take(MAX_BASES);
        bases
            .find_map(|base| self.built_in.iter().position(|&it| it == base))
            .map(|index| SHAPES[index])
    }

    /// A table of types has words that look like a reference count and a type. In a pool, their
    /// offset in the block shows that they are no object.
    fn is_lookalike(&self, memory: &mut Resident, address: u64, kind: Type) -> bool {
        const LINK_FLAGS: u64 = 3;
        const BEING_COLLECTED: u64 = 2;
        const HASH_SHIFT: u32 = 4;
        if self.pools.block_bytes(memory, address).is_some() {
            return false;
        }
        // Without PIE, the pointer or the hash before a built-in type is small enough for a count.
        let count = memory.word(address, 0);
        if memory.region(count).is_some() || count == kind.address >> HASH_SHIFT {
            return true;
        }
        if kind.flags & self.layout.collected_flag == 0 {
            return false;
        }
        let links = address - COLLECTOR_LINKS_BYTES;
        match memory.pointer(links, 0) & !LINK_FLAGS {
            0 => memory.word(links + WORD, 0) > LINK_FLAGS,
            next => {
                let back = memory.word(next + WORD, 0);
                back & !LINK_FLAGS != links && back & BEING_COLLECTED == 0
            }
        }
    }

    fn preheader_bytes(&self, kind: Type) -> u64 {
        let has = |flags| u64::from(kind.flags & flags != 0);
        (has(self.layout.collected_flag) + has(self.layout.preheader_flags)) * COLLECTOR_LINKS_BYTES
    }

    /// With where it ends. `None` if its place in a pool shows it to be no object.
    fn measure(
        &self,
        memory: &mut Resident,
        address: u64,
        kind: Type,
        parts: &mut Parts,
    ) -> Option<(Object, u64)> {
        let (layout, start) = (&self.layout, address.checked_sub(self.preheader_bytes(kind))?);
        let slot = self.pools.block(memory, address);
        let end = match &slot {
            Some(block) => (block.start == start).then_some(block.end)?,
            None => address + self.stated_bytes(memory, address, kind),
        };
        parts.blocks.push(start);
        if !matches!(kind.shape, Shape::Text | Shape::Integer | Shape::Opaque | Shape::Deque) {
            parts.references.push(address + HEADER_BYTES..end);
        }
        let mut bytes = end - start + self.buffers(memory, address, kind.shape, parts);
        if kind.flags & layout.preheader_flags != 0 {
            for slot in [start, start + WORD] {
                // Before 3.13 one of these leads into a block of attributes, with a tag in 3.12.
                let pointer = memory.pointer(slot, 0).next_multiple_of(WORD);
                let is_apart = pointer != 0 && kind.flags & layout.inline_values_flag == 0;
                let values = is_apart.then(|| self.pools.block(memory, pointer)).flatten();
                match values.filter(|_| {
                    !(1..1 << 32).contains(&memory.word(pointer, 0))
                        || !self.types.contains_key(&memory.word(pointer, TYPE_OFFSET))
                }) {
                    Some(block) => {
                        bytes += block.end - block.start;
                        parts.own(block.start, pointer..block.end);
                    }
                    None => parts.references.push(words(slot, 1)),
                }
            }
        }
        Some((
            Object {
                is_container: kind.shape.is_container(),
                slot_bytes: slot.map_or(0, |slot| (slot.end - slot.start) as u16),
                ..Object::new(address, Class(kind.address), bytes)
            },
            end,
        ))
    }

    /// For an object too large for a pool, or in a Python that uses none.
    fn stated_bytes(&self, memory: &mut Resident, address: u64, kind: Type) -> u64 {
        let (layout, length) =
            (&self.layout, (memory.word(address, LENGTH_OFFSET) as i64).unsigned_abs());
        let (fixed, items, each) = match kind.shape {
            Shape::Text => match self.text_form(memory, address) {
                Some((data, width)) => (data.into(), length.saturating_add(1), width),
                None => (kind.basic_bytes, 0, 0),
            },
            Shape::Integer => {
                (kind.basic_bytes, length >> layout.integer_length_shift, kind.item_bytes)
            }
            _ => (kind.basic_bytes, length, kind.item_bytes),
        };
        // A generator has items, but something else where their number would be.
        let room = memory.region(address).map_or(0, |region| region.range.end - address);
        items.checked_mul(each).filter(|&bytes| bytes < room).unwrap_or(0) + fixed
    }

    /// Where a string's characters are in it, and the bytes in each. `None` if they are elsewhere.
    fn text_form(&self, memory: &mut Resident, string: u64) -> Option<(u32, u64)> {
        let state = memory.byte(string, self.layout.string_state);
        let data = if state & 64 != 0 { self.layout.ascii_data } else { self.layout.compact_data };
        (state & 32 != 0).then_some((data, (state >> 2 & 7).into()))
    }

    /// The bytes in the blocks that a container owns.
    fn buffers(&self, memory: &mut Resident, address: u64, shape: Shape, parts: &mut Parts) -> u64 {
        let layout = &self.layout;
        if shape.is_container() {
            let offset = if shape == Shape::Set { SET_LENGTH_OFFSET } else { LENGTH_OFFSET };
            parts.length = Some(Length::at(memory, address, offset));
        }
        match shape {
            Shape::Deque => deque_blocks(memory, address, parts),
            Shape::ByteArray => {
                parts.own(memory.pointer(address, layout.bytearray_data), 0..0);
                memory.size(address, layout.bytearray_size)
            }
            Shape::List => {
                let items = memory.pointer(address, layout.list_items);
                parts.own(items, words(items, memory.size(address, LENGTH_OFFSET)));
                memory.size(address, layout.list_size) * WORD
            }
            Shape::Set => {
                const INLINE_MASK: u64 = 7;
                let (table, mask) = (
                    memory.pointer(address, layout.set_table),
                    memory.size(address, layout.set_mask),
                );
                let entries = words(table, if mask > INLINE_MASK { 2 * (mask + 1) } else { 0 });
                parts.own(table, entries.clone());
                entries.end - entries.start
            }
            Shape::Dict => {
                let (keys, values) = (
                    memory.pointer(address, layout.dict_keys),
                    memory.pointer(address, layout.dict_values),
                );
                let (first, count, entry_words) = self.entries(memory, keys);
                if values != 0 {
                    // It shares its keys. From 3.13 the values have a word in front.
                    parts.references.push(words(values, count + 1));
                    return count * WORD;
                }
                parts.own(keys, words(first, count * entry_words));
                let room = 2 * self.indices(memory, keys).0 / 3;
                if memory.word(keys, 0) == 1 { first - keys + room * entry_words * WORD } else { 0 }
            }
            _ => 0,
        }
    }

    /// The number of a dictionary's indices, and their bytes.
    fn indices(&self, memory: &mut Resident, keys: u64) -> (u64, u64) {
        let Some(log_bytes) = self.layout.keys_log_index_bytes else {
            let count = memory.size(keys, self.layout.keys_size);
            return (count, count * u64::from((count.max(1).ilog2() / 8 + 1).next_power_of_two()));
        };
        [self.layout.keys_size, log_bytes]
            .map(|offset| 1 << memory.byte(keys, offset).min(40))
            .into()
    }

    /// The first of a dictionary's entries, their number, and the words in each.
    fn entries(&self, memory: &mut Resident, keys: u64) -> (u64, u64, u64) {
        let layout = &self.layout;
        let first = keys + u64::from(layout.keys_indices) + self.indices(memory, keys).1;
        let has_hashes = layout.keys_kind.is_none_or(|offset| memory.byte(keys, offset) == 0);
        (first, memory.size(keys, layout.keys_entry_count), 2 + u64::from(has_hashes))
    }
}

/// Returns their bytes. The slots outside a deque's two ends keep their old pointers, and are left out.
fn deque_blocks(memory: &mut Resident, deque: u64, parts: &mut Parts) -> u64 {
    const FIRST_BLOCK: u32 = 24;
    const FIRST_INDEX: u32 = 40;
    const SLOTS: u64 = 64;
    // A block has a link at each end.
    const BLOCK_BYTES: u64 = (SLOTS + 2) * WORD;
    const MAX_ENTRIES: u64 = 1 << 26;
    let (mut block, mut first) =
        (memory.pointer(deque, FIRST_BLOCK), memory.size(deque, FIRST_INDEX).min(SLOTS - 1));
    let (mut left, mut bytes) = (memory.size(deque, LENGTH_OFFSET).min(MAX_ENTRIES), 0);
    while block != 0 {
        let count = left.min(SLOTS - first);
        parts.own(block, words(block + (1 + first) * WORD, count));
        (left, first, bytes) = (left - count, 0, bytes + BLOCK_BYTES);
        block = if left == 0 { 0 } else { memory.pointer(block + BLOCK_BYTES - WORD, 0) };
    }
    bytes
}
