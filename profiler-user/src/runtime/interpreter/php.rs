//! PHP 8, as it is built without thread safety. All its state is then in globals.

use serde::Deserialize;

use super::{Interpreter, Kind, Linked, MAX_TEXT_BYTES, Memory, Unfit, differs};
use crate::model::frame::{Language, ScriptLine};
use crate::model::plan::{PhpFields, ScriptPlan, language};
use crate::model::reading::{Collections, PAGE_BYTES};
use crate::runtime::x86_64;

pub const KIND: Kind = Kind {
    language: Language::Php,
    marker: "zend_memory_usage",
    file_name: "php",
    symbols: &[
        "executor_globals",
        "compiler_globals",
        "module_registry",
        "sapi_module",
        "gc_enabled",
    ],
    loops: &["execute_ex"],
    pool_makers: &[],
    open,
};

pub const LAYOUTS: &str = include_str!("layouts/php.json");
/// Its allocator's pools. Each is aligned to its size, and begins with the address of the heap.
pub const CHUNK_BYTES: u64 = 2 << 20;
const HEAP_USED_BYTES: u32 = 16;
/// The servers that run a script for each request, and drop its whole heap at the end.
const REQUEST_SERVERS: [&str; 5] =
    ["fpm-fcgi", "cgi-fcgi", "cli-server", "apache2handler", "litespeed"];
/// These are the same from PHP 7 on, so they can tell the version. The first module is PHP itself.
const TABLE_DATA: u32 = 16;
const MODULE_IS_DEBUG: u32 = 8;
const MODULE_IS_THREAD_SAFE: u32 = 9;
const MODULE_VERSION: u32 = 88;
const STRING_LENGTH: u32 = 16;
const STRING_TEXT: u32 = 24;
/// No header has the collector's state. These are from its source.
const COLLECTOR_ENABLED: u64 = 8;
const COLLECTOR_ROOTS: u32 = 28;
const COLLECTOR_RUNS: u32 = 32;
const SHORT_FUNCTION_BYTES: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    globals_frame: u32,
    globals_stack: u32,
    globals_classes: u32,
    compiler_classes: u32,
    frame_instruction: u32,
    frame_function: u32,
    frame_call: u32,
    frame_previous: u32,
    top_flag: u32,
    closure_flag: u32,
    function_name: u32,
    function_class: u32,
    function_file: u32,
    function_code: u32,
    function_length: u32,
    function_first_line: u32,
    function_last_line: u32,
    instruction_bytes: u32,
    instruction_line: u32,
    class_name: u32,
}

struct Php {
    version: String,
    layout: Layout,
    globals: u64,
    collector: Option<u64>,
    serves_requests: bool,
}

fn open(linked: &Linked<'_>) -> Result<Box<dyn Interpreter>, Unfit> {
    let (memory, version) = (linked.memory, version(linked)?);
    let layout: Layout = super::layout(LAYOUTS, &version)?;
    let globals = linked.symbol("executor_globals")?;
    let classes = memory.pointer(linked.symbol("compiler_globals")?, layout.compiler_classes);
    match memory.pointer(globals, layout.globals_classes) {
        // FPM's master runs no script, and a worker has run none before its first request.
        None if classes.is_some() => {}
        own if own.is_some() && own == classes => {}
        _ => return Err(differs()),
    }
    let server = memory.c_string(linked.variable("sapi_module")?).ok_or(Unfit::NotStarted)?;
    let collector = linked.symbol("gc_enabled").ok().and_then(|at| {
        let enabled = x86_64::first_variable(&memory.bytes(at, 0, SHORT_FUNCTION_BYTES)?, at)?;
        enabled.checked_sub(COLLECTOR_ENABLED)
    });
    let serves_requests = REQUEST_SERVERS.contains(&server.as_str());
    Ok(Box::new(Php { version, layout, globals, collector, serves_requests }))
}

fn version(linked: &Linked<'_>) -> Result<String, Unfit> {
    let (memory, modules) = (linked.memory, linked.symbol("module_registry")?);
    let core = memory.pointer(modules, TABLE_DATA).and_then(|first| memory.pointer(first, 0));
    let text = core.and_then(|core| memory.c_string(memory.pointer(core, MODULE_VERSION)?));
    let (core, text) = core.zip(text).ok_or(Unfit::NotStarted)?;
    for (flag, build) in [(MODULE_IS_THREAD_SAFE, "thread-safe"), (MODULE_IS_DEBUG, "debug")] {
        if memory.get::<u8>(core, flag) != Some(0) {
            return Err(Unfit::Unknown(format!("it is a {build} build")));
        }
    }
    match text.split('.').map(str::parse::<u8>).collect::<Vec<_>>()[..] {
        [Ok(major), Ok(minor), ..] => Ok(format!("{major}.{minor}")),
        _ => Err(differs()),
    }
}

impl Interpreter for Php {
    fn version(&self) -> &str {
        &self.version
    }

    fn plan(&self) -> ScriptPlan {
        let layout = &self.layout;
        let php = PhpFields {
            current_frame: self.globals + u64::from(layout.globals_frame),
            frame_instruction: layout.frame_instruction,
            frame_function: layout.frame_function,
            frame_call: layout.frame_call,
            frame_previous: layout.frame_previous,
            top_flag: layout.top_flag,
            closure_flag: layout.closure_flag,
            function_file: layout.function_file,
            function_code: layout.function_code,
            function_length: layout.function_length,
            instruction_bytes: layout.instruction_bytes,
            instruction_line: layout.instruction_line,
            unused: 0,
        };
        ScriptPlan { language: language::PHP, php, ..ScriptPlan::ZERO }
    }

    fn line(&self, memory: &Memory, code: u64, position: u64) -> Option<ScriptLine> {
        let (file, line) = PhpFields::place(position);
        let function = match code & !PhpFields::INNERMOST {
            PhpFields::CLOSURE => "{closure}".to_owned(),
            function => self.name(memory, function, file, line)?,
        };
        // Without OPcache a later request may have put its data there, which must not be printed.
        let is_path = |it: &String| {
            it.starts_with(['/', '.']) || it.starts_with("phar://") || it.ends_with(" code")
        };
        let file = text(memory, file).filter(|it| is_path(it) && !it.contains(char::is_control))?;
        Some(ScriptLine { function, file, line: Some(line).filter(|&line| line > 0) })
    }

    fn position_under_jit(&self, code: u64, position: u64) -> u64 {
        let (file, _) = PhpFields::place(position);
        if code & PhpFields::INNERMOST == 0 { position } else { PhpFields::position(file, 0) }
    }

    fn collections(&self, memory: &Memory) -> Option<Collections> {
        // A request's end frees its garbage, and starts the count again.
        let collector = self.collector.filter(|_| !self.serves_requests)?;
        let count = memory.get::<u32>(collector, COLLECTOR_RUNS)?.into();
        let young_objects = Some(memory.get::<u32>(collector, COLLECTOR_ROOTS)?.into());
        Some(Collections { count, thorough: count, young_objects, ..Collections::default() })
    }

    fn has_unknown_collector(&self) -> bool {
        self.collector.is_none()
    }

    fn heap(&self) -> u64 {
        self.collector.unwrap_or(0)
    }

    fn maps_one_block(&self, bytes: u64) -> bool {
        // A chunk that comes unaligned is mapped again, with room to align it.
        !self.serves_requests && ![CHUNK_BYTES, 2 * CHUNK_BYTES - PAGE_BYTES].contains(&bytes)
    }

    fn has_unprobed_tables(&self) -> bool {
        true
    }

    fn request_bytes(&self, memory: &Memory) -> Option<u64> {
        let used = || {
            let stack = memory.pointer(self.globals, self.layout.globals_stack)?;
            let chunk = stack & !(CHUNK_BYTES - 1);
            let heap = memory.pointer(chunk, 0)?;
            // With `USE_ZEND_ALLOC=0` there are no chunks.
            memory.word(heap & !(CHUNK_BYTES - 1), 0).filter(|&own| own == heap)?;
            memory.word(heap, HEAP_USED_BYTES)
        };
        self.serves_requests.then(|| used().unwrap_or(0))
    }
}

impl Php {
    /// `None` if another function is there by now.
    fn name(&self, memory: &Memory, function: u64, file: u64, line: u32) -> Option<String> {
        let layout = &self.layout;
        memory.word(function, layout.function_file).filter(|&own| own == file)?;
        let Some(name) = memory.pointer(function, layout.function_name) else {
            return Some("{main}".to_owned());
        };
        let lines = memory.get::<u32>(function, layout.function_first_line)?
            ..=memory.get(function, layout.function_last_line)?;
        let name = text(memory, name).filter(|_| line == 0 || lines.contains(&line))?;
        Some(match memory.pointer(function, layout.function_class) {
            Some(class) => {
                format!("{}::{name}", text(memory, memory.pointer(class, layout.class_name)?)?)
            }
            None => name,
        })
    }
}

/// Up to a NUL, which an anonymous class has before the place of its declaration.
fn text(memory: &Memory, string: u64) -> Option<String> {
    memory.word(string, STRING_LENGTH).filter(|&it| it <= 4 * MAX_TEXT_BYTES as u64)?;
    memory.c_string(string.checked_add(STRING_TEXT.into())?)
}
