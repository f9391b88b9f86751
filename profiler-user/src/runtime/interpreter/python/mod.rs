//! CPython.

mod lines;

use std::time::Duration;

use serde::Deserialize;

use self::lines::{INSTRUCTION_BYTES, Table};
use super::{Interpreter, Kind, Linked, MAX_TEXT_BYTES, Memory, Unfit, differs};
use crate::model::frame::{Language, ScriptLine};
use crate::model::plan::{Collector, NO_FIELD, PythonFields, ScriptPlan, ThreadList, language};
use crate::model::reading::Collections;

pub const KIND: Kind = Kind {
    language: Language::Python,
    marker: "_PyEval_EvalFrameDefault",
    file_name: "python",
    symbols: &["Py_Version", "_PyRuntime", "PyCode_Type", NEW_IN[0].1, NEW_IN[1].1, NEW_IN[2].1],
    loops: &["_PyEval_EvalFrameDefault"],
    pool_makers: &[],
    open,
};

pub const LAYOUTS: &str = include_str!("../layouts/python.json");
const MAX_LINE_TABLE_BYTES: u64 = 1 << 20;
/// Versions before 3.11 have no variable that states them, so a public function tells each.
const NEW_IN: [(u64, &str); 3] =
    [(10, "PyAIter_Check"), (9, "PyFrame_GetCode"), (8, "PyConfig_InitPythonConfig")];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    runtime_interpreters: u32,
    interpreter_next: u32,
    interpreter_threads: u32,
    runtime_gc: Option<u32>,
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
    code_bytes: u32,
    bytes_length: u32,
    bytes_data: u32,
    string_length: u32,
    string_state: u32,
    ascii_data: u32,
    compact_data: u32,
    gc_bytes: u32,
    gc_young: u32,
    gc_young_pointer: Option<u32>,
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
    version: String,
    layout: Layout,
    table: Table,
    runtime: u64,
    code_type: u64,
    knows_collector: bool,
    /// The state of the main interpreter's collector.
    main_gc: u64,
}

/// The minor version, and the name of its layouts.
fn version(linked: &Linked<'_>) -> Result<(u64, String), Unfit> {
    if linked.symbol("Py_Version").is_err() {
        let newest = NEW_IN.into_iter().find(|(_, function)| linked.symbol(function).is_ok());
        let (minor, _) = newest.ok_or_else(|| Unfit::Unknown("it is older than 3.8".to_owned()))?;
        return Ok((minor, format!("3.{minor}")));
    }
    let [major, minor, patch, _] = linked.variable::<u32>("Py_Version")?.to_be_bytes();
    // 3.14.5 went back to the generational collector.
    let variant = if (major, minor) == (3, 14) && patch < 5 { " incremental" } else { "" };
    Ok((minor.into(), format!("{major}.{minor}{variant}")))
}

fn open(linked: &Linked<'_>) -> Result<Box<dyn Interpreter>, Unfit> {
    let (minor, version) = version(linked)?;
    let mut layout: Layout = super::layout(LAYOUTS, &version)?;
    let (memory, runtime) = (linked.memory, linked.symbol("_PyRuntime")?);

    // A free-threaded or a debug build has larger objects.
    let code_type = linked.symbol("PyCode_Type")?;
    if memory.word(code_type, layout.type_basic_size) != Some(layout.code_bytes.into()) {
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
    let main_gc = match layout.runtime_gc {
        Some(offset) => runtime + u64::from(offset),
        None => interpreter.wrapping_add(layout.interpreter_gc.into()),
    };
    let young = main_gc.wrapping_add(layout.gc_young.into());
    let points_at_young = |offset| memory.word(main_gc, offset) == Some(young);
    Ok(Box::new(Python {
        knows_collector: gc_bytes == layout.gc_bytes
            && layout.gc_young_pointer.is_none_or(points_at_young),
        table: match minor {
            ..10 => Table::Steps,
            10 => Table::Ranges,
            _ => Table::Locations,
        },
        version,
        layout,
        runtime,
        code_type,
        main_gc,
    }))
}

impl Interpreter for Python {
    fn version(&self) -> &str {
        &self.version
    }

    fn has_unknown_collector(&self) -> bool {
        !self.knows_collector
    }

    fn has_loop_per_frame(&self) -> bool {
        self.table != Table::Locations
    }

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
                frame_locals: match self.table {
                    Table::Locations => (layout.frame_owner + 1).next_multiple_of(8),
                    _ => NO_FIELD,
                },
                ascii_data: layout.ascii_data,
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
        // Up to 3.12, a frame that has yet to start is before its first instruction.
        let counter = (instruction as i32).max(0) as u64;
        let instruction = match self.table {
            Table::Steps => counter / INSTRUCTION_BYTES,
            Table::Ranges => counter,
            Table::Locations => {
                instruction.saturating_sub(code.checked_add(layout.code_bytes.into())?)
                    / INSTRUCTION_BYTES
            }
        };
        let line =
            self.table.line_at(&table, memory.get(code, layout.code_first_line)?, instruction);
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
        // In 3.8 they all share the main one's.
        let others = std::iter::successors(Some(first), next)
            .take(if layout.runtime_gc.is_some() { 0 } else { MAX_INTERPRETERS })
            .map(|interpreter| interpreter.wrapping_add(layout.interpreter_gc.into()));
        for gc in others.chain(layout.runtime_gc.map(|_| self.main_gc)) {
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
            heap: None,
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
