//! All that is collected on one process, from its records and from readings of it.

use super::adjust;
use super::calibration::Calibration;
use super::heap::HeapProbes;
use super::interpreter::InterpreterReader;
use super::jobs::{Job, Jobs};
use super::managed::{ManagedReader, ObjectSamples};
use super::member::Member;
use super::objects::{self, ObjectSearch};
use super::outbox::Outbox;
use super::probing;
use super::requests::Requests;
use super::sampler::{Frames, Sampler};
use super::tracing;
use super::vitals::VitalsReader;
use super::watch::Hit;
use crate::analysis::calls::CallLog;
use crate::analysis::memory::MemoryLog;
use crate::analysis::requests::Traffic;
use crate::host::process;
use crate::kernel::Kernel;
use crate::model::frame::Language;
use crate::model::ids::{Image, Moment};
use crate::model::observation::{Coverage, Gap, Headroom, OLD_AGE_WINDOWS, Observation};
use crate::model::reading::{Block, HeapCalls, Usage};
use crate::model::record::{Ending, Happening, Record, Sample, Sampled};
use crate::model::settings::{HeapMode, Settings};
use crate::model::wish::{Tier, Wish};
use crate::stack::names::Namer;
use crate::stack::symbolizer::shorten_path;
use crate::stack::{AddressSpace, Modules, build_id_of};
use crate::targets::Targets;

pub struct Followed {
    pub member: Member,
    pub stage: Stage,
    pub vitals: VitalsReader,
    pub heap: HeapProbes,
    /// There while its stacks are sampled.
    pub sampler: Option<Box<Sampler>>,
    pub interpreter: InterpreterReader,
    pub managed: ManagedReader,
    pub objects: ObjectSearch,
    /// There from its first reported syscall.
    pub requests: Option<Box<Requests>>,
    pub memory_log: MemoryLog,
    pub call_log: CallLog,
    pub calibration: Calibration,
    /// The evidence that the detector wishes for.
    pub tier: Tier,
    wishes_for_mappings: bool,
    /// When each slow reading that is under way began: of its sharing, of its pages, and of what lies
    /// outside its managed heap.
    reading_since: [Option<Moment>; 3],
    /// Whether the kernel's maps may hold a plan for it.
    pub has_plans: bool,
    pub is_profiled: bool,
}

pub enum Stage {
    /// A child of this age or less is not worth probing.
    Newborn {
        until: Moment,
    },
    /// The child of `run`, before it has become the command.
    Held,
    Running,
    /// It has left its targets alive.
    Left,
    Exited(Box<Ending>),
}

impl Followed {
    /// `usage` is what it had used before, if that is known.
    pub fn new(member: Member, stage: Stage, usage: Option<Usage>) -> Self {
        Self {
            stage,
            vitals: VitalsReader::default(),
            heap: HeapProbes::default(),
            sampler: None,
            interpreter: InterpreterReader::default(),
            managed: ManagedReader::default(),
            objects: ObjectSearch::default(),
            requests: None,
            memory_log: MemoryLog::new(member.image_began, usage),
            call_log: CallLog::new(member.image_began),
            calibration: Calibration::default(),
            tier: Tier::Sizes,
            wishes_for_mappings: false,
            reading_since: [None; 3],
            has_plans: false,
            is_profiled: false,
            member,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        if let Stage::Exited(ending) = &self.stage { Some(ending) } else { None }
    }

    pub fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held)
    }

    pub fn observe(&mut self, news: impl IntoIterator<Item = Observation>, out: &mut Outbox) {
        let sampler = self.sampler.as_deref();
        let has_unseen_collector = self.unread_runtime().is_some() || self.managed.is_refused();
        let coverage = Coverage {
            mappings_since: sampler.and_then(|it| it.memory.since),
            has_every_mapping: sampler.is_some_and(|it| it.memory.has_every_mapping),
            heap_since: self.heap.tracked_since,
            unbroken_since: self.heap.unbroken_since(),
            sample_bytes: self.heap.unbroken_since().map_or(0, |_| self.heap.sample_bytes),
            has_every_block: self.heap.has_every_block,
            is_unfit_for_probes: self.heap.is_refused,
            has_private_heap: has_unseen_collector
                || self.managed.runtime.is_some()
                || sampler.is_some_and(|it| it.space().is_go()),
            has_unseen_collector,
            is_script: self.interpreter.script.is_some()
                || self.managed.heap().is_some_and(|it| it.has_types()),
            takes_census: self.takes_census(),
            has_watchpoints: !self.objects.lacks_watchpoints,
        };
        self.member.observe(coverage, news, out);
    }

    fn unread_runtime(&self) -> Option<&'static str> {
        let is_unread = self.managed.runtime.is_none()
            && !self.managed.is_refused()
            && !self.managed.is_pending();
        self.sampler.as_ref().filter(|_| is_unread)?.space().unread_runtime()
    }

    /// A runtime's heap that cannot be read would be taken for mappings that hold everything.
    fn takes_census(&self) -> bool {
        let is_known = |space: &AddressSpace| {
            let is_plain = || !space.is_go() && space.unread_runtime().is_none();
            self.managed.heap().map_or_else(is_plain, |heap| heap.limitation().is_none())
        };
        self.member.policy.heap != HeapMode::Off
            && !self.objects.census.is_refused
            && self.sampler.as_ref().is_some_and(|it| is_known(it.space()))
    }

    pub fn grant(&mut self, wish: Wish) {
        match (wish, &mut self.sampler) {
            (Wish::Evidence(tier), _) => self.tier = tier,
            (Wish::Unwatch(blocks), Some(sampler)) => sampler.memory.survivors.unwatch(&blocks),
            (Wish::Unwatch(_), None) => {}
            (Wish::Mappings(is_wished), _) => self.wishes_for_mappings = is_wished,
            (Wish::Census, _) => self.objects.census.wished_at = Some(Moment::now()),
            (Wish::Watch(pile), _) => self.objects.wish_for_watch(pile),
        }
    }

    /// Forgets the old program.
    pub fn begin_image(&mut self, image: Image, now: Moment, out: &mut Outbox) {
        self.observe([Observation::Executed], out);
        self.member.begin_image(image, now);
        if self.is_held() {
            self.stage = Stage::Running;
        }
        (self.tier, self.vitals, self.interpreter, self.managed, self.objects) = Default::default();
        self.wishes_for_mappings = false;
        self.heap.begin_image(now);
        self.sampler.iter_mut().for_each(|sampler| sampler.begin_image(now));
        self.requests.iter_mut().for_each(|requests| requests.traffic.abandon(now));
    }

    /// For any record but those of its life, which are the roster's.
    pub fn take_record(
        &mut self,
        record: Record,
        settings: &Settings,
        modules: &mut Modules,
        out: &mut Outbox,
    ) {
        let Record { image, time, what, .. } = record;
        let is_current = image == self.member.image;
        if settings.trace.is_on() && !self.member.is_excluded() {
            // Its first calls may come before its probes have been adjusted.
            self.sampler.get_or_insert_default();
        }
        match what {
            Happening::Sampled(sample) if is_current => {
                self.take_sample(sample, time, modules, out)
            }
            Happening::MappedCode(code) if is_current => {
                self.sampler.iter_mut().for_each(|sampler| sampler.take_code(&code, modules))
            }
            Happening::Moving(thread, payload) => {
                self.traffic(time, settings).take_payload(thread, payload)
            }
            Happening::Called(call) => self.traffic(time, settings).take_call(&call, time),
            Happening::Created(thread, class) => {
                self.traffic(time, settings).take_object(thread, class)
            }
            Happening::Traced(call) => tracing::take_call(self, *call, settings),
            Happening::OomVictim(sizes) => {
                let sizes = sizes.or(self.vitals.latest.map(|vitals| vitals.sizes));
                out.oom_victims.push((self.member.id, self.member.about.clone(), sizes));
            }
            Happening::Attached { files, outcome } => {
                self.heap.note_attached(time, files);
                probing::take_outcome(&self.member, &mut self.heap, outcome, out);
            }
            Happening::Queued => {
                let message = "its heap probes wait for others, since --host-budget is spent";
                self.member.notice("waiting_for_budget", message, out)
            }
            Happening::Detached(burst) => self.heap.note_detached(burst),
            _ => {}
        }
    }

    fn take_sample(
        &mut self,
        sample: Sample,
        time: Moment,
        modules: &mut Modules,
        out: &mut Outbox,
    ) {
        let gap = Observation::Gap(Gap::Samples);
        if sample.lost_stack && out.observations.last() != Some(&(self.member.id, gap.clone())) {
            self.observe([gap], out);
        }
        let Some(sampler) = &mut self.sampler else { return };
        if sample.stack.is_some() {
            sampler.refresh_space(self.member.thread, modules);
        }
        let Sample { thread, request, .. } = sample;
        let claimable = match sample.of {
            Sampled::Written { watchpoint, value } => {
                let hit = Hit { watchpoint, time, value, stack: sample.stack };
                self.objects.watch.as_mut().and_then(|watch| watch.take_hit(hit))
            }
            ref of => {
                let block =
                    if let Sampled::Block { address, .. } = of { Some(*address) } else { None };
                let frames = Frames::of(
                    self.interpreter.script.as_deref_mut(),
                    self.managed.runtime.as_deref(),
                );
                sampler.take_sample(sample, time, frames);
                block
            }
        };
        if let Some((address, requests)) = claimable.zip(self.requests.as_mut()) {
            requests.traffic.take_block(thread, request, address, time);
        }
    }

    /// Gives blocks and objects the routes that have become known. Call it before they are summed.
    pub fn claim_routes(&mut self) {
        let claimed = self.requests.iter_mut().flat_map(|it| it.traffic.routes.claimed.drain(..));
        for (address, born, route) in claimed {
            self.sampler.iter_mut().for_each(|it| it.memory.blocks.claim(address, born, route));
            self.objects.watch.iter_mut().for_each(|watch| watch.claim(born, route));
        }
    }

    fn traffic(&mut self, now: Moment, settings: &Settings) -> &mut Traffic {
        let new = || Box::new(Requests::new(now, &settings.routes));
        let traffic = &mut self.requests.get_or_insert_with(new).traffic;
        traffic.routes.heaviest = self.member.policy.top;
        traffic.routes.probed_since = self.heap.unbroken_since();
        traffic.routes.counts_objects = self.heap.counts_objects;
        self.has_plans = true;
        traffic
    }

    pub fn submit(&self, job: Job, jobs: &Jobs) {
        let Member { id, image, thread, .. } = self.member;
        jobs.submit(move || (id, image, job.run(thread)));
    }

    pub fn take_job(&mut self, image: Image, job: Job, kernel: &Kernel, out: &mut Outbox) {
        let sampler = self.sampler.as_mut().filter(|_| image == self.member.image);
        match job {
            Job::Sharing(sharing) => {
                self.reading_since[0] = None;
                self.vitals.sharing = sharing.filter(|_| image == self.member.image);
            }
            Job::Pages(reading) => {
                self.reading_since[1] = None;
                let news = sampler.map(|sampler| sampler.end_reading(reading));
                self.observe(news.into_iter().flatten(), out);
            }
            Job::Outside(measured) => {
                self.reading_since[2] = None;
                if image == self.member.image {
                    self.managed.end_outside(measured);
                }
            }
            Job::Goroutines(count) => {
                let news = sampler.map(|sampler| sampler.end_count(count));
                self.observe(news.into_iter().flatten(), out);
            }
            Job::Survivors(check) => {
                self.heap.end_check();
                if let Some((news, dead)) = sampler.map(|it| it.memory.survivors.end_check(check)) {
                    dead.iter().for_each(|block| kernel.forget_block(block));
                    self.observe([news], out);
                }
            }
        }
    }

    /// Whether the hook on syscalls must stay on for its sake, since that alone sees its mappings.
    pub fn needs_syscall_hook(&self) -> bool {
        self.is_sampled() && (self.wishes_for_mappings || self.member.policy.heap == HeapMode::On)
    }

    /// Its mappings and connections that have found no room since the last call.
    pub fn take_overflows(&mut self) -> u64 {
        let mappings = self.sampler.as_mut().map(|it| std::mem::take(&mut it.dropped_mappings));
        let connections = self.requests.as_mut().map(|it| std::mem::take(&mut it.traffic.dropped));
        mappings.unwrap_or(0) + connections.unwrap_or(0)
    }

    pub fn read_losses(&mut self, kernel: &Kernel, out: &mut Outbox) {
        if let Some(sampler) = self.sampler.as_mut().filter(|it| it.memory.since.is_some()) {
            let gaps = sampler.take_losses(
                kernel.own_losses(self.member.id),
                kernel.hook_status.unbroken_since(),
            );
            self.observe(gaps.into_iter().map(Observation::Gap), out);
        }
    }

    /// `unreported` is what the probes have counted since its last report.
    pub fn note_heap_calls(&mut self, at: Moment, unreported: HeapCalls, out: &mut Outbox) {
        let mut calls = self.memory_log.heap_calls;
        calls += unreported;
        self.observe(
            [Observation::HeapCalls {
                at,
                allocations: calls.mallocs,
                frees: calls.frees,
                bytes: Some(calls.malloc_bytes),
            }],
            out,
        );
    }

    /// Reads its sizes and its garbage collector.
    pub fn read_vitals(
        &mut self,
        now: Moment,
        settings: &Settings,
        kernel: &Kernel,
        modules: &mut Modules,
        out: &mut Outbox,
    ) {
        let member = &mut self.member;
        if let Some((thread, comm)) = self.vitals.read(member.pid) {
            member.thread = thread;
            comm.clone_into(&mut member.about.comm);
        }
        if self.sampler.is_none()
            && let Some(space) =
                self.interpreter.survey(member.thread, now - member.image_began, modules)
        {
            adjust::open_interpreter(
                member,
                &mut self.interpreter,
                &space,
                now,
                settings,
                kernel,
                out,
            );
            self.has_plans = true;
        }
        let threads = self.vitals.latest.map_or(0, |vitals| vitals.threads);
        if self.sampler.is_none()
            && let Some(space) = self.managed.survey(member.thread, threads, modules)
        {
            self.managed.open(now, member, &space, kernel, out);
            self.has_plans = true;
        }
        let managed =
            self.managed.read_collections().inspect(|&it| self.interpreter.log.push(now, it));
        if let Some(reading) = managed.or_else(|| self.interpreter.read_collections(now)) {
            self.observe([Observation::Collections(reading)], out);
        }
    }

    /// Begins the slow reads of a managed runtime.
    pub fn read_managed(&mut self, now: Moment, jobs: &Jobs) {
        let sizes =
            self.vitals.latest.filter(|_| self.reading_since[2].is_none()).map(|it| it.sizes);
        if let Some(outside) = sizes.and_then(|sizes| self.managed.begin_outside(sizes)) {
            self.reading_since[2] = Some(now);
            self.submit(Job::Outside(outside), jobs);
        }
        let old_age = self.member.window.mul_f64(OLD_AGE_WINDOWS);
        let sampled =
            self.sampler.as_mut().map(|it| &mut it.memory).filter(|it| it.since.is_some());
        let both = sampled.zip(self.managed.runtime.as_ref());
        if let Some(count) =
            both.and_then(|(it, runtime)| it.goroutines.begin_count(now, &runtime.heap, old_age))
        {
            self.submit(Job::Goroutines(count), jobs);
        }
    }

    /// Follows the sampled objects of a managed heap. Returns when to come again.
    pub fn follow_objects(&mut self) -> Option<Moment> {
        let runtime =
            self.managed.runtime.as_ref().filter(|_| self.heap.tracked_since.is_some())?;
        let (sampling, samples) =
            (runtime.heap.sampling()?, &mut self.sampler.as_mut()?.memory.objects);
        if samples.is_none() {
            *samples = ObjectSamples::begin(self.member.thread, sampling, &runtime.memory)
                .ok()
                .map(Box::new);
        }
        Some(samples.as_mut()?.tick(
            sampling,
            &runtime.memory,
            self.member.window.mul_f64(OLD_AGE_WINDOWS),
        ))
    }

    pub fn language(&self) -> Option<Language> {
        let managed = self.managed.heap().map(|heap| heap.language());
        managed.or_else(|| Some(self.interpreter.script.as_ref()?.language()))
    }

    /// Returns whether they were due. While it seems to grow, pages that it has freed lazily are
    /// counted in each round.
    pub fn read_sharing(&mut self, now: Moment, is_report: bool, jobs: &Jobs) -> bool {
        let is_urgent = self.is_sampled() && self.vitals.frees_lazily();
        let is_due = (is_report || is_urgent)
            && self.reading_since[0].is_none()
            && self.vitals.claim_sharing(now, self.member.window, is_urgent);
        if is_due {
            self.reading_since[0] = Some(now);
            self.submit(Job::Sharing(None), jobs);
        }
        is_due
    }

    /// Notes what each site holds. Without `jobs`, no pages are counted, as for a process that is gone.
    pub fn read_sites(
        &mut self,
        now: Moment,
        blocks: &[Block],
        jobs: Option<&Jobs>,
        namer: &mut Namer,
        out: &mut Outbox,
    ) {
        let mut news = Vec::new();
        self.claim_routes();
        tracing::settle_routes(self, now, jobs.is_none());
        news.extend(objects::additions(self));
        let is_free = jobs.is_none() || self.reading_since[1].is_none();
        if let Some(sampler) = self.sampler.as_mut().filter(|_| is_free) {
            let reading = sampler.begin_reading(
                now,
                self.heap.tracked_since.map(|_| blocks),
                self.member.window,
            );
            news.extend(sampler.ask_for_names(now, namer));
            news.extend(sampler.take_names());
            match (reading, jobs) {
                (Some(reading), Some(jobs)) if !reading.extents.is_empty() => {
                    self.reading_since[1] = Some(now);
                    self.submit(Job::Pages(reading), jobs);
                }
                (Some(reading), _) => news.extend(sampler.end_reading(reading)),
                (None, _) => {}
            }
        }
        let blocks = self.sampler.as_ref().map(|sampler| &sampler.memory.blocks);
        news.extend(self.requests.as_ref().map(|it| Observation::Routes(it.shares(blocks))));
        if !news.is_empty() {
            self.observe(news, out);
        }
    }

    pub fn take_names(&mut self, out: &mut Outbox) {
        if let Some(news) = self.sampler.as_mut().map(|sampler| sampler.take_names()) {
            self.observe(news, out);
        }
    }

    pub fn awaits_names(&self, now: Moment) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.awaits_names(now))
    }

    /// Whether a reading that began at this moment is still under way.
    pub fn is_reading(&self, since: Moment) -> bool {
        self.reading_since.contains(&Some(since))
    }

    /// Its size comes last of a round's observations, since that has it judged.
    pub fn observe_size(&mut self, out: &mut Outbox) {
        if let Some(bytes) =
            self.vitals.size().filter(|_| std::mem::take(&mut self.vitals.is_fresh))
        {
            let open_files = self.vitals.latest.and_then(|vitals| vitals.open_fds);
            let lazily_freed = self.vitals.sharing.map_or(0, |sharing| sharing.lazily_freed);
            let live = self.managed.size().map(|live| live.saturating_sub(lazily_freed));
            let (bytes, whole_bytes) = (live.unwrap_or(bytes), live.and(Some(bytes)));
            self.observe([Observation::Size { bytes, whole_bytes, open_files }], out);
        }
    }

    fn is_sampled(&self) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.memory.since.is_some())
    }

    /// Reads what a leak's event needs beside its evidence, for a process that may get one.
    pub fn read_context(&mut self, targets: &Targets, out: &mut Outbox) {
        let (unread, member) = (self.unread_runtime(), &mut self.member);
        if member.about.container.is_some() && member.about.names().is_empty() {
            member.set_place(targets.named(member.place()));
        }
        if member.program.is_none() && self.vitals.latest.is_some() {
            member.program = process::program(member.thread).map(|path| shorten_path(&path));
        }
        let Some(sampler) = self.sampler.as_mut().filter(|it| it.memory.since.is_some()) else {
            return;
        };
        if member.build_id.is_none() {
            member.build_id = build_id_of(member.thread);
        }
        if let Some(runtime) = unread
            && !std::mem::replace(&mut sampler.memory.was_told_of_runtime, true)
        {
            let message = format!(
                "its {runtime} heap cannot be read, so a leak there gets no line. Native code is still judged"
            );
            member.notice("unknown_runtime", message, out);
        }
        let in_heap = self.managed.size.and_then(|(_, heap)| {
            let limit_bytes = heap.limit_bytes?;
            Some(Headroom { limit_bytes, free_bytes: limit_bytes.saturating_sub(heap.live_bytes) })
        });
        let headroom = targets
            .headroom(member.thread)
            .into_iter()
            .chain(in_heap)
            .min_by_key(|it| it.free_bytes);
        self.observe(headroom.map(Observation::Headroom), out);
    }

    /// Call it before each report.
    pub fn tidy_requests(&mut self, now: Moment, kernel: &Kernel, out: &mut Outbox) {
        let Some(requests) = &mut self.requests else { return };
        if matches!(self.stage, Stage::Exited(_)) {
            requests.traffic.abandon(now);
        }
        requests.traffic.tidy(now);
        for message in requests.take_unknown_protocols() {
            self.member.notice("unknown_protocol", message, out);
        }
        if requests.is_due_for_muting(now) {
            kernel.mute(self.member.id);
        }
    }

    /// Probes that were placed for a command can turn out to be in files that it never loads.
    pub fn has_heap_figures(&self, unreported: HeapCalls) -> bool {
        self.heap.tracked_since.is_some()
            && (self.memory_log.heap_calls.mallocs + unreported.mallocs > 0
                || self.sampler.as_deref().is_some_and(|it| it.space().has_allocator()))
    }

    /// Call it before its last report.
    pub fn close(&mut self, unreported: HeapCalls, kernel: &mut Kernel, out: &mut Outbox) {
        let probed_in_vain = self.member.policy.heap == HeapMode::On
            && self.heap.tracked_since.is_some()
            && !self.heap.is_refused
            && self.managed.runtime.is_none()
            && !self.has_heap_figures(unreported);
        // With a loader, it may have ended before memtide saw all that it loaded.
        if let Some(space) =
            self.sampler.as_ref().map(|it| it.space()).filter(|it| !it.is_dynamic())
            && probed_in_vain
        {
            probing::refuse_for_want_of_allocator(&self.member, &mut self.heap, space, out);
        }
        if self.has_plans {
            kernel.forget(self.member.id);
        }
    }
}
