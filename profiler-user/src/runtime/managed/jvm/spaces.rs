//! Where each collector keeps the objects that have outlived a collection, and what it has counted.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use super::vm::Vm;

const MAX_COUNTERS: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collector {
    G1,
    Parallel,
    Serial,
    /// Its heap cannot be walked, and only its counters tell its size.
    Other,
}

/// A space of a generation, or a region that is in use.
#[derive(Clone)]
pub struct Space {
    pub filled: Range<u64>,
    pub is_old: bool,
    /// Whether it is one huge object's, which may be freed but is not moved.
    pub is_huge: bool,
}

impl Collector {
    pub fn of(vm: &Vm) -> Self {
        let known = [
            ("UseG1GC", Self::G1),
            ("UseParallelGC", Self::Parallel),
            ("UseSerialGC", Self::Serial),
        ];
        known.into_iter().find(|(flag, _)| vm.is_on(flag)).map_or(Self::Other, |it| it.1)
    }

    /// The old space, the survivors' one and eden, of the collectors that have one of each.
    fn generations(self, vm: &Vm, heap: u64) -> Option<[Range<u64>; 3]> {
        let filled = |space, bottom, top| Some(vm.pointer(space, bottom)?..vm.pointer(space, top)?);
        if self == Self::Parallel {
            let filled = |space| {
                filled(space, "MutableSpace::_bottom|ImmutableSpace::_bottom", "MutableSpace::_top")
            };
            let old = vm.pointer(
                vm.pointer(0, "ParallelScavengeHeap::_old_gen")?,
                "PSOldGen::_object_space",
            )?;
            let young = vm.pointer(0, "ParallelScavengeHeap::_young_gen")?;
            let [survivors, eden] = ["PSYoungGen::_from_space", "PSYoungGen::_eden_space"]
                .map(|space| filled(vm.pointer(young, space)?));
            return Some([filled(old)?, survivors?, eden?]);
        }
        let filled = |space| {
            filled(space, "ContiguousSpace::_bottom|Space::_bottom", "ContiguousSpace::_top")
        };
        let old = vm.pointer(heap, "SerialHeap::_old_gen|GenCollectedHeap::_old_gen")?;
        let young = vm.pointer(heap, "SerialHeap::_young_gen|GenCollectedHeap::_young_gen")?;
        let old = vm.pointer(old, "TenuredGeneration::_the_space")?;
        let [survivors, eden] = ["DefNewGeneration::_from_space", "DefNewGeneration::_eden_space"]
            .map(|space| filled(vm.pointer(young, space)?));
        Some([filled(old)?, survivors?, eden?])
    }

    /// All but the objects that are new since the last collection.
    pub fn survived_bytes(self, vm: &Vm, heap: u64, counters: &Counters) -> Option<u64> {
        match self {
            Self::G1 => {
                let sizes = vm
                    .pointer(heap, "G1CollectedHeap::_monitoring_support|G1CollectedHeap::_g1mm")?;
                let old: u64 = vm.get(
                    sizes,
                    "G1MonitoringSupport::_old_gen_used|G1MonitoringSupport::_old_used",
                )?;
                old.checked_add(vm.get(
                    sizes,
                    "G1MonitoringSupport::_survivor_space_used|G1MonitoringSupport::_survivor_used",
                )?)
            }
            Self::Other => counters
                .sum(vm, &["sun.gc.generation.0.space.0.used", "sun.gc.generation.1.space.0.used"]),
            _ => {
                let [old, young, _] =
                    self.generations(vm, heap)?.map(|it| it.end.checked_sub(it.start));
                old?.checked_add(young?)
            }
        }
    }

    /// In rising order.
    pub fn spaces(self, vm: &Vm, heap: u64) -> Option<Vec<Space>> {
        if self != Self::G1 {
            let space = |(filled, is_old)| Space { filled, is_old, is_huge: false };
            let all = self.generations(vm, heap)?.into_iter().zip([true, false, false]);
            let mut spaces: Vec<_> = all.map(space).filter(|it| !it.filled.is_empty()).collect();
            spaces.sort_by_key(|space| space.filled.start);
            return Some(spaces);
        }
        let manager = vm.field(heap, "G1CollectedHeap::_hrm")?;
        let table =
            vm.field(manager, "G1HeapRegionManager::_regions|HeapRegionManager::_regions")?;
        let regions: Vec<u64> = vm.values(
            vm.pointer(table, "G1HeapRegionTable::_base")?,
            vm.get(table, "G1HeapRegionTable::_length")?,
        )?;
        let young = vm.figure("G1HeapRegionType::YoungMask|HeapRegionType::YoungMask")?;
        let huge = vm.figure("G1HeapRegionType::HumongousMask|HeapRegionType::HumongousMask")?;
        let in_use = |region| {
            let tag =
                vm.int(region, "G1HeapRegion::_type|HeapRegion::_type").filter(|&tag| tag != 0)?;
            let bottom =
                vm.pointer(region, "G1HeapRegion::_bottom|HeapRegion::_bottom|Space::_bottom")?;
            let top =
                vm.pointer(region, "G1HeapRegion::_top|HeapRegion::_top|G1ContiguousSpace::_top")?;
            Some(Space { filled: bottom..top, is_old: tag & young == 0, is_huge: tag & huge != 0 })
        };
        Some(regions.into_iter().filter(|&region| region != 0).filter_map(in_use).collect())
    }
}

pub fn is_within(spaces: &[Space], range: Range<u64>) -> bool {
    let after = spaces.partition_point(|space| space.filled.start <= range.start);
    spaces[..after].last().is_some_and(|space| range.end <= space.filled.end)
}

/// The addresses of the counters that `jstat` shows. There are none under `-XX:-UsePerfData`.
#[derive(Default)]
pub struct Counters(HashMap<String, u64>);

impl Counters {
    pub fn find(vm: &Vm) -> Option<Self> {
        let (start, mut counters) = (vm.pointer(0, "PerfMemory::_start")?, HashMap::new());
        let mut entry = start.checked_add(vm.int(start, "PerfDataPrologue::entry_offset")?)?;
        for _ in 0..vm.int(start, "PerfDataPrologue::num_entries")?.min(MAX_COUNTERS) {
            let part = |name| entry.checked_add(vm.int(entry, name)?);
            let name = vm.memory.c_string(part("PerfDataEntry::name_offset")?)?;
            if name.starts_with("sun.gc.collector.") || name.ends_with(".space.0.used") {
                counters.insert(name, part("PerfDataEntry::data_offset")?);
            }
            entry = part("PerfDataEntry::entry_length")?;
        }
        Some(Self(counters))
    }

    /// `None` if it has none of them.
    fn sum(&self, vm: &Vm, names: &[&str]) -> Option<u64> {
        names
            .iter()
            .filter_map(|&name| vm.memory.word(*self.0.get(name)?, 0))
            .reduce(u64::saturating_add)
    }

    /// Young collections are number 0, full ones 1, and the pauses of a concurrent cycle 2.
    pub fn old_collections(&self, vm: &Vm) -> Option<u64> {
        self.sum(vm, &["sun.gc.collector.1.invocations", "sun.gc.collector.2.invocations"])
    }

    /// On Linux a tick is a nanosecond.
    pub fn paused(&self, vm: &Vm) -> Option<Duration> {
        let names =
            ["sun.gc.collector.0.time", "sun.gc.collector.1.time", "sun.gc.collector.2.time"];
        self.sum(vm, &names).map(Duration::from_nanos)
    }
}
