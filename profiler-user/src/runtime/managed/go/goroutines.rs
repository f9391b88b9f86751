//! The runtime's list of all goroutines, and the stacks of those that wait.

use std::ops::Range;

use super::Go;
use crate::host::resident::{Resident, WORD};
use crate::model::ids::Address;
use crate::runtime::managed::{Goroutine, Goroutines};

const MAX_GOROUTINES: u64 = 2_000_000;
const MAX_FRAMES: usize = 64;
/// The collector adds this to the status of one whose stack it is reading.
const BEING_SCANNED: u64 = 0x1000;
const WAITING: u64 = 4;
/// One that has ended stays in the list, to be used again.
const DEAD: u64 = 6;

impl Go {
    /// With those that have ended, in order of address.
    pub(super) fn records(&self, memory: &mut Resident) -> Vec<u64> {
        let all = memory.pointer(self.globals.goroutines, 0);
        let count = memory.size(self.globals.goroutines, WORD as u32).min(MAX_GOROUTINES);
        let mut records: Vec<u64> =
            (0..count).map(|it| memory.pointer(all + it * WORD, 0)).collect();
        records.sort_unstable();
        records
    }

    fn status(&self, memory: &mut Resident, record: u64) -> u64 {
        memory.half(record, self.layout.g_status) & !BEING_SCANNED
    }

    pub(super) fn stack(&self, memory: &mut Resident, record: u64) -> Range<u64> {
        memory.pointer(record, 0)..memory.pointer(record, WORD as u32)
    }
}

impl Goroutines for Go {
    fn list(&self, memory: &mut Resident) -> Vec<Goroutine> {
        let records = self.records(memory).into_iter();
        let read = |record| {
            let stack = self.stack(memory, record);
            (self.status(memory, record) != DEAD && !stack.is_empty()).then(|| Goroutine {
                id: memory.word(record, self.layout.g_id),
                record: Address(record),
                started_at: Address(memory.pointer(record, self.layout.g_started_at)),
                stack_bytes: stack.end - stack.start,
            })
        };
        records.filter_map(read).collect()
    }

    fn waiting_stack(&self, memory: &mut Resident, goroutine: &Goroutine) -> Option<Vec<Address>> {
        let (record, layout) = (goroutine.record.0, &self.layout);
        let (stack, mut frame) = (self.stack(memory, record), memory.pointer(record, layout.g_bp));
        let mut frames = vec![Address(memory.pointer(record, layout.g_pc))];
        while stack.contains(&frame) && frames.len() < MAX_FRAMES {
            frames.push(Address(memory.pointer(frame, WORD as u32)));
            frame = memory.pointer(frame, 0);
        }
        // One that has moved on meanwhile leaves a chain that does not end at the top.
        let is_whole = frame == 0 || frames.len() == MAX_FRAMES;
        let is_same = memory.word(record, layout.g_id) == goroutine.id;
        (is_whole && is_same && self.status(memory, record) == WAITING).then_some(frames)
    }
}
