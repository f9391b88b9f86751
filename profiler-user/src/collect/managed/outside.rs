//! Measures a process's memory outside its managed heap, where its native code may leak.

use std::ops::Range;
use std::sync::Arc;

use crate::host::memory::{self, Contents, PageMap};
use crate::model::ids::Pid;
use crate::model::reading::Sizes;
use crate::runtime::interpreter::Memory;
use crate::runtime::managed::Heap;

/// The entries of the page map for 32 GiB. A process with more is judged by its resident size.
const MAX_ENTRIES: u64 = 1 << 23;

pub struct Outside {
    heap: Arc<dyn Heap>,
    sizes: Sizes,
    bytes: Option<u64>,
}

impl Outside {
    pub fn new(heap: Arc<dyn Heap>, sizes: Sizes) -> Self {
        Self { heap, sizes, bytes: None }
    }

    /// Walks the process's page tables, which can wait for its locks.
    pub fn measure(&mut self, thread: Pid) {
        self.bytes = self.count(thread);
    }

    fn count(&self, thread: Pid) -> Option<u64> {
        let (regions, pages) = (memory::regions(thread).ok()?, PageMap::open(thread).ok()?);
        let mut extents = self.heap.extents(&Memory(Contents::open(thread).ok()?), &regions);
        extents.sort_by_key(|extent| extent.start);
        let own = regions.iter().filter(|it| it.is_writable && !it.is_shared);
        let parts: Vec<_> = own.flat_map(|it| without(it.range.clone(), &extents)).collect();
        if parts.iter().map(PageMap::entries_for).sum::<u64>() > MAX_ENTRIES {
            return None;
        }
        let is_shared_heap = regions.iter().any(|it| it.is_shared && extents.contains(&it.range));
        let shared = Some(if is_shared_heap { 0 } else { self.sizes.shmem });
        parts.iter().map(|part| pages.used_bytes(part, false).ok()).chain([shared]).sum()
    }

    pub fn result(self) -> Option<(Sizes, u64)> {
        Some((self.sizes, self.bytes?))
    }
}

/// `holes` are in rising order, and do not overlap.
fn without(range: Range<u64>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let first = holes.partition_point(|hole| hole.end <= range.start);
    let (mut parts, mut start) = (Vec::new(), range.start);
    for hole in holes[first..].iter().take_while(|hole| hole.start < range.end) {
        parts.push(start..hole.start);
        start = hole.end;
    }
    parts.push(start..range.end);
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_loses_just_the_parts_that_the_heap_has() {
        let holes = [0..12, 14..16, 19..40];
        assert_eq!(without(10..20, &holes), [12..14, 16..19]);
        assert!(without(20..30, &holes).is_empty());
        assert_eq!(without(38..50, &holes).pop(), Some(40..50));
    }
}
