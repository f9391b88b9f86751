//! The roots that have names: static properties, static variables, globals, and the locals of frames.

use super::Layout;
use super::values::{self, Table, VALUE_BYTES};
use crate::host::resident::{Resident, WORD};
use crate::runtime::objects::{MAX_VARIABLES, Variable};

/// The first byte of a class or a function that a script has declared.
const IS_USERS: u8 = 2;
const MAX_FRAMES: usize = 256;
const MAX_LOCALS: u64 = 1024;

pub struct Roots<'a> {
    pub memory: &'a mut Resident,
    pub layout: &'a Layout,
    pub executor: u64,
    pub compiler: u64,
}

impl Roots<'_> {
    pub fn variables(mut self) -> Vec<Variable> {
        let (layout, mut found) = (self.layout, Vec::new());
        let [classes, functions] = [layout.globals_classes, layout.globals_functions]
            .map(|table| self.memory.pointer(self.executor, table));
        let (classes, mut functions) = (self.declared(classes), self.declared(functions));
        for class in classes {
            if found.len() + functions.len() < MAX_VARIABLES {
                found.extend(self.static_properties(class));
                let mut methods = self.declared(class + u64::from(layout.class_methods));
                methods.retain(|&it| self.memory.word(it, layout.function_class) == class);
                functions.extend(methods);
            }
        }
        for function in functions {
            let table = self.mapped(function, layout.function_statics);
            if table != 0 && found.len() < MAX_VARIABLES {
                let prefix = self.prefix(function);
                found.extend(self.of_table(table, &prefix));
            }
        }
        found.extend(self.of_table(self.executor + u64::from(layout.globals_symbols), ""));
        // An outer frame lasts longer, so its names are the same in the next census.
        for frame in self.frames().into_iter().rev() {
            found.extend(self.locals(frame));
        }
        found
    }

    fn entries(&mut self, table: u64) -> Vec<(u64, u64)> {
        Table::of(self.memory, self.layout, table).named(self.memory)
    }

    /// A script's classes or functions in a table.
    fn declared(&mut self, table: u64) -> Vec<u64> {
        let entries = self.entries(table).into_iter();
        let mut all: Vec<u64> = entries.map(|(_, entry)| self.memory.pointer(entry, 0)).collect();
        all.retain(|&it| self.memory.byte(it, 0) == IS_USERS);
        all
    }

    /// What OPcache shares has, in place of a pointer, an odd offset into a table of the request's.
    fn mapped(&mut self, object: u64, offset: u32) -> u64 {
        match self.memory.word(object, offset) {
            0 => 0,
            odd if odd & 1 == 1 => {
                let table = self.memory.word(self.compiler, self.layout.compiler_map);
                self.memory.pointer(table.wrapping_add(odd), 0)
            }
            pointer if self.layout.map_is_indirect != 0 => self.memory.pointer(pointer, 0),
            _ => self.memory.pointer(object, offset),
        }
    }

    fn name_at(&mut self, object: u64, offset: u32) -> Option<String> {
        let string = self.memory.pointer(object, offset);
        values::name(self.memory, string)
    }

    fn variable(&mut self, prefix: &str, name: u64, value: u64) -> Option<Variable> {
        let value = values::target(self.memory, value)?;
        Some(Variable { name: format!("{prefix}${}", values::name(self.memory, name)?), value })
    }

    fn of_table(&mut self, table: u64, prefix: &str) -> Vec<Variable> {
        let entries = self.entries(table).into_iter();
        entries.filter_map(|(name, value)| self.variable(prefix, name, value)).collect()
    }

    fn static_properties(&mut self, class: u64) -> Vec<Variable> {
        let layout = self.layout;
        let statics = self.mapped(class, layout.class_statics);
        let Some(name) = self.name_at(class, layout.class_name).filter(|_| statics != 0) else {
            return Vec::new();
        };
        let properties = self.entries(class + u64::from(layout.class_properties));
        let variable = |(key, entry)| {
            let property = self.memory.pointer(entry, 0);
            let is_own = self.memory.word(property, layout.property_class) == class
                && self.memory.half(property, layout.property_flags) & layout.static_flag != 0;
            let value = statics + self.memory.half(property, layout.property_index) * VALUE_BYTES;
            is_own.then(|| self.variable(&format!("{name}::"), key, value))?
        };
        properties.into_iter().filter_map(variable).collect()
    }

    /// Such as `Shop::load()::`.
    fn prefix(&mut self, function: u64) -> String {
        let layout = self.layout;
        let class = self.memory.pointer(function, layout.function_class);
        let class = self.name_at(class, layout.class_name).map(|name| name + "::");
        let name = self.name_at(function, layout.function_name);
        format!("{}{}()::", class.unwrap_or_default(), name.as_deref().unwrap_or("{closure}"))
    }

    fn frames(&mut self) -> Vec<u64> {
        let first = self.memory.pointer(self.executor, self.layout.globals_frame);
        let next = |&frame: &u64| Some(self.memory.pointer(frame, self.layout.frame_previous));
        let frames = std::iter::successors(Some(first), next).take_while(|&frame| frame != 0);
        frames.take(MAX_FRAMES).collect()
    }

    fn locals(&mut self, frame: u64) -> Vec<Variable> {
        let layout = self.layout;
        let function = self.memory.pointer(frame, layout.frame_function);
        // A file's own variables are the globals.
        if self.memory.byte(function, 0) != IS_USERS
            || self.memory.word(function, layout.function_name) == 0
        {
            return Vec::new();
        }
        let prefix = self.prefix(function);
        let this = values::target(self.memory, frame + u64::from(layout.frame_this));
        let this = this.map(|value| Variable { name: format!("{prefix}$this"), value });
        let names = self.memory.pointer(function, layout.function_variables);
        let count = self.memory.half(function, layout.function_variable_count).min(MAX_LOCALS);
        let local = |index| {
            let name = self.memory.pointer(names + index * WORD, 0);
            self.variable(&prefix, name, frame + layout.frame_variables + index * VALUE_BYTES)
        };
        this.into_iter().chain((0..count).filter_map(local)).collect()
    }
}
