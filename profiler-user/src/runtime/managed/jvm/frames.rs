//! Java's frames on a thread's own stack: interpreted, compiled, and inlined in those.

use std::collections::HashMap;
use std::ops::Range;

use super::Jvm;
use super::vm::Vm;
use crate::model::frame::ScriptLine;
use crate::model::record::StackCopy;
use crate::runtime::managed::{Place, Registers, Unwinding};
use crate::runtime::objects::Class;

const WORD: u64 = 8;
/// Below an interpreted frame's pointer: its caller's stack pointer, its method, and its bytecode.
const CALLER_SP: u64 = WORD;
const METHOD: u64 = 3 * WORD;
const BYTECODE: u64 = 8 * WORD;
/// Where `Place::position` has one of these, its `code` is in compiled code: just after a call, or anywhere.
/// Any other position is a bytecode's address, and its code a method.
const AFTER_CALL: u64 = 0;
const ANYWHERE: u64 = 1;
const FREE_SEGMENT: u8 = 0xff;
const MAX_HOPS: usize = 1024;
const MAX_INLINED: usize = 64;
/// How the names of the methods begin that add to a collection.
const ADDING_METHODS: [&str; 7] = ["add", "put", "offer", "push", "compute", "merge", "insert"];

/// Methods, innermost first, each with the index of its bytecode.
type Scopes = Vec<(u64, Option<u64>)>;

/// A compiled method, with what the compiler noted of the places where a thread can be stopped.
struct Compiled {
    method: u64,
    /// In rising order: each one's address, and where its scopes are in `scopes`.
    stops: Vec<(u64, usize)>,
    scopes: Vec<u8>,
    methods: u64,
}

/// The piece of generated code that has an address.
fn blob_at(vm: &Vm, address: u64) -> Option<u64> {
    let list = vm.pointer(0, "CodeCache::_heaps")?;
    let count = vm.int(list, "GrowableArrayBase::_len|GenericGrowableArray::_len")?;
    let heaps: Vec<u64> = vm.values(vm.pointer(list, "GrowableArray<int>::_data")?, count)?;
    let bounds = |heap, space| {
        let space = vm.field(heap, space)?;
        Some(vm.pointer(space, "VirtualSpace::_low")?..vm.pointer(space, "VirtualSpace::_high")?)
    };
    let (heap, code): (u64, Range<u64>) = heaps.into_iter().find_map(|heap| {
        bounds(heap, "CodeHeap::_memory").filter(|it| it.contains(&address)).map(|it| (heap, it))
    })?;
    let (map, shift) = (
        bounds(heap, "CodeHeap::_segmap")?.start,
        vm.int(heap, "CodeHeap::_log2_segment_size")? % 32,
    );
    // Each segment's byte says how far back to look for the first of its block.
    let mut segment = (address - code.start) >> shift;
    for _ in 0..MAX_HOPS {
        match vm.memory.get::<u8>(map.checked_add(segment)?, 0)? {
            0 => return vm.field(code.start + (segment << shift), "HeapBlock"),
            FREE_SEGMENT => return None,
            back => segment = segment.checked_sub(back.into())?,
        }
    }
    None
}

impl Compiled {
    /// `None` for a stub.
    fn at(vm: &Vm, address: u64) -> Option<Self> {
        let blob = blob_at(vm, address)?;
        vm.memory
            .c_string(vm.pointer(blob, "CodeBlob::_name")?)
            .filter(|name| name.ends_with("nmethod"))?;
        let part = |base: u64, name| base.checked_add(vm.int(blob, name)?);
        let (code, stops, scopes, methods) = match vm.get::<u64>(blob, "nmethod::_immutable_data") {
            Some(data) => {
                let [stops, scopes, end] = [
                    "nmethod::_scopes_pcs_offset",
                    "nmethod::_scopes_data_offset",
                    "nmethod::_immutable_data_size",
                ]
                .map(|name| part(data, name));
                let methods =
                    part(vm.get(blob, "CodeBlob::_mutable_data")?, "CodeBlob::_relocation_size")?;
                (part(blob, "CodeBlob::_code_offset")?, stops?..scopes?, scopes?..end?, methods)
            }
            None => {
                let [stops, end, methods] = [
                    "nmethod::_scopes_pcs_offset",
                    "nmethod::_dependencies_offset",
                    "nmethod::_metadata_offset",
                ]
                .map(|name| part(blob, name));
                let scopes = vm.get(blob, "CompiledMethod::_scopes_data_begin")?;
                (vm.pointer(blob, "CodeBlob::_code_begin")?, stops?..end?, scopes..stops?, methods?)
            }
        };
        let stops: Vec<[i32; 4]> = vm.values(
            stops.start,
            stops.end.saturating_sub(stops.start) / vm.figure("PcDesc")?.max(1),
        )?;
        let stop = |[offset, scopes, ..]: [i32; 4]| {
            Some((
                code.checked_add(offset.try_into().ok()?)?,
                usize::try_from(scopes).ok().filter(|&it| it > 0)?,
            ))
        };
        Some(Self {
            method: vm.pointer(blob, "nmethod::_method|CompiledMethod::_method")?,
            stops: stops.into_iter().filter_map(stop).collect(),
            scopes: vm.values(scopes.start, scopes.end.saturating_sub(scopes.start))?,
            methods,
        })
    }

    /// Each scope has the place of its caller's, the number of its method, and one more than its bytecode's index.
    fn scopes(&self, vm: &Vm, mut at: usize) -> Option<Scopes> {
        let mut scopes = Vec::new();
        while at != 0 && scopes.len() < MAX_INLINED {
            let mut numbers = vm.numbers(self.scopes.get(at..)?);
            let (caller, method, index) = (numbers.next()?, numbers.next()?, numbers.next()?);
            let method =
                vm.memory.pointer(self.methods.checked_add(method.checked_sub(1)? * WORD)?, 0)?;
            scopes.push((method, Some(index.saturating_sub(1))));
            at = caller as usize;
        }
        Some(scopes)
    }

    fn after_call(&self, vm: &Vm, address: u64) -> Option<Scopes> {
        self.scopes(vm, self.stops.iter().find(|stop| stop.0 == address)?.1)
    }

    /// The next stop is only near. That will do for a profile, which sums many.
    fn near(&self, vm: &Vm, address: u64) -> Option<Scopes> {
        self.scopes(vm, self.stops.iter().find(|stop| stop.0 >= address)?.1)
    }

    /// A write to a collection's length is at no stop. But a call that adds to one leaves stops of its own
    /// when it is inlined, so it is known if it is the only one, or lies on both sides of the write.
    fn adding_to(&self, vm: &Vm, address: u64, collection: Class) -> Option<Scopes> {
        let classes: Vec<u64> = vm.supers(collection.0).collect();
        let is_adding = |method| {
            vm.method_name(method).is_some_and(|(class, name)| {
                classes.contains(&class)
                    && ADDING_METHODS.iter().any(|start| name.starts_with(start))
            })
        };
        let mut known = HashMap::new();
        let mut call_at = |&(_, at): &(u64, usize)| {
            let mut scopes = self.scopes(vm, at)?;
            let outermost = scopes
                .iter()
                .rposition(|it| *known.entry(it.0).or_insert_with(|| is_adding(it.0)))?;
            scopes[outermost].1 = None;
            Some(scopes.split_off(outermost))
        };
        let calls: Vec<Option<Scopes>> = self.stops.iter().map(&mut call_at).collect();
        let next = self.stops.partition_point(|stop| stop.0 < address);
        match next.checked_sub(1).and_then(|before| calls.get(before..=next)) {
            Some([Some(before), Some(after)]) if before == after => Some(before.clone()),
            _ => {
                let mut calls = calls.iter().flatten();
                calls.next().filter(|&first| calls.all(|call| call == first)).cloned()
            }
        }
    }
}

impl Unwinding for Jvm {
    fn has_code_at(&self, address: u64) -> bool {
        self.code.contains(&address)
    }

    fn frame_bytes(&self, address: u64) -> Option<u64> {
        let blob = blob_at(&self.vm, address).filter(|_| !self.interpreter.contains(&address))?;
        self.vm
            .int(blob, "CodeBlob::_frame_size")
            .filter(|&words| words > 0)
            .map(|words| words * WORD)
    }

    fn step(
        &self,
        stack: &StackCopy,
        frame: Registers,
        frame_bytes: Option<u64>,
    ) -> Option<(Place, Option<Registers>)> {
        let below = |offset| stack.word(frame.bp.checked_sub(offset)?);
        let caller = |top: u64, sp| {
            let (ip, bp) =
                (stack.word(top.checked_sub(WORD)?)?, stack.word(top.checked_sub(2 * WORD)?)?);
            Some(Registers { ip, sp, bp, ip_is_return: true })
        };
        let over_frame_pointer = frame.bp.wrapping_add(2 * WORD);
        if self.interpreter.contains(&frame.ip) {
            // A native method has no bytecode.
            let place = Place { code: below(METHOD)?, position: below(BYTECODE)?.max(WORD) };
            return Some((place, caller(over_frame_pointer, below(CALLER_SP)?)));
        }
        let place = Place {
            code: frame.ip,
            position: if frame.ip_is_return { AFTER_CALL } else { ANYWHERE },
        };
        let top = frame_bytes.map_or(over_frame_pointer, |bytes| frame.sp.wrapping_add(bytes));
        Some((place, caller(top, top)))
    }

    fn lines(
        &self,
        Place { code, position }: Place,
        written: Option<Class>,
    ) -> Option<Vec<ScriptLine>> {
        let vm = &self.vm;
        let scopes = match position {
            AFTER_CALL | ANYWHERE => {
                let Some(compiled) = Compiled::at(vm, code) else { return Some(Vec::new()) };
                let scopes = match written {
                    _ if position == AFTER_CALL => compiled.after_call(vm, code),
                    // Any other line would be a guess, and so would that of the caller.
                    Some(collection) => Some(compiled.adding_to(vm, code, collection)?),
                    None => compiled.near(vm, code),
                };
                scopes.unwrap_or_else(|| vec![(compiled.method, None)])
            }
            bytecode => vec![(code, bytecode.checked_sub(vm.bytecodes(vm.body(code)?)?.0))],
        };
        let lines = scopes.into_iter().map(|(method, index)| vm.line(method, index));
        // The names of the classes that stand behind lambdas differ from run to run.
        let is_shown = |line: &ScriptLine| {
            !["$$Lambda", ".LambdaForm$"].iter().any(|it| line.function.contains(it))
        };
        Some(lines.collect::<Option<Vec<_>>>()?.into_iter().filter(is_shown).collect())
    }
}
