//! The objects that static fields and threads reach.
//!
//! A young collection moves every young object. Where those come too often for a whole census, only old
//! objects are followed, which a leak's become in the end.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Jvm;
use super::objects::Shape;
use super::spaces::{self, Space};
use crate::host::resident::{Resident, WORD};
use crate::model::census::{Holder, HolderKind};
use crate::model::frame::ScriptLine;
use crate::model::ids::Address;
use crate::runtime::managed::{Graph, RootId, RootName, Visited};
use crate::runtime::objects::{self, Class, Length};

const THREADS: RootId = RootId(0);
const CLASSES: RootId = RootId(1);
/// A static field's root is its class's address, and its offset in this many bits below that.
const OFFSET_BITS: u32 = 16;
/// The archive's array of roots has over a thousand classes. No array of a program's is likely to.
const LEAST_ARCHIVED_CLASSES: usize = 500;
/// How much of the old space is searched for that array. Beyond it, the archive is a trifle.
const ARCHIVE_SEARCH_BYTES: u64 = 64 << 20;
/// Before this version, only G1 has the archive's objects, and it frees none of them.
const FIRST_COLLECTED_ARCHIVE: u64 = 21;
const MAX_THREADS: usize = 100_000;
const MAX_CONSTRUCTIONS: usize = 64;

pub struct JvmGraph<'a> {
    jvm: &'a Jvm,
    /// For every loaded class. Its shape is read when it is first met.
    shapes: FxHashMap<u64, Option<Shape>>,
    /// The class of the objects that stand for classes, and where those have their size.
    mirrors: (u64, u64),
    /// Copies of the parts of the heap that are mapped from the archive of classes.
    archived: Vec<(Range<u64>, Vec<u8>)>,
    collections: u64,
    /// There if only old objects are followed.
    old_spaces: Option<Vec<Space>>,
    weakly_held: Vec<(RootId, Address)>,
    has_shown_archive: bool,
}

impl<'a> JvmGraph<'a> {
    pub fn new(jvm: &'a Jvm, memory: &Resident, is_old_only: bool) -> Option<Self> {
        let (vm, collections) = (&jvm.vm, jvm.collections_so_far()?);
        let classes = vm.classes();
        let mapped = memory
            .regions
            .iter()
            .filter(|it| it.inode != 0 && jvm.reserved.contains(&it.range.start));
        let copy = |range: Range<u64>| {
            Some((range.clone(), vm.values(range.start, range.end - range.start)?))
        };
        Some(Self {
            mirrors: (jvm.class_of_mirrors()?, vm.int(0, "java_lang_Class::_oop_size_offset")?),
            shapes: classes.into_iter().map(|class| (class, None)).collect(),
            archived: mapped.filter_map(|region| copy(region.range.clone())).collect(),
            old_spaces: if is_old_only { Some(jvm.old_spaces()?) } else { None },
            weakly_held: Vec::new(),
            has_shown_archive: false,
            collections,
            jvm,
        })
    }

    /// Only the bytes up to the next multiple of eight are sure to be right.
    fn word(&self, memory: &mut Resident, address: u64) -> u64 {
        let Some((range, bytes)) = self.archived.iter().find(|it| it.0.contains(&address)) else {
            return memory.word(address, 0);
        };
        let word = bytes.as_chunks().0[((address - range.start) / WORD) as usize];
        u64::from_le_bytes(word) >> (address % WORD * 8)
    }

    /// Shows each of a run of references that is not null, with its place.
    fn references(
        &self,
        memory: &mut Resident,
        start: u64,
        count: u64,
        mut show: impl FnMut(u64, Address),
    ) {
        let encoding = self.jvm.format.references;
        let end = (start + count * encoding.bytes).min(self.jvm.reserved.end);
        for place in (start..end).step_by(encoding.bytes as usize) {
            if let reference @ 1.. = encoding.decode(self.word(memory, place)) {
                show(place, Address(reference));
            }
        }
    }

    fn class_of(&self, memory: &mut Resident, object: u64) -> u64 {
        self.jvm.format.class_of(object, |address| self.word(memory, address))
    }

    fn is_instance_class(&self, class: u64) -> bool {
        self.jvm.vm.get::<i32>(class, "Klass::_layout_helper").is_some_and(|layout| layout >= 0)
    }

    /// Adds its static fields, and what the JVM itself keeps for it.
    fn add_class(
        &self,
        memory: &mut Resident,
        class: u64,
        [fields, own]: [&mut Vec<(RootId, Address)>; 2],
    ) -> Option<()> {
        let (vm, mirror) = (&self.jvm.vm, self.jvm.vm.mirror(class)?);
        own.push((CLASSES, Address(mirror)));
        let count = vm
            .short(class, "InstanceKlass::_static_oop_field_count")
            .filter(|_| self.is_instance_class(class))?;
        let first =
            mirror.checked_add(vm.int(self.mirrors.0, "Klass::_layout_helper")? / WORD * WORD)?;
        self.references(memory, first, count, |place, value| {
            fields.push((RootId(class << OFFSET_BITS | u64::from((place - mirror) as u16)), value))
        });
        let cache =
            vm.pointer(vm.pointer(class, "InstanceKlass::_constants")?, "ConstantPool::_cache")?;
        let constants =
            vm.memory.pointer(vm.pointer(cache, "ConstantPoolCache::_resolved_references")?, 0)?;
        own.push((CLASSES, Address(constants)));
        Some(())
    }

    fn threads(&self) -> Option<Vec<u64>> {
        let vm = &self.jvm.vm;
        if let Some(list) = vm.pointer(0, "ThreadsSMRSupport::_java_thread_list") {
            return vm.values(
                vm.pointer(list, "ThreadsList::_threads")?,
                vm.int(list, "ThreadsList::_length")?,
            );
        }
        let next = |&thread: &u64| vm.pointer(thread, "JavaThread::_next");
        Some(
            std::iter::successors(vm.pointer(0, "Threads::_thread_list"), next)
                .take(MAX_THREADS)
                .collect(),
        )
    }

    /// Any word of its stack that leads to an object counts.
    fn add_thread(
        &self,
        memory: &mut Resident,
        thread: u64,
        roots: &mut Vec<(RootId, Address)>,
    ) -> Option<()> {
        let vm = &self.jvm.vm;
        let own = vm.pointer(thread, "JavaThread::_threadObj")?;
        roots.push((
            THREADS,
            Address(if self.jvm.reserved.contains(&own) { own } else { vm.memory.word(own, 0)? }),
        ));
        let top = vm.pointer(thread, "JavaThread::_stack_base")?;
        let whole = top.checked_sub(vm.get(thread, "JavaThread::_stack_size")?)?..top;
        // One that runs Java code has not saved its stack pointer.
        let saved =
            vm.pointer(vm.field(thread, "JavaThread::_anchor")?, "JavaFrameAnchor::_last_Java_sp");
        let mut used = saved.filter(|sp| whole.contains(sp)).unwrap_or(whole.start)..top;
        while !used.is_empty() && !memory.is_stopped() {
            let words =
                memory.take(&mut used).iter().filter(|word| self.jvm.reserved.contains(word));
            roots.extend(words.map(|&word| (THREADS, Address(word))));
        }
        Some(())
    }

    /// Shows each object of a range with its references, until `show` returns false.
    fn walk(
        &mut self,
        memory: &mut Resident,
        mut range: Range<u64>,
        mut show: impl FnMut(&Self, &mut Resident, Address, &[Address]) -> bool,
    ) -> bool {
        let mut references = Vec::new();
        while !range.is_empty() && !memory.is_stopped() {
            references.clear();
            let (object, soft_references) = (Address(range.start), self.weakly_held.len());
            let bytes = self.visit(memory, object, &mut references).bytes;
            self.weakly_held.truncate(soft_references);
            if bytes > 0 && !show(self, memory, object, &references) {
                return false;
            }
            range.start += bytes.max(WORD);
        }
        true
    }

    /// The strings and classes of the archive stay, whether or not the program uses them. In later
    /// versions one array holds them, which a full collection may move, and which no export leads to.
    fn archive_roots(&mut self, memory: &mut Resident) -> Vec<Address> {
        let mut roots = Vec::new();
        if self.jvm.vm.major_version() < FIRST_COLLECTED_ARCHIVE {
            for range in Vec::from_iter(self.archived.iter().map(|it| it.0.clone())) {
                self.walk(memory, range, |_, _, object, _| {
                    roots.push(object);
                    true
                });
            }
            return roots;
        }
        let mut spaces = self.jvm.old_spaces().unwrap_or_default();
        spaces.retain(|space| !space.is_huge);
        let is_mapped = |at| self.archived.iter().any(|it| it.0.contains(&at));
        spaces.sort_by_key(|space| !is_mapped(space.filled.start));
        let mut bytes_left = ARCHIVE_SEARCH_BYTES;
        spaces.into_iter().all(|Space { filled, .. }| {
            let bytes = bytes_left.min(filled.end - filled.start);
            bytes_left -= bytes;
            self.walk(memory, filled.start..filled.start + bytes, |graph, memory, object, all| {
                let is_class = |it: &&Address| graph.class_of(memory, it.0) == graph.mirrors.0;
                let is_root = all.len() >= LEAST_ARCHIVED_CLASSES
                    && all.iter().filter(is_class).count() >= LEAST_ARCHIVED_CLASSES;
                roots.extend(is_root.then_some(object));
                !is_root
            })
        });
        roots
    }

    fn static_field(&self, RootId(root): RootId) -> Option<String> {
        let (vm, class, offset) = (&self.jvm.vm, root >> OFFSET_BITS, u64::from(root as u16));
        let field = vm.fields(class)?.into_iter().find(|it| it.is_static && it.offset == offset)?;
        Some(format!("{}.{}", vm.class_name(class)?, field.name))
    }

    fn visit_as(
        &mut self,
        memory: &mut Resident,
        object: u64,
        class: u64,
        into: &mut Vec<Address>,
    ) -> Option<Visited> {
        if self.shapes.get(&class)?.is_none() {
            self.shapes.insert(class, Shape::read(&self.jvm.vm, class));
        }
        let (after_header, mut length, mut soft) =
            (object + self.jvm.format.header_bytes(), None, None);
        let bytes = match self.shapes.get(&class)?.as_ref()? {
            &Shape::Array { header_bytes, element_shift, has_references } => {
                let count = u64::from(self.word(memory, after_header) as u32);
                let bytes = Some(header_bytes + (count << element_shift))
                    .filter(|it| object + it <= self.jvm.reserved.end)?;
                self.references(
                    memory,
                    object + header_bytes,
                    count * u64::from(has_references),
                    |_, it| into.push(it),
                );
                bytes
            }
            Shape::Instance(instance) => {
                for &[offset, count] in &instance.references {
                    self.references(memory, object + u64::from(offset), count.into(), |_, it| {
                        into.push(it)
                    });
                }
                let referent = after_header.next_multiple_of(self.jvm.format.references.bytes);
                self.references(memory, referent, instance.is_soft_reference.into(), |_, it| {
                    soft = Some((CLASSES, it))
                });
                let mut int = |offset: u64| u64::from(self.word(memory, object + offset) as u32);
                length = instance
                    .length
                    .map(|offset| Length { address: object + offset, entries: int(offset) });
                if class == self.mirrors.0 { int(self.mirrors.1) * WORD } else { instance.bytes }
            }
        };
        self.weakly_held.extend(soft);
        Some(Visited {
            bytes: bytes.next_multiple_of(self.jvm.format.alignment),
            class: Some(Class(class)),
            length,
        })
    }
}

impl Graph for JvmGraph<'_> {
    fn roots(&mut self, memory: &mut Resident) -> Vec<Vec<(RootId, Address)>> {
        let (mut fields, mut threads, mut own) = Default::default();
        for &class in self.shapes.keys() {
            self.add_class(memory, class, [&mut fields, &mut own]);
        }
        for thread in self.threads().unwrap_or_default() {
            self.add_thread(memory, thread, &mut threads);
        }
        // A dead slot of a stack may lead to the old copy of an object that has moved.
        let spaces = self.jvm.spaces().unwrap_or_default();
        Vec::retain(&mut threads, |&(_, Address(at))| spaces::is_within(&spaces, at..at + WORD));
        vec![fields, threads, own]
    }

    fn weak_roots(&mut self, memory: &mut Resident) -> Vec<(RootId, Address)> {
        if !std::mem::replace(&mut self.has_shown_archive, true) {
            let roots = self.archive_roots(memory);
            self.weakly_held.extend(roots.into_iter().map(|root| (CLASSES, root)));
        }
        std::mem::take(&mut self.weakly_held)
    }

    fn name_root(&mut self, _: &mut Resident, root: RootId) -> RootName {
        let field =
            || self.static_field(root).map(|name| Holder { kind: HolderKind::Variable, name });
        RootName::Known(match root {
            THREADS => Holder { kind: HolderKind::Stack, name: "a thread".into() },
            _ => field()
                .unwrap_or_else(|| Holder { kind: HolderKind::Global, name: "the JVM".into() }),
        })
    }

    fn object_at(&mut self, memory: &mut Resident, Address(object): Address) -> Option<Address> {
        let is_followed = self.jvm.reserved.contains(&object)
            && object.is_multiple_of(WORD)
            && self
                .old_spaces
                .as_ref()
                .is_none_or(|old| spaces::is_within(old, object..object + WORD));
        (is_followed && self.shapes.contains_key(&self.class_of(memory, object)))
            .then_some(Address(object))
    }

    fn visit(
        &mut self,
        memory: &mut Resident,
        Address(object): Address,
        into: &mut Vec<Address>,
    ) -> Visited {
        let class = self.class_of(memory, object);
        self.visit_as(memory, object, class, into).unwrap_or_default()
    }

    fn name_class(&mut self, _: &mut Resident, class: Class) -> Option<String> {
        self.jvm.vm.class_name(class.0)
    }

    /// An old object moves only if its space is emptied or compacted.
    fn is_intact(&mut self, _: &mut Resident) -> bool {
        let (now, is_collecting) = (self.jvm.collections_so_far(), self.jvm.is_collecting());
        let Some(before) = &self.old_spaces else {
            return now == Some(self.collections) && !is_collecting;
        };
        if now == Some(self.collections) && !is_collecting {
            return true;
        }
        let Some((now, after)) = self.jvm.await_collection().zip(self.jvm.old_spaces()) else {
            return false;
        };
        self.collections = now;
        before.iter().all(|space| space.is_huge || spaces::is_within(&after, space.filled.clone()))
    }

    /// None for Java's own classes, which much code makes.
    fn constructions(&mut self, class: Class) -> Vec<ScriptLine> {
        let vm = &self.jvm.vm;
        let is_own = vm.class_name(class.0).is_some_and(|name| !objects::is_common_type(&name));
        let Some(name) = vm.pointer(class.0, "Klass::_name").filter(|_| is_own) else {
            return Vec::new();
        };
        let classes = self.shapes.keys().filter(|&&class| self.is_instance_class(class));
        classes
            .filter_map(|&class| vm.constructions(class, name))
            .flatten()
            .take(MAX_CONSTRUCTIONS)
            .collect()
    }
}
