//! Learns which lines make the objects that pile up, and which add them to their container.
//!
//! Small objects come from an interpreter's own pools, where no uprobe sees them. A sample taken when
//! a pool is refilled would blame the line that churns. So watchpoints are put on single words.

mod keepers;
mod makers;

use std::io;
use std::time::Duration;

use self::keepers::Keepers;
use self::makers::Makers;
use super::sampler::{Frames, Sampler, Writer};
use crate::host::process;
use crate::host::resident::{Resident, Unmetered};
use crate::inspect::census::{Answer, Guide, Request};
use crate::kernel::{Kernel, WatchTerms, Watchpoint, Watchpoints};
use crate::model::census::{Additions, Holder, HolderKind, Maker};
use crate::model::ids::{Address, Moment, Pid, WatchpointId};
use crate::model::plan::Subject;
use crate::model::record::StackCopy;
use crate::model::traffic::RouteId;
use crate::model::wish::Pile;
use crate::runtime::managed::Sighting;

/// Each costs up to a fifth of its budget, so these stay within a fifth of the host's default.
pub const MAX_WATCHED_PROCESSES: usize = 4;
const TICK: Duration = Duration::from_millis(40);
/// How often its threads, their context switches and its mappings are read.
const SURVEY_SPACING: Duration = Duration::from_millis(250);
/// Heap probes take half of `--budget`, and need some of the rest.
const BUDGET_SHARE: f64 = 0.2;
/// The cost that may come at once. At twice this, what is armed is taken off.
const BURST: Duration = Duration::from_millis(20);
/// Each watchpoint is set in every thread.
const MAX_THREADS: usize = 128;
/// x86-64 has four debug registers.
const REGISTERS: usize = 4;

pub struct Watch {
    pub pile: Pile,
    guide: Guide,
    memory: Resident,
    makers: Option<Makers>,
    keepers: Option<Keepers>,
    /// Where the last census saw the container, if a collection may move it.
    sighting: Option<Sighting>,
    account: Account,
    threads: Threads,
    next_tick: Moment,
}

/// A write to a watched word.
pub struct Hit {
    pub watchpoint: WatchpointId,
    pub time: Moment,
    pub value: u32,
    pub stack: Option<Box<StackCopy>>,
}

/// What the watchpoints have cost the target.
#[derive(Default)]
struct Account {
    price: Duration,
    share: f64,
    paid_at: Moment,
    unreported: Duration,
}

#[derive(Default)]
struct Threads {
    ids: Vec<Pid>,
    /// The kernel's count of new threads, from before `ids` were listed.
    started: u64,
    switches: u64,
    read_at: Moment,
}

/// What one tick works with.
struct Tick<'a> {
    now: Moment,
    memory: &'a mut Resident,
    threads: &'a Threads,
    account: &'a mut Account,
    watchpoints: &'a Watchpoints,
    /// Whether a thread that has no watchpoints has started.
    has_new_threads: &'a dyn Fn(u64) -> bool,
    site_of: &'a mut dyn FnMut(&StackCopy) -> Option<Writer>,
}

/// A watchpoint, with the writes that have come from it.
struct Armed {
    watchpoint: Watchpoint,
    /// A write from before this may or may not be in the first `value`.
    since: Moment,
    value: u32,
    hits: u64,
    started_threads: u64,
}

impl Account {
    fn charge(&mut self, now: Moment, traps: f64) {
        let cost = self.price.mul_f64(traps);
        self.paid_at = self.paid_at.max(now) + cost.div_f64(self.share);
        self.unreported += cost;
    }

    fn debt(&self, now: Moment) -> Duration {
        (self.paid_at - now).mul_f64(self.share)
    }
}

impl Tick<'_> {
    fn may_arm(&self) -> bool {
        self.account.debt(self.now) < BURST
    }

    fn arm(&mut self, terms: WatchTerms) -> io::Result<Armed> {
        let watchpoint = self.watchpoints.arm(&self.threads.ids, terms)?;
        // The thread that runs is interrupted to set its register, and again to clear it.
        self.account.charge(self.now, 2.0);
        let value = self.read(terms.address);
        let (since, started_threads) = (Moment::now(), self.threads.started);
        Ok(Armed { watchpoint, since, value, hits: 0, started_threads })
    }

    fn read(&mut self, word: Address) -> u32 {
        self.memory.forget_pages();
        self.memory.half(word.0, 0) as u32
    }
}

impl Armed {
    /// Returns the value before, unless that is in doubt.
    fn note(&mut self, hit: &Hit) -> Option<u32> {
        self.hits += 1;
        Some(std::mem::replace(&mut self.value, hit.value)).filter(|_| hit.time > self.since)
    }
}

impl Watch {
    pub fn new(pile: Pile, guide: Guide, subject: Subject) -> io::Result<Self> {
        let specimen = guide.specimens.get(&(pile.holder.clone(), pile.type_name.clone()));
        let length = pile.container.and_then(|id| Some((id, *guide.lengths.get(&id)?)));
        Ok(Self {
            sighting: pile.container.and_then(|id| guide.sightings.get(&id).copied()),
            makers: specimen.zip(guide.objects.as_ref()).map(|(&specimen, objects)| {
                Makers::new(specimen, &**objects, pile.holder.kind == HolderKind::ReferenceCount)
            }),
            keepers: length.map(|(id, address)| Keepers::new(id, address)),
            memory: Resident::open(subject.thread, Unmetered)?,
            account: Account::default(),
            threads: Threads::default(),
            next_tick: Moment::now(),
            pile,
            guide,
        })
    }

    /// Takes the container's new place from a later census.
    pub fn follow(&mut self, guide: &Guide) {
        let seen =
            self.pile.container.and_then(|id| guide.sightings.get(&id).zip(guide.lengths.get(&id)));
        if let Some(((&sighting, &length), keepers)) = seen.zip(self.keepers.as_mut()) {
            self.sighting = Some(sighting);
            keepers.move_to(length);
        }
    }

    /// Whether it still wants samples.
    pub fn is_active(&self) -> bool {
        self.makers.as_ref().is_some_and(Makers::wants_more)
            || self.keepers.as_ref().is_some_and(Keepers::wants_more)
    }

    /// Returns the address under which the request in hand may claim the write.
    pub fn take_hit(&mut self, hit: Hit) -> Option<Address> {
        // Copying a stack costs about as much again as the trap.
        self.account.charge(hit.time, if hit.stack.is_some() { 2.0 } else { 1.0 });
        match &mut self.keepers {
            Some(keepers) if keepers.has(hit.watchpoint) => keepers.take_hit(hit),
            _ => self.makers.as_mut()?.take_hit(hit),
        }
    }

    pub fn claim(&mut self, time: Moment, route: RouteId) {
        self.makers.iter_mut().for_each(|makers| makers.claim(time, route));
        self.keepers.iter_mut().for_each(|keepers| keepers.claim(time, route));
    }

    /// Moves the watchpoints on. Returns when to come again, or why there can be none.
    pub fn tick(
        &mut self,
        (subject, budget_percent): (Subject, f64),
        kernel: &Kernel,
        sampler: &mut Sampler,
        mut frames: Frames<'_>,
    ) -> Result<Moment, String> {
        let (now, watchpoints) = (Moment::now(), kernel.watchpoints()?);
        if now < self.next_tick {
            return Ok(self.next_tick);
        }
        self.next_tick = now + TICK;
        (self.account.price, self.account.share) =
            (watchpoints.price, budget_percent / 100.0 * BUDGET_SHARE);
        self.survey(now, subject, kernel)?;
        if self.account.debt(now) >= 2 * BURST {
            self.makers.iter_mut().for_each(Makers::disarm);
            self.keepers.iter_mut().for_each(Keepers::disarm);
        }
        if let (Frames::Managed(runtime, written), Some(sighting)) = (&mut frames, self.sighting) {
            *written = Some(sighting.class);
            // The writes since it moved were to another object.
            if !runtime.heap.is_in_place(&runtime.memory, sighting) {
                self.keepers.iter_mut().for_each(Keepers::disarm);
                self.next_tick = now + SURVEY_SPACING;
                return Ok(self.next_tick);
            }
        }
        self.memory.forget_pages();
        let mut tick = Tick {
            now,
            memory: &mut self.memory,
            threads: &self.threads,
            account: &mut self.account,
            watchpoints,
            has_new_threads: &|started| kernel.new_threads(subject.process) != started,
            site_of: &mut |stack| sampler.site_of_write(stack, &mut frames),
        };
        let registers = REGISTERS - usize::from(self.keepers.is_some());
        let mut makers = self.makers.iter_mut().zip(&mut self.guide.objects);
        let outcome = (self.keepers.iter_mut().try_for_each(|keepers| keepers.tick(&mut tick)))
            .and_then(|()| {
                makers.try_for_each(|(it, slots)| it.tick(&mut tick, slots.as_mut(), registers))
            });
        outcome.map(|()| self.next_tick).map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull => "its debug registers are in use, as by a debugger".into(),
            _ => format!("cannot set a watchpoint: {error}"),
        })
    }

    fn survey(&mut self, now: Moment, subject: Subject, kernel: &Kernel) -> Result<(), String> {
        let started = kernel.new_threads(subject.process);
        if started == self.threads.started && now - self.threads.read_at < SURVEY_SPACING {
            return Ok(());
        }
        let ids = process::thread_ids(subject.pid);
        if ids.len() > MAX_THREADS {
            return Err(format!("it has over {MAX_THREADS} threads"));
        }
        let switches: u64 = ids.iter().map(|&id| process::context_switches(subject.pid, id)).sum();
        let is_armed = self.makers.as_ref().is_some_and(Makers::is_armed)
            || self.keepers.as_ref().is_some_and(Keepers::is_armed);
        if is_armed {
            // The kernel sets and clears the registers at each switch, at about half a trap's price.
            self.account.charge(now, switches.saturating_sub(self.threads.switches) as f64 / 2.0);
        }
        self.threads = Threads { ids, started, switches, read_at: now };
        let _ = self.memory.refresh();
        Ok(())
    }

    pub fn take_cost(&mut self) -> Duration {
        std::mem::take(&mut self.account.unreported)
    }

    /// The sampled objects, for a census to look for.
    pub fn objects(&self) -> Vec<Address> {
        self.makers.iter().flat_map(Makers::objects).collect()
    }

    /// Holds the objects that a census was `asked` about against its answer.
    pub fn makers(
        &mut self,
        asked: &Request,
        answer: &Answer,
        route_name: &dyn Fn(RouteId) -> Option<String>,
    ) -> Option<(Holder, Vec<Maker>)> {
        let (makers, holder) = (self.makers.as_mut()?, &self.pile.holder);
        self.memory.forget_pages();
        makers.review(&mut self.memory, self.guide.objects.as_mut()?.as_mut(), true);
        makers.settle(asked, |object| answer.objects.get(&object) == Some(holder));
        Some((holder.clone(), makers.lines(route_name)))
    }

    pub fn additions(&self, route_name: &dyn Fn(RouteId) -> Option<String>) -> Option<Additions> {
        self.keepers.as_ref().map(|keepers| keepers.additions(route_name))
    }

    pub fn into_guide(self) -> Guide {
        self.guide
    }
}
