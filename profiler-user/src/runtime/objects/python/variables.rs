//! The names of classes, and the roots that have names: the attributes of modules and classes.

use super::{Python, TYPE_OFFSET};
use crate::host::resident::{Resident, WORD};
use crate::runtime::objects::{MAX_NAME_BYTES, MAX_VARIABLES, Variable, identifier};

const MAX_NAMES_EACH: u64 = 10_000;

impl Python {
    pub(super) fn named_roots(&mut self, memory: &mut Resident) -> Vec<Variable> {
        let (mut of_modules, mut of_classes) = (Vec::new(), Vec::new());
        for module in std::mem::take(&mut self.modules) {
            let dict = memory.pointer(module, self.layout.module_dict);
            let items = self.items(memory, dict);
            let prefix = self.module_prefix(memory, &items, "__name__");
            of_modules.extend(public(prefix, items).take(MAX_VARIABLES - of_modules.len()));
        }
        for class in std::mem::take(&mut self.classes) {
            let dict = memory.pointer(class, self.layout.type_dict);
            let mut items = self.items(memory, dict);
            items.retain(|it| {
                self.type_of(memory, it.value).is_some_and(|it| it.shape.is_container())
            });
            if !items.is_empty() {
                of_classes.extend(
                    public(self.class_name(memory, class) + ".", items)
                        .take(MAX_VARIABLES - of_classes.len()),
                );
            }
        }
        of_modules.sort_by_key(|variable| variable.name.contains('.'));
        of_modules.into_iter().chain(of_classes).collect()
    }

    pub(super) fn class_name(&mut self, memory: &mut Resident, class: u64) -> String {
        let name = memory.pointer(class, self.layout.type_name);
        let name = identifier(memory.text(name, MAX_NAME_BYTES))
            .unwrap_or_else(|| "(unnamed type)".to_owned());
        if name.contains('.')
            || memory.word(class, self.layout.type_flags) & self.layout.heap_type_flag == 0
        {
            return name;
        }
        let dict = memory.pointer(class, self.layout.type_dict);
        let items = self.items(memory, dict);
        self.module_prefix(memory, &items, "__module__") + &name
    }

    /// Those of a dictionary's items whose keys are names.
    fn items(&mut self, memory: &mut Resident, dict: u64) -> Vec<Variable> {
        let keys = memory.pointer(dict, self.layout.dict_keys);
        let (first, count, entry_words) = self.entries(memory, keys);
        let item = |index| {
            let pair = first + (index * entry_words + entry_words - 2) * WORD;
            let (key, value) = (memory.pointer(pair, 0), memory.pointer(pair + WORD, 0));
            Some(Variable { name: self.identifier(memory, key)?, value })
        };
        (0..count.min(MAX_NAMES_EACH)).filter_map(item).collect()
    }

    fn identifier(&mut self, memory: &mut Resident, string: u64) -> Option<String> {
        // Interned names are static from 3.11 on, and their pages may still be the file's.
        let is_text = memory.constant(string + u64::from(TYPE_OFFSET)) == self.built_in[2];
        is_text
            .then(|| memory.text(string + u64::from(self.layout.ascii_data), MAX_NAME_BYTES))
            .and_then(identifier)
    }

    /// As a traceback has it: none for the main script or for a built-in.
    fn module_prefix(&mut self, memory: &mut Resident, items: &[Variable], key: &str) -> String {
        let name = items
            .iter()
            .find(|item| item.name == key)
            .and_then(|item| self.identifier(memory, item.value));
        name.filter(|name| name != "__main__" && name != "builtins")
            .map(|name| name + ".")
            .unwrap_or_default()
    }
}

fn public(prefix: String, items: Vec<Variable>) -> impl Iterator<Item = Variable> {
    let public = items.into_iter().filter(|item| !item.name.starts_with("__"));
    public.map(move |Variable { name, value }| Variable { name: format!("{prefix}{name}"), value })
}
