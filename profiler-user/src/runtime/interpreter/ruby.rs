//! CRuby.

use std::time::Duration;

use serde::Deserialize;

use super::{Interpreter, Kind, Linked, Memory, Unfit, differs};
use crate::model::frame::{Language, ScriptLine};
use crate::model::plan::{Collector, RubyFields, ScriptPlan, ThreadList, language};
use crate::model::reading::Collections;
use crate::runtime::x86_64;

pub const KIND: Kind = Kind {
    language: Language::Ruby,
    marker: "ruby_vm_at_exit",
    file_name: "ruby",
    symbols: &["ruby_api_version", "ruby_current_vm_ptr", "rb_gc_count"],
    loops: &["rb_vm_exec"],
    // Up to 3.2, this moves surviving objects' small buffers from a nursery to the heap.
    pool_makers: &["rb_postponed_job_flush"],
    open,
};

pub const LAYOUTS: &str = include_str!("layouts/ruby.json");
const WORD: u64 = 8;
/// Larger slots exist from 3.2, so sizes that count objects are too low there.
const SMALLEST_SLOT_BYTES: u64 = 40;
const SHORT_FUNCTION_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    vm_ractors: u32,
    vm_main_thread: u32,
    vm_heap: u32,
    ractor_node: u32,
    ractor_threads: u32,
    thread_node: u32,
    thread_vm: u32,
    thread_context: u32,
    thread_native: Option<u32>,
    thread_id: u32,
    context_stack: u32,
    context_stack_words: u32,
    context_frame: u32,
    frame_bytes: u32,
    frame_pc: u32,
    frame_iseq: u32,
    frame_ep: u32,
    finish_flag: u32,
    c_frame_flag: u32,
    iseq_body: u32,
    body_words: u32,
    body_code: u32,
    body_path: u32,
    body_label: u32,
    body_entries: u32,
    body_entry_count: u32,
    body_rank_table: u32,
    entry_bytes: u32,
    entry_line: u32,
    type_mask: u64,
    string_type: u64,
    string_on_heap_flag: u64,
    string_pointer: u32,
    string_embedded: u32,
    array_type: u64,
    array_embedded_flag: u64,
    array_pointer: u32,
    array_embedded: u32,
    heap_collections: Option<u32>,
    heap_major_collections: Option<u32>,
    heap_old_objects: Option<u32>,
    heap_marking_ns: Option<u32>,
    heap_sweeping_ns: Option<u32>,
    page_record_bytes: Option<u64>,
    mark_chunk_bytes: Option<u64>,
}

struct Ruby {
    version: String,
    layout: Layout,
    vm: u64,
    heap: u64,
    /// Where `rb_gc_count` reads its answer in the heap's record.
    count_offset: Option<u32>,
}

fn open(linked: &Linked<'_>) -> Result<Box<dyn Interpreter>, Unfit> {
    let [major, minor]: [u32; 2] = linked.variable("ruby_api_version")?;
    let version = format!("{major}.{minor}");
    let (layout, memory): (Layout, _) = (super::layout(LAYOUTS, &version)?, linked.memory);
    let code = |name| {
        let address = linked.symbol(name).ok()?;
        Some((memory.bytes(address, 0, SHORT_FUNCTION_BYTES)?, address))
    };
    // From 3.3 the pointer is hidden, but it is the one variable that this public function reads.
    let hidden = || code(KIND.marker).and_then(|(code, at)| x86_64::first_variable(&code, at));
    let pointer =
        linked.symbol("ruby_current_vm_ptr").or_else(|missing| hidden().ok_or(missing))?;
    let vm = memory.pointer(pointer, 0).ok_or(Unfit::NotStarted)?;
    let main_thread = memory.pointer(vm, layout.vm_main_thread).ok_or(Unfit::NotStarted)?;
    if memory.word(main_thread, layout.thread_vm) != Some(vm) || layout.thread_node != 0 {
        return Err(differs());
    }
    let count_offset = code("rb_gc_count").and_then(|(code, _)| x86_64::returned_field(&code));
    let heap = memory.pointer(vm, layout.vm_heap).ok_or(Unfit::NotStarted)?;
    Ok(Box::new(Ruby { version, layout, vm, heap, count_offset }))
}

impl Interpreter for Ruby {
    fn version(&self) -> &str {
        &self.version
    }

    fn has_unknown_collector(&self) -> bool {
        self.count_offset.is_none()
            || self.layout.heap_collections.is_some_and(|it| Some(it) != self.count_offset)
    }

    fn plan(&self) -> ScriptPlan {
        let layout = &self.layout;
        let at =
            |offset: Option<u32>| offset.map_or(0, |offset| self.heap.wrapping_add(offset.into()));
        let times_ns = [layout.heap_marking_ns, layout.heap_sweeping_ns]
            .map(|offset| at(self.trusted(offset)));
        ScriptPlan {
            language: language::RUBY,
            collector: Collector { counts: [at(self.count_offset), 0, 0], times_ns },
            threads: ThreadList {
                head: self.vm + u64::from(layout.vm_ractors),
                next_group: 0,
                first_thread: u64::from(layout.ractor_threads)
                    .wrapping_sub(layout.ractor_node.into()),
                next_thread: 0,
                native_thread: layout.thread_native.unwrap_or(0).into(),
                pthread: layout.thread_id.into(),
            },
            ruby: RubyFields {
                thread_context: layout.thread_context,
                context_stack: layout.context_stack,
                context_stack_words: layout.context_stack_words,
                context_frame: layout.context_frame,
                frame_bytes: layout.frame_bytes,
                frame_pc: layout.frame_pc,
                frame_iseq: layout.frame_iseq,
                frame_ep: layout.frame_ep,
                finish_flag: layout.finish_flag,
                c_frame_flag: layout.c_frame_flag,
            },
            ..ScriptPlan::ZERO
        }
    }

    fn line(&self, memory: &Memory, iseq: u64, pc: u64) -> Option<ScriptLine> {
        let layout = &self.layout;
        let body = memory.pointer(iseq, layout.iseq_body)?;
        let position = pc.checked_sub(memory.pointer(body, layout.body_code)?)? / WORD;
        memory.get::<u32>(body, layout.body_words).filter(|&words| position <= words.into())?;
        Some(ScriptLine {
            function: self.text(memory, memory.pointer(body, layout.body_label)?)?,
            file: self.path(memory, memory.pointer(body, layout.body_path)?)?,
            // The counter is already past the instruction that runs.
            line: self.line_at(memory, body, position.saturating_sub(1)),
        })
    }

    fn collections(&self, memory: &Memory) -> Option<Collections> {
        let layout = &self.layout;
        let count = memory.word(self.heap, self.count_offset?)?;
        let field = |offset| memory.word(self.heap, self.trusted(offset)?);
        let sweeping_ns = field(layout.heap_sweeping_ns).unwrap_or(0);
        Some(Collections {
            heap: None,
            count,
            time: field(layout.heap_marking_ns)
                .map(|ns| Duration::from_nanos(ns.saturating_add(sweeping_ns))),
            thorough: field(layout.heap_major_collections).unwrap_or(count),
            sweeps_lazily: true,
            young_objects: None,
            old_object_bytes: field(layout.heap_old_objects)
                .map(|it| it.saturating_mul(SMALLEST_SLOT_BYTES)),
        })
    }

    fn heap(&self) -> u64 {
        self.heap
    }

    fn is_pool_size(&self, bytes: u64) -> bool {
        [self.layout.page_record_bytes, self.layout.mark_chunk_bytes].contains(&Some(bytes))
    }
}

impl Ruby {
    /// An offset in the heap's record, if the one that can be checked is right.
    fn trusted(&self, offset: Option<u32>) -> Option<u32> {
        offset.filter(|_| self.layout.heap_collections == self.count_offset)
    }

    /// Labels and paths are frozen, and end with a NUL.
    fn text(&self, memory: &Memory, string: u64) -> Option<String> {
        let layout = &self.layout;
        let flags = memory
            .word(string, 0)
            .filter(|flags| flags & layout.type_mask == layout.string_type)?;
        memory.c_string(match flags & layout.string_on_heap_flag {
            0 => string.checked_add(layout.string_embedded.into())?,
            _ => memory.pointer(string, layout.string_pointer)?,
        })
    }

    /// A path is a string, or an array of it and the real path.
    fn path(&self, memory: &Memory, path: u64) -> Option<String> {
        let (layout, flags) = (&self.layout, memory.word(path, 0)?);
        if flags & layout.type_mask != layout.array_type {
            return self.text(memory, path);
        }
        let first = match flags & layout.array_embedded_flag {
            0 => memory.pointer(memory.pointer(path, layout.array_pointer)?, 0)?,
            _ => memory.pointer(path, layout.array_embedded)?,
        };
        self.text(memory, first)
    }

    fn line_at(&self, memory: &Memory, body: u64, position: u64) -> Option<u32> {
        let layout = &self.layout;
        let index = match memory.get::<u32>(body, layout.body_entry_count)? {
            1 => 0,
            count => {
                let table = memory.pointer(body, layout.body_rank_table)?;
                let word = |index: u64| memory.word(table.checked_add(index * WORD)?, 0);
                rank(position, word)?.checked_sub(1).filter(|&index| index < count.into())?
            }
        };
        let entry = memory
            .pointer(body, layout.body_entries)?
            .checked_add(index * u64::from(layout.entry_bytes))?;
        memory.get(entry, layout.entry_line).filter(|&line| line > 0)
    }
}

/// How many entries begin at or before a position, from the words of a succinct bit vector.
///
/// The first 54 ranks are stored whole, in 7 bits each. Then each 512 positions have ten words:
/// the rank before them, the ranks before their last seven words in 9 bits each, and the bits.
fn rank(position: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    const STORED_WHOLE: u64 = 54;
    let Some(position) = position.checked_sub(STORED_WHOLE) else {
        return Some(word(position / 9)? >> (position % 9 * 7) & 0x7f);
    };
    let (block, part, bit) =
        (STORED_WHOLE / 9 + position / 512 * 10, position % 512 / 64, position % 64);
    let before_part = match part {
        0 => 0,
        _ => word(block + 1)? >> ((part - 1) * 9) & 0x1ff,
    };
    let in_part = (word(block + 2 + part)? << (63 - bit)).count_ones();
    Some(u64::from(word(block)? as u32) + before_part + u64::from(in_part))
}
