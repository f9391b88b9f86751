//! What an ELF file says of its symbols. It is read as warily as its layout is.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;

use object::read::elf::{Rela, SectionHeader, Sym};
use object::{LittleEndian, elf};

use super::elf::{Header, LE, with_sections};
use crate::model::ids::LinkAddress;
use crate::runtime::managed::{jvm, v8};
use crate::runtime::{self, Symbol, Symbols, interpreter, objects, unread};

const LONGEST_VARIABLE_NAME: usize = 4096;

/// Shows each of a file's tables of symbols, with the text of their names.
fn read_tables(
    file: &File,
    mut show: impl FnMut(&[elf::Sym64<LittleEndian>], &[u8]),
) -> Option<()> {
    with_sections(file, |sections, data| {
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            if let Some(table) = sections.iter().find(|section| section.sh_type(LE) == kind) {
                show(
                    table.data_as_array(LE, data).ok()?,
                    sections.section(table.link(LE)).ok()?.data(LE, data).ok()?,
                );
            }
        }
        Some(())
    })
}

/// A table with no NUL in it must not be searched whole.
fn name_at(names: &[u8], offset: u32, limit: usize) -> Option<&str> {
    let rest = names.get(offset as usize..)?;
    CStr::from_bytes_until_nul(&rest[..rest.len().min(limit)]).ok()?.to_str().ok()
}

/// The symbols of allocators and interpreters that a file defines.
pub fn of_interest(file: &File) -> Option<Symbols> {
    const LONGEST_NAME: usize = 64;
    let mut found = Symbols::new();
    read_tables(file, |symbols, names| {
        for symbol in symbols.iter().filter(|it| {
            matches!(it.st_type(), elf::STT_FUNC | elf::STT_OBJECT) && !it.is_undefined(LE)
        }) {
            let is_wanted = |name: &&str| {
                interpreter::is_of_interest(name)
                    || objects::is_of_interest(name)
                    || unread::is_of_interest(name)
                    || name.starts_with(jvm::SYMBOL_PREFIX)
                    || v8::SYMBOLS.contains(name)
                    || (symbol.st_type() == elf::STT_FUNC
                        && (runtime::is_of_interest(name) || runtime::is_circumstantial(name)))
            };
            if let Some(name) = name_at(names, symbol.st_name(LE), LONGEST_NAME).filter(is_wanted) {
                let (address, size) = (LinkAddress(symbol.st_value(LE)), symbol.st_size(LE));
                found.insert(name.to_owned(), Symbol { address, size });
            }
        }
    })?;
    Some(found)
}

/// The USDT marks of a name: each one's address, that of its semaphore, and its arguments.
pub fn marks(file: &File, name: &str) -> Option<Vec<(LinkAddress, LinkAddress, String)>> {
    const MAX_MARKS: usize = 32;
    with_sections(file, |sections, data| {
        let notes = sections.section_by_name(LE, b".note.stapsdt")?.1.notes(LE, data).ok()??;
        let mark = |note: object::read::elf::Note<'_, Header>| {
            let (addresses, texts) = note.desc().split_first_chunk::<24>()?;
            let [address, _, semaphore] =
                bytemuck::pod_read_unaligned::<[u64; 3]>(addresses).map(LinkAddress);
            let [_provider, found, arguments, ..] =
                str::from_utf8(texts).ok()?.split('\0').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            (found == name).then(|| (address, semaphore, arguments.to_owned()))
        };
        Some(notes.map_while(Result::ok).filter_map(mark).take(MAX_MARKS).collect())
    })
}

pub struct VariableTable {
    /// Address, size, and where its name is, in rising order.
    variables: Vec<(u64, u64, u32)>,
    names: Vec<u8>,
}

impl VariableTable {
    pub fn at(&self, address: LinkAddress) -> Option<&str> {
        let after = self.variables.partition_point(|&(start, ..)| start <= address.0);
        let &(.., name) =
            self.variables[..after].last().filter(|(start, size, _)| address.0 - start < *size)?;
        name_at(&self.names, name, LONGEST_VARIABLE_NAME)
    }
}

pub fn variables(file: &File) -> Option<Vec<VariableTable>> {
    let mut tables = Vec::new();
    read_tables(file, |symbols, names| {
        let defined =
            symbols.iter().filter(|it| it.st_type() == elf::STT_OBJECT && !it.is_undefined(LE));
        let mut variables: Vec<_> =
            defined.map(|it| (it.st_value(LE), it.st_size(LE), it.st_name(LE))).collect();
        variables.sort_unstable();
        tables.push(VariableTable { variables, names: names.to_vec() });
    })?;
    Some(tables)
}

/// By the slot that a call goes through, the functions that a library imports from itself.
pub fn own_imports(file: &File) -> Option<HashMap<LinkAddress, LinkAddress>> {
    with_sections(file, |sections, data| {
        let (relocations, link) =
            sections.section_by_name(LE, b".rela.plt")?.1.rela(LE, data).ok()??;
        let symbols: &[elf::Sym64<LittleEndian>] =
            sections.section(link).ok()?.data_as_array(LE, data).ok()?;
        let import = |relocation: &elf::Rela64<LittleEndian>| {
            let symbol = symbols
                .get(relocation.r_sym(LE, false) as usize)
                .filter(|it| !it.is_undefined(LE))?;
            Some((LinkAddress(relocation.r_offset(LE)), LinkAddress(symbol.st_value(LE))))
        };
        Some(relocations.iter().filter_map(import).collect())
    })
}
