//! What is known of each runtime that manages its heap with a tracing collector.
//!
//! The resident size of such a heap says little, and no allocator sees its objects. Like an
//! interpreter, each gives its collections, its sites and its census, as the same observations.

pub mod go;

use std::ops::Range;

use super::interpreter::Memory;
use super::objects::{Class, Length};
use crate::host::memory::Region;
use crate::host::resident::Resident;
use crate::model::census::Holder;
use crate::model::frame::Language;
use crate::model::ids::Address;
use crate::model::plan::ScriptPlan;
use crate::model::reading::Collections;
use crate::model::record::ManagedObject;

pub trait Heap: Send + Sync {
    fn language(&self) -> Language;
    /// With the size of what is live. `None` if it cannot be read just now.
    fn collections(&self, memory: &Memory) -> Option<Collections>;
    /// The parts of a process's `regions` that the heap lies in.
    fn extents(&self, memory: &Memory, regions: &[Region]) -> Vec<Range<u64>>;
    /// For one census.
    fn graph(&self, memory: &mut Resident) -> Option<Box<dyn Graph + '_>>;
    /// What the probes need, if a copy of the thread's stack is not enough.
    fn plan(&self) -> Option<ScriptPlan> {
        None
    }
    /// For one whose new objects probes can sample, and which never moves them.
    fn sampling(&self) -> Option<&dyn Sampling> {
        None
    }
    fn goroutines(&self) -> Option<&dyn Goroutines> {
        None
    }
}

/// The objects, and what they refer to.
pub trait Graph {
    /// All that a group reaches is its own, and a later group gets only the rest.
    fn roots(&mut self, memory: &mut Resident) -> Vec<Vec<(RootId, Address)>>;
    fn name_root(&mut self, memory: &mut Resident, root: RootId) -> RootName;
    /// The start of the object that a reference leads into.
    fn object_at(&mut self, memory: &mut Resident, reference: Address) -> Option<Address>;
    /// Adds an object's references.
    fn visit(&mut self, memory: &mut Resident, object: Address, into: &mut Vec<Address>)
    -> Visited;
    /// `None` for a heap whose objects do not tell their types.
    fn name_class(&mut self, _: &mut Resident, _: Class) -> Option<String> {
        None
    }
}

/// Tells roots apart within one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RootId(pub u64);

pub enum RootName {
    /// A variable that a module's symbols may name.
    Global(Address),
    Known(Holder),
}

#[derive(Default)]
pub struct Visited {
    pub bytes: u64,
    pub class: Option<Class>,
    /// For a container.
    pub length: Option<Length>,
}

pub trait Sampling {
    /// How many collections have ended.
    fn cycle(&self, memory: &Memory) -> Option<u32>;
    /// The same, when an object was made, and which of `allocated` it counts in.
    fn birth(&self, object: &ManagedObject) -> (u32, usize);
    /// Running totals of all that the program has made, in each class of sizes. The first is in
    /// bytes, and the others in objects.
    fn allocated(&self, memory: &Memory) -> Option<Vec<u64>>;
    /// Whether collection number `cycle` kept whatever is in an object's place. `None` until that shows.
    fn is_kept(&self, memory: &mut Resident, object: &ManagedObject, cycle: u32) -> Option<bool>;
}

pub trait Goroutines {
    fn list(&self, memory: &mut Resident) -> Vec<Goroutine>;
    /// Its return addresses, innermost first. `None` unless it waits.
    fn waiting_stack(&self, memory: &mut Resident, goroutine: &Goroutine) -> Option<Vec<Address>>;
}

#[derive(Clone, Copy, Debug)]
pub struct Goroutine {
    /// It is never reused.
    pub id: u64,
    pub record: Address,
    /// The return address of its `go` statement.
    pub started_at: Address,
    pub stack_bytes: u64,
}
