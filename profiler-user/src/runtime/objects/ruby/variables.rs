//! The roots that have names: constants, globals and the locals of threads.

use std::collections::VecDeque;

use super::Ruby;
use crate::host::resident::{Resident, WORD};
use crate::runtime::objects::{
    MAX_NAME_BYTES, MAX_VARIABLES, Objects, Variable, identifier, words,
};

/// The table of symbols is an array of arrays, each with this many pairs of a name and a symbol.
const SYMBOLS_EACH: u64 = 512;

impl Ruby {
    pub(super) fn symbol(&mut self, memory: &mut Resident, serial: u64) -> Option<String> {
        let mut value = self.symbols;
        for index in [serial / SYMBOLS_EACH, serial % SYMBOLS_EACH * 2] {
            self.flags_of(memory, value, self.layout.array_type)?;
            let slot = self.items(memory, value).step_by(WORD as usize).nth(index as usize)?;
            value = memory.pointer(slot, 0);
        }
        let text = match self.flags_of(memory, value, self.layout.string_type)?
            & self.layout.string_on_heap_flag
        {
            0 => value + u64::from(self.layout.string_embedded),
            _ => memory.pointer(value, self.layout.string_pointer),
        };
        Some(memory.text(text, MAX_NAME_BYTES))
    }

    /// The names and values in an `rb_id_table`: three counts and a pointer to pairs.
    fn table(&mut self, memory: &mut Resident, table: u64) -> Vec<(String, u64)> {
        const ITEMS: u32 = 16;
        let (room, items) = (memory.half(table, 0), memory.pointer(table, ITEMS));
        if !room.is_power_of_two() || room > 1 << 16 || memory.region(items).is_none() {
            return Vec::new();
        }
        let item = |item| {
            let serial = Some(memory.half(item, 0)).filter(|&serial| serial != 0)?;
            Some((identifier(self.symbol(memory, serial)?)?, memory.pointer(item + WORD, 0)))
        };
        words(items, 2 * room).step_by(2 * WORD as usize).filter_map(item).collect()
    }

    /// Also names the classes, each by its shortest path.
    pub(super) fn constants(&mut self, memory: &mut Resident) -> Vec<Variable> {
        let (mut constants, mut scopes) =
            (Vec::new(), VecDeque::from([(String::new(), self.object_class)]));
        self.names = [(self.object_class, "Object".to_owned())].into_iter().collect();
        while let Some((prefix, scope)) =
            scopes.pop_front().filter(|_| constants.len() < MAX_VARIABLES)
        {
            let extension = self.extension(memory, scope);
            let table = memory.pointer(extension, self.layout.class_constants);
            let mut entries = self.table(memory, table);
            // An alias, such as `Fixnum` or `Queue`, is defined after the real name.
            entries.sort_by_key(|&(_, entry)| entry);
            for (name, entry) in entries {
                let (name, value) =
                    (format!("{prefix}{name}"), memory.pointer(entry, self.layout.constant_value));
                let is_scope = [self.layout.class_type, self.layout.module_type]
                    .into_iter()
                    .any(|kind| self.flags_of(memory, value, kind).is_some());
                if is_scope
                    && !self.names.contains_key(&value)
                    && name.len() < MAX_NAME_BYTES as usize
                {
                    self.names.insert(value, name.clone());
                    scopes.push_back((format!("{name}::"), value));
                }
                constants.push(Variable { name, value });
            }
        }
        constants
    }

    /// Those of the main ractor's threads, whose list is a ring.
    pub(super) fn thread_locals(&mut self, memory: &mut Resident) -> Vec<Variable> {
        const MAX_THREADS: usize = 4096;
        let head =
            memory.pointer(self.plan.threads.head, 0).wrapping_add(self.plan.threads.first_thread);
        let ring = std::iter::successors(Some(head), |&node| {
            Some(memory.pointer(node, 0)).filter(|&next| next != head && next != 0)
        });
        let mut locals = Vec::new();
        for thread in ring.skip(1).take(MAX_THREADS).collect::<Vec<_>>() {
            let context = memory.pointer(thread, self.plan.ruby.thread_context);
            let table = memory.pointer(context, self.layout.context_locals);
            let named = self.table(memory, table).into_iter().take(MAX_VARIABLES - locals.len());
            locals.extend(
                named.map(|(name, value)| Variable {
                    name: format!("Thread.current[:{name}]"),
                    value,
                }),
            );
        }
        locals
    }

    /// Their table has no symbol in a stripped build, so it is recognised by its contents.
    pub(super) fn globals(&mut self, memory: &mut Resident) -> Vec<Variable> {
        const VALUE: u32 = 8;
        for address in self.data.clone().step_by(WORD as usize) {
            let table = memory.pointer(address, 0);
            let entries =
                if memory.region(table).is_some() { self.table(memory, table) } else { Vec::new() };
            if entries.iter().any(|(name, _)| name == "$stdout") {
                let global = |(name, entry)| {
                    let variable = memory.pointer(entry, 0);
                    Variable { name, value: memory.pointer(variable, VALUE) }
                };
                let mut globals: Vec<_> = entries.into_iter().map(global).collect();
                // A value may lie in a page that is newer than all that has been read.
                let _ = memory.refresh();
                self.catch_up(memory);
                // A built-in one, such as `$:`, has something of the VM's there instead.
                globals.retain(|global| self.owns(memory, global.value));
                return globals;
            }
        }
        Vec::new()
    }
}
