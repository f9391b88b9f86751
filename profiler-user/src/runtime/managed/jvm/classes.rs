//! Classes, and their fields and methods. These lie outside the heap, and do not move.

use super::vm::Vm;
use crate::model::frame::ScriptLine;
use crate::model::ids::Address;

const MAX_CLASSES: usize = 500_000;
const MAX_SUPERS: usize = 64;
const WORD: u64 = 8;
const STATIC: u64 = 8;
/// A field's flags that each add a number to its record: a first value, a generic type, a group.
const FIELD_EXTRAS: u64 = 0b1_0101;
const HAS_LINES: u16 = 1;
const MAX_LINE_TABLE_BYTES: usize = 1 << 14;
/// The tags of a pool's entries for a class, resolved or not.
const CLASS_TAGS: [u8; 2] = [7, 100];
const NEW: u8 = 0xbb;
const DUP: u8 = 0x59;

pub struct Field {
    pub name: String,
    pub offset: u64,
    pub is_static: bool,
}

/// As a program writes it, from a form such as `[Ljava/util/Map$Entry;`.
fn readable(name: &str) -> String {
    let element = name.trim_start_matches('[');
    let primitives = ["Zboolean", "Bbyte", "Cchar", "Sshort", "Iint", "Jlong", "Ffloat", "Ddouble"];
    let plain = match element.len() < name.len() {
        true => (element.strip_prefix('L').and_then(|it| it.strip_suffix(';')))
            .or_else(|| primitives.iter().find_map(|it| it.strip_prefix(element))),
        false => None,
    };
    plain.unwrap_or(element).replace('/', ".") + &"[]".repeat(name.len() - element.len())
}

impl Vm {
    fn list(&self, first: Option<u64>, next: &'static str) -> impl Iterator<Item = u64> {
        std::iter::successors(first, move |&it| self.pointer(it, next)).take(MAX_CLASSES)
    }

    pub fn loaders(&self) -> impl Iterator<Item = u64> {
        self.list(self.pointer(0, "ClassLoaderDataGraph::_head"), "ClassLoaderData::_next")
    }

    /// All that are loaded, arrays too.
    pub fn classes(&self) -> Vec<u64> {
        let of = |loader| {
            self.list(self.pointer(loader, "ClassLoaderData::_klasses"), "Klass::_next_link")
        };
        self.loaders().flat_map(of).take(MAX_CLASSES).collect()
    }

    /// With the class itself first.
    pub fn supers(&self, class: u64) -> impl Iterator<Item = u64> {
        std::iter::successors(Some(class), |&it| self.pointer(it, "Klass::_super")).take(MAX_SUPERS)
    }

    pub fn class_name(&self, class: u64) -> Option<String> {
        Some(readable(&self.symbol(self.pointer(class, "Klass::_name")?)?))
    }

    /// The object that stands for a class, and has its static fields.
    pub fn mirror(&self, class: u64) -> Option<u64> {
        self.memory.pointer(self.pointer(class, "Klass::_java_mirror")?, 0)
    }

    fn pool_symbol(&self, pool: u64, index: u64) -> Option<String> {
        self.symbol(
            self.memory.pointer(self.field(pool, "ConstantPool")?.checked_add(index * WORD)?, 0)?,
        )
    }

    /// Those that it declares itself.
    pub fn fields(&self, class: u64) -> Option<Vec<Field>> {
        let pool = self.pointer(class, "InstanceKlass::_constants")?;
        let field = |name, offset, access: u64| {
            Some(Field {
                name: self.pool_symbol(pool, name)?,
                offset,
                is_static: access & STATIC != 0,
            })
        };
        if let Some(stream) = self.pointer(class, "InstanceKlass::_fieldinfo_stream") {
            let bytes = self.array(stream)?;
            let mut numbers = self.numbers(&bytes);
            let (count, _injected) = (numbers.next()?, numbers.next()?);
            let read = |_| {
                let [name, _type, offset, access, flags] = [(); 5].map(|()| numbers.next());
                (0..(flags? & FIELD_EXTRAS).count_ones()).for_each(|_| _ = numbers.next());
                field(name?, offset?, access?)
            };
            return (0..count).map(read).collect();
        }
        let records: Vec<u16> = self.array(self.pointer(class, "InstanceKlass::_fields")?)?;
        let read = |record: &[u16; 6]| {
            let [access, name, _type, _value, low, high] = record.map(u64::from);
            field(name, (high << 16 | low) >> self.figure("FIELDINFO_TAG_SIZE")?, access)
        };
        records
            .as_chunks()
            .0
            .iter()
            .take(self.short(class, "InstanceKlass::_java_fields_count")? as usize)
            .map(read)
            .collect()
    }

    /// The part of a method that never changes, its bytecodes among it.
    pub fn body(&self, method: u64) -> Option<u64> {
        self.pointer(method, "Method::_constMethod")
    }

    /// Where its bytecodes begin, and how many bytes they take.
    pub fn bytecodes(&self, body: u64) -> Option<(u64, u64)> {
        Some((self.field(body, "ConstMethod")?, self.short(body, "ConstMethod::_code_size")?))
    }

    /// A method's class, and its own name.
    pub fn method_name(&self, method: u64) -> Option<(u64, String)> {
        let body = self.body(method)?;
        let pool = self.pointer(body, "ConstMethod::_constants")?;
        let name = self.pool_symbol(pool, self.short(body, "ConstMethod::_name_index")?)?;
        Some((self.pointer(pool, "ConstantPool::_pool_holder")?, name))
    }

    /// `index` is that of a bytecode. A class that was made at run time has no file.
    pub fn line(&self, method: u64, index: Option<u64>) -> Option<ScriptLine> {
        let (class, name) = self.method_name(method)?;
        let (class_name, pool) =
            (self.class_name(class)?, self.pointer(class, "InstanceKlass::_constants")?);
        let file = self.short(pool, "ConstantPool::_source_file_name_index");
        let file = file.or_else(|| self.short(class, "InstanceKlass::_source_file_name_index"))?;
        let folder = class_name.rfind('.').map_or("", |dot| &class_name[..=dot]).replace('.', "/");
        let file = (file != 0).then(|| self.pool_symbol(pool, file)).flatten();
        Some(ScriptLine {
            function: format!("{class_name}.{name}"),
            file: folder + file.as_deref().unwrap_or("Unknown Source"),
            line: index.and_then(|index| self.line_number(self.body(method)?, index)),
        })
    }

    /// The table follows the bytecodes. Most of its steps fit in one byte.
    fn line_number(&self, body: u64, index: u64) -> Option<u32> {
        self.get::<u16>(body, "ConstMethod::_flags._flags|ConstMethod::_flags")
            .filter(|it| it & HAS_LINES != 0)?;
        let (start, bytes) = self.bytecodes(body).filter(|&(_, bytes)| index < bytes)?;
        let table = self.memory.0.read_up_to(Address(start + bytes), MAX_LINE_TABLE_BYTES).ok()?;
        let (mut numbers, mut entry, mut best) = (self.numbers(&table), (0, 0), None::<(i64, i64)>);
        loop {
            let step = match *numbers.bytes.split_off_first()? {
                0 => return u32::try_from(best?.1).ok(),
                0xff => (numbers.signed()?, numbers.signed()?),
                short => (i64::from(short >> 3), i64::from(short & 7)),
            };
            entry = (entry.0 + step.0, entry.1 + step.1);
            if entry.0 <= index as i64 && best.is_none_or(|best| entry.0 > best.0) {
                best = Some(entry);
            }
        }
    }

    /// The lines of a class with a `new` of the class whose name is the symbol `made`.
    pub fn constructions(&self, class: u64, made: u64) -> Option<Vec<ScriptLine>> {
        let pool = self.pointer(class, "InstanceKlass::_constants")?;
        let slots: Vec<u64> = self
            .values(self.field(pool, "ConstantPool")?, self.int(pool, "ConstantPool::_length")?)?;
        let name = slots.iter().position(|&slot| slot == made)?;
        let tags: Vec<u8> = self.array(self.pointer(pool, "ConstantPool::_tags")?)?;
        let is_its_entry = |(slot, tag): (&u64, &u8)| {
            CLASS_TAGS.contains(tag) && (*slot as u32 >> 16) as usize == name
        };
        let [high, low] =
            u16::try_from(slots.iter().zip(&tags).position(is_its_entry)?).ok()?.to_be_bytes();
        let mut lines = Vec::new();
        for method in self.array::<u64>(self.pointer(class, "InstanceKlass::_methods")?)? {
            let (start, bytes) = self.bytecodes(self.body(method)?)?;
            // Four bytes are too many to match by chance, so the rest need not be decoded.
            let code: Vec<u8> = self.values(start, bytes)?;
            let places =
                (0..).zip(code.array_windows()).filter(|&(_, &it)| it == [NEW, high, low, DUP]);
            lines.extend(places.filter_map(|(index, _)| self.line(method, Some(index))));
        }
        Some(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_a_program_writes_them() {
        let names = ["shop/Order", "[[I", "[Ljava/util/Map$Entry;", "B", "Lamp"].map(readable);
        assert_eq!(names, ["shop.Order", "int[][]", "java.util.Map$Entry[]", "B", "Lamp"]);
    }
}
