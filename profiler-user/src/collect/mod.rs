//! Does all the reading, and turns readings and the probes' records into observations.

mod adjust;
mod blocks;
mod calibration;
mod census;
mod command;
mod counts;
mod heap;
mod holdings;
mod interpreter;
mod jobs;
mod managed;
mod mappings;
mod member;
mod objects;
mod outbox;
mod pool;
mod probing;
mod process;
mod readings;
mod records;
mod requests;
mod roster;
mod round;
mod sampler;
mod scope;
mod survivors;
mod tracing;
mod vitals;
mod watch;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use self::blocks::estimate;
use self::census::Censuses;
pub use self::command::HeldCommand;
use self::counts::Counts;
use self::jobs::Jobs;
pub use self::outbox::Outbox;
pub use self::process::{Followed, Stage};
pub use self::requests::retained;
use self::roster::Roster;
pub use self::round::Round;
pub use self::sampler::NAMES_PATIENCE;
pub use self::tracing::settle_routes;
use self::watch::MAX_WATCHED_PROCESSES;
use crate::kernel::{Inbox, Kernel};
use crate::model::ids::{Moment, Pid, ProcessId, TargetSet};
use crate::model::plan::Adoption;
use crate::model::reading::{Activity, Block, Losses};
use crate::model::settings::{HeapMode, Settings};
use crate::model::trace::TracedCall;
use crate::model::wish::Wish;
use crate::stack::Modules;
use crate::stack::names::Namer;
use crate::targets::Targets;

/// How often to look for the results of slow reads, and for names, while waiting for them.
const POLL: Duration = Duration::from_millis(2);
const CENSUS_POLL: Duration = Duration::from_millis(100);

pub struct Collector {
    pub kernel: Kernel,
    pub targets: Targets,
    pub roster: Roster,
    pub out: Outbox,
    /// As of the last round.
    pub losses: Losses,
    settings: Rc<Settings>,
    has_links: bool,
    modules: Modules,
    namer: Namer,
    jobs: Jobs,
    censuses: Censuses,
    counts: Counts,
    /// Whether the kernel's map of blocks may hold any.
    has_blocks: bool,
    has_unnamed_calls: bool,
    next_adjustment: Option<Moment>,
}

impl Collector {
    /// `has_links` says whether the kernel has multi-uprobe links. Only `--ruby-objects` asks.
    pub fn new(
        kernel: Kernel,
        targets: Targets,
        settings: Rc<Settings>,
        has_links: bool,
    ) -> Result<Self> {
        let waker = |inbox: Arc<Inbox>| move || inbox.wake();
        Ok(Self {
            namer: Namer::start(settings.debuginfod)?,
            jobs: Jobs::new(waker(kernel.inbox().clone())),
            censuses: Censuses::start(waker(kernel.inbox().clone()))?,
            kernel,
            targets,
            roster: Roster::default(),
            out: Outbox::default(),
            losses: Losses::default(),
            settings,
            has_links,
            modules: Modules::default(),
            counts: Counts::new(),
            has_blocks: false,
            has_unnamed_calls: false,
            next_adjustment: None,
        })
    }

    /// Follows the targets' present members, or else the command alone, from its `exec` on.
    pub fn begin(&mut self, command: Option<HeldCommand>) -> Result<()> {
        let own = (Pid(std::process::id()), Adoption::Ignore);
        let Some(command) = command else {
            self.kernel.adopt(&[own])?;
            scope::set(self)?;
            return scope::adopt_members(self);
        };
        self.kernel.adopt(&[own, (command.pid, Adoption::AtExec(TargetSet::only(0)))])?;
        self.take_records();
        for followed in self.roster.live.values_mut() {
            followed.stage = Stage::Held;
            let wants_memory = followed.member.policy.heap == HeapMode::On;
            if wants_memory || self.settings.trace.is_on() {
                adjust::sampler(
                    followed,
                    Moment::now(),
                    wants_memory,
                    &self.settings,
                    &mut self.kernel,
                    &mut self.out,
                );
                followed.sampler.get_or_insert_default().preopened =
                    command.open_modules(&mut self.modules);
            }
        }
        Ok(())
    }

    /// Keeps all that is known of the processes that are still within a target.
    pub fn reconfigure(&mut self, settings: Rc<Settings>, targets: Targets) -> Result<()> {
        self.take_records();
        let previous = std::mem::replace(&mut self.targets, targets);
        self.settings = settings;
        scope::set(self)?;
        let (members, mut changes) = (self.targets.members(), Vec::new());
        for member in self.roster.live.values_mut().map(|it| &mut it.member) {
            let mut targets = self.targets.translate(&previous, member.targets);
            targets |= members.get(&member.pid).copied().unwrap_or_default();
            if targets != member.targets {
                changes.push((member.pid, Adoption::Replace(targets)));
            }
            member.retarget(targets, &self.settings);
        }
        self.roster.wake_all();
        self.kernel.adopt(&changes)?;
        self.take_records();
        scope::adopt_members(self)
    }

    fn take_records(&mut self) {
        let (settings, out) = (&self.settings, &mut self.out);
        for record in self.kernel.take_records() {
            if let Some(record) = self.roster.take_record(record, settings, &self.targets, out)
                && let Some(followed) = self.roster.get_mut(record.process)
                && followed.ending().is_none()
            {
                records::take_record(followed, record, settings, &mut self.modules, out);
            }
        }
    }

    /// Takes in the slow reads that have ended, and the names that have come.
    fn take_results(&mut self) {
        for (id, image, job) in self.jobs.take_results() {
            if let Some(followed) = self.roster.get_mut(id) {
                readings::take_job(followed, image, job, &self.kernel, &mut self.out);
            }
        }
        if let Some((job, answer)) = self.censuses.take_outcome()
            && let Some(followed) = self.roster.live.get_mut(&job.process)
            && followed.member.image == job.image
        {
            objects::end_census(followed, &job.request, answer, &mut self.out);
        }
        if self.namer.collect() {
            self.roster.all_mut().for_each(|followed| followed.take_names(&mut self.out));
        }
        for path in self.namer.take_failures() {
            let message = format!(
                "cannot read the symbols of {path}: it is malformed, or takes over 2 GiB or 30 s. Its frames keep their offsets"
            );
            self.out.notice(None, "symbols_failed", message);
        }
    }

    /// Takes in all that has happened since the last call.
    pub fn catch_up(&mut self) {
        self.take_records();
        self.take_results();
    }

    /// For `memtide trace`: the calls that are ready to be shown, in order.
    pub fn take_single_calls(&mut self) -> Vec<(ProcessId, TracedCall)> {
        let (ready, has_unnamed) = tracing::take_named(&mut self.roster, &mut self.namer);
        self.has_unnamed_calls = has_unnamed;
        ready
    }

    pub fn grant(&mut self, process: ProcessId, wish: Wish) {
        self.roster.wake(process);
        self.roster.live.get_mut(&process).into_iter().for_each(|it| it.grant(wish.clone()));
    }

    /// Checks what each ended burst has left, and brings all probes in line with what is wanted.
    pub fn adjust_probes(&mut self) -> Result<()> {
        // A burst whose end is read with this scan may have gone on during it.
        let ended = self.roster.awake().filter(|it| it.heap.has_ended_burst());
        let ended: Vec<ProcessId> = ended.map(|it| it.member.id).collect();
        let mut blocks = if ended.is_empty() { HashMap::new() } else { self.scan_blocks()? };
        for id in ended {
            if let Some(followed) = self.roster.live.get_mut(&id) {
                let unfreed = blocks.remove(&id).unwrap_or_default();
                adjust::check_survivors(followed, &unfreed, &self.kernel, &self.jobs);
            }
        }
        self.next_adjustment = self.begin_census()?;
        let Self { roster, settings, has_links, kernel, modules, out, next_adjustment, .. } = self;
        let now = Moment::now();
        let mut watched = roster.awake().filter(|it| it.objects.is_watching()).count();
        roster.keep_awake(|followed| {
            let wake = adjust::probes(followed, now, settings, *has_links, kernel, modules, out);
            let was_watching = followed.objects.is_watching();
            let tick =
                objects::move_watchpoints(followed, watched < MAX_WATCHED_PROCESSES, kernel, out);
            watched += usize::from(tick.is_some() && !was_watching);
            let check = followed.heap.has_ended_burst().then_some(now);
            let wakes = [wake, tick, readings::follow_objects(followed), check];
            *next_adjustment = wakes.into_iter().chain([*next_adjustment]).flatten().min();
            wakes.iter().any(Option::is_some) || followed.is_under_study()
        });
        kernel.hook_status.set_needed(roster.awake().any(Followed::needs_syscall_hook));
        kernel.expect_quiet_records(
            settings.has_unbudgeted_probes()
                || roster.awake().any(|it| it.is_under_study() && it.language().is_some()),
        );
        Ok(())
    }

    /// Begins the census whose turn it is. Returns when to look again, if one has to wait.
    fn begin_census(&mut self) -> Result<Option<Moment>> {
        let wished =
            self.roster.awake().filter_map(|it| Some((it.objects.census.turn()?, it.member.id)));
        let Some((_, id)) = wished.min() else { return Ok(None) };
        if self.censuses.is_free() {
            let blocks = self.scan_blocks()?.remove(&id).unwrap_or_default();
            let followed = self.roster.live.get_mut(&id);
            let job = followed.and_then(|it| objects::begin_census(it, &blocks, &mut self.out));
            job.into_iter().for_each(|job| self.censuses.submit(job));
        }
        Ok(Some(Moment::now() + CENSUS_POLL))
    }

    /// For the last round, in which no verdict may wait for a census.
    pub fn end_censuses(&mut self) {
        self.roster.live.values_mut().for_each(|it| it.objects.census.is_refused = true);
    }

    /// When there is next something to do, apart from rounds and records.
    pub fn next_wake(&self) -> Option<Moment> {
        let names = (self.has_unnamed_calls || !self.roster.closing.is_empty())
            .then(|| Moment::now() + 10 * POLL);
        [self.next_adjustment, self.closing_time(), names].into_iter().flatten().min()
    }

    fn closing_time(&self) -> Option<Moment> {
        let ended = &self.roster.ended;
        // `--compact` only adds up those that ended before any round saw them.
        let is_awaited = !self.settings.compact
            || self.targets.are_finite()
            || ended.values().any(|it| it.vitals.latest.is_some());
        self.counts.closing_time(ended.len(), is_awaited, self.settings.interval)
    }

    /// Moves the probes' counts to the daemon, and reads for the last time each process that had
    /// ended before that.
    fn drain(&mut self) -> Result<()> {
        let ended: Vec<ProcessId> = self.roster.ended.keys().copied().collect();
        let unhooked = self.counts.drain(&mut self.kernel)?;
        // Whatever counted has announced itself by now. What has not, lost that record.
        self.take_records();
        self.counts.activities.retain(|&id, _| self.roster.get_mut(id).is_some());
        if self.settings.may_slice_syscalls() {
            let followed = self.roster.live.keys().chain(self.roster.ended.keys());
            followed.for_each(|&id| self.counts.add_unhooked(id, unhooked));
        }
        for (id, followed) in
            self.roster.live.iter_mut().filter(|(_, it)| it.heap.tracked_since.is_some())
        {
            let unreported =
                self.counts.activities.get(id).map(|activity| activity.heap).unwrap_or_default();
            readings::note_heap_calls(followed, self.counts.drained_at, unreported, &mut self.out);
        }

        let now = Moment::now();
        let has_blocks = self.roster.ended.values().any(|followed| followed.heap.has_blocks());
        let blocks = if has_blocks { self.scan_blocks()? } else { HashMap::new() };
        for id in ended {
            if let Some(mut followed) = self.roster.ended.remove(&id) {
                let blocks = blocks.get(&id).map_or(&[][..], Vec::as_slice);
                readings::read_sites(
                    &mut followed,
                    now,
                    blocks,
                    None,
                    &mut self.namer,
                    &mut self.out,
                );
                self.roster.closing.insert(id, followed);
            }
        }
        Ok(())
    }

    /// The processes whose last report is due. It waits for their names until `deadline`, if there
    /// is one, and then takes all that have ended so far.
    pub fn take_closed(&mut self, deadline: Option<Moment>) -> Result<Vec<(Followed, Activity)>> {
        let is_due = self.closing_time().is_some_and(|time| Moment::now() >= time);
        if is_due || (deadline.is_some() && !self.roster.ended.is_empty()) {
            self.drain()?;
        }
        let mut closed = self.roster.take_closed(Moment::now());
        while !self.roster.closing.is_empty() && deadline.is_some_and(|it| Moment::now() < it) {
            std::thread::sleep(POLL);
            self.take_results();
            closed.extend(self.roster.take_closed(Moment::now()));
        }
        Ok(closed.into_iter().map(|followed| self.close(followed)).collect())
    }

    /// Those that still wait for names, when there is no more time for that.
    pub fn take_unclosed(&mut self) -> Vec<(Followed, Activity)> {
        let closing = std::mem::take(&mut self.roster.closing);
        closing.into_values().map(|followed| self.close(*followed)).collect()
    }

    fn close(&mut self, mut followed: Followed) -> (Followed, Activity) {
        let activity = self.take_activity(followed.member.id);
        followed.tidy_requests(Moment::now(), &self.kernel, &mut self.out);
        followed.close(activity.heap, &mut self.kernel, &mut self.out);
        (followed, activity)
    }

    pub fn take_activity(&mut self, process: ProcessId) -> Activity {
        let mut activity = self.counts.activities.remove(&process).unwrap_or_default();
        if let Some(followed) = self.roster.live.get_mut(&process) {
            followed.calibration.correct(followed.member.pid, &mut activity);
        }
        activity
    }

    pub fn shrink(&mut self) {
        self.counts.activities.shrink_to_fit();
    }

    /// The live sampled blocks of each process, with their stacks taken in. Clears the map of
    /// blocks that no process has any more.
    pub fn scan_blocks(&mut self) -> Result<HashMap<ProcessId, Vec<Block>>> {
        let any_tracked = self.roster.all_mut().any(|followed| followed.heap.has_blocks());
        // One more scan after the last is gone, for what it left behind.
        let was_tracked = std::mem::replace(&mut self.has_blocks, any_tracked);
        let live = if any_tracked || was_tracked { self.kernel.live_blocks()? } else { Vec::new() };
        self.take_records();

        let mut blocks = HashMap::<ProcessId, Vec<Block>>::new();
        for block in live {
            let owner = self.roster.get_mut(block.process);
            if owner.is_some_and(|it| it.heap.has_blocks() && it.member.image == block.image) {
                blocks.entry(block.process).or_default().push(block);
            } else {
                self.kernel.forget_block(&block);
            }
        }
        Ok(blocks)
    }
}
