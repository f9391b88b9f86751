//! Go's heap is arenas of pages. A run of pages is a span, whose objects all have one size.

use super::{Go, word_at};
use crate::host::resident::{Resident, WORD};
use crate::model::record::ManagedObject;
use crate::runtime::interpreter::Memory;
use crate::runtime::managed::Sampling;

pub const PAGE_BYTES: u64 = 8192;
const ARENA_BYTES: u64 = 64 << 20;
/// The table of arenas counts from the lowest address of the kernel's half.
const ARENAS_BELOW_ZERO: u64 = (1 << 47) / ARENA_BYTES;
const IN_USE: u8 = 1;
const SIZE_CLASSES: usize = 68;
/// A span's generation is twice the number of the collection that it was last swept for, and this
/// much more while a thread allocates from it.
const CACHED_GENERATIONS: u32 = 3;

#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub slots: u64,
    pub slot_bytes: u64,
    pub has_pointers: bool,
}

fn place_in_table(address: u64) -> u64 {
    (address / ARENA_BYTES + ARENAS_BELOW_ZERO) * WORD
}

fn swept_for(generation: u32) -> u32 {
    generation.saturating_sub(generation % 2 * CACHED_GENERATIONS) / 2
}

impl Go {
    pub(super) fn is_in_arena(&self, memory: &Memory, address: u64) -> Option<bool> {
        let table = memory.pointer(self.globals.arenas, 0)?;
        Some(memory.word(table.checked_add(place_in_table(address))?, 0)? != 0)
    }

    /// `None` unless the address is among objects.
    pub(super) fn span_of(&self, memory: &mut Resident, address: u64) -> Option<Span> {
        let table = memory.pointer(self.globals.arenas, 0);
        let arena =
            Some(memory.pointer(table + place_in_table(address), 0)).filter(|&it| it != 0)?;
        let page = address % ARENA_BYTES / PAGE_BYTES;
        let record = memory.pointer(arena + page * WORD, self.layout.arena_spans);
        let span = self.span(memory, record)?;
        (address.checked_sub(span.start)? < span.slots * span.slot_bytes).then_some(span)
    }

    fn span(&self, memory: &mut Resident, record: u64) -> Option<Span> {
        let (layout, slot_bytes) = (&self.layout, memory.size(record, self.layout.span_slot_bytes));
        let slots = u64::from(memory.half(record, layout.span_slots) as u16);
        let is_sound = memory.byte(record, layout.span_state) == IN_USE
            && (1..=memory.size(record, layout.span_pages) * PAGE_BYTES)
                .contains(&(slots * slot_bytes));
        is_sound.then(|| Span {
            start: memory.pointer(record, layout.span_start),
            slots,
            slot_bytes,
            has_pointers: memory.byte(record, layout.span_class) & 1 == 0,
        })
    }
}

impl Sampling for Go {
    fn cycle(&self, memory: &Memory) -> Option<u32> {
        memory.get(self.globals.stats, self.layout.collections)
    }

    fn birth(&self, object: &ManagedObject) -> (u32, usize) {
        (swept_for(object.generation), usize::from(object.class / 2))
    }

    fn allocated(&self, memory: &Memory) -> Option<Vec<u64>> {
        let stats = self.stats(memory)?;
        let mut classes =
            stats[self.layout.stats_small as usize / WORD as usize..][..SIZE_CLASSES].to_vec();
        classes[0] = word_at(&stats, self.layout.stats_large);
        Some(classes)
    }

    /// An allocation sets no bit. So once a span is swept, its bits are that collection's marks.
    fn is_kept(&self, memory: &mut Resident, object: &ManagedObject, cycle: u32) -> Option<bool> {
        let (record, layout) = (object.span.0, &self.layout);
        let slot =
            self.span(memory, record).filter(|it| it.slot_bytes == object.bytes).and_then(|span| {
                Some(object.address.0.checked_sub(span.start)? / span.slot_bytes)
                    .filter(|&it| it < span.slots)
            });
        let Some(slot) = slot else { return Some(false) };
        let is_swept = swept_for(memory.half(record, layout.span_generation) as u32) == cycle;
        let bits = memory.pointer(record, layout.span_bits);
        is_swept.then(|| memory.byte(bits + slot / 8, 0) >> (slot % 8) & 1 == 1)
    }
}
