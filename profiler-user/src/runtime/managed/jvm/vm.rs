//! HotSpot describes its own structures for debuggers. All is read by those names, and not by version.

use std::collections::HashMap;

use bytemuck::Pod;

use crate::runtime::interpreter::Memory;

/// The start of the names of the symbols that lead to its tables.
pub const SYMBOL_PREFIX: &str = "gHotSpotVM";
const MAX_ENTRIES: u64 = 10_000;
const FLAGS: [&str; 8] = [
    "MaxHeapSize",
    "ObjectAlignmentInBytes",
    "UseCompactObjectHeaders",
    "UseCompressedClassPointers",
    "UseCompressedOops",
    "UseG1GC",
    "UseParallelGC",
    "UseSerialGC",
];

pub struct Vm {
    pub memory: Memory,
    /// A field's offset, a static's or a flag's address, a type's size, or a constant's value.
    figures: HashMap<String, u64>,
}

impl Vm {
    /// `symbol` gives an address.
    pub fn read(memory: Memory, symbol: &dyn Fn(&str) -> Option<u64>) -> Option<Self> {
        let exported = |name: &str| memory.word(symbol(&format!("{SYMBOL_PREFIX}{name}"))?, 0);
        let offset = |kind: &str, part: &str| {
            exported(&format!("{kind}Entry{part}Offset")).map(|it| it as u32)
        };
        let name_at = |entry, offset| memory.c_string(memory.pointer(entry, offset)?);
        // A table ends with an entry that has no name.
        let entries = |kind: &str, name: &str| {
            let (first, name) = (exported(&format!("{kind}s"))?, offset(kind, name)?);
            let stride = exported(&format!("{kind}EntryArrayStride"))?;
            let all =
                (0..MAX_ENTRIES).map(move |index| first.wrapping_add(index.wrapping_mul(stride)));
            Some(all.map_while(move |entry| Some((entry, name_at(entry, name)?))))
        };

        let mut figures = HashMap::new();
        let [field, is_static, within, address] =
            ["FieldName", "IsStatic", "Offset", "Address"].map(|it| offset("Struct", it));
        for (entry, owner) in entries("Struct", "TypeName")? {
            let place = if memory.get::<i32>(entry, is_static?)? == 0 { within } else { address };
            figures.insert(
                format!("{owner}::{}", name_at(entry, field?)?),
                memory.word(entry, place?)?,
            );
        }
        let (size, value) = (offset("Type", "Size")?, offset("IntConstant", "Value")?);
        for (entry, name) in entries("Type", "TypeName")? {
            figures.insert(name, memory.word(entry, size)?);
        }
        for (entry, name) in entries("IntConstant", "Name")? {
            figures.insert(name, memory.get::<i32>(entry, value)? as u64);
        }
        let value = offset("LongConstant", "Value")?;
        for (entry, name) in entries("LongConstant", "Name")? {
            figures.insert(name, memory.word(entry, value)?);
        }
        let mut vm = Self { memory, figures };
        vm.figures.extend(vm.flags()?);
        Some(vm)
    }

    fn flags(&self) -> Option<Vec<(String, u64)>> {
        let (first, bytes) = (self.pointer(0, "JVMFlag::flags")?, self.figure("JVMFlag")?);
        let flag = |index: u64| {
            let flag = first.checked_add(index.checked_mul(bytes)?)?;
            let name = self.memory.c_string(self.pointer(flag, "JVMFlag::_name")?)?;
            FLAGS.contains(&name.as_str()).then_some((name, self.pointer(flag, "JVMFlag::_addr")?))
        };
        Some(
            (0..self.get::<u64>(0, "JVMFlag::numFlags")?.min(MAX_ENTRIES))
                .filter_map(flag)
                .collect(),
        )
    }

    /// `names` are those that versions have had for one thing, with `|` between them.
    pub fn figure(&self, names: &str) -> Option<u64> {
        names.split('|').find_map(|name| self.figures.get(name)).copied()
    }

    /// The address of a field. That of a static or a flag is had with no `object`.
    pub fn field(&self, object: u64, names: &str) -> Option<u64> {
        object.checked_add(self.figure(names)?)
    }

    pub fn get<T: Pod>(&self, object: u64, names: &str) -> Option<T> {
        self.memory.get(self.field(object, names)?, 0)
    }

    pub fn pointer(&self, object: u64, names: &str) -> Option<u64> {
        self.get(object, names).filter(|&pointer| pointer != 0)
    }

    pub fn int(&self, object: u64, names: &str) -> Option<u64> {
        self.get::<i32>(object, names)?.try_into().ok()
    }

    pub fn short(&self, object: u64, names: &str) -> Option<u64> {
        self.get::<u16>(object, names).map(u64::from)
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.get::<u8>(0, flag).is_some_and(|value| value != 0)
    }

    pub fn major_version(&self) -> u64 {
        self.int(0, "Abstract_VM_Version::_vm_major_version").unwrap_or(0)
    }

    /// `count` values from an address. `None` if they would take more than any table does.
    pub fn values<T: Pod>(&self, address: u64, count: u64) -> Option<Vec<T>> {
        const MAX_BYTES: u64 = 1 << 24;
        let bytes = count.checked_mul(size_of::<T>() as u64).filter(|&bytes| bytes <= MAX_BYTES)?;
        let bytes = self.memory.bytes(address, 0, bytes as usize)?;
        Some(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// An `Array<T>`, which has its length first.
    pub fn array<T: Pod>(&self, array: u64) -> Option<Vec<T>> {
        let (length, start) =
            (self.memory.get::<u32>(array, 0)?, size_of::<T>().max(size_of::<u32>()));
        self.values(array.checked_add(start as u64)?, length.into())
    }

    pub fn symbol(&self, symbol: u64) -> Option<String> {
        let bytes = self
            .values(self.field(symbol, "Symbol::_body")?, self.short(symbol, "Symbol::_length")?)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn numbers<'a>(&self, bytes: &'a [u8]) -> Numbers<'a> {
        Numbers { bytes, least_byte: u8::from(self.major_version() >= 20) }
    }
}

/// HotSpot's numbers of one to five bytes.
#[derive(Clone, Copy)]
pub struct Numbers<'a> {
    pub bytes: &'a [u8],
    /// Later versions write no zero byte.
    least_byte: u8,
}

impl Numbers<'_> {
    pub fn signed(&mut self) -> Option<i64> {
        self.next().map(|it| (it >> 1) as i64 ^ -((it & 1) as i64))
    }
}

impl Iterator for Numbers<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        const LEAST_CONTINUING_BYTE: u8 = 192;
        let mut sum = 0;
        for shift in [0, 6, 12, 18, 24] {
            let byte = *self.bytes.split_off_first()?;
            sum += u64::from(byte.checked_sub(self.least_byte)?) << shift;
            if byte < LEAST_CONTINUING_BYTE {
                break;
            }
        }
        Some(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_both_encodings() {
        let read = |bytes, least_byte| Numbers { bytes, least_byte }.collect::<Vec<_>>();
        assert_eq!(read(&[0, 191, 192, 0, 255, 2], 0), [0, 191, 192, 383]);
        assert_eq!(read(&[1, 191, 192, 1, 255, 3, 0, 7], 1), [0, 190, 191, 382]);
    }
}
