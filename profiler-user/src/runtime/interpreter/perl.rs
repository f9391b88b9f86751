//! Perl 5. With threads its state is in one record, and without them in globals.

use serde::Deserialize;

use super::{Interpreter, Kind, Linked, Memory, Unfit, differs};
use crate::model::frame::{Language, ScriptLine};
use crate::model::plan::{PerlFields, ScriptPlan, language};

pub const KIND: Kind = Kind {
    language: Language::Perl,
    marker: "Perl_runops_standard",
    file_name: "perl",
    symbols: &[
        "PL_revision",
        "PL_version",
        "PL_curinterp",
        "PL_thr_key",
        "PL_curcop",
        "PL_curstackinfo",
        KEY_BLOCKS,
        KEY_DATA,
    ],
    loops: &["Perl_runops_standard", "Perl_runops_debug"],
    pool_makers: &["Perl_more_sv", "Perl_more_bodies"],
    open,
};

pub const LAYOUTS: &str = include_str!("layouts/perl.json");
/// glibc tells debuggers where it keeps thread-specific data: each is bits, count and offset.
const KEY_BLOCKS: &str = "_thread_db_pthread_specific";
const KEY_DATA: &str = "_thread_db_pthread_key_data_level2_data";
const WORD: u32 = 8;
/// `PL_curcop` and `PL_curstack` come just before `PL_curstackinfo`, which lies in this part of the record.
const STACK_OFFSETS: std::ops::Range<u32> = 160..320;
/// A file's glob is named for it, after `_<`.
const FILE_GLOB_PREFIX_BYTES: u64 = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    stack_values: u32,
    stack_contexts: u32,
    stack_top: u32,
    stack_previous: u32,
    context_bytes: u32,
    context_type: u32,
    context_cop: u32,
    context_sub: u32,
    context_return: u32,
    context_type_mask: u32,
    sub_context: u32,
    cop_line: u32,
    cop_file: u32,
    value_body: u32,
    value_flags: u32,
    value_type_mask: u32,
    sub_type: u32,
    sub_flags: u32,
    sub_named_flag: u32,
    sub_glob: u32,
    glob_name: u32,
    key_text: u32,
    arena_bytes: u64,
}

struct Perl {
    version: String,
    layout: Layout,
    /// Only the fields that lead to its state.
    state: PerlFields,
}

fn open(linked: &Linked<'_>) -> Result<Box<dyn Interpreter>, Unfit> {
    let version =
        match (linked.variable::<u8>("PL_revision")?, linked.variable::<u8>("PL_version")?) {
            // All that is read of these is as in a neighbouring version.
            (5, 34) => "5.32".to_owned(),
            (5, 38) => "5.40".to_owned(),
            (major, minor) => format!("{major}.{minor}"),
        };
    let (layout, memory): (Layout, _) = (super::layout(LAYOUTS, &version)?, linked.memory);
    let (start, state) = match linked.symbol("PL_curcop") {
        Ok(cop) => in_globals(cop, linked.symbol("PL_curstackinfo")?)?,
        Err(_) => in_record(linked, &layout)?,
    };
    let stack = memory.pointer(start, state.current_stack).ok_or(Unfit::NotStarted)?;
    let contexts = memory.pointer(stack, layout.stack_contexts);
    let cop = memory.pointer(start, state.current_cop);
    contexts.and(cop).and_then(|cop| memory.word(cop, layout.cop_file)).ok_or_else(differs)?;
    Ok(Box::new(Perl { version, layout, state }))
}

/// With the address that the fields count from.
fn in_globals(cop: u64, stack: u64) -> Result<(u64, PerlFields), Unfit> {
    let globals = cop.min(stack);
    let offset = |address| u32::try_from(address - globals).map_err(|_| differs());
    let (current_cop, current_stack) = (offset(cop)?, offset(stack)?);
    Ok((globals, PerlFields { globals, current_cop, current_stack, ..PerlFields::ZERO }))
}

fn in_record(linked: &Linked<'_>, layout: &Layout) -> Result<(u64, PerlFields), Unfit> {
    let (memory, main_interpreter) = (linked.memory, linked.symbol("PL_curinterp")?);
    let record = memory.pointer(main_interpreter, 0).ok_or(Unfit::NotStarted)?;
    let is_stack = |&offset: &u32| {
        let values =
            memory.pointer(record, offset).and_then(|it| memory.pointer(it, layout.stack_values));
        values.is_some() && values == memory.pointer(record, offset - WORD)
    };
    let current_stack = STACK_OFFSETS.step_by(WORD as usize).find(is_stack).ok_or_else(differs)?;
    let ((key_block, key_slot), current_cop) =
        (thread_key(linked).unwrap_or_default(), current_stack - 2 * WORD);
    Ok((
        record,
        PerlFields {
            main_interpreter,
            key_block,
            key_slot,
            current_cop,
            current_stack,
            ..PerlFields::ZERO
        },
    ))
}

/// A key's entry is a sequence number and then the data.
fn thread_key(linked: &Linked<'_>) -> Option<(u32, u32)> {
    let key: u32 = linked.variable("PL_thr_key").ok()?;
    let [_, _, blocks]: [u32; 3] = linked.variable(KEY_BLOCKS).ok()?;
    let [entry_bits, entries, _]: [u32; 3] = linked.variable(KEY_DATA).ok()?;
    let block = blocks.checked_add(key.checked_div(entries)?.checked_mul(WORD)?)?;
    Some((block, (key % entries).checked_mul(entry_bits / 8)?.checked_add(WORD)?))
}

impl Interpreter for Perl {
    fn version(&self) -> &str {
        &self.version
    }

    fn plan(&self) -> ScriptPlan {
        let layout = &self.layout;
        ScriptPlan {
            language: language::PERL,
            perl: PerlFields {
                stack_contexts: layout.stack_contexts,
                stack_top: layout.stack_top,
                stack_previous: layout.stack_previous,
                context_bytes: layout.context_bytes,
                context_type: layout.context_type,
                context_cop: layout.context_cop,
                context_sub: layout.context_sub,
                context_return: layout.context_return,
                type_mask: layout.context_type_mask,
                sub_type: layout.sub_context,
                ..self.state
            },
            ..ScriptPlan::ZERO
        }
    }

    fn line(&self, memory: &Memory, sub: u64, cop: u64) -> Option<ScriptLine> {
        let file = memory.pointer(cop, self.layout.cop_file)?;
        let file = match self.state.globals {
            0 => file,
            _ => self
                .text_of(self.name_of_glob(memory, file)?)?
                .checked_add(FILE_GLOB_PREFIX_BYTES)?,
        };
        Some(ScriptLine {
            function: if sub == 0 { "main".to_owned() } else { self.name(memory, sub)? },
            file: memory.c_string(file)?,
            line: memory.get(cop, self.layout.cop_line).filter(|&line| line > 0),
        })
    }

    fn is_pool_size(&self, bytes: u64) -> bool {
        bytes == self.layout.arena_bytes
    }
}

impl Perl {
    fn name(&self, memory: &Memory, sub: u64) -> Option<String> {
        let layout = &self.layout;
        let flags: u32 = memory.get(sub, layout.value_flags)?;
        // A closure may have been freed since. Its statement belongs to the prototype, and lives on.
        if flags & layout.value_type_mask != layout.sub_type {
            return Some("__ANON__".to_owned());
        }
        let body = memory.pointer(sub, layout.value_body)?;
        let name = match (
            memory.pointer(body, layout.sub_glob)?,
            memory.get::<u32>(body, layout.sub_flags)?,
        ) {
            (name, flags) if flags & layout.sub_named_flag != 0 => name,
            (glob, _) => self.name_of_glob(memory, glob)?,
        };
        memory.c_string(self.text_of(name)?)
    }

    fn name_of_glob(&self, memory: &Memory, glob: u64) -> Option<u64> {
        memory.pointer(memory.pointer(glob, self.layout.value_body)?, self.layout.glob_name)
    }

    fn text_of(&self, key: u64) -> Option<u64> {
        key.checked_add(self.layout.key_text.into())
    }
}
