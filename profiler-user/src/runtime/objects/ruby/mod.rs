//! CRuby. Objects fill the equal slots of aligned pages, and begin with their flags and their class.

mod pages;
mod variables;

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use self::pages::{Page, Ring};
use super::{
    Class, Counting, Found, INTERNAL_TYPE, Length, Life, Linked, MAX_VARIABLES, Object, Objects,
    Parts, Slots, Specimen, Tenant, Variable, slots, words,
};
use crate::host::resident::{Resident, WORD};
use crate::model::plan::ScriptPlan;
use crate::runtime::interpreter::{self, Unfit};

pub const LAYOUTS: &str = include_str!("../layouts/ruby.json");
pub const SYMBOLS: &[&str] = &["rb_cObject", "rb_shape_tree"];

const CLASS_OFFSET: u32 = 8;
const HEADER_BYTES: u64 = 16;
const PAGE_SIZES: [u64; 2] = [64 << 10, 16 << 10];
const SMALL_HASH_WORDS: u64 = 16;
/// The deleted entries of a longer table are not told apart, which bounds the work on a torn one.
const MAX_SIFTED_WORDS: u64 = 1 << 23;
const HASH_ENTRY_WORDS: u64 = 3;
const COLLECTIONS_UNTIL_OLD: u64 = 3;
const MAX_ANCESTORS: usize = 256;
/// For what Ruby's own `ObjectSpace` hides, such as code and caches.
const INTERNAL: Class = Class(0);
/// These flags are zero in the variables that a closure has captured, and in no other internal object.
const INTERNAL_KIND: u64 = 0xf << 12;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    type_mask: u64,
    object_type: u64,
    class_type: u64,
    module_type: u64,
    string_type: u64,
    array_type: u64,
    hash_type: u64,
    struct_type: u64,
    internal_type: u64,
    included_type: u64,
    zombie_type: u64,
    moved_type: u64,
    old_flags: u64,
    shared_flag: u64,
    singleton_flag: u64,
    string_on_heap_flag: u64,
    string_pointer: u32,
    string_capacity: u32,
    string_embedded: u32,
    array_embedded_flag: u64,
    array_length_mask: u64,
    array_length: u32,
    array_capacity: u32,
    array_pointer: u32,
    /// Up to 3.4 a flag marks an object that has its fields in its slot, and later one that has not.
    object_embedded_flag: Option<u64>,
    object_heap_flag: Option<u64>,
    object_count: Option<u32>,
    object_pointer: u32,
    struct_length_mask: u64,
    struct_length: u32,
    struct_pointer: u32,
    hash_table_flag: u64,
    hash_bound_mask: u64,
    hash_pointer: Option<u32>,
    hash_bytes: u64,
    table_entry_power: u32,
    table_bin_power: u32,
    table_bin_size_power: u32,
    table_bins: u32,
    table_entries_bound: u32,
    table_entries: u32,
    class_super: u32,
    class_pointer: Option<u32>,
    class_bytes: u64,
    class_constants: u32,
    class_most_variables: Option<u32>,
    constant_value: u32,
    /// From 4.0 an object's unused fields keep what the slot last held, and only its shape tells.
    shape: Option<Shape>,
    context_locals: u32,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shape {
    /// Of its index, in an object's flags.
    index_mask: u64,
    bytes: u64,
    /// The offset of a count in 16 bits.
    fields: u32,
}

struct Ruby {
    layout: Layout,
    /// The array of shapes, where the layout needs it.
    shapes: Option<(u64, Shape)>,
    object_class: u64,
    page_bytes: u64,
    pages: FxHashMap<u64, Option<Page>>,
    data: Range<u64>,
    plan: ScriptPlan,
    heap: u64,
    /// By the size of their slots.
    rings: FxHashMap<u64, Ring>,
    /// The array of all symbols' names.
    symbols: u64,
    /// The class that people would name, for each that an object points to.
    classes: FxHashMap<u64, Class>,
    names: FxHashMap<u64, String>,
}

pub fn open(mut linked: Linked<'_>) -> Result<Box<dyn Objects>, Unfit> {
    let layout: Layout = interpreter::layout(LAYOUTS, linked.version)?;
    let object_class = linked.variable("rb_cObject")?;
    let shapes = layout.shape.map(|_| linked.variable("rb_shape_tree")).transpose()?;
    let Linked { memory, data, plan, heap, .. } = linked;
    let page_bytes = PAGE_SIZES
        .into_iter()
        .find(|&bytes| Page::read(memory, object_class / bytes * bytes, bytes).is_some());
    let mut ruby = Ruby {
        shapes: shapes.zip(layout.shape),
        layout,
        object_class,
        page_bytes: page_bytes.ok_or_else(interpreter::differs)?,
        pages: FxHashMap::default(),
        data: data.clone(),
        plan,
        heap,
        rings: FxHashMap::default(),
        symbols: 0,
        classes: FxHashMap::default(),
        names: FxHashMap::default(),
    };
    // It has no symbol in a stripped build. An operator's id is its character.
    let mut is_symbols = |address| {
        ruby.symbols = memory.pointer(address, 0);
        ruby.symbol(memory, b'+'.into()).is_some_and(|name| name == "+")
    };
    data.step_by(WORD as usize)
        .find(|&address| is_symbols(address))
        .ok_or_else(interpreter::differs)?;
    Ok(Box::new(ruby))
}

impl Objects for Ruby {
    fn counting(&self) -> Counting {
        Counting::Traced
    }

    fn scan(&mut self, memory: &mut Resident, range: Range<u64>, show: &mut dyn FnMut(Object)) {
        let first = range.start.next_multiple_of(self.page_bytes);
        for start in (first..range.end).step_by(self.page_bytes as usize) {
            let slots = self.page(memory, start).into_iter().flat_map(Page::slots);
            let taken = slots.filter(|&slot| memory.word(slot, 0) != 0);
            taken.for_each(|slot| show(Object::new(slot, INTERNAL, 0)));
        }
    }

    /// A page may have been made since, or given slots of another size.
    fn catch_up(&mut self, _: &mut Resident) {
        self.pages.clear();
    }

    fn at(&mut self, memory: &mut Resident, address: u64, parts: &mut Parts) -> Found {
        let Some(page) = self.page(memory, address) else { return Found::Foreign };
        let class = page.has_slot(address).then(|| self.class_of(memory, address)).flatten();
        let Some(class) = class else { return Found::Nothing };
        let (flags, layout) = (memory.word(address, 0), &self.layout);
        let kind = flags & layout.type_mask;
        let bytes = page.slot_bytes
            + self.owned_bytes(memory, address..address + page.slot_bytes, class, parts);
        Found::Object(Object {
            slot_bytes: page.slot_bytes as u16,
            is_young: flags & layout.old_flags != layout.old_flags,
            is_plumbing: self.is_internal(kind) && flags & INTERNAL_KIND != 0,
            is_container: [layout.array_type, layout.hash_type].contains(&kind),
            ..Object::new(address, class, bytes)
        })
    }

    fn owns(&mut self, memory: &mut Resident, page: u64) -> bool {
        self.page(memory, page).is_some()
    }

    fn variables(&mut self, memory: &mut Resident) -> Vec<Variable> {
        let mut variables = self.constants(memory);
        variables.extend(self.globals(memory));
        variables.extend(self.thread_locals(memory));
        variables
    }

    fn name(&mut self, memory: &mut Resident, class: Class) -> String {
        let named = self
            .ancestors(memory, class.0)
            .into_iter()
            .find_map(|it| Some((it, self.names.get(&it)?)));
        match named {
            Some((ancestor, name)) if ancestor == class.0 => name.clone(),
            Some((_, name)) => format!("(unnamed {name})"),
            None => INTERNAL_TYPE.to_owned(),
        }
    }
}

/// A deleted entry keeps its pointers, which may lead to a later tenant of their slots.
fn add_live_entries(memory: &mut Resident, table: Range<u64>, parts: &mut Parts) {
    const DELETED_HASH: u64 = u64::MAX;
    const ENTRY_BYTES: u64 = HASH_ENTRY_WORDS * WORD;
    let entries = table.step_by(ENTRY_BYTES as usize);
    for entry in entries.filter(|&entry| memory.word(entry, 0) != DELETED_HASH) {
        match parts.references.last_mut().filter(|run| run.end == entry) {
            Some(run) => run.end += ENTRY_BYTES,
            None => parts.references.push(entry..entry + ENTRY_BYTES),
        }
    }
}

fn masked(flags: u64, mask: u64) -> u64 {
    (flags & mask) >> mask.trailing_zeros()
}

impl Slots for Ruby {
    fn life(&self) -> Life {
        // Up to 3.2 the flags have an object's age. Later they only tell whether it is old.
        let has_age = self.layout.old_flags.count_ones() > 1;
        Life::Collected { marked_after: if has_age { 1 } else { COLLECTIONS_UNTIL_OLD } }
    }

    fn coming_slot(&mut self, memory: &mut Resident, of: Specimen, skip: u64) -> Option<u64> {
        let find = || Ring::find(memory, self.heap, self.page_bytes, of.slot_bytes);
        let ring = self.rings.get(&of.slot_bytes).copied().or_else(find)?;
        self.rings.insert(of.slot_bytes, ring);
        let page = ring.coming(memory, of.slot_bytes, skip)?;
        // In a page that is yet to be swept, most young objects are dead.
        let is_coming = |&slot: &u64| memory.word(slot, 0) & self.layout.old_flags == 0;
        fastrand::choice(page.slots().filter(is_coming).collect::<Vec<_>>())
    }

    fn tenant(&mut self, memory: &mut Resident, address: u64, of: Specimen) -> Option<Tenant> {
        let flags = memory.word(address, 0);
        self.class_of(memory, address).filter(|&class| class == of.class)?;
        let words = (address + WORD..address + of.slot_bytes).step_by(WORD as usize);
        let fingerprint = slots::fingerprint(memory, words);
        Some(Tenant { fingerprint, is_marked: flags & self.layout.old_flags != 0 })
    }

    fn collections(&mut self, memory: &mut Resident) -> u64 {
        memory.word(self.plan.collector.counts[0], 0)
    }
}

impl Ruby {
    fn page(&mut self, memory: &mut Resident, address: u64) -> Option<Page> {
        let start = address & !(self.page_bytes - 1);
        *self.pages.entry(start).or_insert_with(|| Page::read(memory, start, self.page_bytes))
    }

    fn is_internal(&self, kind: u64) -> bool {
        [self.layout.internal_type, self.layout.included_type].contains(&kind)
    }

    /// `None` for a slot with no live object.
    fn class_of(&mut self, memory: &mut Resident, slot: u64) -> Option<Class> {
        let kind = memory.word(slot, 0) & self.layout.type_mask;
        if [0, self.layout.zombie_type, self.layout.moved_type].contains(&kind) {
            return None;
        }
        let class = memory.pointer(slot, CLASS_OFFSET);
        Some(if self.is_internal(kind) { INTERNAL } else { self.real_class(memory, class) })
    }

    /// The flags of a value, if it is an object of this type.
    fn flags_of(&mut self, memory: &mut Resident, value: u64, kind: u64) -> Option<u64> {
        memory.region(value)?;
        self.page(memory, value).filter(|page| page.has_slot(value))?;
        Some(memory.word(value, 0)).filter(|flags| flags & self.layout.type_mask == kind)
    }

    /// Returns the bytes that an object owns outside its slot.
    fn owned_bytes(
        &self,
        memory: &mut Resident,
        slot: Range<u64>,
        class: Class,
        parts: &mut Parts,
    ) -> u64 {
        let (layout, address) = (&self.layout, slot.start);
        let flags = memory.word(address, 0);
        let (kind, has) = (flags & layout.type_mask, |flag| flags & flag != 0);
        let (header, mut own) = (words(address + WORD, 1), address + HEADER_BYTES..slot.end);
        let (mut buffer, mut used, mut bytes) = (0, 0, 0);
        if kind == layout.string_type {
            let (is_apart, shared) =
                (has(layout.string_on_heap_flag), address + u64::from(layout.string_capacity));
            own = words(shared, (is_apart && has(layout.shared_flag)).into());
            if is_apart && own.is_empty() {
                (buffer, bytes) =
                    (memory.pointer(address, layout.string_pointer), memory.size(shared, 0));
            }
        } else if kind == layout.array_type {
            let items = self.items(memory, address);
            if has(layout.array_embedded_flag) {
                own = items;
            } else if has(layout.shared_flag) {
                own = words(address + u64::from(layout.array_capacity), 1);
            } else {
                (buffer, used, own) = (items.start, (items.end - items.start) / WORD, 0..0);
                bytes = memory.size(address, layout.array_capacity) * WORD;
                parts.length = Some(Length::at(memory, address, layout.array_length));
            }
        } else if kind == layout.object_type
            && (layout.object_heap_flag.is_some_and(has)
                || layout.object_embedded_flag.is_some_and(|it| !has(it)))
        {
            // From 3.2 the count is in the object's shape. Its class has the maximum over its
            // instances, in 16 bits from 4.0.
            let extension = self.extension(memory, class.0);
            let most = layout
                .class_most_variables
                .map_or(0, |offset| memory.half(extension, offset) & 0xffff);
            used = layout.object_count.map_or(most, |offset| memory.half(address, offset));
            (buffer, bytes, own) =
                (memory.pointer(address, layout.object_pointer), used * WORD, 0..0);
        } else if let Some((shapes, shape)) = self.shapes.filter(|_| kind == layout.object_type) {
            let own_shape = shapes + masked(flags, shape.index_mask) * shape.bytes;
            let fields = memory.half(own_shape, shape.fields) & 0xffff;
            own.end = own.end.min(own.start + fields * WORD);
        } else if kind == layout.struct_type && !has(layout.struct_length_mask) {
            used = memory.size(address, layout.struct_length);
            (buffer, bytes, own) =
                (memory.pointer(address, layout.struct_pointer), used * WORD, 0..0);
        } else if kind == layout.hash_type {
            let apart = layout.hash_pointer.map(|offset| memory.pointer(address, offset));
            if has(layout.hash_table_flag) {
                let table = apart.unwrap_or(address + layout.hash_bytes);
                let [entries, bins, bin_bytes] =
                    [layout.table_entry_power, layout.table_bin_power, layout.table_bin_size_power]
                        .map(|offset| 1u64 << memory.byte(table, offset).min(30));
                let bins_block = memory.pointer(table, layout.table_bins);
                apart.into_iter().chain([bins_block]).for_each(|block| parts.own(block, 0..0));
                // `num_entries` is declared just before `bins`.
                let length = Length::at(memory, table, layout.table_bins - WORD as u32);
                parts.length = Some(length);
                buffer = memory.pointer(table, layout.table_entries);
                used = memory.size(table, layout.table_entries_bound) * HASH_ENTRY_WORDS;
                bytes = entries * HASH_ENTRY_WORDS * WORD
                    + if bins_block == 0 { 0 } else { bins * bin_bytes.min(WORD) };
                if length.entries * HASH_ENTRY_WORDS < used && used < MAX_SIFTED_WORDS {
                    add_live_entries(memory, words(buffer, std::mem::take(&mut used)), parts);
                }
                own.end = address + layout.hash_bytes;
            } else if let Some(pairs) = apart {
                (buffer, used, bytes) = (
                    pairs,
                    2 * masked(flags, layout.hash_bound_mask),
                    SMALL_HASH_WORDS * WORD * u64::from(pairs != 0),
                );
            } else {
                own.end = address
                    + layout.hash_bytes
                    + WORD
                    + 2 * WORD * masked(flags, layout.hash_bound_mask);
            }
        }
        parts.references.extend([header, own]);
        parts.own(buffer, words(buffer, used));
        bytes
    }

    fn items(&self, memory: &mut Resident, array: u64) -> Range<u64> {
        let (layout, flags) = (&self.layout, memory.word(array, 0));
        match flags & layout.array_embedded_flag {
            0 => words(
                memory.pointer(array, layout.array_pointer),
                memory.size(array, layout.array_length),
            ),
            _ => words(array + HEADER_BYTES, masked(flags, layout.array_length_mask)),
        }
    }

    fn extension(&self, memory: &mut Resident, class: u64) -> u64 {
        self.layout
            .class_pointer
            .map_or(class + self.layout.class_bytes, |offset| memory.pointer(class, offset))
    }

    fn ancestors(&self, memory: &mut Resident, class: u64) -> Vec<u64> {
        let next = |&class: &u64| Some(memory.pointer(class, self.layout.class_super));
        std::iter::successors(Some(class), next)
            .take(MAX_ANCESTORS)
            .take_while(|&class| class != 0)
            .collect()
    }

    /// Past singleton classes and included modules, as `Object#class` goes.
    fn real_class(&mut self, memory: &mut Resident, class: u64) -> Class {
        if let Some(&real) = self.classes.get(&class) {
            return real;
        }
        let (kind, mask) =
            (self.layout.class_type, self.layout.type_mask | self.layout.singleton_flag);
        let real = self
            .ancestors(memory, class)
            .into_iter()
            .find(|&it| memory.word(it, 0) & mask == kind)
            .map_or(INTERNAL, Class);
        if self.classes.len() < MAX_VARIABLES {
            self.classes.insert(class, real);
        }
        real
    }
}
