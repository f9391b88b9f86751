//! Ruby's pages of equal slots, and the order in which it fills them.
//!
//! The collector's records have no header of their own, so their fields are found by what they
//! point to.

use crate::host::resident::{Resident, WORD};

const SMALLEST_SLOT_BYTES: u64 = 40;
/// A page's record has its slots and its links within this many words.
const RECORD_WORDS: u64 = 10;
/// The heap's record has its lists of pages within this many.
const HEAP_WORDS: u64 = 256;
const MAX_PAGES_AHEAD: u64 = 256;

#[derive(Clone, Copy)]
pub struct Page {
    first: u64,
    pub slot_bytes: u64,
    count: u64,
}

fn fields(record: u64) -> impl Iterator<Item = u64> {
    (1..RECORD_WORDS).map(move |index| record + index * WORD)
}

impl Page {
    /// A page begins with a pointer to its record, which has the size and number of its slots and
    /// points back to the first.
    pub fn read(memory: &mut Resident, start: u64, page_bytes: u64) -> Option<Self> {
        let record = memory.pointer(start, 0);
        memory.region(record)?;
        let sizes = memory.word(record, 0);
        let (slot_bytes, count) = (sizes & 0xffff, sizes >> 16 & 0xffff);
        let mut pointers = fields(record).map(|field| memory.pointer(field, 0));
        let first = pointers.find(|it| (start + 1..=start + WORD + slot_bytes).contains(it))?;
        let spare = (start + page_bytes).checked_sub(first + count * slot_bytes)?;
        let is_page = slot_bytes >= SMALLEST_SLOT_BYTES && spare < 2 * slot_bytes;
        is_page.then_some(Self { first, slot_bytes, count })
    }

    fn of_record(memory: &mut Resident, record: u64, page_bytes: u64) -> Option<Self> {
        memory.region(record)?;
        let start = fields(record).find_map(|field| {
            let start = memory.pointer(field, 0) & !(page_bytes - 1);
            (memory.region(start).is_some() && memory.word(start, 0) == record).then_some(start)
        })?;
        Self::read(memory, start, page_bytes)
    }

    pub fn has_slot(self, address: u64) -> bool {
        let offset = address.wrapping_sub(self.first);
        offset < self.count * self.slot_bytes
            && (offset as u32).is_multiple_of(self.slot_bytes as u32)
    }

    pub fn slots(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |index| self.first + index * self.slot_bytes)
    }
}

/// The ring of all pages with slots of one size.
#[derive(Clone, Copy)]
pub struct Ring {
    /// In the heap's record, between the first free page and the next page to be swept.
    head: u64,
    /// Of the ring's links in a page's record.
    link_offset: u64,
    page_bytes: u64,
}

impl Ring {
    pub fn find(
        memory: &mut Resident,
        heap: u64,
        page_bytes: u64,
        slot_bytes: u64,
    ) -> Option<Self> {
        (1..HEAP_WORDS).map(|index| heap + index * WORD).find_map(|head| {
            let link = memory.pointer(head, 0);
            memory.region(link).filter(|_| link != head)?;
            (memory.pointer(link + WORD, 0) == head).then_some(())?;
            let link_offset = fields(0).find(|offset| {
                let page = Page::of_record(memory, link.wrapping_sub(*offset), page_bytes);
                page.is_some_and(|page| page.slot_bytes == slot_bytes)
            })?;
            Some(Self { head, link_offset, page_bytes })
        })
    }

    /// The page that is filled about `skip` slots from now. Free pages come first, and then those
    /// that are yet to be swept. With fewer before the next collection, it wraps round.
    pub fn coming(self, memory: &mut Resident, slot_bytes: u64, skip: u64) -> Option<Page> {
        let ahead = (skip * slot_bytes / self.page_bytes).min(MAX_PAGES_AHEAD) as usize;
        let (mut records, mut record) = (Vec::new(), memory.pointer(self.head - WORD, 0));
        while record != 0 && records.len() <= ahead {
            records.push(record);
            record = self.next_free(memory, record).unwrap_or(0);
        }
        let mut link = memory.pointer(self.head + 2 * WORD, 0) + self.link_offset;
        while link > self.link_offset && link != self.head && records.len() <= ahead {
            records.push(link - self.link_offset);
            link = memory.pointer(link, 0);
        }
        let record = *records.get(ahead.checked_rem(records.len())?)?;
        Page::of_record(memory, record, self.page_bytes).filter(|it| it.slot_bytes == slot_bytes)
    }

    /// The only field before the links that points to another page's record.
    fn next_free(self, memory: &mut Resident, record: u64) -> Option<u64> {
        let sizes = memory.half(record, 0) & 0xffff;
        fields(record).take_while(|&field| field < record + self.link_offset).find_map(|field| {
            let other = memory.pointer(field, 0);
            let link = memory.region(other).map(|_| other + self.link_offset)?;
            let next =
                (memory.half(other, 0) & 0xffff == sizes).then(|| memory.pointer(link, 0))?;
            (memory.pointer(next + WORD, 0) == link).then_some(other)
        })
    }
}
