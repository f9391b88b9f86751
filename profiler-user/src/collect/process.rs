//! All that is collected on one process. `records` and `readings` fill it.

use super::calibration::Calibration;
use super::heap::HeapProbes;
use super::interpreter::InterpreterReader;
use super::managed::ManagedReader;
use super::member::Member;
use super::objects::ObjectSearch;
use super::outbox::Outbox;
use super::probing;
use super::readings::Pending;
use super::requests::Requests;
use super::sampler::Sampler;
use super::vitals::VitalsReader;
use crate::analysis::calls::CallLog;
use crate::analysis::memory::MemoryLog;
use crate::kernel::Kernel;
use crate::model::frame::Language;
use crate::model::ids::{Image, Moment};
use crate::model::observation::{Coverage, Observation};
use crate::model::reading::{HeapCalls, Usage};
use crate::model::record::Ending;
use crate::model::settings::HeapMode;
use crate::model::wish::{Tier, Wish};
use crate::stack::AddressSpace;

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
    pub pending: Pending,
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
            pending: Pending::default(),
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
        let script = self.interpreter.script.as_ref();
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
            has_unprobed_tables: script.is_some_and(|it| it.has_unprobed_tables()),
        };
        self.member.observe(coverage, news, out);
    }

    pub fn unread_runtime(&self) -> Option<&'static str> {
        let is_unread = self.managed.runtime.is_none()
            && !self.managed.is_refused()
            && !self.managed.is_pending();
        self.interpreter.unread_runtime(self.sampler.as_ref().filter(|_| is_unread)?.space())
    }

    /// A runtime's heap that cannot be read would be taken for mappings that hold everything.
    fn takes_census(&self) -> bool {
        let is_known = |space: &AddressSpace| {
            let is_plain = || !space.is_go() && self.interpreter.unread_runtime(space).is_none();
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

    /// Gives blocks and objects the routes that have become known. Call it before they are summed.
    pub fn claim_routes(&mut self) {
        let claimed = self.requests.iter_mut().flat_map(|it| it.traffic.routes.claimed.drain(..));
        for (address, born, route) in claimed {
            self.sampler.iter_mut().for_each(|it| it.memory.blocks.claim(address, born, route));
            self.objects.watch.iter_mut().for_each(|watch| watch.claim(born, route));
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

    pub fn language(&self) -> Option<Language> {
        let managed = self.managed.heap().map(|heap| heap.language());
        managed.or_else(|| Some(self.interpreter.script.as_ref()?.language()))
    }

    pub fn take_names(&mut self, out: &mut Outbox) {
        if let Some(news) = self.sampler.as_mut().map(|sampler| sampler.take_names()) {
            self.observe(news, out);
        }
    }

    pub fn awaits_names(&self, now: Moment) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.awaits_names(now))
    }

    /// Whether it has stacks, blocks or a census to be looked after between rounds.
    pub fn is_under_study(&self) -> bool {
        self.sampler.is_some() || self.heap.has_blocks() || self.objects.census.turn().is_some()
    }

    pub fn is_sampled(&self) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.memory.since.is_some())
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
