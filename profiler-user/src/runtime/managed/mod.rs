//! What is known of each runtime that manages its heap with a tracing collector.
//!
//! The resident size of such a heap says little, and no allocator sees its objects. Like an
//! interpreter, each gives its collections, its sites and its census, as the same observations.

pub mod count;
pub mod go;
pub mod jvm;
pub mod v8;

use std::ops::Range;

use super::interpreter::Memory;
use super::objects::{Class, Length};
use crate::host::memory::Region;
use crate::host::resident::Resident;
use crate::model::census::Holder;
use crate::model::frame::{Language, ScriptLine};
use crate::model::ids::Address;
use crate::model::plan::ScriptPlan;
use crate::model::reading::Collections;
use crate::model::record::{ManagedObject, StackCopy};

pub trait Heap: Send + Sync {
    fn language(&self) -> Language;
    /// With the size of what is live. `None` if it cannot be read just now.
    fn collections(&self, memory: &Memory) -> Option<Collections>;
    /// The parts of a process's `regions` that the heap lies in.
    fn extents(&self, memory: &Memory, regions: &[Region]) -> Vec<Range<u64>>;
    /// For one census.
    fn graph(&self, memory: &mut Resident) -> Option<Box<dyn Graph + '_>>;
    /// For one that is collected too often for a `graph` to stay intact, and so counts its objects itself.
    fn own_census(&self) -> Option<&dyn count::OwnCensus> {
        None
    }
    /// Why it can have no census, if it cannot.
    fn limitation(&self) -> Option<&'static str> {
        None
    }
    /// Whether its objects tell their types, so that a census can count all that each holder keeps.
    fn has_types(&self) -> bool {
        false
    }
    /// From now on a graph has only the objects that a young collection does not move.
    fn leave_out_young_objects(&self) {}
    /// Whether an object is still where a census saw it.
    fn is_in_place(&self, _: &Memory, _: Sighting) -> bool {
        true
    }
    /// For one that generates code.
    fn unwinding(&self) -> Option<&dyn Unwinding> {
        None
    }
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
    /// What the objects so far keep only while there is room. It is no leak, but is in the heap.
    fn weak_roots(&mut self, _: &mut Resident) -> Vec<(RootId, Address)> {
        Vec::new()
    }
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
    /// False once a collection may have moved what it has shown.
    fn is_intact(&mut self, _: &mut Resident) -> bool {
        true
    }
    /// Every line of the loaded code that makes an object of a class, where the code tells.
    fn constructions(&mut self, _: Class) -> Vec<ScriptLine> {
        Vec::new()
    }
}

/// A container, after this many collections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub object: Address,
    pub class: Class,
    pub entries: u64,
    pub collections: u64,
}

/// The frames of generated code, on a copy of a thread's stack.
pub trait Unwinding {
    fn has_code_at(&self, address: u64) -> bool;
    /// The size of a frame, for code that keeps no frame pointer. The caller remembers it for a while.
    fn frame_bytes(&self, address: u64) -> Option<u64>;
    /// Where a frame is in the program, and its caller.
    fn step(
        &self,
        stack: &StackCopy,
        frame: Registers,
        frame_bytes: Option<u64>,
    ) -> Option<(Place, Option<Registers>)>;
    /// Innermost first, and none for a stub. `None` if they cannot be told. `written` is the class of a
    /// container whose length the code there has just changed.
    fn lines(&self, place: Place, written: Option<Class>) -> Option<Vec<ScriptLine>>;
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// Whether `ip` follows a call, rather than being where the thread stopped.
    pub ip_is_return: bool,
}

/// Only its runtime can read these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub code: u64,
    pub position: u64,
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
