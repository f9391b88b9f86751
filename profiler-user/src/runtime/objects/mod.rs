//! What is known of each interpreter's objects: their types and sizes, what they refer to, and the
//! variables that hold them.
//!
//! The heap changes while it is read, so anything that fails an object's checks is ignored.

mod perl;
mod php;
mod python;
mod ruby;
mod slots;

use std::ops::Range;

pub use self::slots::{Life, Slots, Specimen, Tenant};
use super::interpreter::Unfit;
use super::plumbing;
use crate::host::resident::Resident;
use crate::model::frame::Language;
use crate::model::ids::Address;
use crate::model::plan::ScriptPlan;

/// The name of what only the interpreter sees, such as code and caches.
pub const INTERNAL_TYPE: &str = "(internal)";
const MAX_NAME_BYTES: u64 = 200;
const MAX_VARIABLES: usize = 100_000;

pub fn open(language: Language, linked: Linked<'_>) -> Result<Box<dyn Objects>, Unfit> {
    match language {
        Language::Python => python::open(linked),
        Language::Ruby => ruby::open(linked),
        Language::Perl => perl::open(linked),
        Language::Php => php::open(linked),
        _ => Err(Unfit::Unknown(format!("{language:?} is no interpreter"))),
    }
}

pub fn is_of_interest(name: &str) -> bool {
    [python::SYMBOLS, ruby::SYMBOLS, perl::SYMBOLS, php::SYMBOLS]
        .iter()
        .any(|symbols| symbols.contains(&name))
}

/// Whether a type is one that every program has, and so says little of who holds something.
pub fn is_common_type(name: &str) -> bool {
    let python = ["list", "dict", "set", "tuple", "cell", "str", "bytes", "int", "float"];
    let ruby = ["Array", "Hash", "String", "Float", INTERNAL_TYPE];
    let perl = ["ARRAY", "HASH", "REF", "SCALAR"];
    let php = ["array", "string", "stdClass"];
    [&python[..], &ruby, &perl, &php].iter().any(|names| names.contains(&name))
        || name.ends_with("[]")
        || plumbing::is_javas_own(name)
}

/// A running interpreter, with the addresses of its symbols.
pub struct Linked<'a> {
    pub memory: &'a mut Resident,
    pub address_of: &'a dyn Fn(&str) -> Option<Address>,
    /// Its own globals.
    pub data: Range<u64>,
    /// How its threads are found.
    pub plan: ScriptPlan,
    /// Its collector's record of the heap, or 0.
    pub heap: u64,
    /// The name of its layouts.
    pub version: &'a str,
}

impl Linked<'_> {
    fn symbol(&self, name: &str) -> Result<u64, Unfit> {
        (self.address_of)(name).map(|address| address.0).ok_or_else(|| Unfit::lacks(name))
    }

    fn variable(&mut self, name: &str) -> Result<u64, Unfit> {
        Ok(self.memory.constant(self.symbol(name)?))
    }
}

pub trait Objects: Slots {
    fn counting(&self) -> Counting;
    /// With `Counting::Listed`, shows every object.
    fn list(&mut self, _: &mut Resident, _: &mut dyn FnMut(Object)) {}
    /// Otherwise, shows the objects that begin in a part of the heap. With `Counting::Traced`, they
    /// have only their addresses.
    fn scan(&mut self, _: &mut Resident, _: Range<u64>, _: &mut dyn FnMut(Object)) {}
    /// Takes in the memory that it has added for objects since they were listed.
    fn catch_up(&mut self, _: &mut Resident) {}
    /// What a pointer leads to. Adds to `parts` for an object, or a part of one.
    fn at(&mut self, memory: &mut Resident, address: u64, parts: &mut Parts) -> Found;
    /// Whether it keeps objects in this page, which `malloc` knows nothing of.
    fn owns(&mut self, _: &mut Resident, _page: u64) -> bool {
        false
    }
    /// Call it after listing or scanning. Where two hold one object, the better name comes first.
    fn variables(&mut self, memory: &mut Resident) -> Vec<Variable>;
    fn name(&mut self, memory: &mut Resident, class: Class) -> String;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counting {
    /// It keeps a list of the memory that its objects are in.
    Listed,
    /// Its objects may be anywhere in the heap.
    Scanned,
    /// Its garbage looks alive until it is collected, so only what can be reached counts.
    Traced,
}

/// Tells types apart within one reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class(pub u64);

#[derive(Clone, Copy)]
pub struct Object {
    pub address: u64,
    pub class: Class,
    /// The size of its slot in one of the interpreter's pools, or 0 if it is in none.
    pub slot_bytes: u16,
    /// With the buffers that it owns.
    pub bytes: u64,
    /// Whether it has not yet survived a collection.
    pub is_young: bool,
    /// Whether it is code or a cache. Those refer to many objects, but are seldom why they are
    /// kept.
    pub is_plumbing: bool,
    /// Whether it is a plain list, hash or reference, whose owner is a more useful holder to name.
    pub is_container: bool,
}

impl Object {
    pub fn new(address: u64, class: Class, bytes: u64) -> Self {
        let (slot_bytes, is_young, is_plumbing, is_container) = Default::default();
        Self { address, class, slot_bytes, bytes, is_young, is_plumbing, is_container }
    }
}

pub enum Found {
    Object(Object),
    /// A link between an object and those that it holds.
    Part,
    /// A block of the interpreter's own allocator, with no object in it.
    Block(Range<u64>),
    /// The interpreter's bookkeeping, or free space. Neither keeps anything alive.
    Nothing,
    /// Memory that is not the interpreter's.
    Foreign,
}

#[derive(Default)]
pub struct Parts {
    /// Where the blocks begin that it owns.
    pub blocks: Vec<u64>,
    /// The words that may be its references.
    pub references: Vec<Range<u64>>,
    /// For a container.
    pub length: Option<Length>,
}

#[derive(Clone, Copy)]
pub struct Length {
    /// The word that changes with each entry that is added or removed.
    pub address: u64,
    pub entries: u64,
}

impl Length {
    fn at(memory: &mut Resident, object: u64, offset: u32) -> Self {
        Self { address: object + u64::from(offset), entries: memory.size(object, offset) }
    }
}

impl Parts {
    /// A block that it owns, and the references in that.
    fn own(&mut self, block: u64, references: Range<u64>) {
        if block != 0 {
            self.blocks.push(block);
            self.references.extend((!references.is_empty()).then_some(references));
        }
    }

    pub fn clear(&mut self) {
        self.blocks.clear();
        self.references.clear();
        self.length = None;
    }
}

pub struct Variable {
    pub name: String,
    pub value: u64,
}

/// Text that is not an identifier may be the target's data, which must not be printed.
fn identifier(text: String) -> Option<String> {
    let is_name = text.chars().all(|it| it.is_alphanumeric() || r"_.:$@%\".contains(it));
    (is_name && !text.is_empty()).then_some(text)
}

fn words(start: u64, count: u64) -> Range<u64> {
    start..start + count * crate::host::resident::WORD
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::de::{DeserializeOwned, IgnoredAny};

    use super::*;
    use crate::runtime::interpreter;

    fn versions<T: DeserializeOwned>(layouts: &str) -> Vec<String> {
        serde_json::from_str::<BTreeMap<String, T>>(layouts).unwrap().into_keys().collect()
    }

    #[test]
    fn every_version_with_frames_has_objects() {
        let known = [
            versions::<python::Layout>(python::LAYOUTS),
            versions::<ruby::Layout>(ruby::LAYOUTS),
            versions::<perl::Layout>(perl::LAYOUTS),
            versions::<php::Layout>(php::LAYOUTS),
        ];
        assert_eq!(known, interpreter::LAYOUTS.map(versions::<IgnoredAny>));
    }
}
