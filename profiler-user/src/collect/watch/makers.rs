//! Samples the lines that make objects of one type, by watching slots that are about to be taken.
//!
//! A line that churns takes a slot and gives it back, again and again. One that leaks takes it for
//! good. So the last birth in a slot that stays taken is a sample, and a census tells who holds it.
//!
//! An object that only its reference count keeps is not its maker's fault, but that of the code which
//! took a reference and never dropped it. So for those, each rise of the count is looked at too.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use super::{Armed, Hit, Tick};
use crate::host::resident::{Resident, WORD};
use crate::inspect::census::Request;
use crate::kernel::WatchTerms;
use crate::model::census::Maker;
use crate::model::ids::{Address, Moment, SiteId};
use crate::model::record::StackCopy;
use crate::model::traffic::RouteId;
use crate::runtime::objects::{Life, Slots, Specimen};

/// For each thread and slot: a few milliseconds of traps.
const MAX_HITS: u32 = 512;
/// An object of a request in hand is seldom older.
const SETTLING_TIME: Duration = Duration::from_millis(150);
/// The least wait for a slot's first birth. Each doubling is half as likely, so that a slot which
/// is never taken costs little, and a quiet program still gets samples.
const LEAST_PATIENCE: Duration = Duration::from_millis(120);
const MAX_PATIENCE_DOUBLINGS: u32 = 6;
/// Of a slot that goes from one short-lived object to the next.
const LONGEST_WATCH: Duration = Duration::from_secs(3);
/// How many slots ahead to look, as powers of two. A fixed distance would keep step with the
/// program's loop, and see only one of its lines.
const COUNTED_REACH: (f64, f64) = (0.0, 11.0);
/// A collector's slots are each taken once, and the nearest go before they can be watched.
const COLLECTED_REACH: (f64, f64) = (8.0, 15.0);
/// More would not make the lines' shares any surer.
const ENOUGH_KEPT: usize = 48;
const MAX_SAMPLES: usize = 1024;
/// The last rises of an object's count that are kept.
const MAX_TAKERS: usize = 8;

pub struct Makers {
    specimen: Specimen,
    life: Life,
    restores_counts: bool,
    seeks_takers: bool,
    slots: Vec<Slot>,
    samples: Vec<Sample>,
    /// The count of collections when the samples were last reviewed.
    collections: u64,
}

struct Slot {
    object: Address,
    armed: Armed,
    /// The count of collections before it was armed.
    collections: u64,
    gives_up_at: Moment,
    birth: Option<(Moment, Box<StackCopy>)>,
    /// Whether the last write may have taken a count from one to zero.
    has_fallen: bool,
    /// The stacks that have taken a reference since, oldest first.
    takers: VecDeque<Box<StackCopy>>,
    route: Option<RouteId>,
}

struct Sample {
    object: Address,
    born: Moment,
    site: SiteId,
    route: Option<RouteId>,
    fingerprint: u64,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// Made after this many collections, and not yet seen to outlive one. Most such are garbage.
    Young(u64),
    Live,
    /// A census has found it with the holder.
    Kept,
    /// It has been freed or changed, or something else holds it.
    Gone,
}

impl Makers {
    pub fn new(specimen: Specimen, slots: &dyn Slots, seeks_takers: bool) -> Self {
        Self {
            specimen,
            life: slots.life(),
            restores_counts: slots.restores_counts(),
            // The rises that such a collector makes would pass for references that are taken.
            seeks_takers: seeks_takers && !slots.restores_counts(),
            slots: Vec::new(),
            samples: Vec::new(),
            collections: 0,
        }
    }

    pub fn wants_more(&self) -> bool {
        let count = |fate| self.samples.iter().filter(|it| it.fate == fate).count();
        count(Fate::Kept) < ENOUGH_KEPT && count(Fate::Gone) < MAX_SAMPLES / 2
    }

    pub fn is_armed(&self) -> bool {
        !self.slots.is_empty()
    }

    pub fn disarm(&mut self) {
        self.slots.clear();
    }

    /// Returns the object, for a birth.
    pub fn take_hit(&mut self, hit: Hit) -> Option<Address> {
        let slot = self.slots.iter_mut().find(|it| it.armed.watchpoint.id == hit.watchpoint)?;
        let before = slot.armed.note(&hit);
        // A slot that is freed gets a link to the next, so a rise straight after a fall is no birth.
        let falls = hit.value == 0 && before.is_none_or(|before| before == 1);
        let is_restored = std::mem::replace(&mut slot.has_fallen, falls) && self.restores_counts;
        let is_birth = !is_restored && before.is_some_and(|it| self.life.is_birth(it, hit.value));
        if is_birth || hit.value == 0 {
            (slot.birth, slot.route) =
                (hit.stack.filter(|_| is_birth).map(|it| (hit.time, it)), None);
            slot.gives_up_at = slot.gives_up_at.max(slot.armed.since + LONGEST_WATCH);
            slot.takers.clear();
        } else if self.seeks_takers && before == Some(hit.value - 1) {
            slot.takers.extend(hit.stack);
            slot.takers.drain(..slot.takers.len().saturating_sub(MAX_TAKERS));
        }
        is_birth.then_some(slot.object)
    }

    pub fn claim(&mut self, born: Moment, route: RouteId) {
        let in_slots =
            self.slots.iter_mut().filter_map(|it| Some((it.birth.as_ref()?.0, &mut it.route)));
        let sampled = self.samples.iter_mut().map(|it| (it.born, &mut it.route));
        in_slots.chain(sampled).filter(|&(at, _)| at == born).for_each(|(_, it)| *it = Some(route));
    }

    pub fn tick(
        &mut self,
        tick: &mut Tick<'_>,
        slots: &mut dyn Slots,
        registers: usize,
    ) -> io::Result<()> {
        self.review(tick.memory, slots, false);
        for slot in std::mem::take(&mut self.slots) {
            let kept = self.check(slot, tick, slots);
            self.slots.extend(kept);
        }
        for _ in self.slots.len()..registers {
            let slot = self.arm(tick, slots)?;
            self.slots.extend(slot);
        }
        Ok(())
    }

    /// Returns the slot if it is to be watched for longer.
    fn check(&mut self, slot: Slot, tick: &mut Tick<'_>, slots: &mut dyn Slots) -> Option<Slot> {
        let is_counted = matches!(self.life, Life::Counted { .. });
        let birth = slot.birth.as_ref();
        let settled = birth.filter(|(born, _)| !is_counted || tick.now - *born >= SETTLING_TIME);
        // The object is read first, so that the hits cover all that happened to it.
        tick.memory.forget_pages();
        let tenant = settled.and_then(|_| slots.tenant(tick.memory, slot.object.0, self.specimen));
        let hits = slot.armed.watchpoint.hits();
        if hits.is_exhausted
            || (tick.has_new_threads)(slot.armed.started_threads)
            || !slots.is_slot(tick.memory, slot.object.0, self.specimen)
        {
            return None;
        }
        let Some((born, stack)) = settled.filter(|_| hits.count == slot.armed.hits) else {
            let is_settling = birth.is_some() && settled.is_none();
            return (tick.now < slot.gives_up_at + SETTLING_TIME * u32::from(is_settling))
                .then_some(slot);
        };
        let tenant = tenant?;
        // The interpreter's own references are seldom lost, so an extension's comes first.
        let writers = [stack].into_iter().chain(&slot.takers).filter_map(|it| (tick.site_of)(it));
        let site = writers.max_by_key(|writer| writer.is_extension)?.site;
        self.samples.push(Sample {
            object: slot.object,
            born: *born,
            site,
            route: slot.route,
            fingerprint: tenant.fingerprint,
            fate: if is_counted || tenant.is_marked {
                Fate::Live
            } else {
                Fate::Young(slot.collections)
            },
        });
        None
    }

    fn arm(&mut self, tick: &mut Tick<'_>, slots: &mut dyn Slots) -> io::Result<Option<Slot>> {
        let (nearest, farthest) = match self.life {
            Life::Counted { .. } => COUNTED_REACH,
            Life::Collected { .. } => COLLECTED_REACH,
        };
        let skip = (nearest + fastrand::f64() * (farthest - nearest)).exp2() as u64 - 1;
        let collections = slots.collections(tick.memory);
        let is_wanted = tick.may_arm() && self.wants_more() && self.samples.len() < MAX_SAMPLES;
        let object =
            is_wanted.then(|| slots.coming_slot(tick.memory, self.specimen, skip)).flatten();
        // A list of free slots that changes while it is read can lead anywhere.
        let object =
            object.filter(|&it| it.is_multiple_of(WORD) && tick.memory.region(it).is_some());
        let Some(object) =
            object.map(Address).filter(|&it| self.slots.iter().all(|slot| slot.object != it))
        else {
            return Ok(None);
        };
        let address = Address(self.life.word_of(object.0));
        let stack_at_value = self.life.first_value().filter(|_| !self.seeks_takers);
        let armed = tick.arm(WatchTerms { address, max_hits: MAX_HITS, stack_at_value })?;
        let doublings = fastrand::u32(..).trailing_zeros().min(MAX_PATIENCE_DOUBLINGS);
        let gives_up_at = tick.now + LEAST_PATIENCE * (1 << doublings);
        Ok(Some(Slot {
            object,
            armed,
            collections,
            gives_up_at,
            birth: None,
            has_fallen: false,
            takers: VecDeque::new(),
            route: None,
        }))
    }

    /// Strikes off the samples that have died. Another line may take the slot of one for good, and
    /// its object must not be put down to the first. `is_due` reviews even if none can have died.
    pub fn review(&mut self, memory: &mut Resident, slots: &mut dyn Slots, is_due: bool) {
        let collections = slots.collections(memory);
        let is_new = std::mem::replace(&mut self.collections, collections) != collections;
        let marked_after = match self.life {
            Life::Collected { .. } if !is_new && !is_due => return,
            Life::Collected { marked_after } => marked_after,
            Life::Counted { .. } => 0,
        };
        self.samples.retain_mut(|sample| {
            if matches!(sample.fate, Fate::Kept | Fate::Gone) {
                return true;
            }
            let tenant = slots.tenant(memory, sample.object.0, self.specimen);
            let tenant = tenant.filter(|it| it.fingerprint == sample.fingerprint);
            sample.fate = match (sample.fate, tenant) {
                // After that many collections, a later tenant could be marked too.
                (Fate::Young(before), _) if collections > before + marked_after => return false,
                (Fate::Young(_), None) => return false,
                (Fate::Young(_), Some(tenant)) if tenant.is_marked => Fate::Live,
                (_, None) => Fate::Gone,
                (fate, Some(_)) => fate,
            };
            true
        });
    }

    pub fn objects(&self) -> impl Iterator<Item = Address> {
        let open = self.samples.iter().filter(|it| matches!(it.fate, Fate::Young(_) | Fate::Live));
        open.map(|sample| sample.object)
    }

    /// Takes a census's word on the objects that it was asked about.
    pub fn settle(
        &mut self,
        Request { objects: asked, at: asked_at, .. }: &Request,
        is_kept: impl Fn(Address) -> bool,
    ) {
        let collections = self.collections;
        self.samples.retain_mut(|sample| {
            sample.fate = match sample.fate {
                fate if sample.born > *asked_at || !asked.contains(&sample.object) => fate,
                Fate::Young(_) if !is_kept(sample.object) => return false,
                // With no collection since, nothing else can have taken its slot.
                Fate::Young(before) if before == collections => Fate::Kept,
                Fate::Live if is_kept(sample.object) => Fate::Kept,
                Fate::Live => Fate::Gone,
                fate => fate,
            };
            true
        });
        if !self.wants_more() {
            self.disarm();
        }
    }

    pub fn lines(&self, route_name: &dyn Fn(RouteId) -> Option<String>) -> Vec<Maker> {
        let mut lines = BTreeMap::<_, (u64, u64)>::new();
        for sample in self.samples.iter().filter(|it| matches!(it.fate, Fate::Kept | Fate::Gone)) {
            let (made, kept) =
                lines.entry((sample.site, sample.route.and_then(route_name))).or_default();
            (*made, *kept) = (*made + 1, *kept + u64::from(sample.fate == Fate::Kept));
        }
        let maker = |((site, route), (made, kept))| Maker { site, route, made, kept };
        lines.into_iter().map(maker).collect()
    }
}
