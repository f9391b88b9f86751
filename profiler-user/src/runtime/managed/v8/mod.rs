//! V8, as Node.js builds it: with whole pointers, and one isolate for the main thread.

mod census;
mod frames;
mod holders;
mod maglev;
mod positions;
mod values;
mod waiting;

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

pub use self::frames::{Frame, Frames};
use self::values::Reader;
use super::count::{Count, OwnCensus};
use super::{Graph, Heap, Sighting};
use crate::host::memory::Region;
use crate::host::resident::{Resident, WORD};
use crate::model::frame::Language;
use crate::model::ids::Address;
use crate::model::reading::{Collections, ManagedSize};
use crate::runtime::interpreter::{self, Linked, Memory, Unfit};

/// Those of its major and its minor version.
pub const SYMBOLS: [&str; 2] =
    ["_ZN2v88internal7Version6major_E", "_ZN2v88internal7Version6minor_E"];
const LAYOUTS: &str = include_str!("layouts.json");
/// `node::Start` has the isolate in its frame, which lies just below the environment.
const ISOLATE_DEPTH_BYTES: u64 = 1 << 20;
/// Its guard against stack overflow comes second, and begins with the isolate's own address.
const ISOLATE_SELF: u32 = 8;
/// Its heap is a field within this much of it.
const ISOLATE_BYTES: u64 = 80 << 10;
/// V8 aligns its pages so, and asks for them at random addresses below that.
const PAGE_BYTES: u64 = 256 << 10;
const HIGHEST_PAGE: u64 = 1 << 46;
const LIMITS: Range<u64> = 1 << 20..1 << 44;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// The count of all collections follows it.
    full_collections: u32,
    external_bytes: u32,
    old_limit: u32,
    handles: u32,
    /// The old space and that of large objects: each one's field, and its size in that.
    spaces: [(u32, u32); 2],
    js_array_buffer_type: u16,
    js_array_type: u16,
    js_function_type: u16,
    js_map_type: u16,
    js_set_type: u16,
    js_weak_map_type: u16,
    js_weak_set_type: u16,
    js_weak_ref_type: u16,
    js_finalization_registry_type: u16,
    /// The first type of a script's own objects.
    js_proxy_type: u16,
    bytecode_array_type: u16,
    cell_type: u16,
    fixed_array_type: u16,
    fixed_double_array_type: u16,
    instruction_stream_type: u16,
    map_type: u16,
    property_array_type: u16,
    property_cell_type: u16,
    scope_info_type: u16,
    script_type: u16,
    shared_function_info_type: u16,
    /// V8's own records that keep a script's objects, with a reference in each word.
    record_types: Vec<u16>,
    first_context_type: u16,
    baseline_kind: u8,
    buffer_bytes: u32,
    buffer_block: u32,
    function_shared: u32,
    function_context: u32,
    shared_name: u32,
    shared_script: u32,
    scope_names: u32,
    bytecode_data: u32,
    bytecode_positions: u32,
    /// Of optimised code's data, or of baseline code's bytecode. Its positions follow.
    code_data: u32,
    /// The size of its instructions follows.
    code_flags: u32,
    /// Within the table that follows Maglev's instructions.
    safepoint_count: usize,
    inlined_functions_index: u64,
    inlined_calls_index: u64,
    outer_function_index: u64,
    /// A digit for each bytecode, with operands of one, two and four bytes in turn.
    bytecode_sizes: String,
}

pub struct V8 {
    layout: Arc<Layout>,
    isolate: u64,
}

impl V8 {
    pub fn open(linked: &Linked<'_>, memory: &mut Resident) -> Result<Self, Unfit> {
        let (major, minor): (u32, u32) =
            (linked.variable(SYMBOLS[0])?, linked.variable(SYMBOLS[1])?);
        let layout: Layout = interpreter::layout(LAYOUTS, &format!("{major}.{minor}"))
            .map_err(|_| Unfit::Unknown(format!("memtide does not know V8 {major}.{minor}")))?;
        memory.include_shared_pages();
        let stack = main_stack(memory).ok_or(Unfit::NotStarted)?;
        let near_top = stack.start.max(stack.end.saturating_sub(ISOLATE_DEPTH_BYTES))..stack.end;
        let mut selves: Vec<u64> =
            near_top.step_by(WORD as usize).map(|slot| memory.pointer(slot, 0)).collect();
        selves.retain(|&it| it != 0 && !stack.contains(&it) && memory.word(it, ISOLATE_SELF) == it);
        // A busy host can take seconds to get it that far.
        if selves.is_empty()
            && memory.regions.iter().all(|it| !it.is_code || it.inode != 0 || !it.path.is_empty())
        {
            return Err(Unfit::NotStarted);
        }
        let layout = Arc::new(layout);
        let mut found =
            selves.into_iter().rev().map(|isolate| Self { layout: layout.clone(), isolate });
        // Electron's and Chromium's have halves of pointers, and fail this.
        found.find(|it| it.fits(memory)).ok_or_else(interpreter::differs)
    }

    fn fits(&self, memory: &mut Resident) -> bool {
        let layout = &self.layout;
        let (full, all) =
            [0, 4].map(|it| memory.half(self.isolate, layout.full_collections + it)).into();
        let limit = memory.word(self.isolate, layout.old_limit);
        let handles = census::handles(memory, layout, self.isolate);
        let mut reader = Reader::new(memory, layout);
        full <= all
            && LIMITS.contains(&limit)
            && handles.iter().any(|&slot| reader.object_at(slot).is_some())
    }

    pub fn frames(&self, memory: Resident, text: Memory) -> Frames {
        let collections = self.isolate + u64::from(self.layout.full_collections);
        Frames::new(self.layout.clone(), collections, memory, text)
    }
}

/// Whether a file is worth reading the symbols of, in a process that nothing else is asked about.
pub fn may_be_at(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.contains("node"))
}

fn main_stack(memory: &Resident) -> Option<Range<u64>> {
    memory.regions.iter().find(|it| it.path == "[stack]").map(|it| it.range.clone())
}

impl Heap for V8 {
    fn language(&self) -> Language {
        Language::Node
    }

    /// Full collections can be many minutes apart, so the size is the old generation's just now.
    fn collections(&self, memory: &Memory) -> Option<Collections> {
        let (layout, isolate) = (&self.layout, self.isolate);
        let [full, all]: [u32; 2] = memory.get(isolate, layout.full_collections)?;
        let size = |&(space, size)| memory.word(memory.pointer(isolate, space)?, size);
        let [old, large] = layout.spaces.each_ref().map(size);
        let heap = ManagedSize {
            live_bytes: old?.checked_add(large?).filter(|it| *it < LIMITS.end)?,
            limit_bytes: memory.word(isolate, layout.old_limit),
            buffer_bytes: memory.word(isolate, layout.external_bytes)?.min(LIMITS.end),
            has_old_garbage: true,
            ..ManagedSize::default()
        };
        Some(Collections {
            count: all.into(),
            thorough: full.into(),
            sweeps_lazily: true,
            heap: Some(heap),
            ..Collections::default()
        })
    }

    /// A worker's pages are not among them, and so count by their resident size.
    fn extents(&self, memory: &Memory, regions: &[Region]) -> Vec<Range<u64>> {
        let is_page = |it: &&Region| {
            it.path.is_empty()
                && it.is_writable
                && it.range.start.is_multiple_of(PAGE_BYTES)
                && it.range.start < HIGHEST_PAGE
        };
        // A page's header, or in V8 13 the record that it points to, has the address of its heap.
        let is_own = |it: &&Region| {
            let words = |at| memory.get::<[u64; 10]>(at, 0).unwrap_or_default();
            let has_heap = |words: &[u64]| {
                words.iter().any(|it| it.wrapping_sub(self.isolate) < ISOLATE_BYTES)
            };
            let header = words(it.range.start);
            has_heap(&header) || has_heap(&words(header[1]))
        };
        regions.iter().filter(is_page).filter(is_own).map(|it| it.range.clone()).collect()
    }

    fn graph(&self, _: &mut Resident) -> Option<Box<dyn Graph + '_>> {
        None
    }

    fn own_census(&self) -> Option<&dyn OwnCensus> {
        Some(self)
    }

    fn has_types(&self) -> bool {
        true
    }

    /// A table that has been replaced has the new one's address in place of its count. Another
    /// container may have taken the place of one that has moved, but hardly one that is as large.
    fn is_in_place(
        &self,
        memory: &Memory,
        Sighting { object, class, entries, .. }: Sighting,
    ) -> bool {
        let entries_now = || {
            memory.word(object.0, 0).filter(|&map| map == class.0 + 1)?;
            let field = values::entries_field(&self.layout, memory.get(class.0, values::MAP_TYPE)?);
            u64::try_from(values::integer(memory.word(object.0, field)?)?).ok()
        };
        entries_now().is_some_and(|now| now >= entries - entries / 8)
    }
}

impl OwnCensus for V8 {
    /// A full collection also moves old objects, with the slots that wait their turn, and what those
    /// lead to is lost. It is taken again only once, since a heap near its limit has many.
    fn count(&self, memory: &mut Resident, blocks: &[Address]) -> Count {
        let collections = |memory: &mut Resident| {
            memory.forget_pages();
            memory.half(self.isolate, self.layout.full_collections)
        };
        memory.include_shared_pages();
        let before = collections(memory);
        let count = census::take(memory, &self.layout, self.isolate, blocks);
        if collections(memory) == before || memory.is_stopped() || memory.refresh().is_err() {
            return count;
        }
        census::take(memory, &self.layout, self.isolate, blocks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layouts_are_whole() {
        for version in ["11.3", "12.4", "13.6"] {
            let layout: Layout = interpreter::layout(LAYOUTS, version).unwrap();
            assert!(layout.bytecode_sizes.len().is_multiple_of(3), "{version}");
        }
    }
}
