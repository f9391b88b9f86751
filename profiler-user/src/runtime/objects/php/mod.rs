//! PHP 8. Its objects are in a list, and its strings, arrays and resources are known by their headers.

mod heap;
mod values;
mod variables;

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use self::heap::Heap;
use self::values::{
    ARRAY, ARRAY_BYTES, ARRAY_DATA, ARRAY_ENTRIES, HEADER_TYPE, OBJECT, REFERENCE, REFERENCE_VALUE,
    RESOURCE, STRING, STRING_LENGTH, STRING_TEXT, TYPE_MASK, Table, VALUE_BYTES,
};
use self::variables::Roots;
use super::{
    Class, Counting, Found, Length, Life, Linked, Object, Objects, Parts, Slots, Specimen, Tenant,
    Variable, slots, words,
};
use crate::host::resident::{Resident, WORD};
use crate::runtime::interpreter::{self, Unfit};

pub const LAYOUTS: &str = include_str!("../layouts/php.json");
pub const SYMBOLS: &[&str] = &["std_object_handlers", "zval_ptr_dtor"];

/// The flags in a header, beside its type. Above them is the collector's own mark.
const FLAGS_MASK: u64 = 0x3f0;
/// While it runs, the collector colours even what can have no cycles.
const COLOR_MASK: u64 = 3 << 30;
const HAS_NO_CYCLES: u64 = 0x10;
const IS_INTERNED: u64 = 0x40;
const IS_FREED: u64 = 0x200;
const SMALL_HEADER_BYTES: u64 = 32;
const ARRAY_DESTRUCTOR: u32 = 48;
/// The low half of a pointer is nearly always more. A count may be zero, while the collector runs.
const MAX_COUNT: u64 = 1 << 26;
const MAX_PROPERTIES: u64 = 1 << 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    globals_frame: u32,
    globals_stack: u32,
    globals_symbols: u32,
    globals_functions: u32,
    globals_classes: u32,
    globals_objects: u32,
    globals_object_count: u32,
    compiler_map: u32,
    map_is_indirect: u32,
    packed_flag: u64,
    uninitialized_flag: u64,
    packed_bytes: u64,
    object_handle: u32,
    object_class: u32,
    object_handlers: u32,
    object_table: u32,
    object_properties: u64,
    resource_data: u32,
    class_name: u32,
    class_property_count: u32,
    class_statics: u32,
    class_properties: u32,
    class_methods: u32,
    property_index: u32,
    property_flags: u32,
    property_class: u32,
    static_flag: u64,
    function_name: u32,
    function_class: u32,
    function_statics: u32,
    function_variables: u32,
    function_variable_count: u32,
    frame_function: u32,
    frame_this: u32,
    frame_previous: u32,
    frame_variables: u64,
}

struct Php {
    layout: Layout,
    heap: Heap,
    executor: u64,
    compiler: u64,
    collector: u64,
    plain_handlers: u64,
    /// What every array of values has, and no other table.
    array_destructor: u64,
    /// The list of all objects, and the collector's of those that may be garbage. Neither keeps any.
    weak_lists: [u64; 2],
    /// The number of properties, by class.
    classes: FxHashMap<u64, u64>,
    /// How far into its block an object begins, for the classes in C.
    places: FxHashMap<u64, u64>,
}

pub fn open(linked: Linked<'_>) -> Result<Box<dyn Objects>, Unfit> {
    let layout: Layout = interpreter::layout(LAYOUTS, linked.version)?;
    let (executor, compiler) =
        (linked.symbol("executor_globals")?, linked.symbol("compiler_globals")?);
    let (plain_handlers, array_destructor) =
        (linked.symbol(SYMBOLS[0])?, linked.symbol(SYMBOLS[1])?);
    // OPcache keeps classes and their names in memory that the workers share.
    linked.memory.include_shared_pages();
    let stack = linked.memory.pointer(executor, layout.globals_stack);
    let heap = Heap::around(linked.memory, stack).ok_or_else(interpreter::differs)?;
    Ok(Box::new(Php {
        layout,
        heap,
        executor,
        compiler,
        collector: linked.heap,
        plain_handlers,
        array_destructor,
        weak_lists: [0; 2],
        classes: FxHashMap::default(),
        places: FxHashMap::default(),
    }))
}

impl Objects for Php {
    fn counting(&self) -> Counting {
        Counting::Listed
    }

    fn list(&mut self, memory: &mut Resident, show: &mut dyn FnMut(Object)) {
        self.catch_up(memory);
        let layout = &self.layout;
        let list = self.heap.block(memory, self.weak_lists[0]).unwrap_or_default();
        let count = memory.half(self.executor, layout.globals_object_count);
        let list = list.start..list.end.min(list.start + count * WORD);
        // The first entry is never used, and a free one is odd.
        let mut objects: Vec<u64> =
            list.step_by(WORD as usize).skip(1).map(|it| memory.pointer(it, 0)).collect();
        objects.retain(|&it| it != 0 && it & 1 == 0);
        objects.sort_unstable();
        for address in objects {
            let block = self.heap.block(memory, address);
            block.and_then(|it| self.object(memory, address, &it)).into_iter().for_each(&mut *show);
        }
        self.heap.list(memory, |memory, block| {
            self.plain_value(memory, &block).into_iter().for_each(&mut *show)
        });
    }

    fn catch_up(&mut self, memory: &mut Resident) {
        self.heap.catch_up(memory);
        let objects = memory.pointer(self.executor, self.layout.globals_objects);
        self.weak_lists = [objects, memory.pointer(self.collector, 0)];
    }

    fn at(&mut self, memory: &mut Resident, address: u64, parts: &mut Parts) -> Found {
        let Some(block) = self.heap.block(memory, address) else {
            let is_own = self.weak_lists.contains(&address) || self.heap.owns(memory, address);
            return if is_own { Found::Nothing } else { Found::Foreign };
        };
        if let Some(object) = self.object(memory, address, &block) {
            self.add_properties(memory, object, &block, parts);
            return Found::Object(object);
        }
        let kind = self.type_of(memory, &block);
        if let Some(mut value) = self.plain_value(memory, &block) {
            if address != block.start {
                return Found::Nothing;
            }
            match value.class.0 {
                ARRAY => {
                    let entries = memory.half(address, ARRAY_ENTRIES);
                    let table = Table::of(memory, &self.layout, address);
                    table.refer(memory, parts);
                    // A table doubles, so with its spare room a holder would not grow evenly.
                    value.bytes = value.bytes.saturating_sub(table.spare_pages_bytes());
                    parts.own(table.block.start, 0..0);
                    parts.length =
                        Some(Length { address: address + u64::from(ARRAY_ENTRIES), entries });
                }
                RESOURCE => {
                    parts.references.push(words(address + u64::from(self.layout.resource_data), 1))
                }
                _ => {}
            }
            Found::Object(value)
        } else if kind == Some(REFERENCE) && block == (address..address + SMALL_HEADER_BYTES) {
            values::refer(memory, address + REFERENCE_VALUE, parts);
            Found::Part
        } else if kind == Some(STRING)
            || block.start == self.weak_lists[0]
            || self.heap.was_free(block.start)
        {
            Found::Nothing
        } else {
            Found::Block(block)
        }
    }

    fn owns(&mut self, memory: &mut Resident, page: u64) -> bool {
        self.heap.owns(memory, page)
    }

    fn variables(&mut self, memory: &mut Resident) -> Vec<Variable> {
        let Self { layout, executor, compiler, .. } = &*self;
        // What was read before the listing is old by now.
        memory.forget_pages();
        Roots { memory, layout, executor: *executor, compiler: *compiler }.variables()
    }

    fn name(&mut self, memory: &mut Resident, Class(class): Class) -> String {
        let name = match class {
            STRING => Some("string".to_owned()),
            ARRAY => Some("array".to_owned()),
            RESOURCE => Some("resource".to_owned()),
            _ => {
                let string = memory.pointer(class, self.layout.class_name);
                values::name(memory, string)
            }
        };
        name.unwrap_or_else(|| "(unnamed class)".to_owned())
    }
}

impl Slots for Php {
    fn life(&self) -> Life {
        Life::Counted { offset: 0 }
    }

    fn restores_counts(&self) -> bool {
        true
    }

    fn coming_slot(&mut self, memory: &mut Resident, of: Specimen, skip: u64) -> Option<u64> {
        let slot = self.heap.coming_block(memory, of.slot_bytes, skip)?;
        Some(slot + self.place(of.class))
    }

    fn is_slot(&mut self, memory: &mut Resident, address: u64, of: Specimen) -> bool {
        let slot = address - self.place(of.class);
        self.heap.may_hand_out(memory, slot..slot + of.slot_bytes)
    }

    fn tenant(&mut self, memory: &mut Resident, address: u64, of: Specimen) -> Option<Tenant> {
        let block = self.heap.block(memory, address)?;
        let found =
            self.object(memory, address, &block).or_else(|| self.plain_value(memory, &block));
        found.filter(|it| it.address == address && it.class == of.class)?;
        let own = match of.class.0 {
            STRING => words(address + u64::from(STRING_LENGTH), 3),
            ARRAY => words(address + u64::from(ARRAY_DATA), 2),
            RESOURCE => words(address + WORD, 1),
            _ => words(address + self.layout.object_properties, 1),
        };
        let own = (own.start..own.end.min(block.end)).step_by(WORD as usize);
        Some(Tenant { fingerprint: slots::fingerprint(memory, own), is_marked: false })
    }
}

impl Php {
    fn place(&self, Class(class): Class) -> u64 {
        self.places.get(&class).copied().unwrap_or(0)
    }

    /// What a block's header says that it is. A free slot begins with the address of the next.
    fn type_of(&self, memory: &mut Resident, block: &Range<u64>) -> Option<u64> {
        let (count, info) = (memory.half(block.start, 0), memory.half(block.start, HEADER_TYPE));
        let kind = info & TYPE_MASK;
        // The collector's mark can make an array's header look like any word.
        let is_link = |memory: &mut Resident| {
            let next = memory.pointer(block.start, 0);
            info > FLAGS_MASK | TYPE_MASK && next != 0 && self.heap.owns(memory, next)
        };
        let is_header = match kind {
            ARRAY => {
                block.end - block.start == ARRAY_BYTES
                    && memory.word(block.start, ARRAY_DESTRUCTOR) == self.array_destructor
                    && !is_link(memory)
            }
            STRING => info & !(FLAGS_MASK | COLOR_MASK) == kind && info & HAS_NO_CYCLES != 0,
            RESOURCE | REFERENCE => info & !COLOR_MASK == kind | HAS_NO_CYCLES,
            _ => false,
        };
        (is_header && count < MAX_COUNT).then_some(kind)
    }

    /// The string, array or resource in a block.
    fn plain_value(&self, memory: &mut Resident, block: &Range<u64>) -> Option<Object> {
        let (address, bytes) = (block.start, block.end - block.start);
        let kind = self.type_of(memory, block)?;
        let owned = match kind {
            STRING if memory.half(address, HEADER_TYPE) & IS_INTERNED == 0 => {
                let end = address + STRING_TEXT + memory.size(address, STRING_LENGTH);
                (end < block.end && memory.byte(end, 0) == 0).then_some(0..0)?
            }
            ARRAY => Table::of(memory, &self.layout, address).block,
            RESOURCE if bytes == SMALL_HEADER_BYTES => {
                let data = memory.pointer(address, self.layout.resource_data);
                self.heap.block(memory, data).unwrap_or_default()
            }
            _ => return None,
        };
        let object = Object::new(address, Class(kind), bytes + owned.end - owned.start);
        let slot_bytes = bytes.try_into().unwrap_or(0);
        Some(Object { slot_bytes, is_container: kind == ARRAY, ..object })
    }

    /// An object of a class in C has that class's own fields before it, in the same block.
    fn object(&self, memory: &mut Resident, address: u64, block: &Range<u64>) -> Option<Object> {
        let (layout, info) = (&self.layout, memory.half(address, HEADER_TYPE));
        let is_live = info & (TYPE_MASK | IS_FREED) == OBJECT
            && memory.half(address, 0) < MAX_COUNT
            && address + layout.object_properties <= block.end;
        if !is_live {
            return None;
        }
        let list = memory.pointer(self.executor, layout.globals_objects);
        let entry = list + memory.half(address, layout.object_handle) * WORD;
        let (class, bytes) =
            (memory.pointer(address, layout.object_class), block.end - block.start);
        let object = Object::new(address, Class(class), bytes);
        (class != 0 && memory.word(entry, 0) == address)
            .then_some(Object { slot_bytes: bytes.try_into().unwrap_or(0), ..object })
    }

    fn add_properties(
        &mut self,
        memory: &mut Resident,
        Object { address, class, .. }: Object,
        block: &Range<u64>,
        parts: &mut Parts,
    ) {
        let layout = &self.layout;
        let count = || memory.half(class.0, layout.class_property_count);
        let count = (*self.classes.entry(class.0).or_insert_with(count)).min(MAX_PROPERTIES);
        let first = address + layout.object_properties;
        let end = block.end.min(first + count * VALUE_BYTES);
        for value in (first..end).step_by(VALUE_BYTES as usize) {
            values::refer(memory, value, parts);
        }
        parts.references.push(words(address + u64::from(layout.object_table), 1));
        // Any word of a class's own fields may be a reference. A closure has them after the object.
        if memory.word(address, layout.object_handlers) != self.plain_handlers {
            let own = if address > block.start { block.start..address } else { end..block.end };
            parts.references.push(own);
            self.places.insert(class.0, address - block.start);
        }
    }
}
