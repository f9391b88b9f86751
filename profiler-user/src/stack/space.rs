//! Which module a process has at each address.

use std::ops::Range;
use std::rc::Rc;

use super::module::{Module, Modules};
use crate::host::files::{self, Root};
use crate::host::memory::{self, CodeMapping};
use crate::model::ids::{Address, FileOffset, LinkAddress, Pid};
use crate::model::reading::PAGE_BYTES;
use crate::model::record::MappedCode;

/// The rest of a process's code is left unnamed.
const MAX_MAPPINGS: usize = 4096;

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// In rising order.
    mappings: Vec<(CodeMapping, Rc<Module>)>,
}

impl AddressSpace {
    /// Reads the mappings again. If the process is gone, the last ones stay, for its last samples.
    pub fn refresh(&mut self, thread: Pid, modules: &mut Modules) {
        let mappings = memory::code_mappings(thread).unwrap_or_default();
        if mappings.is_empty() {
            return;
        }
        let known = |mapping: &CodeMapping| {
            self.entry(Address(mapping.range.start))
                .filter(|(old, _)| old.is_same_code(mapping))
                .map(|it| it.1.clone())
        };
        // Open all before reading any: the process may have only a moment to live.
        let root = Root::of(thread).ok();
        let opened = mappings.into_iter().take(MAX_MAPPINGS).map(|mapping| {
            let module = known(&mapping).ok_or_else(|| files::open_mapped(thread, &mapping.range));
            (mapping, module)
        });
        let opened: Vec<_> = opened.collect();
        let read = opened.into_iter().filter_map(|(mapping, module)| {
            let module = module
                .map_or_else(|file| modules.get(file.ok()?, &mapping.path, root.as_ref()), Some)?;
            Some((mapping, module))
        });
        self.mappings = read.collect();
    }

    /// Takes in a new mapping without a look at the process, which may be gone. Its file must be
    /// open already.
    pub fn add(&mut self, code: &MappedCode, modules: &Modules) {
        let MappedCode { range, offset, inode, file_bytes } = code.clone();
        self.mappings
            .retain(|(old, _)| old.range.end <= range.start || range.end <= old.range.start);
        let Some(module) = modules.find(inode, file_bytes) else { return };
        let first = module.layout.code_offset.map(|at| FileOffset(at / PAGE_BYTES * PAGE_BYTES));
        if let Some(offset) = offset.or(first).filter(|_| self.mappings.len() < MAX_MAPPINGS) {
            let at = self.mappings.partition_point(|(old, _)| old.range.start < range.start);
            let path = module.path.clone();
            self.mappings.insert(at, (CodeMapping { range, offset, inode, path }, module));
        }
    }

    fn entry(&self, address: Address) -> Option<&(CodeMapping, Rc<Module>)> {
        let after = self.mappings.partition_point(|(mapping, _)| mapping.range.start <= address.0);
        self.mappings[..after].last().filter(|(mapping, _)| mapping.range.contains(&address.0))
    }

    pub fn find(&self, address: Address) -> Option<(&Rc<Module>, FileOffset)> {
        let (mapping, module) = self.entry(address)?;
        Some((module, mapping.file_offset(address)?))
    }

    pub fn address_of(&self, module: &Module, offset: FileOffset) -> Option<Address> {
        let mut mappings =
            self.mappings.iter().filter(|(_, mapped)| mapped.serial == module.serial);
        mappings.find_map(|(mapping, _)| mapping.address(offset))
    }

    /// Where the loader put any address of a module, be it code or data.
    pub fn loaded_address(&self, module: &Module, address: LinkAddress) -> Option<Address> {
        // V8 maps a part of its own code a second time, elsewhere.
        let own = self.mappings.iter().filter(|(_, mapped)| mapped.serial == module.serial);
        let (mapping, _) = own.max_by_key(|(it, _)| it.range.end - it.range.start)?;
        let moved_by = mapping
            .range
            .start
            .wrapping_sub(mapping.offset.0.wrapping_add(module.layout.code_shift?));
        Some(Address(address.0.wrapping_add(moved_by)))
    }

    /// Where a module's globals are.
    pub fn data_of(&self, module: &Module) -> Option<Range<u64>> {
        let Range { start, end } = module.layout.data;
        let loaded = self.loaded_address(module, LinkAddress(start))?.0;
        Some(loaded..loaded.checked_add(end.checked_sub(start)?)?).filter(|data| !data.is_empty())
    }

    /// The module that has an address, be it code or data.
    pub fn data_at(&self, address: Address) -> Option<(&Rc<Module>, LinkAddress)> {
        self.modules().find_map(|module| {
            let linked = address.0.wrapping_sub(self.loaded_address(module, LinkAddress(0))?.0);
            module.layout.extent.contains(&linked).then_some((module, LinkAddress(linked)))
        })
    }

    /// A program that uses a library's variable has the one copy of it that is in use.
    pub fn interpreter_symbol(&self, interpreter: &Module, name: &str) -> Option<Address> {
        let others = self
            .modules()
            .map(Rc::as_ref)
            .filter(|it| it.serial != interpreter.serial && it.interpreter().is_none());
        others.chain([interpreter]).find_map(|it| self.loaded_address(it, it.symbol(name)?.address))
    }

    /// A module with several mappings comes several times.
    pub fn modules(&self) -> impl Iterator<Item = &Rc<Module>> + Clone {
        self.mappings.iter().map(|(_, module)| module)
    }

    pub fn is_go(&self) -> bool {
        self.modules().any(|module| module.layout.is_go())
    }

    /// The kernel kills a thread whose probed calls return in another order than they began. Probes
    /// on `ret` would not do: once any process has a return probe in a file, all that are probed do.
    pub fn why_unsafe_to_probe(&self) -> Option<String> {
        let mut allocators = self.modules().filter_map(|module| module.allocator());
        let allocator = allocators.find(|it| it.waits_through_imports())?.name;
        let (module, function) = self.modules().find_map(|it| Some((it, it.replaced_wait()?)))?;
        let file = module.name().escape_debug();
        Some(format!("{file} replaces {function}, and so may switch fibers inside {allocator}"))
    }

    pub fn has_allocator(&self) -> bool {
        self.modules().any(|module| module.allocator().is_some())
    }

    /// Whether it has a loader, which maps the rest of it some time after `exec`.
    pub fn is_dynamic(&self) -> bool {
        self.modules().any(|module| module.layout.interpreter.is_some())
    }

    /// The likely reason that none of its modules has an allocator, with the remedy if there is one.
    pub fn why_no_allocator(&self) -> &'static str {
        if self.is_go() {
            "it is a Go program whose runtime cannot be read"
        } else if self.modules().all(|module| !module.layout.is_readable()) {
            "it is not a well-formed program for x86-64"
        } else {
            "no file that it maps names malloc and free; if it is linked statically, keep its symbols"
        }
    }
}
