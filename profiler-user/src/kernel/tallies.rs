//! Drains the probes' counters without losing or repeating a count.

use std::collections::HashMap;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use profiler_common::{Tally, TallyKey, TallySlot, bucket_limit_ns, tally_kind};

use super::object::{self, Object};
use super::sys::Table;
use super::x86_64;
use crate::model::ids::ProcessId;
use crate::model::reading::Activity;
use crate::model::settings::{Settings, SyscallMode};
use crate::model::trace::Times;

pub struct Tallies {
    slots: Table<u32, TallySlot>,
    first_slot: Table<u32, u32>,
    /// The first slot of the half in use, and that of the spare half.
    halves: [u32; 2],
    hashed: Table<u32, u32>,
    /// The hash map in use, and the spare one.
    maps: [Table<u64, Tally>; 2],
    lists_calls: bool,
}

impl Tallies {
    pub fn new(object: &Object, settings: &Settings) -> Result<Self> {
        let tallies = Self {
            slots: object.table("TALLY_SLOTS")?,
            first_slot: object.table("FIRST_TALLY_SLOT")?,
            halves: [0, object::slots(settings.capacity)],
            hashed: object.table("TALLIES")?,
            maps: [object.table("EVEN_TALLIES")?, object.table("ODD_TALLIES")?],
            lists_calls: settings.syscalls != SyscallMode::Off,
        };
        tallies.publish()?;
        Ok(tallies)
    }

    /// Blocks for one RCU grace period, after which no probe has the spare half or map.
    fn publish(&self) -> Result<()> {
        let map = self.maps[0].fd().as_raw_fd() as u32;
        let published = self.first_slot.insert(&0, &self.halves[0]);
        published.and_then(|()| self.hashed.insert(&0, &map)).context("cannot swap the counters")
    }

    /// Adds all that was counted since the last call to each process's activity.
    pub fn drain_into(&mut self, activities: &mut HashMap<ProcessId, Activity>) -> Result<()> {
        self.halves.reverse();
        self.maps.reverse();
        self.publish()?;
        let mut add = |key: &u64, tally: &Tally| {
            let key = TallyKey::unpack(*key);
            let activity = activities.entry(ProcessId(key.process)).or_default();
            match key.kind {
                tally_kind::MALLOC | tally_kind::FREE => add_heap_calls(activity, &key, tally),
                tally_kind::UNLISTED | tally_kind::UNLISTED_32_BIT => {
                    add_unlisted(activity, &key, tally)
                }
                _ => add_syscalls(activity, &key, tally, self.lists_calls),
            }
        };
        let [in_use, spare] = self.halves;
        let (spare_half, mut taken) = (spare..spare + spare.max(in_use), Vec::new());
        let visit = |index: &u32, slot: &TallySlot| {
            if slot.key != 0 {
                add(&slot.key, &slot.tally);
                taken.push(*index);
            }
        };
        self.slots
            .scan_part(spare_half, visit)
            .and_then(|()| taken.iter().try_for_each(|at| self.slots.insert(at, &TallySlot::ZERO)))
            .and_then(|()| self.maps[1].drain(add))
            .context("cannot read the counters")
    }
}

fn add_heap_calls(activity: &mut Activity, key: &TallyKey, tally: &Tally) {
    let heap = &mut activity.heap;
    let calls = if key.kind == tally_kind::MALLOC { &mut heap.mallocs } else { &mut heap.frees };
    *calls += tally.count;
    heap.malloc_bytes = heap.malloc_bytes.saturating_add(tally.gained);
    heap.probe_cost_ns += tally.total_ns;
}

fn add_syscalls(activity: &mut Activity, key: &TallyKey, tally: &Tally, lists_calls: bool) {
    let is_32_bit = key.kind == tally_kind::SYSCALL_32_BIT;
    let Some(name) = x86_64::syscall_name(key.syscall, is_32_bit) else { return };
    let mapped = &mut activity.mapped;
    if name == "brk" {
        mapped.brk = mapped.brk.wrapping_add(tally.gained.wrapping_sub(tally.released) as i64);
    } else {
        mapped.mmap = mapped.mmap.saturating_add(tally.gained);
        mapped.munmap = mapped.munmap.saturating_add(tally.released);
    }
    if !lists_calls {
        return;
    }
    let call = activity.calls.entry(name).or_default();
    call.count += tally.count;
    call.total_ns += tally.total_ns;
    call.idle_ns += tally.idle_ns;
    call.max_ns = call.max_ns.max(tally.max_ns);
    if key.errno != 0 {
        *call.errnos.entry(x86_64::errno_name(key.errno)).or_default() += tally.count;
    }
    for (bucket, &count) in tally.buckets.iter().enumerate().filter(|(_, count)| **count > 0) {
        *call.buckets.entry(bucket_limit_ns(bucket)).or_default() += u64::from(count);
    }
}

fn add_unlisted(activity: &mut Activity, key: &TallyKey, tally: &Tally) {
    let is_32_bit = key.kind == tally_kind::UNLISTED_32_BIT;
    let Some(name) = x86_64::syscall_name(key.syscall, is_32_bit) else { return };
    let errno = (key.errno != 0).then(|| x86_64::errno_name(key.errno));
    let &Tally { count, total_ns, idle_ns, max_ns, .. } = tally;
    *activity.unlisted.entry((name, errno)).or_default() +=
        Times { count, total_ns, idle_ns, max_ns };
}
