//! Takes in a process's samples: unwinds their stacks, and keeps what each site holds.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::blocks::BlockSites;
use super::holdings::Reading;
use super::managed::{GoroutineCount, GoroutineSites, ObjectSamples};
use super::mappings::Mappings;
use super::survivors::{Check, Survivors};
use crate::analysis::profile::ProfileLog;
use crate::analysis::sites::SiteLog;
use crate::analysis::trace::TraceLog;
use crate::model::frame::Purpose;
use crate::model::ids::{Moment, Pid, SiteId, WatchpointId, nanos};
use crate::model::observation::{Burst, Gap, Holding, OLD_AGE_WINDOWS, Observation, Source};
use crate::model::reading::{Block, OwnLosses, PAGE_BYTES};
use crate::model::record::{Backing, MappedCode, Sample, Sampled, StackCopy};
use crate::runtime::Allocator;
use crate::runtime::objects::Class;
use crate::stack::names::Namer;
use crate::stack::{self, AddressSpace, Catalog, Managed, Module, Modules, RawStack, Script};

const MAX_FAULT_SITES: usize = 1024;
/// They follow the others that keep the sites of one stack apart.
const MANAGED_SALT: u8 = Source::Fault as u8 + 3;
const GOROUTINE_SALT: u8 = MANAGED_SALT + 1;
/// How long a report may wait for the names in its stacks.
pub const NAMES_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Sampler {
    pub memory: MemorySamples,
    pub profile: ProfileLog,
    pub trace: TraceLog,
    pub catalog: Catalog,
    /// The files that a command is about to load. It may end before they could be opened.
    pub preopened: Vec<Rc<Module>>,
    /// Those that were forgotten for want of room, until they are reported.
    pub dropped_mappings: u64,
    /// Since when the hook on syscalls has been on. Without it, no mapping is followed.
    hooked_since: Option<Moment>,
    space: AddressSpace,
    space_is_current: bool,
    losses: OwnLosses,
    /// The sites whose names have been asked for and have not come, and since when there are any.
    unnamed: BTreeSet<SiteId>,
    unnamed_since: Moment,
}

/// What is known of its memory. All of it goes when sampling starts anew.
#[derive(Default)]
pub struct MemorySamples {
    /// `None` while only its time is sampled, for a profile.
    pub since: Option<Moment>,
    /// Whether it began with the program, and no record of a mapping has been lost since.
    pub has_every_mapping: bool,
    pub blocks: BlockSites,
    pub survivors: Survivors,
    /// Those in a managed heap. They are there while it has probes.
    pub objects: Option<Box<ObjectSamples>>,
    pub goroutines: GoroutineSites,
    pub log: SiteLog,
    /// The user is told once that its runtime cannot be read.
    pub was_told_of_runtime: bool,
    mappings: Mappings,
    faults: BTreeMap<Option<SiteId>, Holding>,
    /// The sites that watchpoints have seen.
    writers: BTreeSet<SiteId>,
    /// The sites that have held memory, and whether the detector has their stacks.
    holders: BTreeMap<SiteId, bool>,
    /// A reading from before this is of evidence that has been discarded.
    valid_from: Moment,
}

/// What knows the frames of a process that are not native ones.
pub enum Frames<'a> {
    Native,
    Script(&'a mut Script),
    /// With the class of the container that is watched.
    Managed(&'a Managed, Option<Class>),
}

impl<'a> Frames<'a> {
    pub fn of(script: Option<&'a mut Script>, managed: Option<&'a Managed>) -> Self {
        managed
            .map(|it| Self::Managed(it, None))
            .or(script.map(Self::Script))
            .unwrap_or(Self::Native)
    }
}

/// The code that wrote to a watched word.
#[derive(Clone, Copy)]
pub struct Writer {
    pub site: SiteId,
    /// Whether it is native code that the script has called, and not the interpreter's own.
    pub is_extension: bool,
}

impl Sampler {
    /// Starts or stops the sampling of memory, and forgets what was known of it.
    pub fn sample_memory(&mut self, since: Option<Moment>, hooked_since: Option<Moment>) {
        self.restart(since);
        (self.losses, self.hooked_since) = (OwnLosses::default(), hooked_since);
    }

    fn restart(&mut self, since: Option<Moment>) {
        self.memory =
            MemorySamples { since, valid_from: Moment::now(), ..MemorySamples::default() };
        self.space_is_current = false;
    }

    /// For a child that has just been forked, and may be gone before its mappings can be read.
    pub fn for_child(&self) -> Self {
        Self { space: self.space.clone(), ..Self::default() }
    }

    pub fn begin_image(&mut self, now: Moment) {
        self.restart(self.memory.since.map(|_| now));
        (self.space, self.memory.has_every_mapping) =
            (AddressSpace::default(), self.memory.since.and(self.hooked_since).is_some());
    }

    pub fn forget_heap(&mut self) {
        (self.memory.blocks, self.memory.survivors, self.memory.objects) = Default::default();
        self.memory.valid_from = Moment::now();
    }

    /// Returns the gaps that are news.
    pub fn take_losses(&mut self, losses: OwnLosses, hooked_since: Option<Moment>) -> Vec<Gap> {
        let before = std::mem::replace(&mut self.losses, losses);
        let was_unhooked = std::mem::replace(&mut self.hooked_since, hooked_since) != hooked_since;
        self.dropped_mappings += self.memory.mappings.dropped;
        let lost_records =
            losses.records > before.records || was_unhooked || self.memory.mappings.dropped > 0;
        let lost_samples = losses.samples > before.samples;
        if lost_records {
            // A lost `munmap` would leave a mapping that looks leaked, so start again from none.
            (self.memory.mappings, self.memory.valid_from) = (Mappings::default(), Moment::now());
            (self.memory.has_every_mapping, self.space_is_current) = (false, false);
        }
        lost_records
            .then_some(Gap::Mappings)
            .into_iter()
            .chain(lost_samples.then_some(Gap::Samples))
            .collect()
    }

    /// Brings the modules up to date, if the process may have mapped more.
    pub fn refresh_space(&mut self, thread: Pid, modules: &mut Modules) {
        if !std::mem::replace(&mut self.space_is_current, true) {
            self.space.refresh(thread, modules);
        }
    }

    pub fn space(&self) -> &AddressSpace {
        &self.space
    }

    pub fn take_code(&mut self, code: &MappedCode, modules: &Modules) {
        self.space.add(code, modules);
        self.memory.mappings.unmap(code.range.clone());
        self.space_is_current = false;
    }

    fn site_of(
        &mut self,
        of: &Sampled,
        copy: &StackCopy,
        time: Moment,
        frames: &mut Frames<'_>,
    ) -> Option<SiteId> {
        // It keeps apart the sites that one stack has for different reasons.
        let salt = match of {
            Sampled::Block { .. } => Source::Malloc as u8,
            Sampled::Faults { .. } => Source::Fault as u8,
            Sampled::OnCpu { .. } | Sampled::InSyscall { .. } | Sampled::TracedCall => {
                Source::Fault as u8 + 1
            }
            Sampled::Written { .. } => Source::Fault as u8 + 2,
            _ => Source::Mmap as u8,
        };
        let script = match frames {
            Frames::Managed(runtime, written) => {
                let stack = runtime.unwind(&self.space, copy, *written);
                // What a compiler or a collector takes for itself is no line's.
                let is_runtimes = matches!(of, Sampled::Block { .. })
                    && stack.is_unread_runtimes()
                    && (!stack.has_lines() || stack.purpose == Purpose::Pool);
                let purpose =
                    if is_runtimes { Purpose::Pool } else { self.purpose(of, &stack, None) };
                if matches!(of, Sampled::Written { .. }) && !stack.has_lines() {
                    return None;
                }
                return self.catalog.intern(RawStack { purpose, ..stack }, salt);
            }
            Frames::Script(script) => Some(&mut **script),
            Frames::Native => None,
        };
        let (mut stack, extents) = stack::unwind(&self.space, copy);
        stack.purpose = self.purpose(of, &stack, script.as_deref());
        if let Some((script, frames)) = script.zip(copy.script.as_ref()) {
            let with_internals = !matches!(
                of,
                Sampled::OnCpu { .. }
                    | Sampled::InSyscall { .. }
                    | Sampled::TracedCall
                    | Sampled::Written { .. }
            );
            stack = script.merge(stack, &extents, frames, with_internals, time);
        }
        self.catalog.intern(stack, salt)
    }

    /// For a write under a watchpoint. Few of those are kept, so only they are unwound.
    pub fn site_of_write(&mut self, copy: &StackCopy, frames: &mut Frames<'_>) -> Option<Writer> {
        let of = Sampled::Written { watchpoint: WatchpointId(0), value: 0 };
        let site = self.site_of(&of, copy, Moment::now(), frames)?;
        self.memory.writers.insert(site);
        self.memory.holders.entry(site).or_default();
        Some(Writer {
            site,
            is_extension: self.catalog.stack(site)?.frames.first()?.language.is_none(),
        })
    }

    /// For a line that was found in the program's code.
    pub fn site_of_line(&mut self, stack: RawStack) -> Option<SiteId> {
        let site = self.catalog.intern(stack, MANAGED_SALT)?;
        self.memory.writers.insert(site);
        self.memory.holders.entry(site).or_default();
        Some(site)
    }

    /// The site of a block, unless it is a pool, which belongs to no line.
    pub fn owner_of(&self, block: &Block) -> Option<SiteId> {
        self.memory.blocks.site_of(block).filter(|&site| !self.catalog.is_pool(site))
    }

    pub fn take_sample(&mut self, sample: Sample, time: Moment, mut frames: Frames<'_>) {
        if let (Sampled::Object(object), Frames::Managed(runtime, _)) = (&sample.of, &frames) {
            let (Some(samples), Some(sampling)) =
                (&mut self.memory.objects, runtime.heap.sampling())
            else {
                return;
            };
            return samples.take(sampling, (sample.thread, time, *object), || {
                let stack = stack::walked_frames(&self.space, sample.stack.as_ref()?)?;
                self.catalog.intern(stack, MANAGED_SALT)
            });
        }
        let site = sample.stack.and_then(|copy| self.site_of(&sample.of, &copy, time, &mut frames));
        match sample.of {
            Sampled::OnCpu { time } => self.profile.add(None, site, nanos(time)),
            Sampled::InSyscall { name, calls } => self.profile.add(Some(name), site, calls),
            Sampled::TracedCall => {
                site.into_iter().for_each(|site| self.trace.note_stack(sample.thread, time, site))
            }
            Sampled::Block { address, .. } => self.memory.blocks.note(address, time, site),
            Sampled::Faults { bytes } => {
                let site = site.filter(|&site| {
                    self.memory.faults.len() < MAX_FAULT_SITES
                        || self.memory.faults.contains_key(&Some(site))
                });
                let (count, size) = ((bytes / PAGE_BYTES) as f64, bytes as f64);
                *self.memory.faults.entry(site).or_default() += Holding::new(count, size, size);
            }
            _ if self.hooked_since.is_none_or(|since| time < since) => {}
            Sampled::Mapped { range, backing: Backing::Anonymous } => {
                self.memory.mappings.map(range, site)
            }
            Sampled::Mapped { range, .. } | Sampled::Unmapped(range) => {
                self.memory.mappings.unmap(range)
            }
            Sampled::Remapped { from, to } => self.memory.mappings.remap(from, to, site),
            Sampled::Written { .. } | Sampled::Object(_) => {}
        }
    }

    fn purpose(&self, of: &Sampled, native: &RawStack, script: Option<&Script>) -> Purpose {
        // glibc maps the space that it shares out in whole megabytes.
        let is_one_block = |range: &Range<u64>| {
            self.allocator().has_size_header && !(range.end - range.start).is_multiple_of(1 << 20)
        };
        match (of, script) {
            (Sampled::Block { bytes, .. }, Some(script))
                if script.is_pool_block(native, *bytes) =>
            {
                Purpose::Pool
            }
            (Sampled::Mapped { range, .. }, Some(script))
                if let Some(purpose) =
                    script.purpose_of_mapping(native, range.end - range.start) =>
            {
                purpose
            }
            (Sampled::Remapped { to, .. }, Some(script))
                if script.purpose_of_mapping(native, to.end - to.start)
                    == Some(Purpose::OneBlock) =>
            {
                Purpose::OneBlock
            }
            (Sampled::Mapped { .. } | Sampled::Remapped { .. }, _)
                if native.is_unread_runtimes() =>
            {
                Purpose::Allocator
            }
            (Sampled::Mapped { range, .. }, Some(_)) if is_one_block(range) => Purpose::OneBlock,
            (Sampled::Remapped { .. }, _) => Purpose::OneBlock,
            _ => Purpose::Plain,
        }
    }

    /// A program that loads its own allocator also has the C library's, unused.
    fn allocator(&self) -> &'static Allocator {
        Allocator::in_use(self.space.modules().filter_map(|module| module.allocator()))
    }

    /// What each site holds now, if its memory is sampled. `blocks` is `None` with no heap probes.
    pub fn begin_reading(
        &mut self,
        now: Moment,
        blocks: Option<&[Block]>,
        window: Duration,
    ) -> Option<Reading> {
        let (footprint, memory) = (self.allocator().footprint, &mut self.memory);
        // Only the probes of memory tell of the code that it maps.
        self.space_is_current &= memory.since.and(self.hooked_since).is_some();
        memory.since?;
        let probed =
            [blocks.map(|_| Source::Malloc), memory.objects.as_ref().map(|_| Source::Managed)];
        let sources = probed.into_iter().flatten().chain([Source::Mmap, Source::Fault]);
        let mut reading = Reading::new(now, sources);
        memory.objects.iter().for_each(|objects| objects.read(&mut reading));
        blocks.iter().for_each(|blocks| {
            memory.blocks.read(blocks, footprint, window.mul_f64(OLD_AGE_WINDOWS), &mut reading)
        });
        memory.mappings.read(&mut reading);
        memory.faults.iter().for_each(|(&site, &held)| reading.add(Source::Fault, site, held));
        for site in reading.sites() {
            memory.holders.entry(site).or_default();
        }
        Some(reading)
    }

    pub fn end_reading(&mut self, reading: Reading) -> Vec<Observation> {
        if reading.at < self.memory.valid_from {
            return Vec::new();
        }
        self.memory.mappings.remember(&reading);
        reading.into_observations()
    }

    pub fn end_count(&mut self, count: GoroutineCount) -> Vec<Observation> {
        let Self { memory, catalog, space, .. } = self;
        if memory.since.is_none_or(|since| count.at < since) {
            return Vec::new();
        }
        memory.goroutines.end_count(count, |returns| {
            let site =
                catalog.intern(RawStack::of_returns(space, returns, false), GOROUTINE_SALT)?;
            memory.holders.entry(site).or_default();
            Some(site)
        })
    }

    pub fn begin_check(&mut self, burst: Burst, unfreed: &[Block]) -> Check {
        let allocator = self.allocator();
        self.memory.survivors.begin_check(burst, unfreed, &self.memory.blocks, allocator)
    }

    /// Forgets stacks if there are too many, and asks for the names of those that reports need.
    pub fn ask_for_names(&mut self, now: Moment, namer: &mut Namer) -> Option<Observation> {
        let memory = &mut self.memory;
        let mut forgotten = self.catalog.prune(|| {
            let held = memory
                .blocks
                .sites()
                .chain(memory.survivors.sites())
                .chain(memory.objects.iter().flat_map(|objects| objects.sites()))
                .chain(memory.goroutines.sites())
                .chain(memory.mappings.sites())
                .chain(memory.writers.iter().copied());
            let faults = memory.faults.keys().flatten().copied();
            let timed =
                self.profile.sites().chain(self.trace.sites()).chain(self.trace.waiting_sites());
            let in_use: HashSet<SiteId> = held.chain(faults).chain(timed).collect();
            memory.holders.retain(|site, &mut is_known| is_known || in_use.contains(site));
            in_use
        });
        forgotten.retain(|site| memory.holders.remove(site).is_some());
        forgotten.sort_unstable();

        let new = memory.holders.iter().filter(|(_, is_known)| !**is_known).map(|(&site, _)| site);
        let wanted = new
            .chain(self.profile.sites())
            .chain(self.trace.sites())
            .filter(|&site| !self.catalog.is_named(site));
        if self.unnamed.is_empty() {
            self.unnamed_since = now;
        }
        self.unnamed = wanted.collect();
        self.catalog.ask(namer, self.unnamed.iter().copied());
        (!forgotten.is_empty()).then_some(Observation::Forgotten(forgotten))
    }

    /// The stacks that have newly got their names.
    pub fn take_names(&mut self) -> Vec<Observation> {
        if !self.unnamed.is_empty() {
            self.catalog.settle();
            self.unnamed.retain(|&site| !self.catalog.is_named(site));
        }
        let new = self.memory.holders.iter_mut().filter(|(_, is_known)| !**is_known);
        let named = new.filter(|(site, _)| self.catalog.is_named(**site)).filter_map(
            |(&site, is_known)| {
                *is_known = true;
                Some(Observation::Named { site, stack: self.catalog.stack(site)? })
            },
        );
        named.collect()
    }

    /// Whether names are missing that are still worth waiting for.
    pub fn awaits_names(&self, now: Moment) -> bool {
        !self.unnamed.is_empty() && now - self.unnamed_since < NAMES_PATIENCE
    }
}
