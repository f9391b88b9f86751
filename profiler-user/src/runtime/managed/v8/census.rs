//! Follows a script's references from V8's handles, while the collector goes on moving objects.
//!
//! What waits its turn is the slot that refers to an object, and that is read only then. So an object
//! that has moved meanwhile is still found. A large table's slots are read ahead, and again where
//! their objects' page has been emptied. Code and its caches are not followed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::holders::{Holders, Path};
use super::values::{
    self, ELEMENTS, FIRST_FIELD, ITEMS, LAST_TABLE, MAP_PROTOTYPE, MAP_TABLE, NAME_TABLE,
    NUMBER_TABLE, NUMBER_TYPE, Object, PROPERTIES, Reader, SET_TABLE, WEAK_TABLE,
};
use super::waiting::{Reference, Waiting};
use super::{Layout, PAGE_BYTES, main_stack};
use crate::host::addresses::Addresses;
use crate::host::resident::{Resident, WORD};
use crate::model::census::{Amount, HolderKind};
use crate::model::ids::Address;
use crate::runtime::managed::Sighting;
use crate::runtime::managed::count::{Count, Counted, FoundContainer};
use crate::runtime::objects::{Class, INTERNAL_TYPE};

/// With fewer entries, a container is a part of its owner.
const LARGE_ENTRIES: u64 = 32;
const COMMON_TYPES: [&str; 8] =
    ["Object", "Array", "ArrayBuffer", "Function", "Map", "string", "number", INTERNAL_TYPE];
/// A block of handles has this many, and then the address of the next block.
const HANDLES_EACH: u64 = 256;
const HANDLE_BYTES: u64 = 32;
const HANDLE_STATE: u32 = 11;
const STRONG: u8 = 1;
const MAX_HANDLES: usize = 1 << 22;
/// Counted from the first type of a context.
const MODULE_CONTEXT: u16 = 6;
const NATIVE_CONTEXT: u16 = 7;
const SCRIPT_CONTEXT: u16 = 8;
const LAST_CONTEXT: u16 = 9;
const CELL_NAME: u32 = 8;
const CELL_VALUE: u32 = 24;
const FUNCTION_TYPES: u16 = 17;

/// The slots through which C++ keeps objects. Weak ones are left out.
pub fn handles(memory: &mut Resident, layout: &Layout, isolate: u64) -> Vec<u64> {
    let mut handles = Vec::new();
    let owner = memory.pointer(isolate, layout.handles);
    let space = Some(memory.pointer(owner, 8)).filter(|_| memory.word(owner, 0) == isolate);
    let (mut block, mut seen) = (space.map_or(0, |it| memory.pointer(it, 8)), FxHashSet::default());
    while block != 0 && handles.len() < MAX_HANDLES && seen.insert(block) {
        for slot in (0..HANDLES_EACH).map(|index| block + index * HANDLE_BYTES) {
            handles.extend((memory.byte(slot, HANDLE_STATE) & 3 == STRONG).then_some(slot));
        }
        block = memory.pointer(block + HANDLES_EACH * HANDLE_BYTES, 0);
    }
    handles
}

pub fn take(memory: &mut Resident, layout: &Layout, isolate: u64, blocks: &[Address]) -> Count {
    let mut census = Census {
        reader: Reader::new(memory, layout),
        layout,
        holders: Holders::default(),
        waiting: Waiting::default(),
        seen: Addresses::default(),
        shapes: FxHashMap::default(),
        types: Vec::new(),
        sums: FxHashMap::default(),
        containers: Vec::new(),
        blocks: blocks.iter().map(|&block| (block, None)).collect(),
    };
    for slot in handles(census.reader.memory, layout, isolate) {
        if let Some(object) = census.reader.object_at(slot) {
            let name = census.type_name(object);
            let path = census.holders.root(HolderKind::Object, name);
            census.wait(slot, 1, path);
        }
    }
    census.follow_all();
    // What a running function has in a variable that no closure shares.
    if let Some(stack) = main_stack(census.reader.memory) {
        let path = census.holders.root(HolderKind::Stack, "the main thread".to_owned());
        census.wait(stack.start, (stack.end - stack.start) / WORD, path);
        census.follow_all();
    }

    let Census { types, sums, .. } = &census;
    let counted = |(&(holder, class), &(amount, depth)): (&(u32, u32), &(Amount, u8))| Counted {
        holder: holder as usize,
        class: class as usize,
        is_common: COMMON_TYPES.contains(&types[class as usize].as_str()),
        amount,
        depth,
    };
    Count {
        counted: sums.iter().map(counted).collect(),
        blocks: census.blocks.into_iter().filter_map(|(block, it)| Some((block, it?))).collect(),
        holders: census.holders.all,
        types: census.types,
        containers: census.containers,
    }
}

struct Census<'a> {
    reader: Reader<'a>,
    layout: &'a Layout,
    holders: Holders,
    waiting: Waiting,
    seen: Addresses,
    /// By map: its objects' type, as V8 numbers it and as an index into `types`.
    shapes: FxHashMap<u64, (u16, u32)>,
    types: Vec<String>,
    /// By holder and type, with the least depth.
    sums: FxHashMap<(u32, u32), (Amount, u8)>,
    containers: Vec<FoundContainer>,
    blocks: FxHashMap<Address, Option<(usize, usize)>>,
}

impl Census<'_> {
    fn wait(&mut self, next: u64, count: u64, path: Path) {
        self.waiting.add(next, count, path);
    }

    fn follow_all(&mut self) {
        self.follow_slots();
        while !self.reader.memory.is_stopped()
            && let Some((references, path)) =
                self.waiting.next_table(self.reader.memory, |it| !self.seen.contains(it))
        {
            for page in references.chunk_by(|a, b| a.object / PAGE_BYTES == b.object / PAGE_BYTES) {
                self.follow_into_page(page, path);
            }
        }
    }

    fn follow_slots(&mut self) {
        while let Some((slot, path)) =
            self.waiting.next_slot().filter(|_| !self.reader.memory.is_stopped())
        {
            let address = self.address_in(slot);
            self.count(address, path);
        }
    }

    /// A collection empties whole pages, so one slot tells whether all must be read again.
    fn follow_into_page(&mut self, references: &[Reference], path: Path) {
        self.reader.memory.forget_pages();
        let has_moved = self.address_in(references[0].slot) != Some(references[0].object);
        for &Reference { object, slot } in references {
            let address = if has_moved { self.address_in(slot) } else { Some(object) };
            self.count(address, path);
            self.follow_slots();
        }
    }

    fn address_in(&mut self, slot: u64) -> Option<u64> {
        values::strong(self.reader.memory.word(slot, 0))
    }

    fn count(&mut self, address: Option<u64>, path: Path) {
        if let Some((object, class)) = address.and_then(|it| self.new_object(it, path))
            && let Some(bytes) = self.visit(object, class, path)
        {
            let (amount, depth) =
                self.sums.entry((path.holder, class)).or_insert((Amount::default(), path.depth));
            *amount += Amount { count: 1, bytes };
            *depth = path.depth.min(*depth);
        }
    }

    /// The object at an address, with its type, unless it has been seen.
    fn new_object(&mut self, mut address: u64, path: Path) -> Option<(Object, u32)> {
        if self.seen.contains(address) {
            return None;
        }
        let mut first = self.reader.memory.word(address, 0);
        // One that has moved leaves its new address in place of its map.
        if first.is_multiple_of(WORD) && self.reader.memory.region(first).is_some() {
            self.reader.memory.forget_pages();
            (address, first) = (first, self.reader.memory.word(first, 0));
        }
        let map = values::strong(first)?;
        let (kind, class) = match self.shapes.get(&map) {
            Some(&shape) => shape,
            None => self.learn(address, map, path)?,
        };
        self.seen.insert(address).then_some((Object { address, map, kind }, class))
    }

    fn learn(&mut self, address: u64, map: u64, path: Path) -> Option<(u16, u32)> {
        let kind = self.reader.kind_of(map)?;
        let name = self.type_name(Object { address, map, kind });
        let class = self.types.iter().position(|it| *it == name).unwrap_or_else(|| {
            self.types.push(name);
            self.types.len() - 1
        });
        // Its methods lead to their module's variables.
        self.wait(map + u64::from(MAP_PROTOTYPE), 1, path.deeper());
        self.shapes.insert(map, (kind, class as u32));
        Some((kind, class as u32))
    }

    fn is_function(&self, object: Object) -> bool {
        object.kind.wrapping_sub(self.layout.js_function_type) < FUNCTION_TYPES
    }

    fn type_name(&mut self, object: Object) -> String {
        match object.kind {
            _ if object.is_string() => "string".to_owned(),
            NUMBER_TYPE => "number".to_owned(),
            _ if self.is_function(object) => "Function".to_owned(),
            kind if kind < self.layout.js_proxy_type => INTERNAL_TYPE.to_owned(),
            _ => self.reader.class_name(object.map).unwrap_or_else(|| "Object".to_owned()),
        }
    }

    /// Returns its size, unless it is nothing that a script keeps.
    fn visit(&mut self, object: Object, class: u32, path: Path) -> Option<u64> {
        let (layout, kind, onward) = (self.layout, object.kind, path.deeper());
        if object.is_string() {
            if self.reader.text(object).is_none() {
                self.wait(object.item(0), 2, onward.settled());
            }
            return Some(self.reader.string_bytes(object));
        } else if kind >= layout.js_proxy_type {
            return Some(self.visit_scripts(object, class, path));
        } else if kind.wrapping_sub(layout.first_context_type) <= LAST_CONTEXT {
            return Some(self.visit_context(object, path));
        }
        let bytes = self.reader.fixed_bytes(object.map);
        if kind == layout.property_cell_type {
            let path = self.variable(object.slot(CELL_NAME)).unwrap_or(onward);
            self.wait(object.slot(CELL_VALUE), 1, path);
        } else if kind == layout.map_type {
            self.wait(object.slot(MAP_PROTOTYPE), 1, path);
            return None;
        } else if layout.record_types.contains(&kind) {
            self.wait(object.address + WORD, (bytes / WORD).saturating_sub(1), onward);
        } else if kind != NUMBER_TYPE {
            return self.visit_array(object, onward);
        }
        Some(bytes)
    }

    fn variable(&mut self, name: u64) -> Option<Path> {
        Some(self.holders.root(HolderKind::Variable, self.reader.name_at(name)?))
    }

    fn visit_array(&mut self, array: Object, path: Path) -> Option<u64> {
        let (layout, mut length) = (self.layout, self.reader.length(array));
        match array.kind.wrapping_sub(layout.fixed_array_type) {
            _ if array.kind == layout.fixed_double_array_type => {}
            _ if array.kind == layout.property_array_type => {
                // The rest of the word is its owner's hash.
                length &= 0x3ff;
                self.wait(array.item(0), length, path);
            }
            WEAK_TABLE => {}
            ..=LAST_TABLE => self.wait(array.item(0), length, path),
            _ => return None,
        }
        Some(ITEMS + length * WORD)
    }

    /// It has its scope, the context around it, perhaps one more slot, and then its variables.
    fn visit_context(&mut self, context: Object, path: Path) -> u64 {
        let (layout, length) = (self.layout, self.reader.length(context));
        let place = |it: Object| it.kind.wrapping_sub(layout.first_context_type);
        let outer = self.reader.object_at(context.item(1));
        let is_modules =
            outer.is_some_and(|it| matches!(place(it), NATIVE_CONTEXT | SCRIPT_CONTEXT));
        let scope = self.reader.of_kind(context.item(0), layout.scope_info_type);
        self.wait(context.item(1), 1, path);
        let Some(scope) = scope.filter(|_| is_modules || !path.is_settled) else {
            self.wait(context.item(2), length.saturating_sub(2), path.deeper());
            return ITEMS + length * WORD;
        };
        let names = self.reader.variables(scope);
        // A function that calls itself by its own name is in a last slot, which its scope does not list.
        let last = self.reader.object_at(context.item(length.saturating_sub(1)));
        let shared =
            last.filter(|&it| self.is_function(it)).and_then(|it| self.reader.shared(it.address));
        let has_itself =
            shared.and_then(|it| self.reader.object_at(it.slot(layout.shared_name))) == Some(scope);
        let first = length.saturating_sub(names.len() as u64 + u64::from(has_itself)).clamp(2, 3);
        for index in 2..length.min(first + names.len() as u64 + 1) {
            let name = index.checked_sub(first).and_then(|it| *names.get(it as usize)?);
            let named = name.and_then(|name| self.variable(name));
            self.wait(context.item(index), 1, named.unwrap_or(path.deeper()));
        }
        match place(context) {
            NATIVE_CONTEXT => self.wait(context.item(2), length.saturating_sub(2), path.deeper()),
            MODULE_CONTEXT => self.visit_exports(context),
            _ => {}
        }
        ITEMS + length * WORD
    }

    /// What an ES module exports is in cells, which a table of its record has by name.
    fn visit_exports(&mut self, context: Object) {
        let module = self.reader.object_at(context.item(2));
        let Some(table) = module.and_then(|it| self.reader.object_at(it.address + WORD)) else {
            return;
        };
        for key in (3..self.reader.length(table).min(1 << 16)).step_by(2).map(|it| table.item(it)) {
            let cell = self.reader.of_kind(key + WORD, self.layout.cell_type);
            if let Some((cell, path)) = cell.and_then(|cell| Some((cell, self.variable(key)?))) {
                self.wait(cell.address + WORD, 1, path);
            }
        }
    }

    /// An object of the script's own. Its tables and its buffer count as parts of it.
    fn visit_scripts(&mut self, object: Object, class: u32, path: Path) -> u64 {
        let (layout, kind) = (self.layout, object.kind);
        let mut bytes = self.reader.fixed_bytes(object.map);
        let is_large = self.note_container(object, class, path);
        let onward = if is_large { path.deeper().settled() } else { path.deeper() };
        if !onward.is_settled {
            for (key, value) in self.reader.properties(object) {
                let is_new = values::strong(self.reader.memory.word(value, 0))
                    .is_some_and(|it| !self.seen.contains(it));
                let name = is_new.then(|| self.reader.name_at(key)).flatten();
                if let Some(name) = name {
                    let named = self.holders.property(onward, &name);
                    self.wait(value, 1, named);
                }
            }
        }
        let rest = onward.unnamed();
        let fields = (bytes.saturating_sub(FIRST_FIELD.into())) / WORD;
        let mut tables = vec![PROPERTIES, ELEMENTS];
        let weak = [
            layout.js_weak_map_type,
            layout.js_weak_set_type,
            layout.js_weak_ref_type,
            layout.js_finalization_registry_type,
        ];
        if self.is_function(object) {
            // After the context come its caches, and perhaps its prototype.
            let context = u64::from(layout.function_context);
            self.wait(object.address + context, 1, path);
            let after = bytes.saturating_sub(context + 2 * WORD) / WORD;
            self.wait(object.address + context + 2 * WORD, after, rest);
        } else if kind == layout.js_array_buffer_type {
            let block = Address(self.reader.memory.word(object.address, layout.buffer_block));
            let size = self.reader.memory.size(object.address, layout.buffer_bytes);
            bytes += size;
            let owner = Some((path.holder as usize, class as usize));
            self.blocks.get_mut(&block).into_iter().for_each(|it| *it = owner);
        } else if !weak.contains(&kind) {
            tables.extend(
                [layout.js_map_type, layout.js_set_type].contains(&kind).then_some(FIRST_FIELD),
            );
            self.wait(object.slot(FIRST_FIELD), fields, rest);
        }
        for field in tables {
            let table =
                self.address_in(object.slot(field)).and_then(|it| self.new_object(it, rest));
            let path = if field == PROPERTIES && !self.reader.is_dictionary(object.map) {
                rest
            } else {
                onward
            };
            bytes += table.and_then(|(it, class)| self.visit(it, class, path)).unwrap_or(0);
        }
        bytes
    }

    /// Returns whether it is a large one.
    fn note_container(&mut self, owner: Object, class: u32, path: Path) -> bool {
        let (layout, reader) = (self.layout, &mut self.reader);
        let mut table =
            |field, kind| reader.of_kind(owner.slot(field), layout.fixed_array_type + kind);
        let counter = match owner.kind {
            kind if kind == layout.js_array_type => Some(owner),
            kind if kind == layout.js_map_type => table(FIRST_FIELD, MAP_TABLE),
            kind if kind == layout.js_set_type => table(FIRST_FIELD, SET_TABLE),
            _ => table(ELEMENTS, NUMBER_TABLE).or_else(|| table(PROPERTIES, NAME_TABLE)),
        };
        let Some(counter) = counter else {
            // An object with dense numbers for keys keeps no count of them.
            let elements = reader.object_at(owner.slot(ELEMENTS));
            return elements.is_some_and(|it| reader.length(it) >= LARGE_ENTRIES);
        };
        let slot = counter.slot(values::entries_field(layout, counter.kind));
        let entries = reader.count_at(slot);
        if entries >= LARGE_ENTRIES {
            let (object, map) = (Address(counter.address), Class(counter.map));
            self.containers.push(FoundContainer {
                holder: path.holder as usize,
                class: class as usize,
                sighting: Sighting { object, class: map, entries, collections: 0 },
                // A small integer is the upper half of its word.
                length: Address(slot + WORD / 2),
            });
            FoundContainer::keep_largest(&mut self.containers);
        }
        entries >= LARGE_ENTRIES
    }
}
