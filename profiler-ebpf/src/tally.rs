//! Finds the counters for the present interval.
//!
//! The verifier turns an array lookup into a few instructions, while a hash lookup is most of what
//! a probe costs. So a key first tries its one slot in an array, and only a collision is hashed.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::btf_maps::{ArrayOfMaps, HashMap};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::Array;
use profiler_common::{Loss, Tally, TallyKey, TallySlot};

use crate::atomic;
use crate::config::{config, count_loss, element};

type Tallies = HashMap<u64, Tally, 1, { BPF_F_NO_PREALLOC as usize }>;

/// Two halves. The daemon drains one while the probes fill the other.
#[map]
static TALLY_SLOTS: Array<TallySlot> = Array::with_max_entries(1, 0);
/// Where the half in use begins.
#[map]
static FIRST_TALLY_SLOT: Array<u32> = Array::with_max_entries(1, 0);

/// The daemon swaps two maps through this slot. The kernel then waits for every running probe, so
/// the map and the half that were in use are drained with no count in flight.
#[btf_map]
static TALLIES: ArrayOfMaps<Tallies, 1> = ArrayOfMaps::new();

#[btf_map]
static EVEN_TALLIES: Tallies = Tallies::new();
#[btf_map]
static ODD_TALLIES: Tallies = Tallies::new();

static EMPTY: Tally = Tally::ZERO;

/// Callers add to it atomically.
#[inline(always)]
pub fn find(key: TallyKey) -> Option<&'static mut Tally> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let key = key.pack();
    let index = (key.wrapping_mul(GOLDEN_RATIO) >> 48) as u32 & (config!(slots) - 1);
    let slot = element(&TALLY_SLOTS, *element(&FIRST_TALLY_SLOT, 0)? + index)?;
    if slot.key == key || (slot.key == 0 && atomic::claim(&mut slot.key, key)) {
        return Some(&mut slot.tally);
    }
    hashed(&key)
}

#[inline(always)]
pub fn add_time(tally: &mut Tally, elapsed_ns: u64, is_idle: bool) {
    atomic::add(&mut tally.total_ns, elapsed_ns);
    if is_idle {
        atomic::add(&mut tally.idle_ns, elapsed_ns);
    }
    // Only threads that share a lane can race here, and then one of two maxima is kept.
    if elapsed_ns > tally.max_ns {
        tally.max_ns = elapsed_ns;
    }
}

#[inline(always)]
fn hashed(key: &u64) -> Option<&'static mut Tally> {
    let tallies = TALLIES.get(0)?;
    let tally = tallies.get_ptr_mut(key).or_else(|| {
        // Another CPU may have been first, which is as good.
        let _ = tallies.insert(key, &EMPTY, BPF_NOEXIST.into());
        tallies.get_ptr_mut(key)
    });
    if tally.is_none() {
        count_loss(Loss::TallyMap);
    }
    // SAFETY: the kernel keeps the value until the probe returns.
    tally.map(|tally| unsafe { &mut *tally })
}
