//! CPython.

use std::time::Duration;

use serde::Deserialize;

use super::{Interpreter, Kind, Linked, MAX_TEXT_BYTES, Memory, Unfit, differs};
use crate::model::frame::{Language, ScriptLine};
use crate::model::plan::{Collector, NO_FIELD, PythonFields, ScriptPlan, ThreadList, language};
use crate::model::reading::Collections;

pub const KIND: Kind = Kind {
    language: Language::Python,
    marker: "_PyEval_EvalFrameDefault",
    file_name: "python",
    symbols: &["Py_Version", "_PyRuntime", "PyCode_Type"],
    loops: &[],
    pool_makers: &[],
    open,
};

pub const LAYOUTS: &str = include_str!("layouts/python.json");
const MAX_LINE_TABLE_BYTES: u64 = 1 << 20;
const INSTRUCTION_BYTES: u64 = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    runtime_interpreters: u32,
    interpreter_next: u32,
    interpreter_threads: u32,
    interpreter_gc: u32,
    thread_next: u32,
    thread_interpreter: u32,
    thread_id: u32,
    thread_cframe: Option<u32>,
    current_frame: u32,
    cframe_previous: Option<u32>,
    frame_previous: u32,
    frame_code: u32,
    frame_instruction: u32,
    frame_is_entry: Option<u32>,
    frame_owner: u32,
    least_entry_owner: Option<u32>,
    object_type: u32,
    type_basic_size: u32,
    code_name: u32,
    code_file: u32,
    code_first_line: u32,
    code_lines: u32,
    code_instructions: u32,
    bytes_length: u32,
    bytes_data: u32,
    string_length: u32,
    string_state: u32,
    ascii_data: u32,
    compact_data: u32,
    gc_bytes: u32,
    gc_young_objects: u32,
    gc_stats: u32,
    ring_young_bytes: Option<u32>,
    ring_old_bytes: Option<u32>,
    stats_bytes: u32,
    stats_collections: u32,
    stats_seconds: Option<u32>,
    stated_interpreters: Option<u32>,
    stated_next: Option<u32>,
    stated_threads: Option<u32>,
    stated_gc: Option<u32>,
    stated_gc_bytes: Option<u32>,
    stated_thread_id: Option<u32>,
    stated_frame: Option<u32>,
}

struct Python {
    layout: Layout,
    runtime: u64,
    code_type: u64,
    knows_collector: bool,
    /// The state of the main interpreter's collector.
    main_gc: u64,
}

fn open(linked: &Linked<'_>) -> Result<Box<dyn Interpreter>, Unfit> {
    let too_old = |_| Unfit::Unknown("it is older than 3.11".to_owned());
    linked.symbol("Py_Version").map_err(too_old)?;
    let version: u64 = linked.variable("Py_Version")?;
    let mut layout: Layout = super::layout(LAYOUTS, version >> 24, version >> 16 & 0xff)?;
    let (memory, runtime) = (linked.memory, linked.symbol("_PyRuntime")?);

    // A free-threaded or a debug build has larger objects.
    let code_type = linked.symbol("PyCode_Type")?;
    if memory.word(code_type, layout.type_basic_size) != Some(layout.code_instructions.into()) {
        return Err(differs());
    }
    let mut gc_bytes = layout.gc_bytes;
    for (field, stated_at) in [
        (&mut layout.runtime_interpreters, layout.stated_interpreters),
        (&mut layout.interpreter_next, layout.stated_next),
        (&mut layout.interpreter_threads, layout.stated_threads),
        (&mut layout.interpreter_gc, layout.stated_gc),
        (&mut layout.thread_id, layout.stated_thread_id),
        (&mut layout.current_frame, layout.stated_frame),
        (&mut gc_bytes, layout.stated_gc_bytes),
    ] {
        *field = stated_at.and_then(|at| memory.get(runtime, at)).unwrap_or(*field);
    }
    let interpreter =
        memory.pointer(runtime, layout.runtime_interpreters).ok_or(Unfit::NotStarted)?;
    let thread =
        memory.pointer(interpreter, layout.interpreter_threads).ok_or(Unfit::NotStarted)?;
    if memory.word(thread, layout.thread_interpreter) != Some(interpreter) {
        return Err(differs());
    }
    let main_gc = interpreter.wrapping_add(layout.interpreter_gc.into());
    Ok(Box::new(Python {
        knows_collector: gc_bytes == layout.gc_bytes,
        layout,
        runtime,
        code_type,
        main_gc,
    }))
}

impl Interpreter for Python {
    fn plan(&self) -> ScriptPlan {
        let layout = &self.layout;
        // Where the statistics are ring buffers, the total has no fixed address.
        let has_totals = self.knows_collector && layout.ring_young_bytes.is_none();
        let count = |generation: u32| {
            self.main_gc.wrapping_add(
                (layout.gc_stats + generation * layout.stats_bytes + layout.stats_collections)
                    .into(),
            )
        };
        ScriptPlan {
            language: language::PYTHON,
            collector: Collector {
                counts: if has_totals { [0, 1, 2].map(count) } else { [0; 3] },
                times_ns: [0; 2],
            },
            threads: ThreadList {
                head: self.runtime + u64::from(layout.runtime_interpreters),
                next_group: layout.interpreter_next.into(),
                first_thread: layout.interpreter_threads.into(),
                next_thread: layout.thread_next.into(),
                native_thread: 0,
                pthread: layout.thread_id.into(),
            },
            python: PythonFields {
                thread_cframe: layout.thread_cframe.unwrap_or(NO_FIELD),
                current_frame: layout.current_frame,
                cframe_previous: layout.cframe_previous.unwrap_or(NO_FIELD),
                frame_previous: layout.frame_previous,
                frame_code: layout.frame_code,
                frame_instruction: layout.frame_instruction,
                frame_is_entry: layout.frame_is_entry.unwrap_or(NO_FIELD),
                frame_owner: layout.frame_owner,
                least_entry_owner: layout.least_entry_owner.unwrap_or(NO_FIELD),
                unused: 0,
            },
            ..ScriptPlan::ZERO
        }
    }

    fn line(&self, memory: &Memory, code: u64, instruction: u64) -> Option<ScriptLine> {
        let layout = &self.layout;
        memory.word(code, layout.object_type).filter(|&it| it == self.code_type)?;
        let table = memory.pointer(code, layout.code_lines)?;
        let length = memory.word(table, layout.bytes_length)?.min(MAX_LINE_TABLE_BYTES);
        let table = memory.bytes(table, layout.bytes_data, length as usize)?;
        // Before 3.13, a frame that has yet to start points before its first instruction.
        let offset = instruction.saturating_sub(code.checked_add(layout.code_instructions.into())?);
        let line =
            line_at(&table, memory.get(code, layout.code_first_line)?, offset / INSTRUCTION_BYTES);
        Some(ScriptLine {
            function: self.text(memory, memory.pointer(code, layout.code_name)?)?,
            file: self.text(memory, memory.pointer(code, layout.code_file)?)?,
            line,
        })
    }

    /// Summed over its interpreters. Only the oldest generation's collections see all garbage.
    fn collections(&self, memory: &Memory) -> Option<Collections> {
        const MAX_INTERPRETERS: usize = 64;
        let layout = Some(&self.layout).filter(|_| self.knows_collector)?;
        let first = memory.pointer(self.runtime, layout.runtime_interpreters)?;
        let next = |&interpreter: &u64| memory.pointer(interpreter, layout.interpreter_next);
        let (mut count, mut thorough, mut seconds, mut young_objects) = (0u64, 0u64, 0.0, 0u64);
        for interpreter in std::iter::successors(Some(first), next).take(MAX_INTERPRETERS) {
            let gc = interpreter.checked_add(layout.interpreter_gc.into())?;
            young_objects += u64::from(memory.get::<u32>(gc, layout.gc_young_objects)?);
            let generations = self.latest_stats(memory, gc)?;
            thorough =
                thorough.checked_add(memory.word(generations[2], layout.stats_collections)?)?;
            for stats in generations {
                count = count.checked_add(memory.word(stats, layout.stats_collections)?)?;
                seconds += layout.stats_seconds.and_then(|at| memory.get(stats, at)).unwrap_or(0.0);
            }
        }
        Some(Collections {
            count,
            time: layout.stats_seconds.and(Duration::try_from_secs_f64(seconds).ok()),
            thorough,
            sweeps_lazily: false,
            young_objects: Some(young_objects),
            old_object_bytes: None,
        })
    }
}

impl Python {
    fn text(&self, memory: &Memory, string: u64) -> Option<String> {
        let layout = &self.layout;
        let state: u8 = memory.get(string, layout.string_state)?;
        let (width, is_compact, is_ascii) =
            (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
        if !is_compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        let length = memory.word(string, layout.string_length)?.min(MAX_TEXT_BYTES as u64) as usize;
        let data = if is_ascii { layout.ascii_data } else { layout.compact_data };
        let character = |unit: &[u8]| {
            let point = unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(memory.bytes(string, data, length * width)?.chunks(width).map(character).collect())
    }

    /// The addresses of the running totals of the three generations.
    fn latest_stats(&self, memory: &Memory, gc: u64) -> Option<[u64; 3]> {
        let (layout, size) = (&self.layout, u64::from(self.layout.stats_bytes));
        let Some((young, old)) = layout.ring_young_bytes.zip(layout.ring_old_bytes) else {
            let first = gc.checked_add(layout.gc_stats.into())?;
            return Some([0, 1, 2].map(|generation| first.wrapping_add(generation * size)));
        };
        let rings = memory.pointer(gc, layout.gc_stats)?;
        let latest = |start: u32, bytes: u32| {
            let items = (0..u64::from(bytes) / size)
                .map(|at| rings.wrapping_add(u64::from(start) + at * size));
            items.max_by_key(|&stats| memory.word(stats, layout.stats_collections))
        };
        Some([latest(0, young)?, latest(young, old)?, latest(young + old, old)?])
    }
}

/// Reads `co_linetable`. An entry's first byte has the top bit set, a form, and a length in
/// instructions. `None` for an instruction that the compiler made up.
fn line_at(table: &[u8], first_line: u32, instruction: u64) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 0xf;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        end += u64::from(entry[0] & 7) + 1;
        if instruction < end {
            return u32::try_from(line).ok().filter(|_| form != 15);
        }
    }
    None
}

/// Six bits to a byte, lowest first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).take_while(|&byte| byte & 0x40 != 0).count() + 1;
    let value =
        bytes.iter().take(length).rev().fold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_go_forward_back_and_missing() {
        // Two instructions on the first line, one on the next, one 100 on, one with no line, one 3 back.
        let table = [0x81, 0, 0xd8, 0, 0, 0xe8, 0x48, 0x03, 0xf8, 0xf0, 0x07, 0, 1, 1];
        let lines = [0, 1, 2, 3, 4, 5, 6].map(|instruction| line_at(&table, 7, instruction));
        assert_eq!(lines, [Some(7), Some(7), Some(8), Some(108), None, Some(105), None]);
    }

    #[test]
    fn any_bytes_are_a_table_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut found = 0;
        for _ in 0..2000 {
            let table: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(..)).collect();
            found += usize::from(line_at(&table, random.u32(..), random.u64(..40)).is_some());
        }
        assert!(found > 1000);
    }
}
