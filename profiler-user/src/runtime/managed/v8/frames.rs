//! Names a script's frames from a copy of the native stack, in each of V8's tiers.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::positions::{self, Position};
use super::values::{self, ITEMS, Object, Reader};
use super::{Layout, maglev};
use crate::host::resident::{Resident, WORD};
use crate::model::frame::ScriptLine;
use crate::runtime::interpreter::Memory;

/// Machine code follows a header that begins with a map, and has its record next. In V8 11 that is all.
const CODE_ALIGNMENT: u64 = 16;
const LONGEST_CODE_BYTES: u64 = 1 << 20;
const STREAM_CODE: u32 = 8;
const STREAM_NOTES: u32 = 16;
const CODE_STREAM: u32 = 32;
const CODE_START: u32 = 40;
const CODE_KIND_MASK: u8 = 15;
const FEEDBACK_SHARED: u64 = 24;
const SCRIPT_SOURCE: u32 = 8;
const SCRIPT_NAME: u32 = 16;
const SCRIPT_FIRST_LINE: u32 = 24;
/// The place of the call, and the function that it calls.
const INLINED_CALL_BYTES: u64 = 16;
/// After the inlined calls, optimised code's data has the count of the exits that checks jump to, and
/// then for each exit its bytecode, a description of its frames, and its offset in the code.
const CHECKS_AFTER_CALLS: u64 = 2;
const EXITS_AFTER_CALLS: u64 = 4;
const MAX_CHECKS: u64 = 1 << 14;
/// The check of an array's new length is about 30 bytes before its store.
const CHECK_REACH_BYTES: u64 = 96;
/// What is read of a script on each side of a place in it.
const NEARBY_UNITS: u64 = 24;
const MAX_INLINED: usize = 32;
const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_SOURCE_BYTES: u64 = 32 << 20;
const MAX_NAMES: usize = 16_384;
const MAX_LINES: usize = 4 << 20;

/// What a native frame holds, if it is a script's.
pub struct Frame {
    /// Within the instruction that it is at, unless that is in V8's own builtins.
    pub generated_at: Option<u64>,
    pub function: u64,
    /// These two are only the interpreter's.
    pub bytecode: u64,
    pub bytecode_offset: u64,
    /// In code that is not optimised, one of these is most often its function's feedback.
    feedback: [u64; 2],
    /// Whether the instruction that it is at has written a container's length.
    pub has_written: bool,
}

impl Frame {
    /// `word` reads the stack, a number of words below the frame pointer. V8's own frames have a small
    /// integer where a script's has its context.
    pub fn read(generated_at: Option<u64>, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        values::strong(word(1)?)?;
        let [function, bytecode, fifth, sixth] = [2, 4, 5, 6].map(|it| word(it).unwrap_or(0));
        Some(Self {
            generated_at,
            function,
            bytecode,
            bytecode_offset: fifth,
            feedback: [fifth, sixth],
            has_written: false,
        })
    }
}

/// Innermost first. `None` stands for code that had moved or gone before it could be read.
pub type Lines = Rc<[Option<ScriptLine>]>;

pub struct Frames {
    layout: Arc<Layout>,
    memory: Resident,
    /// The sources of Node's own modules lie in its file.
    text: Memory,
    /// The address of the count of full collections, and its value. Only those move or free code.
    collections: (u64, u64),
    names: FxHashMap<(u64, u64), Lines>,
    /// By script, where each of its lines ends.
    line_ends: FxHashMap<u64, Vec<u32>>,
}

impl Frames {
    pub(super) fn new(layout: Arc<Layout>, count: u64, mut memory: Resident, text: Memory) -> Self {
        memory.include_shared_pages();
        let (names, line_ends) = Default::default();
        Self { layout, memory, text, collections: (count, 0), names, line_ends }
    }

    /// Call it before the frames of each stack.
    pub fn begin(&mut self) {
        self.memory.forget_pages();
        // The last samples of a process come after its memory has gone.
        let Some(count) = self.text.get::<u32>(self.collections.0, 0) else { return };
        let is_new = std::mem::replace(&mut self.collections.1, count.into()) != u64::from(count);
        let lines: usize = self.line_ends.values().map(Vec::len).sum();
        if is_new || self.names.len() >= MAX_NAMES || lines >= MAX_LINES {
            (self.names, self.line_ends) = Default::default();
        }
    }

    /// Whether an address lies in code that V8 has made.
    pub fn is_generated(&mut self, address: u64) -> bool {
        let is_code = |memory: &Resident| {
            memory.region(address).is_some_and(|it| it.is_code && it.path.is_empty())
        };
        // V8 reserves the range for its code at the start, and opens it up bit by bit.
        let is_reserved = self.memory.region(address).is_some_and(|it| !it.is_accessible);
        is_code(&self.memory)
            || (is_reserved && self.memory.refresh().is_ok() && is_code(&self.memory))
    }

    /// Empty for a frame that is no script's after all, such as a builtin's or a regular expression's.
    pub fn lines(&mut self, frame: &Frame) -> Lines {
        // A frame that is only half made may seem to return anywhere.
        if frame.generated_at.is_some_and(|address| !self.is_generated(address)) {
            return Rc::new([]);
        }
        let in_code = |at| (at, u64::from(frame.has_written));
        let key = frame.generated_at.map_or((frame.bytecode, frame.bytecode_offset), in_code);
        let is_sure = frame.generated_at.is_some() || self.is_interpreted(frame);
        if let Some(lines) = self.names.get(&key).filter(|_| is_sure) {
            return lines.clone();
        }
        let lines = match frame.generated_at {
            // If it were left out, its caller would be blamed.
            Some(address) => self.in_generated(address, frame).unwrap_or_else(|| vec![None]),
            None => is_sure.then(|| self.in_interpreter(frame)).flatten().unwrap_or_default(),
        };
        let lines: Lines = lines.into();
        if !lines.is_empty() && lines.iter().all(Option::is_some) {
            self.names.insert(key, lines.clone());
        }
        lines
    }

    /// A builtin's frame may have an earlier frame's bytecode in that slot, but its function has no script.
    fn is_interpreted(&mut self, frame: &Frame) -> bool {
        values::integer(frame.bytecode_offset).is_some()
            && values::strong(frame.bytecode).is_some()
            && !self.is_builtins(frame)
    }

    pub fn is_builtins(&mut self, frame: &Frame) -> bool {
        let mut reader = Reader::new(&mut self.memory, &self.layout);
        let shared = values::strong(frame.function).and_then(|it| reader.shared(it));
        shared.is_some_and(|it| script_of(&mut reader, it).is_none())
    }

    fn in_interpreter(&mut self, frame: &Frame) -> Option<Vec<Option<ScriptLine>>> {
        let bytecode = Reader::new(&mut self.memory, &self.layout).object(frame.bytecode)?;
        // It counts from the reference to the array.
        let offset = values::integer(frame.bytecode_offset)? as u64 + 1;
        let offset = offset.checked_sub(self.layout.bytecode_data.into());
        (bytecode.kind == self.layout.bytecode_array_type)
            .then(|| vec![self.in_bytecode(frame, bytecode, offset)])
    }

    fn in_bytecode(
        &mut self,
        frame: &Frame,
        bytecode: Object,
        offset: Option<u64>,
    ) -> Option<ScriptLine> {
        let (layout, mut reader) = (&self.layout, Reader::new(&mut self.memory, &self.layout));
        // A closure may be gone within milliseconds, but the feedback that its kind shares is old.
        let through = |word, field| Some(values::strong(word)? + field);
        let slots = [through(frame.function, layout.function_shared.into())]
            .into_iter()
            .chain(frame.feedback.map(|it| through(it, FEEDBACK_SHARED)));
        let shared = slots.flatten().find_map(|slot| {
            let shared = reader.of_kind(slot, layout.shared_function_info_type)?;
            (bytecode_of(&mut reader, shared)? == bytecode).then_some(shared)
        })?;
        let table = self.table_at(bytecode.slot(layout.bytecode_positions)).unwrap_or_default();
        self.line(shared, offset.and_then(|offset| positions::position(&table, offset)))
    }

    fn in_generated(&mut self, address: u64, frame: &Frame) -> Option<Vec<Option<ScriptLine>>> {
        let layout = self.layout.clone();
        let mut reader = Reader::new(&mut self.memory, &layout);
        let code = code_around(&mut reader, address)?;
        let offset = address.checked_sub(reader.memory.word(code.address, CODE_START))?;
        let kind = reader.memory.byte(code.address, layout.code_flags) & CODE_KIND_MASK;
        if kind < layout.baseline_kind {
            return Some(Vec::new());
        }
        let data = reader.object_at(code.slot(layout.code_data))?;
        let length = reader.length(data);
        let table = self.table_at(code.slot(layout.code_data) + WORD).unwrap_or_default();
        if kind == layout.baseline_kind {
            let bytecode = self.bytes(data.slot(layout.bytecode_data), length)?;
            let offset =
                positions::bytecode_offset(&table, &bytecode, &layout.bytecode_sizes, offset);
            return Some(vec![self.in_bytecode(frame, data, offset)]);
        }
        // Maglev's kind is the next.
        let mut position = match kind - layout.baseline_kind {
            1 if frame.has_written => self.store_in_maglev(code, data, offset + 1),
            1 => self.call_in_maglev(code, offset + 1),
            _ => positions::position(&table, offset),
        };
        let mut lines = Vec::new();
        for _ in 0..MAX_INLINED {
            let mut reader = Reader::new(&mut self.memory, &layout);
            let (shared, caller) = function_at(&mut reader, data, position)?;
            if script_of(&mut reader, shared).is_some() {
                lines.push(self.line(shared, position));
            }
            position = caller;
            if position.is_none() {
                break;
            }
        }
        Some(lines)
    }

    fn call_in_maglev(&mut self, code: Object, returns_to: u64) -> Option<Position> {
        let mut reader = Reader::new(&mut self.memory, &self.layout);
        let stream = reader.object_at(code.slot(CODE_STREAM))?;
        let [instructions, tables] =
            [4, 8].map(|it| reader.memory.half(code.address, self.layout.code_flags + it));
        let end = reader.memory.pointer(code.address, CODE_START) + instructions;
        let exit =
            maglev::exit(&self.bytes(end, tables)?, self.layout.safepoint_count, returns_to)?;
        maglev::position(self.table_at(stream.slot(STREAM_NOTES))?, exit)
    }

    fn store_in_maglev(&mut self, code: Object, data: Object, end: u64) -> Option<Position> {
        let layout = self.layout.clone();
        let (start, reach) =
            (self.memory.pointer(code.address, CODE_START), end.min(CHECK_REACH_BYTES));
        let before = self.bytes(start + end - reach, reach)?;
        let mut reader = Reader::new(&mut self.memory, &layout);
        let stream = reader.object_at(code.slot(CODE_STREAM))?;
        let mut item = |index| reader.count_at(data.item(layout.inlined_calls_index + index));
        let checks = item(CHECKS_AFTER_CALLS).min(MAX_CHECKS);
        let exit = maglev::jumps(&before, end)
            .find_map(|to| (0..checks).find(|exit| item(EXITS_AFTER_CALLS + 3 * exit + 2) == to))?;
        let resumes_at = item(EXITS_AFTER_CALLS + 3 * exit);
        let check = maglev::position(self.table_at(stream.slot(STREAM_NOTES))?, exit)?;

        let mut reader = Reader::new(&mut self.memory, &layout);
        let (shared, _) = function_at(&mut reader, data, Some(check))?;
        let (script, bytecode) =
            (script_of(&mut reader, shared)?, bytecode_of(&mut reader, shared)?);
        let source = reader.object_at(script.slot(SCRIPT_SOURCE))?;
        let text = reader.text(source)?;
        let table = self.table_at(bytecode.slot(layout.bytecode_positions))?;
        let read = |units: Range<u64>| {
            let length = units.end.min(text.units).checked_sub(units.start)? * text.unit_bytes;
            let bytes = self.bytes(text.address + units.start * text.unit_bytes, length)?;
            Some(String::from_iter(
                bytes.chunks(text.unit_bytes as usize).map(|it| char::from(it[0])),
            ))
        };
        for (_, place) in positions::entries(&table).filter(|&(at, _)| at >= resumes_at) {
            let at = place.offset()?;
            let before = read(at.saturating_sub(NEARBY_UNITS)..at)?;
            if maglev::adds_to_array(&before, &read(at..at + NEARBY_UNITS)?) {
                return Some(place.within(check));
            }
        }
        None
    }

    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.text.bytes(address, 0, Some(length).filter(|&it| it <= MAX_TABLE_BYTES)? as usize)
    }

    fn table_at(&mut self, slot: u64) -> Option<Vec<u8>> {
        let mut reader = Reader::new(&mut self.memory, &self.layout);
        let table = reader.object_at(slot)?;
        let length = reader.length(table);
        self.bytes(table.item(0), length)
    }

    fn line(&mut self, shared: Object, position: Option<Position>) -> Option<ScriptLine> {
        let mut reader = Reader::new(&mut self.memory, &self.layout);
        let script = script_of(&mut reader, shared)?;
        let name = reader.object_at(script.slot(SCRIPT_NAME)).and_then(|it| reader.string(it));
        let file = name.as_deref().map_or("<eval>", |it| it.strip_prefix("file://").unwrap_or(it));
        let function = reader.function_name(shared).unwrap_or_else(|| "<anonymous>".to_owned());
        let first = values::integer(reader.memory.word(script.address, SCRIPT_FIRST_LINE));
        let ends = self
            .line_ends
            .entry(script.address)
            .or_insert_with(|| line_ends(&mut reader, &self.text, script).unwrap_or_default());
        let line = position.and_then(Position::offset).and_then(|offset| {
            let index = ends.partition_point(|&end| u64::from(end) < offset);
            (index < ends.len()).then_some(index as u32 + 1)?.checked_add_signed(first?)
        });
        Some(ScriptLine { function, file: file.to_owned(), line })
    }
}

fn code_around(reader: &mut Reader<'_>, address: u64) -> Option<Object> {
    let header = address / CODE_ALIGNMENT * CODE_ALIGNMENT;
    let mut starts = (0..LONGEST_CODE_BYTES).step_by(CODE_ALIGNMENT as usize);
    let stream = starts.find_map(|back| {
        let stream = reader.object(header.checked_sub(back)? + 1)?;
        (stream.kind == reader.layout.instruction_stream_type).then_some(stream)
    })?;
    let code = reader.object_at(stream.slot(STREAM_CODE))?;
    (reader.memory.word(code.address, CODE_STREAM) == stream.address + 1).then_some(code)
}

/// The function that a place in optimised code is in, and the place of its call if it is inlined.
fn function_at(
    reader: &mut Reader<'_>,
    data: Object,
    position: Option<Position>,
) -> Option<(Object, Option<Position>)> {
    let layout = reader.layout;
    let (mut function, mut caller) = (data.item(layout.outer_function_index), None);
    if let Some(call) = position.and_then(Position::inlined_call) {
        let calls = reader.object_at(data.item(layout.inlined_calls_index))?;
        let call = calls.address + ITEMS + call * INLINED_CALL_BYTES;
        caller = Some(Position(reader.memory.word(call, 0)));
        // A function that is inlined in itself has no index.
        if let Ok(index) = (reader.memory.half(call, 8) as i32).try_into() {
            function = reader.object_at(data.item(layout.inlined_functions_index))?.item(index);
        }
    }
    Some((shared_at(reader, function)?, caller))
}

/// A function has its bytecode, or baseline code that has that.
fn bytecode_of(reader: &mut Reader<'_>, shared: Object) -> Option<Object> {
    let (own, layout) = (reader.object_at(shared.address + WORD)?, reader.layout);
    Some(own)
        .filter(|it| it.kind == layout.bytecode_array_type)
        .or_else(|| reader.of_kind(own.slot(layout.code_data), layout.bytecode_array_type))
}

/// Optimised code refers to its functions weakly, and from V8 13 through a wrapper.
fn shared_at(reader: &mut Reader<'_>, slot: u64) -> Option<Object> {
    let (word, kind) = (reader.memory.word(slot, 0) & !2, reader.layout.shared_function_info_type);
    let object = reader.object(word)?;
    if object.kind == kind { Some(object) } else { reader.of_kind(object.address + WORD, kind) }
}

fn script_of(reader: &mut Reader<'_>, shared: Object) -> Option<Object> {
    reader.of_kind(shared.slot(reader.layout.shared_script), reader.layout.script_type)
}

/// The last is the end of the text.
fn line_ends(reader: &mut Reader<'_>, memory: &Memory, script: Object) -> Option<Vec<u32>> {
    let source = reader.object_at(script.slot(SCRIPT_SOURCE))?;
    let text = reader.text(source).filter(|it| it.units * it.unit_bytes <= MAX_SOURCE_BYTES)?;
    let bytes = memory.bytes(text.address, 0, (text.units * text.unit_bytes) as usize)?;
    let units = (0..).zip(bytes.chunks(text.unit_bytes as usize));
    let ends = units.filter(|(_, unit)| matches!(unit, [b'\n'] | [b'\n', 0])).map(|(at, _)| at);
    Some(ends.chain([text.units as u32]).collect())
}
