//! What is known of each interpreter: how to find its frames, name them, and count its collections.
//!
//! Layouts are data, from `cargo xtask layouts`. Each is checked against the running process
//! before it is trusted, so a version or a build that differs is refused instead of misread.

mod perl;
pub(super) mod php;
mod python;
mod ruby;

use std::collections::HashMap;

use bytemuck::Pod;
use serde::de::DeserializeOwned;

use crate::host::memory::Contents;
use crate::model::frame::{Language, ScriptLine};
use crate::model::ids::Address;
use crate::model::plan::ScriptPlan;
use crate::model::reading::Collections;

const KINDS: [&Kind; 4] = [&python::KIND, &ruby::KIND, &perl::KIND, &php::KIND];
#[cfg(test)]
pub(super) const LAYOUTS: [&str; 4] = [python::LAYOUTS, ruby::LAYOUTS, perl::LAYOUTS, php::LAYOUTS];
/// Longer names and paths are cut.
const MAX_TEXT_BYTES: usize = 1024;

pub struct Kind {
    pub language: Language,
    /// A function that only this interpreter defines.
    marker: &'static str,
    /// Part of the name of its executable or library.
    file_name: &'static str,
    /// The other symbols that it needs.
    symbols: &'static [&'static str],
    /// The functions that run frames called from C, for frames that do not say which one runs them.
    pub loops: &'static [&'static str],
    /// The functions that allocate memory for many small objects at once.
    pub pool_makers: &'static [&'static str],
    open: fn(&Linked<'_>) -> Result<Box<dyn Interpreter>, Unfit>,
}

pub trait Interpreter {
    /// The name of its layouts.
    fn version(&self) -> &str;
    /// What the probes need to walk its stacks.
    fn plan(&self) -> ScriptPlan;
    /// Names a frame that the probes found. `None` if its code is gone.
    fn line(&self, memory: &Memory, code: u64, position: u64) -> Option<ScriptLine>;
    /// `None` for one with no collector, or with one that cannot be read.
    fn collections(&self, _: &Memory) -> Option<Collections> {
        None
    }
    /// Whether it has a collector whose state is not laid out as expected.
    fn has_unknown_collector(&self) -> bool {
        false
    }
    /// Whether each of its frames is run by a call of a loop of its own.
    fn has_loop_per_frame(&self) -> bool {
        false
    }
    /// The address of its collector's record of the heap, where its objects' reader needs that.
    fn heap(&self) -> u64 {
        0
    }
    /// Whether it asks `malloc` for blocks of this size on behalf of all small objects.
    fn is_pool_size(&self, _: u64) -> bool {
        false
    }
    /// Whether a mapping of this size that it makes is for one large block, and so no pool.
    fn maps_one_block(&self, _: u64) -> bool {
        false
    }
    /// Whether its containers' tables come from its own allocator, and not from `malloc`.
    fn has_unprobed_tables(&self) -> bool {
        false
    }
    /// What the request in hand has allocated, where a request's end frees all of that.
    fn request_bytes(&self, _: &Memory) -> Option<u64> {
        None
    }
    /// What is still sure of a frame's position while code runs that its JIT has made.
    fn position_under_jit(&self, _code: u64, position: u64) -> u64 {
        position
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// It has not set itself up yet.
    NotStarted,
    /// The cause, in words.
    Unknown(String),
}

impl Unfit {
    pub fn lacks(symbol: &str) -> Self {
        Self::Unknown(format!("its build has no symbol {symbol}"))
    }
}

/// A running process, with the addresses of its symbols.
pub struct Linked<'a> {
    pub memory: &'a Memory,
    pub address_of: &'a dyn Fn(&str) -> Option<Address>,
}

impl Kind {
    pub fn find(defines: impl Fn(&str) -> bool) -> Option<&'static Self> {
        KINDS.into_iter().find(|kind| defines(kind.marker))
    }

    pub fn open(&self, linked: &Linked<'_>) -> Result<Box<dyn Interpreter>, Unfit> {
        (self.open)(linked)
    }
}

/// Whether a symbol is one that some interpreter needs.
pub fn is_of_interest(name: &str) -> bool {
    KINDS.iter().any(|kind| {
        kind.marker == name
            || [kind.symbols, kind.loops, kind.pool_makers].iter().any(|it| it.contains(&name))
    })
}

/// Whether a file is worth reading the symbols of, in a process that nothing else is asked about.
pub fn may_be_at(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    KINDS.iter().any(|kind| name.contains(kind.file_name))
}

impl Linked<'_> {
    fn symbol(&self, name: &str) -> Result<u64, Unfit> {
        (self.address_of)(name).map(|address| address.0).ok_or_else(|| Unfit::lacks(name))
    }

    /// A variable. Its page is there from the moment that the loader has mapped all of the file.
    pub(super) fn variable<T: Pod>(&self, name: &str) -> Result<T, Unfit> {
        self.memory.get(self.symbol(name)?, 0).ok_or(Unfit::NotStarted)
    }
}

pub(super) fn layout<T: DeserializeOwned>(layouts: &str, version: &str) -> Result<T, Unfit> {
    let mut layouts: HashMap<String, T> =
        serde_json::from_str(layouts).expect("a test reads the layouts");
    let unknown = || Unfit::Unknown(format!("memtide does not know version {version}"));
    layouts.remove(version).ok_or_else(unknown)
}

pub(super) fn differs() -> Unfit {
    Unfit::Unknown("its build lays out its data unlike the usual one of that version".to_owned())
}

/// A target's memory, in which any pointer may be stale or forged.
pub struct Memory(pub Contents);

impl Memory {
    pub(super) fn get<T: Pod>(&self, object: u64, offset: u32) -> Option<T> {
        let mut value = T::zeroed();
        let address = Address(object.checked_add(offset.into())?);
        self.0.read(address, bytemuck::bytes_of_mut(&mut value)).ok().map(|()| value)
    }

    pub(super) fn word(&self, object: u64, offset: u32) -> Option<u64> {
        self.get(object, offset)
    }

    pub(super) fn pointer(&self, object: u64, offset: u32) -> Option<u64> {
        self.word(object, offset).filter(|&pointer| pointer != 0)
    }

    pub(super) fn bytes(&self, object: u64, offset: u32, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read(Address(object.checked_add(offset.into())?), &mut bytes).ok().map(|()| bytes)
    }

    pub(super) fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.0.read_up_to(Address(address), MAX_TEXT_BYTES).ok()?;
        let text = bytes.split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layouts_are_whole_and_an_unknown_version_is_refused() {
        assert!(layout::<python::Layout>(python::LAYOUTS, "3.11").is_ok());
        assert!(layout::<ruby::Layout>(ruby::LAYOUTS, "3.1").is_ok());
        assert!(layout::<perl::Layout>(perl::LAYOUTS, "5.36").is_ok());
        assert!(layout::<php::Layout>(php::LAYOUTS, "8.2").is_ok());
        let refusal = Unfit::Unknown("memtide does not know version 3.7".to_owned());
        assert_eq!(layout::<python::Layout>(python::LAYOUTS, "3.7").err(), Some(refusal));
    }
}
