//! Go, from 1.19 on. Its collector never moves an object, and keeps one bit for each that it has marked.

mod goroutines;
mod graph;
mod program;
mod spans;
mod tables;

use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;

use self::graph::GoGraph;
use self::program::Globals;
pub use self::program::{Program, Runtime, Sections};
use super::{Goroutines, Graph, Heap, Sampling};
use crate::host::memory::Region;
use crate::host::resident::{Resident, WORD};
use crate::model::frame::Language;
use crate::model::plan::{GoFields, ScriptPlan, language};
use crate::model::reading::{Collections, ManagedSize};
use crate::runtime::interpreter::{self, Memory, Unfit};

/// The runtime keeps this many sets of statistics, which add up to the whole.
const STATS_SETS: usize = 3;
/// With more than this and no collection yet, its collector is turned off.
const UNCOLLECTED_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    module_text: u32,
    module_data: u32,
    module_bss: u32,
    module_functions: u32,
    stats: u32,
    collections: u32,
    pauses: u32,
    stats_bytes: u32,
    stats_heap: u32,
    stats_stacks: u32,
    stats_large: u32,
    stats_small: u32,
    marked: u32,
    arena_spans: u32,
    span_start: u32,
    span_pages: u32,
    span_next_slot: u32,
    span_slots: u32,
    span_cache: u32,
    span_bits: u32,
    span_generation: u32,
    span_class: u32,
    span_state: u32,
    span_slot_bytes: u32,
    g_bytes: u32,
    g_thread: u32,
    g_sp: u32,
    g_pc: u32,
    g_bp: u32,
    g_status: u32,
    g_id: u32,
    g_started_at: u32,
    m_goroutine: u32,
}

/// A running program. Its addresses are those that the loader gave.
pub struct Go {
    layout: Layout,
    globals: Globals,
    running: u64,
    variables: [Range<u64>; 2],
}

impl Go {
    /// `shift` is from the linker's addresses to the loader's.
    pub fn open(
        Program { layout, tables }: &Program,
        runtime: &Runtime,
        shift: u64,
        memory: &mut Resident,
    ) -> Result<Self, Unfit> {
        let loaded = |address: u64| address.wrapping_add(shift);
        let Globals { stats, controller, arenas, goroutines } = runtime.globals;
        let [stats, controller, arenas, goroutines] =
            [stats, controller, arenas, goroutines].map(loaded);
        let go = Self {
            layout: *layout,
            globals: Globals { stats, controller, arenas, goroutines },
            running: runtime.running,
            variables: tables.variables.clone().map(|it| loaded(it.start)..loaded(it.end)),
        };
        go.check(memory, loaded(tables.text.start)..loaded(tables.text.end))?;
        Ok(go)
    }

    /// The first goroutine is number 1, was started by the program's code, and fits its slot.
    fn check(&self, memory: &mut Resident, text: Range<u64>) -> Result<(), Unfit> {
        // The runtime starts the second when the first is set up.
        if memory.size(self.globals.goroutines, WORD as u32) < 2 {
            return Err(Unfit::NotStarted);
        }
        let (layout, all) = (&self.layout, memory.pointer(self.globals.goroutines, 0));
        let first = memory.pointer(all, 0);
        let sizes = u64::from(layout.g_bytes)..2 * u64::from(layout.g_bytes);
        let fits = memory.word(first, layout.g_id) == 1
            && text.contains(&memory.word(first, layout.g_started_at))
            && self.span_of(memory, first).is_some_and(|span| sizes.contains(&span.slot_bytes));
        fits.then_some(()).ok_or_else(interpreter::differs)
    }

    /// The words of its statistics. A set that is being added to the next may make them too high.
    fn stats(&self, memory: &Memory) -> Option<Vec<u64>> {
        let set_bytes = self.layout.stats_bytes as usize;
        let bytes = memory.bytes(self.globals.stats, self.layout.stats, STATS_SETS * set_bytes)?;
        let mut sums = vec![0u64; set_bytes / WORD as usize];
        for (index, &word) in bytes.as_chunks().0.iter().enumerate() {
            let sum = &mut sums[index % (set_bytes / WORD as usize)];
            *sum = sum.wrapping_add(u64::from_le_bytes(word));
        }
        Some(sums)
    }
}

fn word_at(words: &[u64], offset: u32) -> u64 {
    words[offset as usize / WORD as usize]
}

impl Heap for Go {
    fn language(&self) -> Language {
        Language::Go
    }

    fn collections(&self, memory: &Memory) -> Option<Collections> {
        let (layout, stats, count) =
            (&self.layout, self.stats(memory)?, self.cycle(memory)?.into());
        let heap = ManagedSize {
            live_bytes: if count == 0 {
                0
            } else {
                memory.word(self.globals.controller, layout.marked)?
            },
            stack_bytes: u64::try_from(word_at(&stats, layout.stats_stacks) as i64).ok()?,
            ..ManagedSize::default()
        };
        Some(Collections {
            count,
            thorough: count,
            time: memory.word(self.globals.stats, layout.pauses).map(Duration::from_nanos),
            heap: (count > 0 || word_at(&stats, layout.stats_heap) < UNCOLLECTED_BYTES)
                .then_some(heap),
            ..Collections::default()
        })
    }

    fn extents(&self, memory: &Memory, regions: &[Region]) -> Vec<Range<u64>> {
        let is_heap = |range: &Range<u64>| self.is_in_arena(memory, range.start) == Some(true);
        let anonymous = regions.iter().filter(|it| it.inode == 0 && it.is_writable);
        anonymous.map(|region| region.range.clone()).filter(is_heap).collect()
    }

    fn graph(&self, _: &mut Resident) -> Option<Box<dyn Graph + '_>> {
        Some(Box::new(GoGraph::new(self)))
    }

    fn plan(&self) -> Option<ScriptPlan> {
        let layout = &self.layout;
        let go = GoFields {
            running: self.running,
            g_thread: layout.g_thread,
            thread_goroutine: layout.m_goroutine,
            g_pc: layout.g_pc,
            g_bp: layout.g_bp,
            span_start: layout.span_start,
            span_next_slot: layout.span_next_slot,
            span_slots: layout.span_slots,
            span_cache: layout.span_cache,
            span_generation: layout.span_generation,
            span_class: layout.span_class,
            span_slot_bytes: layout.span_slot_bytes,
            unused: 0,
        };
        Some(ScriptPlan { language: language::GO, go, ..ScriptPlan::ZERO })
    }

    fn sampling(&self) -> Option<&dyn Sampling> {
        Some(self)
    }

    fn goroutines(&self) -> Option<&dyn Goroutines> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_release_from_1_19_has_a_whole_layout() {
        for minor in 19..=27 {
            interpreter::layout::<Layout>(program::LAYOUTS, &format!("1.{minor}")).unwrap();
        }
    }
}
