//! The tables of functions and lines that every Go program keeps, stripped or not, for its own tracebacks.

use std::ops::Range;

use bytemuck::Pod;
use gimli::{EndianSlice, LittleEndian, Reader};

use super::Layout;
use crate::model::frame::ScriptLine;
use crate::model::ids::LinkAddress;
use crate::runtime::Code;

const WORD: u64 = 8;
const MAX_NAME_BYTES: u64 = 1024;
/// One function's table of lines. The rest of a longer one has none.
const MAX_TABLE_BYTES: u64 = 1 << 16;
const MAX_INLINED: usize = 32;
/// The runtime's functions come first in a program, after those of a few internal packages.
const RUNTIME_FUNCTIONS: u64 = 10_000;
/// Where a function's record has its name, and its tables of stack size, files and lines.
const NAME: u64 = 4;
const STACK_SIZES: u64 = 16;
const FILES: u64 = 20;
const LINES: u64 = 24;
const TABLE_COUNT: u64 = 28;
const UNIT: u64 = 32;
/// Which of its further tables and data tell of inlined calls.
const INLINE_TABLE: u64 = 2;
const INLINE_DATA: u64 = 3;

/// What differs between the formats of Go 1.18 and of Go 1.20.
#[derive(Clone, Copy)]
struct Format {
    function_bytes: u64,
    call_bytes: u64,
    call_name: u64,
}

const FORMATS: [(u32, Format); 2] = [
    (0xffff_fff0, Format { function_bytes: 40, call_bytes: 20, call_name: 12 }),
    (0xffff_fff1, Format { function_bytes: 44, call_bytes: 16, call_name: 4 }),
];

/// The addresses of the tables, as the linker gave them.
pub struct Tables {
    format: Format,
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    functions: u64,
    count: u64,
    function_data: u64,
    pub text: Range<u64>,
    /// The variables that may hold pointers: those with a first value, and those without.
    pub variables: [Range<u64>; 2],
}

pub struct Function {
    record: u64,
    pub code: Range<u64>,
}

fn get<T: Pod>(code: &dyn Code, address: u64, offset: u64) -> Option<T> {
    let (_, bytes) = code.read(LinkAddress(address.checked_add(offset)?), size_of::<T>() as u64)?;
    bytemuck::try_pod_read_unaligned(&bytes).ok()
}

fn number(code: &dyn Code, address: u64, offset: u64) -> Option<u64> {
    get::<u32>(code, address, offset).map(u64::from)
}

fn text(code: &dyn Code, table: u64, offset: u64) -> Option<String> {
    let (_, bytes) = code.read(LinkAddress(table.checked_add(offset)?), MAX_NAME_BYTES)?;
    Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
}

impl Tables {
    /// Looks through `words` of a file's data for the runtime's record of the program.
    pub fn find(code: &dyn Code, words: &[u64], layout: &Layout) -> Option<Self> {
        (0..words.len()).find_map(|start| Self::at(code, &words[start..], layout))
    }

    /// That record begins with the address of a header, and then a slice for each table.
    fn at(code: &dyn Code, words: &[u64], layout: &Layout) -> Option<Self> {
        let (&header, slices) = words.split_first()?;
        let slices: &[[u64; 3]] = slices.as_chunks().0.get(..6)?;
        if slices.iter().any(|&[start, length, room]| start <= header || length != room) {
            return None;
        }
        let magic: u32 = get(code, header, 0)?;
        let field = |offset: u32| words.get(offset as usize / WORD as usize).copied();
        let range = |offset: u32| Some(field(offset)?..field(offset + WORD as u32)?);
        Some(Self {
            format: FORMATS.iter().find(|it| it.0 == magic)?.1,
            names: slices[0][0],
            units: slices[1][0],
            files: slices[2][0],
            values: slices[3][0],
            functions: slices[4][0],
            count: number(code, header, WORD)?,
            function_data: field(layout.module_functions)?,
            text: range(layout.module_text)?,
            variables: [range(layout.module_data)?, range(layout.module_bss)?],
        })
    }

    fn nth(&self, code: &dyn Code, index: u64) -> Option<Function> {
        let [entry, record, end] =
            get::<[u32; 3]>(code, self.functions, index * WORD)?.map(u64::from);
        let code = self.text.start.checked_add(entry)?..self.text.start.checked_add(end)?;
        Some(Function { record: self.functions.checked_add(record)?, code })
    }

    /// The first function of each name, where the runtime has one.
    pub fn named<const COUNT: usize>(
        &self,
        code: &dyn Code,
        names: [&str; COUNT],
    ) -> [Option<Function>; COUNT] {
        let mut found = [const { None }; COUNT];
        for function in (0..self.count.min(RUNTIME_FUNCTIONS)).map_while(|it| self.nth(code, it)) {
            let name = self.name(code, function.record, NAME);
            if let Some(index) = names.iter().position(|&it| Some(it) == name.as_deref()) {
                found[index].get_or_insert(function);
                if found.iter().all(Option::is_some) {
                    break;
                }
            }
        }
        found
    }

    fn containing(&self, code: &dyn Code, address: u64) -> Option<Function> {
        let mut left = 0..if self.text.contains(&address) { self.count } else { 0 };
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            match self.nth(code, middle)? {
                it if address < it.code.start => left.end = middle,
                it if address >= it.code.end => left.start = middle + 1,
                it => return Some(it),
            }
        }
        None
    }

    fn name(&self, code: &dyn Code, record: u64, field: u64) -> Option<String> {
        text(code, self.names, number(code, record, field)?)
    }

    /// A table is pairs of a change of value and the bytes of code that it holds for.
    fn value(&self, code: &dyn Code, function: &Function, field: u64, address: u64) -> Option<u64> {
        let table = number(code, function.record, field).filter(|&offset| offset != 0)?;
        // No pair is much longer than the shortest instruction.
        let length = (4 * (address.checked_sub(function.code.start)? + 16)).min(MAX_TABLE_BYTES);
        let (_, bytes) = code.read(LinkAddress(self.values.checked_add(table)?), length)?;
        let mut rest = EndianSlice::new(&bytes, LittleEndian);
        let (mut value, mut end) = (-1i64, function.code.start);
        while end <= address {
            // The lowest bit is the sign, and no change ends the table.
            let is_first = end == function.code.start;
            let change = rest.read_uleb128_u32().ok().filter(|&it| it != 0 || is_first)?;
            value += i64::from(change >> 1) ^ -i64::from(change & 1);
            end = end.checked_add(rest.read_uleb128().ok()?)?;
        }
        value.try_into().ok()
    }

    /// The bytes from the stack pointer to the return address, for the code at an address.
    pub fn frame_bytes(&self, code: &dyn Code, address: LinkAddress) -> Option<u64> {
        self.value(code, &self.containing(code, address.0)?, STACK_SIZES, address.0)
    }

    /// The frames at an address, innermost first. `None` for code that is not Go's.
    pub fn frames(&self, code: &dyn Code, address: LinkAddress) -> Option<Vec<ScriptLine>> {
        let (function, mut address) = (self.containing(code, address.0)?, address.0);
        let mut frames = Vec::new();
        while frames.len() < MAX_INLINED {
            let call = self.inlined_call(code, &function, address);
            let (record, name) =
                call.map_or((function.record, NAME), |it| (it, self.format.call_name));
            let file =
                self.value(code, &function, FILES, address)? + number(code, function.record, UNIT)?;
            frames.push(ScriptLine {
                function: self.name(code, record, name)?,
                file: text(code, self.files, number(code, self.units, file.checked_mul(4)?)?)?,
                line: self.value(code, &function, LINES, address).and_then(|it| it.try_into().ok()),
            });
            // After its name, a call has the place of an instruction with the caller's line.
            let Some(call) = call else { break };
            address = function.code.start.checked_add(number(code, call, name + 4)?)?;
        }
        Some(frames)
    }

    fn inlined_call(&self, code: &dyn Code, function: &Function, address: u64) -> Option<u64> {
        let Format { function_bytes, call_bytes, .. } = self.format;
        let tables = number(code, function.record, TABLE_COUNT).filter(|&it| it > INLINE_TABLE)?;
        let index = self.value(code, function, function_bytes + 4 * INLINE_TABLE, address)?;
        let calls = number(code, function.record, function_bytes + 4 * (tables + INLINE_DATA))?;
        self.function_data.checked_add(calls)?.checked_add(index.checked_mul(call_bytes)?)
    }
}
