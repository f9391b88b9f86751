//! V8's objects: their types, their sizes and their names.
//!
//! Any of them may have moved, so each is checked by its hidden class, which V8 calls its map.

use super::Layout;
use crate::host::resident::{Resident, WORD};

pub const LENGTH: u32 = 8;
pub const ITEMS: u64 = 16;
pub const PROPERTIES: u32 = 8;
pub const ELEMENTS: u32 = 16;
pub const FIRST_FIELD: u32 = 24;
pub const MAP_PROTOTYPE: u32 = 24;
const MAP_WORDS: u32 = 8;
const MAP_FIRST_PROPERTY: u32 = 9;
pub const MAP_TYPE: u32 = 12;
const MAP_BITS: u32 = 16;
const MAP_CONSTRUCTOR: u32 = 32;
const MAP_DESCRIPTORS: u32 = 40;
/// Each is a key, its details and a value.
const FIRST_DESCRIPTOR: u64 = 24;

pub const FIRST_NON_STRING: u16 = 128;
pub const NUMBER_TYPE: u16 = 130;
const SYMBOL_TYPE: u16 = 128;
const SYMBOL_NAME: u32 = 16;
const STRING_LENGTH: u32 = 12;
const STRING_FORM_MASK: u16 = 7;
const SEQUENTIAL: u16 = 0;
const EXTERNAL: u16 = 2;
const THIN: u16 = 5;
const IS_ONE_BYTE: u16 = 8;
const IS_UNCACHED: u16 = 16;
const EXTERNAL_TEXT: u32 = 24;
const MAX_NAME_UNITS: u64 = 400;

/// The kinds of hash tables follow that of a plain array, in this order.
pub const WEAK_TABLE: u16 = 2;
pub const NAME_TABLE: u16 = 4;
pub const NUMBER_TABLE: u16 = 6;
pub const MAP_TABLE: u16 = 7;
pub const SET_TABLE: u16 = 8;
pub const LAST_TABLE: u16 = 11;

const SCOPE_VARIABLES: u32 = 24;
/// A scope with so many has their names in a hash table.
const MANY_VARIABLES: u64 = 75;
const MAX_VARIABLES: u64 = 1 << 16;
const MAX_CHAIN: usize = 128;

pub struct Reader<'a> {
    pub memory: &'a mut Resident,
    pub layout: &'a Layout,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object {
    pub address: u64,
    pub map: u64,
    pub kind: u16,
}

/// Where a string's characters are.
pub struct Text {
    pub address: u64,
    pub units: u64,
    pub unit_bytes: u64,
}

impl Object {
    pub fn slot(self, offset: u32) -> u64 {
        self.address + u64::from(offset)
    }

    pub fn item(self, index: u64) -> u64 {
        self.address + ITEMS + index * WORD
    }

    pub fn is_string(self) -> bool {
        self.kind < FIRST_NON_STRING
    }
}

/// A strong reference's address. A small integer is even, and a weak reference has the next bit too.
pub fn strong(word: u64) -> Option<u64> {
    (word & 7 == 1 && word < 1 << 47).then(|| word - 1)
}

/// Where an array or a hash table has its count of entries.
pub fn entries_field(layout: &Layout, kind: u16) -> u32 {
    if kind == layout.js_array_type { FIRST_FIELD } else { ITEMS as u32 }
}

pub fn integer(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a mut Resident, layout: &'a Layout) -> Self {
        Self { memory, layout }
    }

    /// The type of a map's objects. The map of a map is its own map.
    pub fn kind_of(&mut self, map: u64) -> Option<u16> {
        let meta = strong(self.memory.word(map, 0))?;
        let is_map = self.memory.word(meta, 0) == meta + 1
            && self.memory.half(meta, MAP_TYPE) as u16 == self.layout.map_type;
        is_map.then(|| self.memory.half(map, MAP_TYPE) as u16)
    }

    pub fn object(&mut self, word: u64) -> Option<Object> {
        let address = strong(word)?;
        let map = strong(self.memory.word(address, 0))?;
        Some(Object { address, map, kind: self.kind_of(map)? })
    }

    pub fn object_at(&mut self, slot: u64) -> Option<Object> {
        let word = self.memory.word(slot, 0);
        self.object(word)
    }

    pub fn of_kind(&mut self, slot: u64, kind: u16) -> Option<Object> {
        self.object_at(slot).filter(|it| it.kind == kind)
    }

    /// A small integer that cannot be negative. Zero for anything else.
    pub fn count_at(&mut self, slot: u64) -> u64 {
        integer(self.memory.word(slot, 0)).unwrap_or(0).max(0) as u64
    }

    pub fn length(&mut self, array: Object) -> u64 {
        self.count_at(array.slot(LENGTH))
    }

    /// Zero for an object that has its own length.
    pub fn fixed_bytes(&mut self, map: u64) -> u64 {
        u64::from(self.memory.byte(map, MAP_WORDS)) * WORD
    }

    /// `None` for one that is made of other strings.
    pub fn text(&mut self, string: Object) -> Option<Text> {
        let string = match string.kind & STRING_FORM_MASK {
            THIN => self.object_at(string.item(0))?,
            _ => string,
        };
        let address = match string.kind & STRING_FORM_MASK {
            _ if !string.is_string() => return None,
            SEQUENTIAL => string.item(0),
            EXTERNAL if string.kind & IS_UNCACHED == 0 => {
                self.memory.pointer(string.address, EXTERNAL_TEXT)
            }
            _ => return None,
        };
        let unit_bytes = if string.kind & IS_ONE_BYTE == 0 { 2 } else { 1 };
        Some(Text { address, units: self.memory.half(string.address, STRING_LENGTH), unit_bytes })
    }

    /// With its characters, unless other strings have those.
    pub fn string_bytes(&mut self, string: Object) -> u64 {
        let text = self.text(string).filter(|_| string.kind & STRING_FORM_MASK != THIN);
        let own = text.map_or(0, |it| it.units * it.unit_bytes);
        self.fixed_bytes(string.map).max(ITEMS) + own.next_multiple_of(WORD)
    }

    /// `None` unless it is a string with something in it.
    pub fn string(&mut self, string: Object) -> Option<String> {
        let mut units = Vec::new();
        let mut parts = vec![string];
        for _ in 0..MAX_CHAIN {
            let Some(part) = parts.pop() else { break };
            let (text, skip, length) = match part.kind & STRING_FORM_MASK {
                _ if !part.is_string() => return None,
                // Two joined strings, and a slice of one.
                1 => {
                    parts.extend([self.object_at(part.item(1))?, self.object_at(part.item(0))?]);
                    continue;
                }
                3 => {
                    let whole = self.object_at(part.item(0))?;
                    let length = self.memory.half(part.address, STRING_LENGTH);
                    (self.text(whole)?, self.count_at(part.item(1)), length)
                }
                _ => (self.text(part)?, 0, u64::MAX),
            };
            let room = MAX_NAME_UNITS.saturating_sub(units.len() as u64);
            for index in (skip..text.units).take(length.min(room) as usize) {
                let word = self.memory.word(text.address + index * text.unit_bytes, 0);
                units.push(if text.unit_bytes == 1 { (word as u8).into() } else { word as u16 });
            }
        }
        (!units.is_empty()).then(|| String::from_utf16_lossy(&units))
    }

    /// A property's or a variable's name. A symbol has one for a description, as `#private` has.
    /// Other text may be the program's data, which must not be printed.
    pub fn name_at(&mut self, slot: u64) -> Option<String> {
        let mut key = self.object_at(slot)?;
        if key.kind == SYMBOL_TYPE {
            key = self.object_at(key.slot(SYMBOL_NAME))?;
        }
        let is_name =
            |text: &String| text.chars().all(|it| it.is_alphanumeric() || "_$#".contains(it));
        self.string(key).filter(is_name)
    }

    pub fn is_dictionary(&mut self, map: u64) -> bool {
        self.memory.half(map, MAP_BITS) >> 21 & 1 == 1
    }

    /// The slots of the key and of the value, for each property that its map describes.
    pub fn properties(&mut self, object: Object) -> Vec<(u64, u64)> {
        let Object { address, map, .. } = object;
        let count = self.memory.half(map, MAP_BITS) >> 10 & 0x3ff;
        let descriptors = strong(self.memory.word(map, MAP_DESCRIPTORS)).unwrap_or(0);
        let first = u64::from(self.memory.byte(map, MAP_FIRST_PROPERTY));
        let inside = (self.fixed_bytes(map) / WORD).saturating_sub(first);
        let others = strong(self.memory.word(address, PROPERTIES)).unwrap_or(0);
        let property = |index| {
            let key = descriptors + FIRST_DESCRIPTOR + index * 3 * WORD;
            let details = self.count_at(key + WORD);
            let (is_constant, field) = (details & 32 != 0, details >> 19 & 0x3ff);
            match field.checked_sub(inside) {
                _ if is_constant => (key, key + 2 * WORD),
                None => (key, address + (first + field) * WORD),
                Some(beyond) => (key, others + ITEMS + beyond * WORD),
            }
        };
        (0..count).map(property).collect()
    }

    /// As a heap snapshot names a script's object. A subclass's map has its base for a constructor.
    pub fn class_name(&mut self, map: u64) -> Option<String> {
        let prototype = self.object_at(map + u64::from(MAP_PROTOTYPE));
        let own = prototype.and_then(|it| self.constructor_of(it));
        let function = own.or_else(|| {
            let mut link = self.object_at(map + u64::from(MAP_CONSTRUCTOR))?;
            for _ in 0..MAX_CHAIN {
                if link.kind == self.layout.map_type {
                    link = self.object_at(link.slot(MAP_CONSTRUCTOR))?;
                }
            }
            Some(link)
        })?;
        let shared = self.shared(function.address)?;
        self.function_name(shared)
    }

    fn constructor_of(&mut self, prototype: Object) -> Option<Object> {
        let mut properties = match self.is_dictionary(prototype.map) {
            _ if prototype.kind < self.layout.js_proxy_type => return None,
            false => self.properties(prototype),
            true => {
                let table = self.object_at(prototype.slot(PROPERTIES))?;
                let slots = (0..self.length(table).min(MAX_VARIABLES)).map(|it| table.item(it));
                slots.map(|key| (key, key + WORD)).collect()
            }
        };
        properties.retain(|&(key, _)| self.name_at(key).as_deref() == Some("constructor"));
        self.object_at(properties.first()?.1)
    }

    /// What all closures of a function share. A function that has just moved leaves this behind.
    pub fn shared(&mut self, function: u64) -> Option<Object> {
        let slot = function + u64::from(self.layout.function_shared);
        self.of_kind(slot, self.layout.shared_function_info_type)
    }

    pub fn function_name(&mut self, shared: Object) -> Option<String> {
        let scope = self.object_at(shared.slot(self.layout.shared_name))?;
        if scope.kind != self.layout.scope_info_type {
            return self.string(scope);
        }
        // After its variables come its own name, and the one that V8 has inferred, among integers.
        let (names, count) = self.scope_names(scope);
        let after = names + (count + if count < MANY_VARIABLES { count } else { 1 }) * WORD;
        for slot in (0..5).map(|index| after + index * WORD) {
            match self.object_at(slot) {
                Some(name) if !name.is_string() => return None,
                Some(name) if let Some(name) = self.string(name) => return Some(name),
                _ => {}
            }
        }
        None
    }

    /// The first slot of its variables' names, and their number. A module has one more integer first.
    fn scope_names(&mut self, scope: Object) -> (u64, u64) {
        let count = self.count_at(scope.slot(SCOPE_VARIABLES)).min(MAX_VARIABLES);
        let first = scope.slot(self.layout.scope_names);
        let is_integer = count > 0 && integer(self.memory.word(first, 0)).is_some();
        (first + WORD * u64::from(is_integer), count)
    }

    /// For each variable that a scope keeps in its context, the slot of its name.
    pub fn variables(&mut self, scope: Object) -> Vec<Option<u64>> {
        let (first, count) = self.scope_names(scope);
        if count < MANY_VARIABLES {
            return (0..count).map(|index| Some(first + index * WORD)).collect();
        }
        let mut names = vec![None; count as usize];
        let Some(table) = self.object_at(first) else { return names };
        // Three counts, and then pairs of a name and an index.
        for key in
            (3..self.length(table).min(8 * MAX_VARIABLES)).step_by(2).map(|it| table.item(it))
        {
            let index = integer(self.memory.word(key + WORD, 0));
            index
                .and_then(|it| names.get_mut(it as usize))
                .into_iter()
                .for_each(|it| *it = Some(key));
        }
        names
    }
}
