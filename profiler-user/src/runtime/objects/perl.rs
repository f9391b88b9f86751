//! Perl 5. A value is a head in one arena, and a body in another that depends on its type.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{
    Class, Counting, Found, Length, Life, Linked, MAX_NAME_BYTES, MAX_VARIABLES, Object, Objects,
    Parts, Slots, Specimen, Tenant, Variable, identifier, slots, words,
};
use crate::host::resident::{Resident, WORD};
use crate::runtime::interpreter::{self, Unfit};

pub const LAYOUTS: &str = include_str!("layouts/perl.json");

/// Globals only in a build without threads.
pub const SYMBOLS: &[&str] = &["PL_defstash", "PL_sv_root", "PL_sv_arenaroot", "PL_body_arenas"];

/// With threads, the first three lie this many words from `PL_curstackinfo`, in the same record.
const WORDS_FROM_STACK: [i64; 3] = [-4, 3, 4];
const RECORD_WORDS: u64 = 512;
const ARENAS_PER_SET: u64 = 169;
const SET_ROOM: u32 = 8;
const SET_COUNT: u32 = 12;
const HEAD_BYTES: u64 = 24;
const BODY: u32 = 0;
const COUNT: u32 = 8;
const FLAGS: u32 = 12;
const CONTENT: u32 = 16;
/// A hash entry is the next one, a key and a value.
const ENTRY_WORDS: u64 = 3;
const ENTRY_KEY: u32 = 8;
const ENTRY_VALUE: u32 = 16;
const MAX_ARENAS: usize = 1 << 23;
/// As `ref` names them, for values that are not blessed. Their places stand for their classes.
const TYPES: [&str; 8] = ["SCALAR", "REF", "ARRAY", "HASH", "CODE", "GLOB", "IO", "REGEXP"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    type_mask: u64,
    string_type: u64,
    magic_type: u64,
    regexp_type: u64,
    glob_type: u64,
    lvalue_type: u64,
    array_type: u64,
    hash_type: u64,
    code_type: u64,
    format_type: u64,
    io_type: u64,
    magic_bytes: u64,
    regexp_bytes: u64,
    glob_bytes: u64,
    lvalue_bytes: u64,
    array_bytes: u64,
    hash_bytes: u64,
    code_bytes: u64,
    io_bytes: u64,
    hash_extra_bytes: u64,
    hash_extra_is_in_body: u64,
    reference_flag: u64,
    weak_flag: u64,
    blessed_flag: u64,
    hash_extra_flag: u64,
    glob_flag: u64,
    copy_on_write_flag: u64,
    body_stash: u32,
    string_size: u32,
    array_last: u32,
    array_most: u32,
    array_block: u32,
    hash_keys: u32,
    hash_most: u32,
    key_text: u32,
    slots_bytes: u64,
    slots_scalar: u32,
    slots_array: u32,
    slots_hash: u32,
    code_flags: u32,
    native_code_flag: u64,
    code_pads: u32,
    pads_array: u32,
    names_last: u32,
    names_array: u32,
    name_text: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arena {
    Heads,
    Entries,
    Bodies,
}

struct Perl {
    layout: Layout,
    /// The addresses of the variables in `SYMBOLS`.
    main_stash: u64,
    free_heads: u64,
    head_arenas: u64,
    body_arenas: u64,
    /// Start, size and kind, in rising order.
    arenas: Vec<(u64, u32, Arena)>,
    newest_arena: u64,
    last_arena: usize,
    subroutines: Vec<u64>,
    packages: FxHashMap<u64, String>,
}

pub fn open(mut linked: Linked<'_>) -> Result<Box<dyn Objects>, Unfit> {
    let [main_stash, free_heads, head_arenas, body_arenas] = match linked.plan.perl.globals {
        0 => in_record(&mut linked)?,
        _ => {
            let [stash, free, heads, bodies] =
                [0, 1, 2, 3].map(|index| linked.symbol(SYMBOLS[index]));
            [stash?, free?, heads?, bodies?]
        }
    };
    let layout: Layout = interpreter::layout(LAYOUTS, linked.version)?;
    let stash = linked.memory.pointer(main_stash, 0);
    if linked.memory.half(stash, FLAGS) & layout.type_mask != layout.hash_type {
        return Err(interpreter::differs());
    }
    Ok(Box::new(Perl {
        layout,
        main_stash,
        free_heads,
        head_arenas,
        body_arenas,
        arenas: Vec::new(),
        newest_arena: 0,
        last_arena: 0,
        subroutines: Vec::new(),
        packages: FxHashMap::default(),
    }))
}

fn in_record(linked: &mut Linked<'_>) -> Result<[u64; 4], Unfit> {
    let record = linked.variable("PL_curinterp")?;
    let (memory, stack) = (&mut *linked.memory, record + u64::from(linked.plan.perl.current_stack));
    let [stash, free, heads] =
        WORDS_FROM_STACK.map(|it| stack.wrapping_add_signed(it * WORD as i64));
    let is_set = |&field: &u64| {
        let set = memory.pointer(field, 0);
        memory.region(set).is_some()
            && memory.half(set, SET_ROOM) == ARENAS_PER_SET
            && (1..=ARENAS_PER_SET).contains(&memory.half(set, SET_COUNT))
    };
    let bodies = words(record, RECORD_WORDS).step_by(WORD as usize).find(is_set);
    Ok([stash, free, heads, bodies.ok_or_else(interpreter::differs)?])
}

impl Objects for Perl {
    fn counting(&self) -> Counting {
        Counting::Listed
    }

    fn list(&mut self, memory: &mut Resident, show: &mut dyn FnMut(Object)) {
        self.catch_up(memory);
        let mut parts = Parts::default();
        for &(arena, bytes, _) in self.arenas.iter().filter(|it| it.2 == Arena::Heads) {
            for head in (arena + HEAD_BYTES..arena + u64::from(bytes)).step_by(HEAD_BYTES as usize)
            {
                self.value(memory, head, &mut parts).into_iter().for_each(&mut *show);
                parts.clear();
                if self.type_of(memory, head) == self.layout.code_type
                    && self.subroutines.len() < MAX_VARIABLES
                {
                    self.subroutines.push(head);
                }
            }
        }
    }

    fn catch_up(&mut self, memory: &mut Resident) {
        let mut arena = memory.pointer(self.head_arenas, 0);
        let known = std::mem::replace(&mut self.newest_arena, arena);
        if arena == known {
            return;
        }
        self.arenas.retain(|&(.., kind)| kind == Arena::Heads);
        // An arena's first head has the next older arena and the number of heads.
        let mut first_of_lap = 0;
        while ![0, known, first_of_lap].contains(&arena) && self.arenas.len() < MAX_ARENAS {
            let bytes = memory.half(arena, COUNT).min(1 << 12) * HEAD_BYTES;
            self.arenas.push((arena, bytes as u32, Arena::Heads));
            // This is Brent's way to find that a list goes in a circle.
            first_of_lap = if self.arenas.len().is_power_of_two() { arena } else { first_of_lap };
            arena = memory.pointer(arena, BODY);
        }
        self.list_body_arenas(memory);
        self.arenas.sort();
    }

    fn at(&mut self, memory: &mut Resident, address: u64, parts: &mut Parts) -> Found {
        let holds =
            |&(start, bytes, _): &(u64, u32, Arena)| address.wrapping_sub(start) < bytes.into();
        if !self.arenas.get(self.last_arena).is_some_and(holds) {
            self.last_arena =
                self.arenas.partition_point(|&(start, ..)| start <= address).saturating_sub(1);
        }
        match self.arenas.get(self.last_arena).filter(|arena| holds(arena)) {
            None => Found::Foreign,
            Some(&(start, _, Arena::Heads))
                if address > start && (address - start).is_multiple_of(HEAD_BYTES) =>
            {
                self.value(memory, address, parts).map_or(Found::Nothing, Found::Object)
            }
            Some((.., Arena::Entries)) => {
                parts
                    .references
                    .extend([words(address, 1), words(address + u64::from(ENTRY_VALUE), 1)]);
                // A shared key lies behind its entry in Perl's table of keys, in one block. That
                // table only counts a key's users, so the block is theirs.
                let key = memory.pointer(address, ENTRY_KEY);
                parts.own(key, 0..0);
                parts.own(key.saturating_sub(ENTRY_WORDS * WORD), 0..0);
                Found::Part
            }
            Some(_) => Found::Nothing,
        }
    }

    fn variables(&mut self, memory: &mut Resident) -> Vec<Variable> {
        let mut variables = self.package_variables(memory);
        for subroutine in std::mem::take(&mut self.subroutines) {
            let room = MAX_VARIABLES.saturating_sub(variables.len());
            variables.extend(self.lexicals(memory, subroutine, room as u64));
        }
        variables
    }

    fn name(&mut self, _: &mut Resident, Class(class): Class) -> String {
        let package = self.packages.get(&class).map(String::as_str);
        TYPES.get(class as usize).copied().or(package).unwrap_or("(unnamed package)").to_owned()
    }
}

impl Slots for Perl {
    fn life(&self) -> Life {
        Life::Counted { offset: COUNT.into() }
    }

    fn coming_slot(&mut self, memory: &mut Resident, _: Specimen, skip: u64) -> Option<u64> {
        let first = memory.pointer(self.free_heads, 0);
        slots::nth_free(memory, first, skip)
            .filter(|&head| self.type_of(memory, head) == self.layout.type_mask)
    }

    fn tenant(&mut self, memory: &mut Resident, head: u64, of: Specimen) -> Option<Tenant> {
        self.value(memory, head, &mut Parts::default()).filter(|it| it.class == of.class)?;
        let words = [BODY, CONTENT].map(|offset| head + u64::from(offset));
        Some(Tenant {
            fingerprint: slots::fingerprint(memory, words.into_iter()),
            is_marked: false,
        })
    }
}

impl Perl {
    /// `struct arena_set`: the next set, its room, its count, and then each arena's start, size and
    /// type of body. Hash entries have type 0.
    fn list_body_arenas(&mut self, memory: &mut Resident) {
        let mut set = memory.pointer(self.body_arenas, 0);
        while set != 0 && self.arenas.len() < MAX_ARENAS {
            let count = memory.half(set, SET_COUNT).clamp(1, ARENAS_PER_SET);
            for record in words(set + 2 * WORD, 3 * count).step_by(3 * WORD as usize) {
                let kind =
                    if memory.half(record, 16) == 0 { Arena::Entries } else { Arena::Bodies };
                self.arenas.push((memory.pointer(record, 0), memory.half(record, 8) as u32, kind));
            }
            set = memory.pointer(set, 0);
        }
    }

    fn type_of(&self, memory: &mut Resident, head: u64) -> u64 {
        memory.half(head, FLAGS) & self.layout.type_mask
    }

    /// `None` for a head that is free.
    fn value(&self, memory: &mut Resident, head: u64, parts: &mut Parts) -> Option<Object> {
        let (layout, flags) = (&self.layout, memory.half(head, FLAGS));
        let (kind, has) = (flags & layout.type_mask, |flag| flags & flag != 0);
        if kind == layout.type_mask || memory.half(head, COUNT) == 0 {
            return None;
        }
        let (body, content) = (memory.pointer(head, BODY), memory.pointer(head, CONTENT));
        let (name, mut body_bytes) = match kind {
            _ if kind < layout.string_type => ("SCALAR", 0),
            // These bodies lack their first fields, and have no references.
            _ if kind < layout.magic_type => {
                ("SCALAR", (kind - layout.string_type).max(1) * WORD + WORD)
            }
            _ if kind == layout.array_type => ("ARRAY", layout.array_bytes),
            _ if kind == layout.hash_type => ("HASH", layout.hash_bytes),
            _ if kind == layout.code_type || kind == layout.format_type => {
                ("CODE", layout.code_bytes)
            }
            _ if kind == layout.glob_type => ("GLOB", layout.glob_bytes),
            _ if kind == layout.io_type => ("IO", layout.io_bytes),
            _ if kind == layout.regexp_type => ("REGEXP", layout.regexp_bytes),
            _ if kind == layout.lvalue_type => ("SCALAR", layout.lvalue_bytes),
            _ => ("SCALAR", layout.magic_bytes),
        };
        let name = if name == "SCALAR" && has(layout.reference_flag) { "REF" } else { name };
        let owned = match name {
            "REF" => {
                parts
                    .references
                    .push(words(head + u64::from(CONTENT), (!has(layout.weak_flag)).into()));
                0
            }
            "SCALAR" if kind < layout.string_type => 0,
            "SCALAR" => {
                parts.own(content, 0..0);
                let size = memory.size(body, layout.string_size);
                // The last byte of a shared buffer counts its other users.
                let others = if has(layout.copy_on_write_flag) && size > 0 {
                    memory.byte(content + size - 1, 0)
                } else {
                    0
                };
                size / (u64::from(others) + 1)
            }
            "ARRAY" => {
                let items = self.items(memory, head);
                let (address, entries) =
                    (body + u64::from(layout.array_last), (items.end - items.start) / WORD);
                parts.length = Some(Length { address, entries });
                parts.own(memory.pointer(body, layout.array_block), items);
                (memory.word(body, layout.array_most).wrapping_add(1) & ((1 << 40) - 1)) * WORD
            }
            "HASH" => {
                let extra = if has(layout.hash_extra_flag) { layout.hash_extra_bytes } else { 0 };
                let (mut buckets, in_body) =
                    (self.buckets(memory, head), layout.hash_extra_is_in_body * extra);
                (body_bytes, buckets.end) = (body_bytes + in_body, buckets.end + extra - in_body);
                parts.own(content, buckets.clone());
                parts.length = Some(Length::at(memory, body, layout.hash_keys));
                buckets.end - buckets.start
                    + memory.size(body, layout.hash_keys) * ENTRY_WORDS * WORD
            }
            "GLOB" if has(layout.glob_flag) => {
                parts.own(content, content..content + layout.slots_bytes);
                layout.slots_bytes
            }
            _ => {
                parts.references.push(words(head + u64::from(CONTENT), 1));
                0
            }
        };
        if kind >= layout.magic_type {
            parts.references.push(body..body + body_bytes);
        }
        let class = match kind >= layout.magic_type && has(layout.blessed_flag) {
            true => memory.pointer(body, layout.body_stash),
            false => TYPES.iter().position(|&it| it == name)? as u64,
        };
        let is_container = class < TYPES.len() as u64 && matches!(name, "ARRAY" | "HASH");
        let object = Object::new(head, Class(class), HEAD_BYTES + body_bytes + owned);
        Some(Object { is_container, slot_bytes: HEAD_BYTES as u16, ..object })
    }

    fn items(&self, memory: &mut Resident, array: u64) -> Range<u64> {
        let body = memory.pointer(array, BODY);
        words(
            memory.pointer(array, CONTENT),
            memory.word(body, self.layout.array_last).wrapping_add(1) & ((1 << 40) - 1),
        )
    }

    fn buckets(&self, memory: &mut Resident, hash: u64) -> Range<u64> {
        let (body, first) = (memory.pointer(hash, BODY), memory.pointer(hash, CONTENT));
        words(first, if first == 0 { 0 } else { memory.size(body, self.layout.hash_most) + 1 })
    }

    /// A package's names, each with its glob's slots.
    fn globs(&self, memory: &mut Resident, stash: u64) -> Vec<(String, u64)> {
        const LONGEST_CHAIN: usize = 64;
        let mut globs = Vec::new();
        for bucket in self.buckets(memory, stash).step_by(WORD as usize).take(MAX_VARIABLES) {
            let chain = std::iter::successors(Some(bucket), |&link| {
                Some(memory.pointer(link, 0)).filter(|&it| it != 0)
            });
            for entry in chain.skip(1).take(LONGEST_CHAIN).collect::<Vec<_>>() {
                let (key, glob) =
                    (memory.pointer(entry, ENTRY_KEY), memory.pointer(entry, ENTRY_VALUE));
                let name =
                    identifier(memory.text(key + u64::from(self.layout.key_text), MAX_NAME_BYTES));
                let is_glob = self.type_of(memory, glob) == self.layout.glob_type;
                globs.extend(name.filter(|_| is_glob).zip(Some(memory.pointer(glob, CONTENT))));
            }
        }
        globs
    }

    /// Also names the packages.
    fn package_variables(&mut self, memory: &mut Resident) -> Vec<Variable> {
        let (layout, main) = (&self.layout, memory.pointer(self.main_stash, 0));
        let (mut variables, mut stashes) = (Vec::new(), VecDeque::from([(String::new(), main)]));
        self.packages = [(main, "main".to_owned())].into_iter().collect();
        while let Some((prefix, stash)) =
            stashes.pop_front().filter(|_| variables.len() + self.packages.len() < MAX_VARIABLES)
        {
            // `$_` and `@_` are aliases, whose values may be another's by the time they are followed.
            for (name, slots) in self.globs(memory, stash).into_iter().filter(|it| it.0 != "_") {
                let (name, hash) =
                    (format!("{prefix}{name}"), memory.pointer(slots, layout.slots_hash));
                let Some(package) = name.strip_suffix("::") else {
                    let package = if prefix.is_empty() { "main::" } else { "" };
                    let slots = [
                        ('$', layout.slots_scalar),
                        ('@', layout.slots_array),
                        ('%', layout.slots_hash),
                    ]
                    .map(|(sigil, offset)| (sigil, memory.pointer(slots, offset)));
                    let filled = slots.into_iter().filter(|&(_, value)| value != 0);
                    variables.extend(filled.map(|(sigil, value)| Variable {
                        name: format!("{sigil}{package}{name}"),
                        value,
                    }));
                    continue;
                };
                if hash != 0
                    && name.len() < MAX_NAME_BYTES as usize
                    && !self.packages.contains_key(&hash)
                {
                    self.packages.insert(hash, package.to_owned());
                    stashes.push_back((name, hash));
                }
            }
        }
        variables
    }

    /// Those declared with `my` or `state`. A subroutine's first pad has their names, and the next their values.
    fn lexicals(&self, memory: &mut Resident, subroutine: u64, room: u64) -> Vec<Variable> {
        let (layout, body) = (&self.layout, memory.pointer(subroutine, BODY));
        let list = memory.pointer(body, layout.code_pads);
        if list == 0 || memory.half(body, layout.code_flags) & layout.native_code_flag != 0 {
            return Vec::new();
        }
        let pads = memory.pointer(list, layout.pads_array);
        let (names, values) = (memory.pointer(pads, 0), memory.pointer(pads + WORD, 0));
        let names = words(
            memory.pointer(names, layout.names_array),
            (memory.size(names, layout.names_last) + 1).min(room),
        );
        let pairs =
            names.step_by(WORD as usize).zip(self.items(memory, values).step_by(WORD as usize));
        let variable = |(name, value)| {
            let name = Some(memory.pointer(name, 0)).filter(|&name| name != 0)?;
            let text = Some(memory.pointer(name, layout.name_text)).filter(|&text| text != 0)?;
            Some(Variable {
                name: identifier(memory.text(text, MAX_NAME_BYTES))?,
                value: memory.pointer(value, 0),
            })
        };
        pairs.filter_map(variable).collect()
    }
}
