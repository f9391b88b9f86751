//! Reads what memtide needs from an ELF file that it cannot trust.
//!
//! The file is read, never mapped: a target that truncates a mapped file would kill the reader.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};
use object::{LittleEndian, ReadCache, ReadCacheOps, ReadRef};

use crate::model::ids::{FileOffset, LinkAddress};
use crate::runtime::managed::go;

/// The most that is read from one file for one purpose, whatever sizes the file claims.
const MAX_READ_BYTES: u64 = 256 << 20;
const MAX_SEGMENTS: usize = 64;
const MAX_NOTE_BYTES: usize = 64;
const MAX_LINK_BYTES: usize = 4096;
pub const LE: LittleEndian = LittleEndian;

pub type Header = FileHeader64<LittleEndian>;

/// A part of the file and where the linker put it.
#[derive(Clone, Debug)]
pub struct Span {
    pub offsets: Range<u64>,
    pub address: u64,
}

#[derive(Debug, Default)]
pub struct Layout {
    segments: Vec<Span>,
    /// The addresses of all its segments, and of those that can be written.
    pub extent: Range<u64>,
    pub data: Range<u64>,
    /// From the offsets of its code to their addresses. It wraps.
    pub code_shift: Option<u64>,
    /// Where its first segment of code begins in the file.
    pub code_offset: Option<u64>,
    pub build_id: Option<Vec<u8>>,
    /// The debug file's name and checksum.
    pub debug_link: Option<(Vec<u8>, u32)>,
    /// The path and build id of the file that `dwz` moved shared debug data to.
    pub alt_link: Option<(Vec<u8>, Vec<u8>)>,
    pub interpreter: Option<Vec<u8>>,
    pub eh_frame: Option<Span>,
    pub has_dwarf: bool,
    pub go: Option<go::Sections>,
}

impl Layout {
    /// `None` if it is not a well-formed ELF file for x86-64.
    pub fn read(file: &File) -> Option<Self> {
        let cache = ReadCache::new(Positioned { file, position: 0 });
        let data = Capped { cache: &cache, left: &Cell::new(MAX_READ_BYTES / 16) };
        let header =
            Header::parse(data).ok().filter(|header| header.e_machine(LE) == elf::EM_X86_64)?;
        let mut layout = Self::default();
        for segment in header.program_headers(LE, data).ok()?.iter().take(MAX_SEGMENTS) {
            match segment.p_type(LE) {
                elf::PT_LOAD => {
                    let start = segment.p_vaddr(LE);
                    let end = start.saturating_add(segment.p_memsz(LE));
                    let widened = |range: &Range<u64>| {
                        if range.is_empty() { start..end } else { range.start..end }
                    };
                    layout.extent = widened(&layout.extent);
                    if segment.p_flags(LE).contains(elf::PF_W) {
                        layout.data = widened(&layout.data);
                    }
                    if segment.p_flags(LE).contains(elf::PF_X) {
                        layout.code_shift.get_or_insert(start.wrapping_sub(segment.p_offset(LE)));
                        layout.code_offset.get_or_insert(segment.p_offset(LE));
                    }
                    layout.segments.extend(span(segment.file_range(LE), start))
                }
                elf::PT_INTERP => {
                    layout.interpreter =
                        segment.interpreter(LE, data).ok().flatten().map(<[u8]>::to_vec)
                }
                _ => {}
            }
            let notes =
                segment.notes(LE, data).ok().flatten().into_iter().flatten().map_while(Result::ok);
            for note in notes.filter(|note| note.desc().len() <= MAX_NOTE_BYTES) {
                if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
                    layout.build_id = Some(note.desc().to_vec());
                }
            }
        }
        if let Ok(sections) = header.sections(LE, data) {
            layout.read_sections(&sections, data);
        }
        Some(layout)
    }

    fn read_sections<'a>(
        &mut self,
        sections: &SectionTable<'a, Header, Capped<'a>>,
        data: Capped<'a>,
    ) {
        let section =
            |name: &str| sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section);
        let link = |name| {
            let bytes =
                section(name)?.data(LE, data).ok().filter(|bytes| bytes.len() <= MAX_LINK_BYTES)?;
            let end = bytes.iter().position(|&byte| byte == 0)?;
            Some((bytes[..end].to_vec(), &bytes[end + 1..]))
        };
        self.debug_link = link(".gnu_debuglink")
            .and_then(|(name, rest)| Some((name, u32::from_le_bytes(*rest.last_chunk()?))));
        self.alt_link = link(".gnu_debugaltlink").map(|(path, id)| (path, id.to_vec()));
        self.eh_frame =
            section(".eh_frame").and_then(|it| span(it.file_range(LE)?, it.sh_addr(LE)));
        self.has_dwarf = section(".debug_info").is_some();
        let addresses = |name| {
            let (start, bytes) = section(name).map(|it| (it.sh_addr(LE), it.sh_size(LE)))?;
            Some(start..start.checked_add(bytes)?)
        };
        self.go =
            section(".gopclntab").or_else(|| section(".go.buildinfo")).map(|_| go::Sections {
                build_info: addresses(".go.buildinfo").unwrap_or_default(),
                module: addresses(".go.module")
                    .or_else(|| addresses(".noptrdata"))
                    .unwrap_or_default(),
            });
    }

    pub fn is_go(&self) -> bool {
        self.go.is_some()
    }

    /// Up to `length` bytes from an address, and where they are in the file.
    pub fn read_at(
        &self,
        file: &File,
        address: LinkAddress,
        length: u64,
    ) -> Option<(FileOffset, Vec<u8>)> {
        const MAX_BYTES: u64 = 1 << 16;
        let mut offsets = self.offsets_from(address)?;
        offsets.end = offsets.end.min(offsets.start.saturating_add(length.min(MAX_BYTES)));
        Some((FileOffset(offsets.start), read_range(file, &offsets)?))
    }

    pub fn is_readable(&self) -> bool {
        !self.segments.is_empty()
    }

    pub fn link_address(&self, offset: FileOffset) -> Option<LinkAddress> {
        let segment = self.segments.iter().find(|segment| segment.offsets.contains(&offset.0))?;
        segment.address.checked_add(offset.0 - segment.offsets.start).map(LinkAddress)
    }

    /// From an address to the end of its segment.
    pub fn offsets_from(&self, address: LinkAddress) -> Option<Range<u64>> {
        self.segments.iter().find_map(|segment| {
            let start =
                segment.offsets.start.checked_add(address.0.checked_sub(segment.address)?)?;
            segment.offsets.contains(&start).then_some(start..segment.offsets.end)
        })
    }
}

fn span((offset, size): (u64, u64), address: u64) -> Option<Span> {
    address.checked_add(size)?;
    Some(Span { offsets: offset..offset.checked_add(size)?, address })
}

pub fn read_range(file: &File, offsets: &Range<u64>) -> Option<Vec<u8>> {
    let length = Some(offsets.end - offsets.start).filter(|&length| length <= MAX_READ_BYTES)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offsets.start).ok().map(|()| bytes)
}

/// Lets `read` at the sections of a file, until it has read as much as it may.
pub fn with_sections<T>(
    file: &File,
    read: impl for<'a> FnOnce(SectionTable<'a, Header, Capped<'a>>, Capped<'a>) -> Option<T>,
) -> Option<T> {
    let cache = ReadCache::new(Positioned { file, position: 0 });
    let data = Capped { cache: &cache, left: &Cell::new(MAX_READ_BYTES) };
    read(Header::parse(data).ok()?.sections(LE, data).ok()?, data)
}

/// Reads at a position of its own, since other threads use the same open file.
struct Positioned<'a> {
    file: &'a File,
    position: u64,
}

impl ReadCacheOps for Positioned<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        self.file.metadata().map(|metadata| metadata.len()).map_err(drop)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, ()> {
        let count = self.file.read_at(into, self.position).map_err(drop)?;
        self.position += count as u64;
        Ok(count)
    }

    fn read_exact(&mut self, into: &mut [u8]) -> Result<(), ()> {
        self.file.read_exact_at(into, self.position).map_err(drop)?;
        self.position += into.len() as u64;
        Ok(())
    }
}

/// Refuses reads once a budget is used up.
#[derive(Clone, Copy)]
pub struct Capped<'a> {
    cache: &'a ReadCache<Positioned<'a>>,
    left: &'a Cell<u64>,
}

impl Capped<'_> {
    fn spend(self, bytes: u64) -> Result<(), ()> {
        self.left.get().checked_sub(bytes).map(|left| self.left.set(left)).ok_or(())
    }
}

impl<'a> ReadRef<'a> for Capped<'a> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        const CHARGE_PER_NAME: u64 = 1024;
        self.spend(CHARGE_PER_NAME)?;
        self.cache.read_bytes_at_until(range, delimiter)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::stack::cfi::UnwindTable;
    use crate::stack::symbols;

    #[test]
    fn a_damaged_file_is_read_or_refused_but_never_a_panic() {
        let pristine = std::fs::read("/bin/true").unwrap();
        let layout = Layout::read(&File::open("/bin/true").unwrap()).unwrap();
        let eh_frame = layout.eh_frame.unwrap().offsets;
        let regions = [
            0..1024,
            eh_frame.start as usize..eh_frame.end as usize,
            pristine.len() - 2048..pristine.len(),
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let mut still_read = 0;
        for _ in 0..300 {
            let mut bytes = pristine.clone();
            for _ in 0..12 {
                let region = regions[random.usize(..3)].clone();
                bytes[random.usize(region)] = random.u8(..);
            }
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            let _ = (
                symbols::of_interest(&file),
                symbols::variables(&file),
                symbols::own_imports(&file),
            );
            if let Some(table) =
                Layout::read(&file).and_then(|layout| UnwindTable::read(&file, &layout))
            {
                (0..0x8000).step_by(97).for_each(|address| _ = table.rule(LinkAddress(address)));
                still_read += 1;
            }
        }
        assert!(still_read > 100, "only {still_read} damaged files reached the unwind table");
    }
}
