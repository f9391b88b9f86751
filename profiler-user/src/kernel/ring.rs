//! The reading end of the ring of records.
//!
//! aya's maps the data twice, so that no record wraps, and both count as resident. This maps it once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use memmap2::{MmapOptions, MmapRaw};
use rustix::param::page_size;

const HEADER_BYTES: usize = 8;
/// These are set in a header's length.
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

pub struct Ring {
    map: Arc<OwnedFd>,
    /// A page that begins with the position up to which records have been read.
    consumer: MmapRaw,
    /// A page that begins with the position up to which they are reserved, and then the data.
    producer: MmapRaw,
    bytes: usize,
    /// Holds the record that wraps. Its lock is the right to read.
    joined: Mutex<Vec<u8>>,
}

pub struct Consumer<'a> {
    ring: &'a Ring,
    joined: MutexGuard<'a, Vec<u8>>,
}

impl Ring {
    pub fn open(map: Arc<OwnedFd>, bytes: usize) -> io::Result<Self> {
        let page = page_size();
        let consumer = MmapOptions::new().len(page).map_raw(&*map)?;
        let producer =
            MmapOptions::new().offset(page as u64).len(page + bytes).map_raw_read_only(&*map)?;
        Ok(Self { map, consumer, producer, bytes, joined: Mutex::default() })
    }

    /// Whether every record so far has been dealt with, on whichever thread.
    pub fn is_empty(&self) -> bool {
        position(&self.consumer).load(Ordering::Acquire)
            == position(&self.producer).load(Ordering::Acquire)
    }

    pub fn lock(&self) -> Consumer<'_> {
        Consumer { ring: self, joined: self.joined.lock().expect("no thread panics with the ring") }
    }
}

impl Consumer<'_> {
    /// Shows the oldest record, and then frees its room. False if there is none, or it is unfinished.
    pub fn take(&mut self, show: impl FnOnce(&[u8])) -> bool {
        let ring = self.ring;
        if ring.is_empty() {
            return false;
        }
        let at = position(&ring.consumer).load(Ordering::Relaxed) as usize;
        let data = ring.producer.as_ptr().wrapping_add(page_size());
        // SAFETY: a header is aligned, within the data, and written atomically.
        let header = unsafe { AtomicU32::from_ptr(data.add(at % ring.bytes).cast_mut().cast()) };
        let header = header.load(Ordering::Acquire);
        if header & BUSY != 0 {
            return false;
        }
        let (start, length) = ((at + HEADER_BYTES) % ring.bytes, (header & !DISCARDED) as usize);
        let before_end = length.min(ring.bytes - start);
        // SAFETY: a record is shorter than the data, and stays as it is until the position passes it.
        let [head, tail] = [(start, before_end), (0, length - before_end)]
            .map(|(start, length)| unsafe { std::slice::from_raw_parts(data.add(start), length) });
        if header & DISCARDED == 0 {
            show(if tail.is_empty() {
                head
            } else {
                *self.joined = [head, tail].concat();
                &self.joined
            });
        }
        let next = at + (HEADER_BYTES + length).next_multiple_of(HEADER_BYTES);
        position(&ring.consumer).store(next as u64, Ordering::Release);
        true
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

fn position(page: &MmapRaw) -> &AtomicU64 {
    // SAFETY: the page is aligned and outlives the reference. Only the consumer's is stored to.
    unsafe { AtomicU64::from_ptr(page.as_mut_ptr().cast()) }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;

    /// A file that is laid out as the kernel's ring is.
    struct Producer {
        file: File,
        position: usize,
    }

    const BYTES: usize = 4096;

    impl Producer {
        fn new() -> (Self, Ring) {
            let file = tempfile::tempfile().unwrap();
            file.set_len((2 * page_size() + BYTES) as u64).unwrap();
            let ring = Ring::open(Arc::new(file.try_clone().unwrap().into()), BYTES).unwrap();
            (Self { file, position: 0 }, ring)
        }

        fn send(&mut self, flags: u32, record: &[u8]) {
            let header = u64::from(record.len() as u32 | flags).to_le_bytes();
            for (at, &byte) in (self.position..).zip(header.iter().chain(record)) {
                self.file.write_at(&[byte], (2 * page_size() + at % BYTES) as u64).unwrap();
            }
            self.position += (HEADER_BYTES + record.len()).next_multiple_of(8);
            self.file.write_at(&self.position.to_le_bytes(), page_size() as u64).unwrap();
        }
    }

    fn take_all(ring: &Ring) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        while ring.lock().take(|record| records.push(record.to_vec())) {}
        records
    }

    #[test]
    fn records_come_whole_wherever_they_wrap() {
        let ((mut producer, ring), mut random) = (Producer::new(), fastrand::Rng::with_seed(1));
        // The first leaves room for only a header, and the second fills the ring.
        for length in [BYTES - 16, BYTES - 8].into_iter().chain((0..600).step_by(7)) {
            let record = Vec::from_iter((0..length).map(|_| random.u8(..)));
            producer.send(0, &record);
            assert_eq!(take_all(&ring), [record]);
            assert!(ring.is_empty());
        }
    }

    #[test]
    fn a_discarded_record_is_passed_and_an_unfinished_one_holds_up_the_rest() {
        let (mut producer, ring) = Producer::new();
        for (flags, record) in [(DISCARDED, b"a"), (0, b"b"), (BUSY, b"c"), (0, b"d")] {
            producer.send(flags, record);
        }
        assert_eq!(take_all(&ring), [b"b"]);
        assert!(!ring.is_empty());
    }
}
