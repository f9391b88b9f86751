//! A file that Go has built: the sizes of its frames, and their names.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use super::elf::Layout;
use super::module::Module;
use super::symbolizer::{MAX_NAME_BYTES, Name, shorten_path};
use crate::model::frame::ScriptLine;
use crate::model::ids::{FileOffset, LinkAddress};
use crate::model::text::clip;
use crate::runtime::Code;
use crate::runtime::interpreter::Unfit;
use crate::runtime::managed::go::{Program, Runtime, Sections};

const MAX_FRAME_SIZES: usize = 16_384;

pub struct GoModule {
    pub program: Program,
    pub runtime: Runtime,
    frame_sizes: RefCell<HashMap<LinkAddress, Option<u64>>>,
}

impl GoModule {
    pub fn read(module: &Module, sections: &Sections) -> Result<Self, Unfit> {
        let program = Program::read(module, sections)?;
        let differs = || Unfit::Unknown("its runtime's code is unlike that of its release".into());
        let runtime = program.runtime(module).ok_or_else(differs)?;
        Ok(Self { program, runtime, frame_sizes: RefCell::default() })
    }

    /// The bytes from the stack pointer to the return address. `None` for code that is not Go's.
    pub fn frame_bytes(&self, module: &Module, address: LinkAddress) -> Option<u64> {
        let mut sizes = self.frame_sizes.borrow_mut();
        if sizes.len() >= MAX_FRAME_SIZES {
            sizes.clear();
        }
        *sizes.entry(address).or_insert_with(|| self.program.tables.frame_bytes(module, address))
    }
}

/// For the symbolizer. The tables outlast stripping, and are far quicker to read than DWARF.
pub struct GoNames {
    file: Opened,
    program: Program,
}

struct Opened(File, Layout);

impl GoNames {
    pub fn open(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let layout = Layout::read(&file)?;
        let (sections, file) = (layout.go.clone()?, Opened(file, layout));
        Some(Self { program: Program::read(&file, &sections).ok()?, file })
    }

    /// Innermost first. `None` for code that is not Go's.
    pub fn frames(&self, address: u64) -> Option<Vec<Name>> {
        let name = |ScriptLine { function, file, line }| Name {
            function: Some(clip(&function, MAX_NAME_BYTES)),
            file: Some(shorten_path(&file)),
            line,
        };
        let frames = self.program.tables.frames(&self.file, LinkAddress(address))?;
        Some(frames.into_iter().map(name).collect())
    }
}

impl Code for Opened {
    fn read(&self, address: LinkAddress, length: u64) -> Option<(FileOffset, Vec<u8>)> {
        self.1.read_at(&self.0, address, length)
    }

    fn function_end(&self, _: LinkAddress) -> Option<LinkAddress> {
        None
    }
}
