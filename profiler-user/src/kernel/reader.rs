//! Empties the ring buffer on a thread of its own.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread;

use anyhow::{Context, Result};
use profiler_common::{self as raw, BlockKey, record_kind};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{getpriority_process, setpriority_process};

use super::decode;
use super::inbox::Inbox;
use super::object::Object;
use super::ring::{Consumer, Ring};
use super::sys::Table;
use crate::model::ids::{Address, Image, Moment, ProcessId};
use crate::model::reading::Block;
use crate::model::trace::Tracing;

/// Samples do not wake the reader. Most sampled blocks are freed by then, and are never unwound.
const SAMPLE_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// A traced call's script lines can be read only while its process lives, which may not be long.
const TRACE_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const EACH_CALL_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// While no record is urgent. Each wake costs as much as reading several processes.
const IDLE_DELAY: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };
/// So that a target which keeps the ring full cannot keep the reader in one pass for ever.
const MAX_RECORDS_PER_PASS: usize = 100_000;

pub struct Reader {
    ring: Ring,
    blocks: Table<BlockKey, raw::Block>,
    inbox: Arc<Inbox>,
    expects_quiet_records: AtomicBool,
    lost_stacks: AtomicU64,
}

impl Reader {
    pub fn start(object: &Object, inbox: Arc<Inbox>, tracing: &Tracing) -> Result<Arc<Self>> {
        let delay = match tracing.is_on() {
            true if tracing.each_call => EACH_CALL_DELAY,
            true => TRACE_DELAY,
            false => SAMPLE_DELAY,
        };
        let (ring, blocks) = (object.ring()?, object.table("BLOCKS")?);
        let ready = ring.as_fd().try_clone_to_owned()?;
        let (expects_quiet_records, lost_stacks) = (true.into(), 0.into());
        let reader = Arc::new(Self { ring, blocks, inbox, expects_quiet_records, lost_stacks });
        let weak = Arc::downgrade(&reader);
        thread::Builder::new()
            .name("memtide-ring".into())
            .spawn(move || Self::serve(&weak, &ready, delay))?;
        Ok(reader)
    }

    fn serve(reader: &Weak<Self>, ready: &OwnedFd, delay: Timespec) {
        // The ring fills for as long as this thread waits for a CPU.
        super::make_thread_urgent();
        let mut nap = delay;
        loop {
            let _ = poll(&mut [PollFd::new(ready, PollFlags::IN)], Some(&nap));
            let Some(reader) = reader.upgrade() else { return };
            reader.forward(&mut reader.ring.lock(), &HashSet::new());
            if !reader.inbox.has_room_for_record() {
                // The ring fills meanwhile, and the probes count what they lose.
                let _ = poll(&mut [], Some(&SAMPLE_DELAY));
            }
            let is_expecting = reader.expects_quiet_records.load(Ordering::Relaxed);
            nap = if is_expecting { delay } else { IDLE_DELAY };
        }
    }

    pub fn expect_quiet_records(&self, is_expected: bool) {
        self.expects_quiet_records.store(is_expected, Ordering::Relaxed);
    }

    /// The reader's own thread waits for whichever holds the ring, so that one must be as urgent.
    fn with_ring<T>(&self, job: impl FnOnce(&mut Consumer<'_>) -> T) -> T {
        let priority = getpriority_process(None);
        super::make_thread_urgent();
        let outcome = job(&mut self.ring.lock());
        let _ = priority.and_then(|priority| setpriority_process(None, priority));
        outcome
    }

    /// Moves all that is in the ring to the inbox.
    pub fn flush(&self) {
        if !self.ring.is_empty() {
            self.with_ring(|ring| self.forward(ring, &HashSet::new()));
        }
    }

    /// The live sampled blocks. When this returns, their stacks are in the inbox or before it.
    pub fn live_blocks(&self) -> Result<Vec<Block>> {
        self.with_ring(|ring| self.scan_blocks(ring))
    }

    fn scan_blocks(&self, ring: &mut Consumer<'_>) -> Result<Vec<Block>> {
        let began = Moment::now();
        self.forward(ring, &HashSet::new());
        let (mut blocks, mut newest) = (Vec::new(), HashSet::new());
        let visit = |key: &BlockKey, block: &raw::Block| {
            let born = Moment(block.born_ns);
            if born + std::time::Duration::from_millis(100) > began {
                newest.insert(block.born_ns);
            }
            blocks.push(Block {
                process: ProcessId(key.process),
                image: Image(key.image),
                address: Address(key.address),
                size: block.size,
                born,
                sample_bytes: block.sample_bytes,
            });
        };
        self.blocks.scan(visit).context("cannot read the sampled blocks")?;
        self.forward(ring, &newest);
        Ok(blocks)
    }

    pub fn forget(&self, block: &Block) {
        let key =
            BlockKey { process: block.process.0, image: block.image.0, address: block.address.0 };
        self.blocks.remove(&key);
    }

    pub fn lost_stacks(&self) -> u64 {
        self.lost_stacks.load(Ordering::Relaxed)
    }

    /// `wanted` has the birth times of blocks whose stacks matter even if they are now freed.
    fn forward(&self, ring: &mut Consumer<'_>, wanted: &HashSet<u64>) {
        for _ in 0..MAX_RECORDS_PER_PASS {
            if !self.inbox.has_room_for_record() || !ring.take(|it| self.deliver(it, wanted)) {
                return;
            }
        }
    }

    fn deliver(&self, bytes: &[u8], wanted: &HashSet<u64>) {
        let Some(header) = decode::prefix::<raw::Header>(bytes) else { return };
        match header.kind {
            record_kind::BLOCK if !wanted.contains(&header.time_ns) && !self.is_live(bytes) => {}
            record_kind::TRACED_STACK if !self.inbox.has_room_for_traced_stack() => {}
            _ => {
                let has_stack = ![record_kind::PAYLOAD, record_kind::TRACED].contains(&header.kind)
                    && bytes.len() as u64 > raw::STACK_CHUNK_BYTES;
                let keeps_stack = has_stack && self.inbox.has_room_for_stack();
                self.lost_stacks.fetch_add((has_stack && !keeps_stack).into(), Ordering::Relaxed);
                decode::record(bytes, keeps_stack).into_iter().for_each(|it| self.inbox.push(it));
            }
        }
    }

    fn is_live(&self, bytes: &[u8]) -> bool {
        decode::prefix::<raw::Sample>(bytes).is_some_and(
            |raw::Sample { header, address, .. }| {
                let key = BlockKey { process: header.process, image: header.image, address };
                self.blocks.get(&key).is_some_and(|block| block.born_ns == header.time_ns)
            },
        )
    }
}
