//! How objects begin, and where those of each class have their references.

use super::vm::Vm;

const WORD: u64 = 8;
/// The fields in which Java's own collections count their entries.
const LENGTH_FIELDS: [&str; 4] = ["size", "baseCount", "elementCount", "count"];

/// A pointer may be stored in 32 bits, as its scaled distance from a base.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub bytes: u64,
    base: u64,
    shift: u64,
}

#[derive(Clone, Copy)]
pub struct Format {
    pub references: Encoding,
    classes: Encoding,
    /// With compact headers, the class is in the first word from this bit on.
    class_bit: Option<u64>,
    pub alignment: u64,
}

#[derive(Clone)]
pub enum Shape {
    Array { header_bytes: u64, element_shift: u64, has_references: bool },
    Instance(Instance),
}

#[derive(Clone)]
pub struct Instance {
    pub bytes: u64,
    /// The offset and the count of each run. A weak or soft reference's own is not among them.
    pub references: Vec<[u32; 2]>,
    /// The offset of the count of its entries, if it is a collection.
    pub length: Option<u64>,
    pub is_soft_reference: bool,
}

impl Encoding {
    fn read(vm: &Vm, flag: &str, base: &str, shift: &str) -> Option<Self> {
        match vm.is_on(flag) {
            true => Some(Self {
                bytes: 4,
                base: vm.get(0, base)?,
                shift: vm.int(0, shift).filter(|&it| it < 32)?,
            }),
            false => Some(Self { bytes: WORD, base: 0, shift: 0 }),
        }
    }

    /// `word` may have other bits above the pointer's. Zero for null.
    pub fn decode(self, word: u64) -> u64 {
        match if self.bytes == WORD { word } else { u64::from(word as u32) } {
            0 => 0,
            stored => self.base.wrapping_add(stored << self.shift),
        }
    }
}

impl Format {
    pub fn read(vm: &Vm) -> Option<Self> {
        let is_compact = vm.is_on("UseCompactObjectHeaders");
        Some(Self {
            references: Encoding::read(
                vm,
                "UseCompressedOops",
                "CompressedOops::_base|CompressedOops::_narrow_oop._base|Universe::_narrow_oop._base",
                "CompressedOops::_shift|CompressedOops::_narrow_oop._shift|Universe::_narrow_oop._shift",
            )?,
            classes: Encoding::read(
                vm,
                "UseCompressedClassPointers",
                "CompressedKlassPointers::_base|CompressedKlassPointers::_narrow_klass._base|Universe::_narrow_klass._base",
                "CompressedKlassPointers::_shift|CompressedKlassPointers::_narrow_klass._shift|Universe::_narrow_klass._shift",
            )?,
            class_bit: if is_compact {
                Some(vm.figure("markWord::klass_shift").filter(|&it| it < 64)?)
            } else {
                None
            },
            alignment: vm.int(0, "ObjectAlignmentInBytes").filter(|&it| it >= WORD)?,
        })
    }

    /// `word` reads the heap.
    pub fn class_of(self, object: u64, word: impl FnOnce(u64) -> u64) -> u64 {
        self.classes.decode(match self.class_bit {
            Some(bit) => word(object) >> bit,
            None => word(object + WORD),
        })
    }

    /// An array's length comes next, or else an object's first field.
    pub fn header_bytes(self) -> u64 {
        WORD + if self.class_bit.is_some() { 0 } else { self.classes.bytes }
    }
}

impl Shape {
    /// One number has an instance's size, or if it is negative, an array's kind and sizes.
    pub fn read(vm: &Vm, class: u64) -> Option<Self> {
        let layout: i32 = vm.get(class, "Klass::_layout_helper")?;
        if layout < 0 {
            let [element_shift, _, header_bytes, tag] = layout.to_le_bytes().map(u64::from);
            let has_references = tag & 0x40 == 0;
            return (element_shift <= 3).then_some(Self::Array {
                header_bytes,
                element_shift,
                has_references,
            });
        }
        let tables =
            vm.int(class, "Klass::_vtable_len")? + vm.int(class, "InstanceKlass::_itable_len")?;
        let runs = vm.field(class, "InstanceKlass")?.checked_add(tables * WORD)?;
        let supers: Vec<(u64, String)> =
            vm.supers(class).filter_map(|it| Some((it, vm.class_name(it)?))).collect();
        let is_collection = |name: &str| {
            let kinds = ["Map", "List", "Vector", "Hashtable", "Queue"];
            name.starts_with("java.util.") && kinds.iter().any(|kind| name.ends_with(kind))
        };
        let fields =
            supers.iter().filter(|it| is_collection(&it.1)).filter_map(|it| vm.fields(it.0));
        let mut fields = fields.flatten().filter(|field| !field.is_static);
        Some(Self::Instance(Instance {
            bytes: layout as u64 / WORD * WORD,
            references: vm
                .values(runs, vm.int(class, "InstanceKlass::_nonstatic_oop_map_size")?)?,
            length: fields.find(|it| LENGTH_FIELDS.contains(&it.name.as_str())).map(|it| it.offset),
            is_soft_reference: supers.iter().any(|it| it.1 == "java.lang.ref.SoftReference"),
        }))
    }
}
