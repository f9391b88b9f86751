//! HotSpot, from OpenJDK 11 on. Its collectors move objects, so a reading holds only until the next.

mod classes;
mod frames;
mod graph;
mod objects;
mod spaces;
mod vm;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use self::graph::JvmGraph;
use self::objects::Format;
use self::spaces::{Collector, Counters, Space};
pub use self::vm::SYMBOL_PREFIX;
use self::vm::Vm;
use super::{Graph, Heap, Sighting, Unwinding};
use crate::host::memory::Region;
use crate::host::resident::{Resident, WORD};
use crate::model::frame::Language;
use crate::model::reading::{Collections, ManagedSize};
use crate::runtime::interpreter::{self, Memory, Unfit};

pub const MARKER: &str = "gHotSpotVMStructs";
pub const FILE_NAME: &str = "/libjvm.so";
const OLDEST_VERSION: u64 = 11;
/// It has started this many threads of its own by the time that it runs a program.
const LEAST_THREADS: u64 = 4;
/// How often, and how many times, to look whether a collection has ended.
const COLLECTION_POLLS: (Duration, u32) = (Duration::from_millis(5), 6000);

pub struct Jvm {
    vm: Vm,
    heap: u64,
    collector: Collector,
    counters: Counters,
    format: Format,
    reserved: Range<u64>,
    /// All the code that it generates, and the interpreter among that.
    code: Range<u64>,
    interpreter: Range<u64>,
    /// Once young collections have torn its censuses, all later ones leave young objects out, so that
    /// they can be compared.
    is_old_only: AtomicBool,
}

impl Jvm {
    pub fn open(memory: Memory, symbol: &dyn Fn(&str) -> Option<u64>) -> Result<Self, Unfit> {
        let vm = Vm::read(memory, symbol).ok_or_else(interpreter::differs)?;
        if vm.int(0, "Threads::_number_of_threads").is_some_and(|count| count < LEAST_THREADS) {
            return Err(Unfit::NotStarted);
        }
        if let version @ ..OLDEST_VERSION = vm.major_version() {
            return Err(Unfit::Unknown(format!(
                "its version, {version}, is older than {OLDEST_VERSION}"
            )));
        }
        Self::describe(vm).filter(Self::fits).ok_or_else(interpreter::differs)
    }

    fn describe(vm: Vm) -> Option<Self> {
        let heap = vm.pointer(0, "Universe::_collectedHeap")?;
        let (reserved, stubs) = (
            vm.field(heap, "CollectedHeap::_reserved")?,
            vm.pointer(0, "AbstractInterpreter::_code")?,
        );
        let (start, words): (u64, u64) =
            (vm.get(reserved, "MemRegion::_start")?, vm.get(reserved, "MemRegion::_word_size")?);
        let interpreter = vm.pointer(stubs, "StubQueue::_stub_buffer")?;
        Some(Self {
            heap,
            collector: Collector::of(&vm),
            counters: Counters::find(&vm).unwrap_or_default(),
            format: Format::read(&vm)?,
            reserved: start
                ..start.checked_add(words.checked_mul(WORD)?).filter(|&end| end < 1 << 47)?,
            code: vm.pointer(0, "CodeCache::_low_bound")?
                ..vm.pointer(0, "CodeCache::_high_bound")?,
            interpreter: interpreter
                ..interpreter.checked_add(vm.int(stubs, "StubQueue::_buffer_limit")?)?,
            is_old_only: AtomicBool::new(false),
            vm,
        })
    }

    fn fits(&self) -> bool {
        let can_walk = || {
            let name = self.class_of_mirrors().and_then(|class| self.vm.class_name(class));
            name.as_deref() == Some("java.lang.Class")
                && self.collector.survived_bytes(&self.vm, self.heap, &self.counters).is_some()
                && self.old_spaces().is_some()
        };
        self.collector == Collector::Other || can_walk()
    }

    fn class_of(&self, object: u64) -> u64 {
        self.format.class_of(object, |address| self.vm.memory.word(address, 0).unwrap_or(0))
    }

    /// That of the object which stands for `java.lang.Object`.
    fn class_of_mirrors(&self) -> Option<u64> {
        let mut loaders = self.vm.loaders();
        let any =
            loaders.find_map(|loader| self.vm.pointer(loader, "ClassLoaderData::_klasses"))?;
        Some(self.class_of(self.vm.mirror(self.vm.supers(any).last()?)?))
    }

    fn spaces(&self) -> Option<Vec<Space>> {
        self.collector.spaces(&self.vm, self.heap)
    }

    fn old_spaces(&self) -> Option<Vec<Space>> {
        Some(self.spaces()?.into_iter().filter(|space| space.is_old).collect())
    }

    /// It counts a collection as that begins.
    fn collections_so_far(&self) -> Option<u64> {
        self.vm.get::<u32>(self.heap, "CollectedHeap::_total_collections").map(u64::from)
    }

    fn is_collecting(&self) -> bool {
        self.vm
            .get::<u8>(self.heap, "CollectedHeap::_is_stw_gc_active|CollectedHeap::_is_gc_active")
            != Some(0)
    }

    /// Returns the count once none is under way.
    fn await_collection(&self) -> Option<u64> {
        (0..COLLECTION_POLLS.1).find_map(|_| {
            let (count, is_collecting) = (self.collections_so_far(), self.is_collecting());
            if is_collecting && count.is_some() {
                thread::sleep(COLLECTION_POLLS.0);
                return None;
            }
            Some(count)
        })?
    }
}

impl Heap for Jvm {
    fn language(&self) -> Language {
        Language::Java
    }

    fn limitation(&self) -> Option<&'static str> {
        (self.collector == Collector::Other)
            .then_some("only the heaps of G1, Parallel and Serial can be walked")
    }

    fn collections(&self, _: &Memory) -> Option<Collections> {
        let (vm, count) = (&self.vm, self.collections_so_far()?);
        let survived = self.collector.survived_bytes(vm, self.heap, &self.counters);
        let heap = survived.map(|bytes| ManagedSize {
            live_bytes: if count == 0 { 0 } else { bytes },
            stack_bytes: 0,
            limit_bytes: vm.get(0, "MaxHeapSize"),
            buffer_bytes: 0,
            has_old_garbage: true,
        });
        let reading = Collections {
            count,
            thorough: self.counters.old_collections(vm).unwrap_or(0),
            time: self.counters.paused(vm),
            heap,
            ..Collections::default()
        };
        (!self.is_collecting() && self.collections_so_far() == Some(count)).then_some(reading)
    }

    /// Its compiled code has a limit of its own, and grows for hours in a healthy program.
    fn extents(&self, _: &Memory, regions: &[Region]) -> Vec<Range<u64>> {
        // ZGC maps its heap from a file in memory.
        let mapped = regions.iter().filter(|region| region.path.contains("java_heap"));
        let shared: Vec<_> = mapped.map(|region| region.range.clone()).collect();
        let heap = if shared.is_empty() { vec![self.reserved.clone()] } else { shared };
        heap.into_iter().chain([self.code.clone()]).collect()
    }

    fn graph(&self, memory: &mut Resident) -> Option<Box<dyn Graph + '_>> {
        self.await_collection().filter(|_| self.limitation().is_none())?;
        Some(Box::new(JvmGraph::new(self, memory, self.is_old_only.load(Ordering::Relaxed))?))
    }

    fn has_types(&self) -> bool {
        true
    }

    fn leave_out_young_objects(&self) {
        self.is_old_only.store(true, Ordering::Relaxed);
    }

    fn is_in_place(
        &self,
        _: &Memory,
        Sighting { object, class, collections, .. }: Sighting,
    ) -> bool {
        let is_old = || {
            self.old_spaces().is_some_and(|old| spaces::is_within(&old, object.0..object.0 + WORD))
        };
        self.collections_so_far() == Some(collections)
            || (self.class_of(object.0) == class.0 && is_old())
    }

    fn unwinding(&self) -> Option<&dyn Unwinding> {
        Some(self)
    }
}
