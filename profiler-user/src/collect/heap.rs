//! Orders one process's heap probes, and keeps account of when they were on.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::host::process;
use crate::model::ids::Moment;
use crate::model::observation::Burst;
use crate::model::plan::{HeapRequest, Order, ProbedFile, ReturnProbes};
use crate::stack::{AddressSpace, Managed, Module};

#[derive(Default)]
enum Phase {
    #[default]
    Off,
    /// They are attached, or wait for their budget.
    Ordered(Ordered),
    /// They are detached, and the blocks that are left are yet to be checked.
    Ended(Burst),
    Checking,
}

struct Ordered {
    is_on_budget: bool,
    at: Moment,
    /// When its first probes were live.
    live: Option<Moment>,
    modules: Vec<Rc<Module>>,
    pending_files: usize,
    is_ending: bool,
}

#[derive(Default)]
pub struct HeapProbes {
    /// When the live figures start.
    pub tracked_since: Option<Moment>,
    pub sample_bytes: u64,
    /// Whether the probes were in place before this program's first instruction, and never left.
    pub has_every_block: bool,
    /// Set when this program has been found unfit for probes, and the user has been told.
    pub is_refused: bool,
    /// Whether that is only for want of an allocator, which it may yet load.
    pub lacks_allocator: bool,
    /// Whether they are also where Ruby makes objects.
    pub counts_objects: bool,
    phase: Phase,
    needs_release: bool,
    covered: Duration,
    accounted_to: Moment,
}

/// Where probes can go in a process.
pub struct Places<'a> {
    pub modules: Vec<Rc<Module>>,
    /// The runtime in one of them whose new objects can be sampled.
    pub managed: Option<&'a Managed>,
    pub space: &'a AddressSpace,
    /// Probe each function at its first byte, as an experiment.
    pub first_byte: bool,
    pub return_probes: ReturnProbes,
}

impl HeapProbes {
    fn ordered(&self) -> Option<&Ordered> {
        if let Phase::Ordered(ordered) = &self.phase { Some(ordered) } else { None }
    }

    pub fn is_off(&self) -> bool {
        matches!(self.phase, Phase::Off)
    }

    /// Whether the kernel's map may hold blocks of the process that still matter.
    pub fn has_blocks(&self) -> bool {
        self.tracked_since.is_some() || !self.is_off()
    }

    pub fn has_ended_burst(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    pub fn is_attaching(&self) -> bool {
        self.ordered().is_some_and(|ordered| ordered.pending_files > 0)
    }

    /// Whether they are ordered on a budget, if they are ordered at all.
    pub fn is_on_budget(&self) -> Option<bool> {
        self.ordered().map(|ordered| ordered.is_on_budget)
    }

    pub fn was_ordered_before(&self, moment: Moment) -> bool {
        self.ordered().is_some_and(|ordered| ordered.at < moment)
    }

    /// Since when no `free` has been missed.
    pub fn unbroken_since(&self) -> Option<Moment> {
        self.ordered().filter(|ordered| !ordered.is_ending)?.live
    }

    /// The probes stay, since the new program may load the same allocator.
    pub fn begin_image(&mut self, now: Moment) {
        self.has_every_block = self.unbroken_since().is_some();
        (self.tracked_since, self.is_refused) = (self.has_every_block.then_some(now), false);
        self.lacks_allocator = false;
    }

    /// The order that puts probes in all these places, unless they are there or cannot be yet.
    pub fn attach(
        &mut self,
        now: Moment,
        request: HeapRequest,
        places: Places<'_>,
    ) -> Option<Order> {
        let Places { mut modules, managed, space, first_byte, return_probes } = places;
        let known = match &self.phase {
            Phase::Off => &[][..],
            Phase::Ordered(ordered) if !ordered.is_ending => &ordered.modules,
            _ => return None,
        };
        modules.retain(|module| known.iter().all(|probed| probed.serial != module.serial));
        modules.sort_by_key(|module| module.serial);
        modules.dedup_by_key(|module| module.serial);
        let mut files = Vec::new();
        for module in &modules {
            let return_probes =
                return_probes.are_safe(|| process::has_shadow_stack(request.subject.thread));
            if let Some(placements) = module.placements(return_probes, first_byte) {
                let breakpoint =
                    placements.first().and_then(|it| space.address_of(module, it.offset));
                files.push(ProbedFile { file: module.file.clone(), placements, breakpoint });
            }
            if let Some(runtime) = managed.filter(|it| it.module.serial == module.serial) {
                let placements: Arc<[_]> = runtime.placements().into();
                let breakpoint =
                    placements.first().and_then(|it| space.address_of(module, it.offset));
                files.push(ProbedFile { file: module.file.clone(), placements, breakpoint });
            }
            if self.counts_objects && !module.object_placements().is_empty() {
                let placements = module.object_placements().into();
                files.push(ProbedFile { file: module.file.clone(), placements, breakpoint: None });
            }
        }
        if files.is_empty() {
            return None;
        }
        self.has_every_block = false;
        if let Phase::Ordered(ordered) = &mut self.phase {
            ordered.modules.extend(modules);
            (ordered.at, ordered.pending_files) = (now, ordered.pending_files + files.len());
            return Some(Order::Extend(files));
        }
        self.phase = Phase::Ordered(Ordered {
            is_on_budget: request.budget_percent.is_some(),
            at: now,
            live: None,
            modules,
            pending_files: files.len(),
            is_ending: false,
        });
        (self.sample_bytes, self.needs_release) = (request.sample_bytes, true);
        Some(Order::Attach(HeapRequest { files, ..request }))
    }

    pub fn detach(&mut self) -> Option<Order> {
        let Phase::Ordered(ordered) = &mut self.phase else { return None };
        (!std::mem::replace(&mut ordered.is_ending, true)).then_some(Order::Detach)
    }

    pub fn release(&mut self) -> Option<Order> {
        self.detach();
        self.release_after_exit()
    }

    /// A process that has ended frees nothing more, so its probes still count as unbroken.
    pub fn release_after_exit(&mut self) -> Option<Order> {
        std::mem::take(&mut self.needs_release).then_some(Order::Release)
    }

    pub fn note_attached(&mut self, time: Moment, files: usize) {
        if let Phase::Ordered(ordered) = &mut self.phase {
            ordered.pending_files = ordered.pending_files.saturating_sub(files);
            if files > 0 {
                ordered.live.get_or_insert(time);
                self.tracked_since.get_or_insert(time);
            }
        }
    }

    pub fn note_detached(&mut self, burst: Option<Burst>) {
        burst.iter().for_each(|burst| self.account(burst.span.end));
        (self.phase, self.has_every_block) = (burst.map_or(Phase::Off, Phase::Ended), false);
    }

    /// No probes are ordered again until `end_check`.
    pub fn begin_check(&mut self) -> Option<Burst> {
        let Phase::Ended(burst) = &self.phase else { return None };
        let burst = burst.clone();
        self.phase = Phase::Checking;
        Some(burst)
    }

    pub fn end_check(&mut self) {
        self.phase = Phase::Off;
    }

    fn account(&mut self, now: Moment) {
        if let Some(live) = self.ordered().and_then(|ordered| ordered.live) {
            self.covered += now - live.max(self.accounted_to);
        }
        self.accounted_to = self.accounted_to.max(now);
    }

    /// For how long it has been probed since the last call.
    pub fn take_covered(&mut self, now: Moment) -> Duration {
        self.account(now);
        std::mem::take(&mut self.covered)
    }
}
