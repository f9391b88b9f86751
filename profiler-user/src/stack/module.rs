//! A binary or library, held open so that its names outlive the processes that ran it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::cfi::UnwindTable;
use super::debug_files::{self, DebugFiles};
use super::elf::Layout;
use super::go::GoModule;
use super::symbolizer::Name;
use super::symbols;
use crate::host::files::{self, Root};
use crate::model::ids::{FileOffset, LinkAddress, Pid};
use crate::model::plan::{Action, Placement};
use crate::runtime::interpreter::Unfit;
use crate::runtime::{self, Allocator, Symbol, Symbols, interpreter};

pub struct Module {
    /// Different for every module that this run opens.
    pub serial: u64,
    pub path: String,
    pub file: Arc<File>,
    /// Empty if it is not an ELF file for x86-64.
    pub layout: Layout,
    pub debug: DebugFiles,
    /// The frames at each offset, innermost first. `None` while the symbolizer is asked.
    pub names: RefCell<HashMap<FileOffset, Option<Rc<[Name]>>>>,
    unwind_table: OnceCell<Option<UnwindTable>>,
    symbols: OnceCell<Symbols>,
    own_imports: OnceCell<HashMap<LinkAddress, LinkAddress>>,
    allocator: OnceCell<Option<&'static Allocator>>,
    /// Without return probes, and with them.
    placements: [OnceCell<Option<Arc<[Placement]>>>; 2],
    object_placements: OnceCell<Vec<Placement>>,
    go: OnceCell<Result<GoModule, Unfit>>,
}

impl Module {
    pub fn unwind_table(&self) -> Option<&UnwindTable> {
        self.unwind_table.get_or_init(|| UnwindTable::read(&self.file, &self.layout)).as_ref()
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| symbols::of_interest(&self.file).unwrap_or_default())
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        self.symbols().get(name).copied()
    }

    pub fn allocator(&self) -> Option<&'static Allocator> {
        // glibc's loader has a small allocator of its own, which it leaves after start-up.
        let find =
            || Allocator::find(self.symbols()).filter(|_| !self.name().starts_with("ld-linux"));
        *self.allocator.get_or_init(find)
    }

    pub fn replaced_wait(&self) -> Option<&'static str> {
        runtime::replaced_wait(self.symbols())
    }

    pub fn interpreter(&self) -> Option<&'static interpreter::Kind> {
        interpreter::Kind::find(|name| self.symbol(name).is_some())
    }

    /// `None` unless Go has built it.
    pub fn go(&self) -> Option<&Result<GoModule, Unfit>> {
        self.layout
            .go
            .as_ref()
            .map(|sections| self.go.get_or_init(|| GoModule::read(self, sections)))
    }

    pub fn has_v8(&self) -> bool {
        self.symbol(runtime::managed::v8::SYMBOLS[0]).is_some()
    }

    pub fn has_unwind_rule(&self, offset: FileOffset) -> bool {
        let rule = || self.unwind_table()?.rule(self.layout.link_address(offset)?);
        rule().is_some()
    }

    /// The name of the runtime that it holds, if that has a heap which memtide cannot read.
    pub fn unread_runtime(&self) -> Option<&'static str> {
        runtime::unread::RUNTIMES
            .iter()
            .find(|(_, marker)| self.symbol(marker).is_some())
            .map(|it| it.0)
    }

    /// Where to probe its allocator, if it has one.
    pub fn placements(&self, return_probes: bool, first_byte: bool) -> Option<Arc<[Placement]>> {
        let place = || {
            let allocator = self.allocator()?;
            let placements = allocator.place(self.symbols(), self, return_probes, first_byte)?;
            tracing::debug!("{} in {:?}: {placements:x?}", allocator.name, self.path);
            Some(placements.into())
        };
        self.placements[usize::from(return_probes)].get_or_init(place).clone()
    }

    /// Where its Ruby makes objects. Empty for a build without USDT marks.
    pub fn object_placements(&self) -> &[Placement] {
        let offset = |address| Some(FileOffset(self.layout.offsets_from(address)?.start));
        let place = |(address, semaphore, arguments): (_, _, String)| {
            runtime::mark(
                offset(address)?,
                Action::CreateObject { semaphore: offset(semaphore)? },
                &arguments,
            )
        };
        let marks = || {
            symbols::marks(&self.file, "object__create").filter(|_| self.interpreter().is_some())
        };
        self.object_placements.get_or_init(|| {
            marks().into_iter().flatten().map(place).collect::<Option<_>>().unwrap_or_default()
        })
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// What is the same for this build on every host.
    pub fn identity(&self) -> &[u8] {
        self.layout.build_id.as_deref().unwrap_or(self.name().as_bytes())
    }
}

impl runtime::Code for Module {
    fn read(&self, address: LinkAddress, length: u64) -> Option<(FileOffset, Vec<u8>)> {
        self.layout.read_at(&self.file, address, length)
    }

    fn function_end(&self, address: LinkAddress) -> Option<LinkAddress> {
        self.unwind_table()?.function_end(address)
    }

    fn own_import(&self, slot: LinkAddress) -> Option<LinkAddress> {
        self.own_imports
            .get_or_init(|| symbols::own_imports(&self.file).unwrap_or_default())
            .get(&slot)
            .copied()
    }
}

/// Shares each file's module among the processes that map it.
/// That of a process's executable, in hex.
pub fn build_id_of(thread: Pid) -> Option<String> {
    let file = files::open_path(format!("/proc/{thread}/exe").as_ref()).ok()?;
    Some(Layout::read(&file)?.build_id?.iter().map(|byte| format!("{byte:02x}")).collect())
}

#[derive(Default)]
pub struct Modules {
    /// By device, inode, size and time of change. An open file's inode is not reused.
    open: HashMap<[u64; 5], Weak<Module>>,
    /// Keeps the latest open, for programs that run briefly and often.
    recent: std::collections::VecDeque<Rc<Module>>,
    opened: u64,
}

impl Modules {
    const RECENT: usize = 16;

    /// `root` is that of a process that has the file at `path`.
    pub fn get(&mut self, file: File, path: &str, root: Option<&Root>) -> Option<Rc<Module>> {
        let stat = file.metadata().ok()?;
        let key =
            [stat.dev(), stat.ino(), stat.size(), stat.mtime() as u64, stat.mtime_nsec() as u64];
        if let Some(module) = self.open.get(&key).and_then(Weak::upgrade) {
            return Some(module);
        }
        let path = root.map_or_else(|| path.to_owned(), |root| root.path_within(path));
        let layout = Layout::read(&file).unwrap_or_default();
        self.opened += 1;
        let module = Rc::new(Module {
            serial: self.opened,
            debug: debug_files::find(&path, &layout, root),
            path,
            file: Arc::new(file),
            layout,
            names: RefCell::default(),
            unwind_table: OnceCell::new(),
            symbols: OnceCell::new(),
            own_imports: OnceCell::new(),
            allocator: OnceCell::new(),
            placements: Default::default(),
            object_placements: OnceCell::new(),
            go: OnceCell::new(),
        });
        self.recent.truncate(Self::RECENT - 1);
        self.recent.push_front(module.clone());
        self.open.retain(|_, module| module.strong_count() > 0);
        self.open.insert(key, Rc::downgrade(&module));
        Some(module)
    }

    /// The one open module whose file has this inode number and size. The kernel's own number for a
    /// device is not the one that `stat` gives on every file system, so that is left out.
    pub fn find(&self, inode: u64, bytes: u64) -> Option<Rc<Module>> {
        let alike = self.open.iter().filter(|(key, _)| (key[1], key[2]) == (inode, bytes));
        let mut alike = alike.filter_map(|(_, module)| module.upgrade());
        alike.next().filter(|_| alike.next().is_none())
    }

    /// Closes the files that no process needs, so that deleted ones give up their disk space.
    pub fn close_unused(&mut self) {
        self.recent.clear();
    }
}
