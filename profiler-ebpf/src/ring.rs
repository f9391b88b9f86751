//! The ring buffer of records. One ring keeps a process's records in order.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, bpf_dynptr};
use aya_ebpf::helpers::generated::{
    bpf_dynptr_data, bpf_ringbuf_output, bpf_ringbuf_reserve_dynptr, bpf_ringbuf_submit_dynptr,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use profiler_common::{Loss, Sample, SuspectPlan};

use crate::config::{config, count_loss, element};
use crate::gaps;

/// One process's share of the last quarter of the ring: an eighth of it, or a quarter of a small one.
const MAX_CROWDING_RECORDS: u64 = 2048;

#[map]
static RECORDS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Non-zero while the daemon is in no hurry to hear of a fork, an `exec` or an exit.
#[map]
static LIFE_CAN_WAIT: Array<u32> = Array::with_max_entries(1, 0);

/// Sends a record of `process` that the daemon should act on at once.
#[inline(always)]
pub fn send<T>(record: &T, process: u32) {
    output(record, process, BPF_RB_FORCE_WAKEUP.into());
}

/// Sends the record of a fork, an `exec` or an exit.
#[inline(always)]
pub fn send_life<T>(record: &T, process: u32) {
    let can_wait = element(&LIFE_CAN_WAIT, 0).is_some_and(|flag| *flag != 0);
    output(record, process, if can_wait { wakeup(backlog()) } else { BPF_RB_FORCE_WAKEUP.into() });
}

/// Sends a sample with no stack. A process that floods the ring loses its own before any other's.
#[inline(always)]
pub fn send_quietly(sample: &Sample, plan: &mut SuspectPlan) {
    let backlog = backlog();
    plan.crowding_records = if has_room(backlog) { 0 } else { plan.crowding_records + 1 };
    if plan.crowding_records > MAX_CROWDING_RECORDS {
        return lose(sample.header.process);
    }
    output(sample, sample.header.process, wakeup(backlog));
}

/// Sends a record that must not crowd out those of processes and mappings.
#[inline(always)]
pub fn send_if_room<T>(record: &T) -> bool {
    let backlog = backlog();
    has_room(backlog) && RECORDS.output::<T>(record, wakeup(backlog)).is_ok()
}

/// Sends the first `bytes` of a traced call, unless that would leave samples of memory little room.
#[inline(always)]
pub fn send_traced<T>(record: *mut T, bytes: usize) -> bool {
    let ring = (&raw const RECORDS).cast_mut().cast();
    // SAFETY: the verifier checks that the record has that many bytes.
    is_below_eighths(5)
        && unsafe { bpf_ringbuf_output(ring, record.cast(), bytes as u64, wakeup(backlog())) } == 0
}

#[inline(always)]
pub fn is_below_eighths(eighths: u32) -> bool {
    backlog() < u64::from(config!(ring_bytes) / 8 * eighths)
}

/// As `send_if_room`, for a record that is built in place.
#[inline(always)]
pub fn fill_if_room<T: 'static>(fill: impl FnOnce(*mut T)) -> bool {
    let backlog = backlog();
    let Some(mut reserved) = has_room(backlog).then(|| RECORDS.reserve::<T>(0)).flatten() else {
        return false;
    };
    fill(reserved.as_mut_ptr());
    reserved.submit(wakeup(backlog));
    true
}

/// The same, for a record whose size is no constant. `fill` may stop at a part that is not there.
#[inline(always)]
pub fn fill_parts_if_room(bytes: usize, fill: impl FnOnce(Reserved) -> Option<()>) -> bool {
    if !has_room(backlog()) {
        return false;
    }
    let mut record = MaybeUninit::uninit();
    let ring = (&raw const RECORDS).cast_mut().cast();
    // SAFETY: the helper fills in `record`. One that found no room has no parts, and the verifier
    // wants it submitted all the same.
    unsafe {
        let failed = bpf_ringbuf_reserve_dynptr(ring, bytes as u32, 0, record.as_mut_ptr());
        fill(Reserved(record.as_ptr()));
        bpf_ringbuf_submit_dynptr(record.as_mut_ptr(), wakeup(backlog()));
        failed == 0
    }
}

pub struct Reserved(*const bpf_dynptr);

impl Reserved {
    /// `None` if it does not fit.
    #[inline(always)]
    pub fn part<T>(&self, offset: usize) -> Option<*mut T> {
        // SAFETY: the helper checks the bounds.
        let part = unsafe { bpf_dynptr_data(self.0, offset as u32, size_of::<T>() as u32) };
        (!part.is_null()).then_some(part.cast())
    }
}

/// The last quarter of the ring is kept for records that cannot be done without.
#[inline(always)]
fn has_room(backlog: u64) -> bool {
    backlog < u64::from(config!(ring_bytes) / 4 * 3)
}

#[inline(always)]
fn output<T>(record: &T, process: u32, flags: u64) {
    if RECORDS.output::<T>(record, flags).is_err() {
        lose(process);
    }
}

#[inline(always)]
fn lose(process: u32) {
    count_loss(Loss::Record);
    gaps::note_lost_record(process);
}

#[inline(always)]
fn backlog() -> u64 {
    RECORDS.query(BPF_RB_AVAIL_DATA.into())
}

/// Waking the daemon costs the target more than a sample does, so samples wait for its timer.
#[inline(always)]
fn wakeup(backlog: u64) -> u64 {
    let filling = backlog > u64::from(config!(ring_bytes) / 16);
    if filling { BPF_RB_FORCE_WAKEUP.into() } else { BPF_RB_NO_WAKEUP.into() }
}
