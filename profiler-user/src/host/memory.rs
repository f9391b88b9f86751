//! A target's address space: what is mapped, what is resident, and what it holds.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::process;
use crate::model::ids::{Address, FileOffset, Pid};
use crate::model::reading::PAGE_BYTES;

const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;
/// Up to this much of a range is looked at. A larger range is judged from even slices.
pub const EXACT_RANGE_BYTES: u64 = 1 << 30;
const MAX_PAGES_READ: u64 = EXACT_RANGE_BYTES / PAGE_BYTES;
const SLICES: u64 = 256;

/// Executable pages of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeMapping {
    pub range: Range<u64>,
    pub offset: FileOffset,
    pub inode: u64,
    /// As the process sees it. It may since have been deleted or replaced.
    pub path: String,
}

impl CodeMapping {
    pub fn is_same_code(&self, other: &Self) -> bool {
        (&self.range, self.offset, self.inode) == (&other.range, other.offset, other.inode)
    }

    pub fn file_offset(&self, address: Address) -> Option<FileOffset> {
        let within = self.range.contains(&address.0).then(|| address.0 - self.range.start)?;
        Some(FileOffset(self.offset.0.checked_add(within)?))
    }

    pub fn address(&self, offset: FileOffset) -> Option<Address> {
        let address = self.range.start.checked_add(offset.0.checked_sub(self.offset.0)?)?;
        self.range.contains(&address).then_some(Address(address))
    }
}

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug)]
pub struct Region {
    pub range: Range<u64>,
    pub is_accessible: bool,
    pub is_writable: bool,
    pub is_shared: bool,
    pub is_code: bool,
    pub offset: FileOffset,
    pub inode: u64,
    pub path: String,
}

/// In rising order.
pub fn regions(thread: Pid) -> io::Result<Vec<Region>> {
    Ok(process::read(thread, "maps")?.lines().filter_map(region).collect())
}

/// In rising order.
pub fn code_mappings(thread: Pid) -> io::Result<Vec<CodeMapping>> {
    Ok(process::read(thread, "maps")?.lines().filter_map(code_mapping).collect())
}

fn code_mapping(line: &str) -> Option<CodeMapping> {
    let Region { range, offset, inode, path, .. } =
        region(line).filter(|it| it.is_code && it.inode != 0)?;
    Some(CodeMapping { range, offset, inode, path })
}

fn region(line: &str) -> Option<Region> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut columns = line.splitn(6, ' ');
    let ((start, end), permissions) = (columns.next()?.split_once('-')?, columns.next()?);
    Some(Region {
        range: hex(start)?..hex(end)?,
        is_accessible: !permissions.starts_with("---"),
        is_writable: permissions.contains('w'),
        is_shared: permissions.contains('s'),
        is_code: permissions.contains('x'),
        offset: FileOffset(hex(columns.next()?)?),
        inode: columns.nth(1)?.parse().ok()?,
        path: columns
            .next()
            .unwrap_or_default()
            .trim_start()
            .trim_end_matches(" (deleted)")
            .to_owned(),
    })
}

/// Reads a target's memory. Unlike `process_vm_readv`, this leaves shared pages shared.
pub struct Contents(File);

impl Contents {
    pub fn open(thread: Pid) -> io::Result<Self> {
        File::open(format!("/proc/{thread}/mem")).map(Self)
    }

    pub fn read(&self, address: Address, into: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(into, address.0)
    }

    /// Stops short at the end of a mapping.
    pub fn read_up_to(&self, address: Address, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self.0.read_at(&mut bytes, address.0)?;
        bytes.truncate(read);
        Ok(bytes)
    }
}

pub struct PageMap(File);

impl PageMap {
    pub fn open(thread: Pid) -> io::Result<Self> {
        File::open(format!("/proc/{thread}/pagemap")).map(Self)
    }

    /// How many entries `used_bytes` reads for a range.
    pub fn entries_for(range: &Range<u64>) -> u64 {
        ((range.end - range.start) / PAGE_BYTES).min(MAX_PAGES_READ)
    }

    /// The bytes of a range that are resident or swapped out. The kernel marks a file's pages and
    /// shared anonymous ones alike, so those count only in a range that is known to be `anonymous`.
    pub fn used_bytes(&self, range: &Range<u64>, anonymous: bool) -> io::Result<u64> {
        let unwanted = if anonymous { 0 } else { FILE_OR_SHARED };
        let first = range.start / PAGE_BYTES;
        let pages = range.end.div_ceil(PAGE_BYTES).saturating_sub(first);
        if pages <= MAX_PAGES_READ {
            return Ok(self.used_pages(first, pages, unwanted)? * PAGE_BYTES);
        }
        let slice = |index| {
            self.used_pages(first + index * (pages / SLICES), MAX_PAGES_READ / SLICES, unwanted)
        };
        let used = (0..SLICES).map(slice).sum::<io::Result<u64>>()?;
        Ok(used * pages / MAX_PAGES_READ * PAGE_BYTES)
    }

    /// Which of sixteen pages are resident. A file's and shared memory count only `with_shared`.
    pub fn resident_pages(&self, first: Address, with_shared: bool) -> u16 {
        let unwanted = if with_shared { 0 } else { FILE_OR_SHARED };
        let mut entries = [0u64; u16::BITS as usize];
        // Those that cannot be read stay zero.
        let _ = self.0.read_at(
            bytemuck::cast_slice_mut(&mut entries),
            first.0 / PAGE_BYTES * size_of::<u64>() as u64,
        );
        entries
            .iter()
            .rev()
            .fold(0, |bits, entry| bits << 1 | u16::from(entry & (PRESENT | unwanted) == PRESENT))
    }

    fn used_pages(&self, first: u64, pages: u64, unwanted: u64) -> io::Result<u64> {
        let mut entries = vec![0u64; pages as usize];
        self.0.read_exact_at(
            bytemuck::cast_slice_mut(&mut entries),
            first * size_of::<u64>() as u64,
        )?;
        Ok(entries
            .iter()
            .filter(|&entry| entry & PRESENT_OR_SWAPPED != 0 && entry & unwanted == 0)
            .count() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_pages_of_files_are_code() {
        let line = "7f00-9f00 r-xp 00026000 fe:00 17     /opt/my app/lib.so (deleted)";
        let expected = CodeMapping {
            range: 0x7f00..0x9f00,
            offset: FileOffset(0x26000),
            inode: 17,
            path: "/opt/my app/lib.so".into(),
        };
        assert_eq!(code_mapping(line), Some(expected));
        assert_eq!(code_mapping("7f00-9f00 r--p 00026000 fe:00 17     /lib.so"), None);
        assert_eq!(code_mapping("7f00-9f00 r-xp 00000000 00:00 0      [vdso]"), None);
    }

    #[test]
    fn pages_count_as_used_once_they_are_touched() {
        let mut mapping = memmap2::MmapMut::map_anon(64 * PAGE_BYTES as usize).unwrap();
        mapping[..5 * PAGE_BYTES as usize].fill(1);
        let start = mapping.as_ptr() as u64;
        let pages = PageMap::open(Pid(std::process::id())).unwrap();
        assert_eq!(
            pages.used_bytes(&(start..start + 64 * PAGE_BYTES), true).unwrap(),
            5 * PAGE_BYTES
        );
    }
}
