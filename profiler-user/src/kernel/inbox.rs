//! Where records wait for the daemon's loop, so that a slow step of that loop loses none.

use std::sync::{Mutex, MutexGuard};

use tokio::sync::Notify;

use crate::model::record::{Happening, Record, Sample};

const MAX_STACK_BYTES: usize = 16 << 20;
const MAX_RECORDS: usize = 200_000;

#[derive(Default)]
pub struct Inbox {
    queue: Mutex<Queue>,
    arrived: Notify,
}

#[derive(Default)]
struct Queue {
    records: Vec<Record>,
    /// Of stacks, payloads and traced calls.
    bytes: usize,
}

impl Inbox {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no thread panics with the queue")
    }

    pub fn push(&self, record: Record) {
        let mut queue = self.queue();
        queue.bytes += match &record.what {
            Happening::Sampled(Sample { stack: Some(stack), .. }) => stack.bytes.len(),
            Happening::Moving(_, payload) => payload.head.len(),
            Happening::Traced(call) => size_of_val(&**call) + call.subject.bytes(),
            _ => 0,
        };
        queue.records.push(record);
        self.arrived.notify_one();
    }

    pub fn has_room_for_record(&self) -> bool {
        let queue = self.queue();
        queue.records.len() < MAX_RECORDS && queue.bytes < 2 * MAX_STACK_BYTES
    }

    pub fn has_room_for_stack(&self) -> bool {
        self.queue().bytes < MAX_STACK_BYTES
    }

    /// Traced calls leave half of the room to the stacks that verdicts need.
    pub fn has_room_for_traced_stack(&self) -> bool {
        self.queue().bytes < MAX_STACK_BYTES / 2
    }

    pub fn take(&self) -> Vec<Record> {
        std::mem::take(&mut *self.queue()).records
    }

    /// Ends a wait for `arrival`, for news that is not a record.
    pub fn wake(&self) {
        self.arrived.notify_one();
    }

    pub async fn arrival(&self) {
        self.arrived.notified().await;
    }
}
