//! Follows sampled objects from one collection to the next, and scales up those that last.
//!
//! A collection's marks are about a place, and not about the object in it. So a young sample counts only
//! if no collection has passed unseen: its place may have gone to another line's object meanwhile.
//!
//! Samples only give each line's share of a class of sizes. The runtime's own count of that class gives
//! the scale, so it does not matter how often the probes are attached, or how much they slow the program.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::Duration;

use crate::collect::holdings::Reading;
use crate::host::pace;
use crate::host::resident::{Resident, Unmetered};
use crate::inspect::Site;
use crate::model::ids::{Moment, Pid, SiteId};
use crate::model::observation::{Holding, Source};
use crate::model::reading::Block;
use crate::model::record::ManagedObject;
use crate::model::traffic::ThreadId;
use crate::runtime::interpreter::Memory;
use crate::runtime::managed::Sampling;

/// How often the count of collections is read, at most and at least.
const TICKS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
/// Reading the marks of old samples takes at most one part in this many of a CPU.
const CPU_PARTS: u32 = 200;
/// Past these, half of the samples go, and the others stand for twice as much.
const MAX_YOUNG: usize = 4096;
const MAX_OLD: usize = 4096;
/// About what the sample of a small object stands for.
const SMALL_SAMPLE_BYTES: f64 = 8192.0;
/// A collection also keeps what was made or dropped while it ran. Two that are this far apart do not.
const MATURE_AGE: Duration = Duration::from_secs(1);
const MATURE_CYCLES: [u32; 2] = [2, 3];

pub struct ObjectSamples {
    memory: Resident,
    young: Vec<Sample>,
    old: Vec<Sample>,
    classes: Vec<SizeClass>,
    /// The bytes of each line's samples that were freed when old, by class.
    expired: BTreeMap<(SiteId, usize), f64>,
    /// One in this many is kept: of this cycle's new samples, and of each site's old ones.
    young_odds: u32,
    old_odds: BTreeMap<SiteId, u32>,
    /// The threads that have had a sample of a class in this cycle.
    started: HashSet<(ThreadId, u16)>,
    cycle: u32,
    cycle_began: Moment,
    cycle_length: Duration,
    next_tick: Moment,
    next_old_review: Moment,
    random: fastrand::Rng,
}

#[derive(Clone, Copy)]
struct Sample {
    object: ManagedObject,
    site: SiteId,
    class: usize,
    born: Moment,
    /// The collections that had ended when it was made, and when it was last seen kept.
    born_in: u32,
    seen_in: u32,
    /// The bytes that it stands for, before its class is scaled.
    weight: f64,
}

/// The weights of a class's samples, as far as each got.
#[derive(Clone, Copy, Default)]
struct SizeClass {
    /// The runtime's count, when sampling began and at the last collection.
    allocated: (u64, u64),
    /// The bytes for each in that count.
    unit: f64,
    /// Those whose first collection was seen.
    judged: f64,
    /// Of the ones that it kept: those that have died or matured since, and those that were lost.
    settled: f64,
    lost: f64,
}

impl SizeClass {
    fn scale(&self) -> f64 {
        let bytes = self.allocated.1.saturating_sub(self.allocated.0) as f64 * self.unit;
        if self.settled > 0.0 {
            bytes / self.judged * (1.0 + self.lost / self.settled)
        } else {
            0.0
        }
    }
}

impl ObjectSamples {
    pub fn begin(thread: Pid, runtime: &dyn Sampling, memory: &Memory) -> io::Result<Self> {
        let totals = runtime.allocated(memory).zip(runtime.cycle(memory));
        let (allocated, cycle) = totals.ok_or(io::ErrorKind::NotFound)?;
        let class = |count| SizeClass { allocated: (count, count), ..SizeClass::default() };
        let (young, old, expired, old_odds, started, next_tick, next_old_review) =
            Default::default();
        Ok(Self {
            memory: Resident::open(thread, Unmetered)?,
            classes: allocated.into_iter().map(class).collect(),
            young_odds: 1,
            cycle_began: Moment::now(),
            cycle_length: Duration::ZERO,
            random: fastrand::Rng::new(),
            young,
            old,
            expired,
            old_odds,
            started,
            cycle,
            next_tick,
            next_old_review,
        })
    }

    /// `site` is asked only for a sample that is kept.
    pub fn take(
        &mut self,
        runtime: &dyn Sampling,
        (thread, born, object): (ThreadId, Moment, ManagedObject),
        site: impl FnOnce() -> Option<SiteId>,
    ) {
        let (born_in, class) = runtime.birth(&object);
        // A collection takes each thread's slots away. So its first object of a class is always
        // sampled, however few follow.
        let is_first = self.started.insert((thread, object.class));
        let objects = if is_first || class == 0 { 1 } else { object.slots_ahead };
        let chance = chance(&object, self.young_odds);
        if class >= self.classes.len() || self.random.f64() >= chance {
            return;
        }
        let Some(site) = site() else { return };
        self.classes[class].unit = if class == 0 { 1.0 } else { object.bytes as f64 };
        let weight = object.bytes as f64 * f64::from(objects) / chance;
        self.young.push(Sample { object, site, class, born, born_in, seen_in: born_in, weight });
        if self.young.len() > MAX_YOUNG {
            thin(&mut self.young, &mut self.young_odds, &mut self.random, |_| true);
        }
    }

    /// Reads the marks of each collection. Returns when to come again.
    pub fn tick(&mut self, runtime: &dyn Sampling, memory: &Memory, old_age: Duration) -> Moment {
        let now = Moment::now();
        if now < self.next_tick {
            return self.next_tick;
        }
        if let Some((cycle, allocated)) = runtime
            .cycle(memory)
            .filter(|&it| it != self.cycle)
            .and_then(|it| Some((it, runtime.allocated(memory)?)))
        {
            self.cycle_length = (now - self.cycle_began) / cycle.wrapping_sub(self.cycle);
            (self.cycle, self.cycle_began, self.young_odds) = (cycle, now, 1);
            self.started.clear();
            self.classes
                .iter_mut()
                .zip(allocated)
                .for_each(|(class, count)| class.allocated.1 = count);
        }
        self.memory.forget_pages();
        self.review_young(runtime, now);
        if now >= self.next_old_review {
            let began = pace::cpu_time();
            self.review_old(runtime, now, old_age);
            self.next_old_review = now + (pace::cpu_time() - began) * CPU_PARTS;
        }
        let pace = self.cycle_length.max((now - self.cycle_began) / 2) / 8;
        self.next_tick = now + pace.clamp(TICKS.0, TICKS.1);
        self.next_tick
    }

    fn review_young(&mut self, runtime: &dyn Sampling, now: Moment) {
        let (cycle, mut mature) = (self.cycle, Vec::new());
        if self.young.iter().all(|sample| sample.seen_in >= cycle) {
            return;
        }
        self.young.sort_unstable_by_key(|sample| sample.object.span);
        self.young.retain_mut(|sample| {
            let (class, was_kept) =
                (&mut self.classes[sample.class], sample.seen_in > sample.born_in);
            if sample.seen_in >= cycle {
                return true;
            } else if cycle - sample.seen_in > 1 {
                class.lost += if was_kept { sample.weight } else { 0.0 };
                return false;
            }
            let Some(is_kept) = runtime.is_kept(&mut self.memory, &sample.object, cycle) else {
                return true;
            };
            sample.seen_in = cycle;
            let needed = MATURE_CYCLES[usize::from(now - sample.born < MATURE_AGE)];
            let is_mature = is_kept && cycle - sample.born_in >= needed;
            class.judged += if was_kept { 0.0 } else { sample.weight };
            class.settled += if is_mature || (was_kept && !is_kept) { sample.weight } else { 0.0 };
            mature.extend(is_mature.then_some(*sample));
            is_kept && !is_mature
        });
        mature.into_iter().for_each(|sample| self.add_old(sample));
    }

    fn add_old(&mut self, sample: Sample) {
        let chance = chance(&sample.object, self.old_odds.get(&sample.site).copied().unwrap_or(1));
        if self.random.f64() < chance {
            self.old.push(Sample { weight: sample.weight / chance, ..sample });
        }
        if self.old.len() > MAX_OLD {
            // That is most often one of the sites with most.
            let site = self.old[self.random.usize(..self.old.len())].site;
            let odds = self.old_odds.entry(site).or_insert(1);
            thin(&mut self.old, odds, &mut self.random, |sample| sample.site == site);
        }
    }

    /// An old object seldom dies, and one that does is most often followed by one that soon will.
    fn review_old(&mut self, runtime: &dyn Sampling, now: Moment, old_age: Duration) {
        if self.old.iter().all(|sample| sample.seen_in >= self.cycle) {
            return;
        }
        self.old.sort_unstable_by_key(|sample| sample.object.span);
        // It may have died just after the collection before.
        let last_alive = self.cycle_length + (now - self.cycle_began);
        self.old.retain_mut(|sample| {
            let is_due = sample.seen_in < self.cycle;
            match is_due
                .then(|| runtime.is_kept(&mut self.memory, &sample.object, self.cycle))
                .flatten()
            {
                Some(true) => sample.seen_in = self.cycle,
                Some(false) if now - sample.born >= old_age + last_alive => {
                    *self.expired.entry((sample.site, sample.class)).or_default() += sample.weight;
                    return false;
                }
                Some(false) => return false,
                None => {}
            }
            true
        });
        let holders: HashSet<SiteId> = self.old.iter().map(|sample| sample.site).collect();
        self.expired.retain(|(site, _), _| holders.contains(site));
        self.old_odds.retain(|site, _| holders.contains(site));
    }

    fn bytes(&self, sample: &Sample) -> f64 {
        sample.weight * self.classes[sample.class].scale()
    }

    pub fn read(&self, reading: &mut Reading) {
        let mut sums = BTreeMap::<SiteId, (Holding, f64)>::new();
        for sample in &self.old {
            let (bytes, (holding, squares)) =
                (self.bytes(sample), sums.entry(sample.site).or_default());
            *holding += Holding::new(bytes / sample.object.bytes as f64, bytes, bytes);
            *squares += bytes * bytes;
        }
        for (&(site, class), weight) in &self.expired {
            sums.entry(site).or_default().0.expired += weight * self.classes[class].scale();
        }
        for (site, (holding, squares)) in sums.into_iter().filter(|(_, it)| it.1 > 0.0) {
            // Samples of unequal weight tell as much as this many equal ones.
            reading.add(
                Source::Managed,
                Some(site),
                Holding { samples: holding.size.powi(2) / squares, ..holding },
            );
        }
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.young.iter().chain(&self.old).map(|sample| sample.site)
    }

    /// The old samples, for a census to look for.
    pub fn for_census(&self, block: impl Fn(&ManagedObject, Moment) -> Block) -> Vec<Site> {
        let mut sites = BTreeMap::new();
        for sample in &self.old {
            let new = || Site { id: sample.site, location: None, blocks: Vec::new() };
            let count = self.bytes(sample) / sample.object.bytes as f64;
            sites
                .entry(sample.site)
                .or_insert_with(new)
                .blocks
                .push((block(&sample.object, sample.born), count));
        }
        sites.into_values().collect()
    }
}

/// Of keeping a sample. A large object's is higher, or one that was kept would stand for several.
fn chance(object: &ManagedObject, odds: u32) -> f64 {
    ((object.bytes as f64 / SMALL_SAMPLE_BYTES).max(1.0) / f64::from(odds)).min(1.0)
}

/// Doubles the odds against the chosen samples.
fn thin(
    samples: &mut Vec<Sample>,
    odds: &mut u32,
    random: &mut fastrand::Rng,
    is_chosen: impl Fn(&Sample) -> bool,
) {
    let before = std::mem::replace(odds, odds.saturating_mul(2));
    samples.retain_mut(|sample| {
        let stays = chance(&sample.object, *odds) / chance(&sample.object, before);
        sample.weight /= if is_chosen(sample) { stays } else { 1.0 };
        !is_chosen(sample) || random.f64() < stays
    });
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::collect::holdings::tests::holdings;
    use crate::host::memory::Contents;
    use crate::model::ids::Address;

    const LEAKER: SiteId = SiteId(1);
    const CHURNER: SiteId = SiteId(2);
    const OBJECTS_PER_CYCLE: u64 = 100_000;

    /// The leaker's objects have even addresses. It takes a churned slot one collection after that is freed.
    struct Heap(Cell<u32>);

    impl Sampling for Heap {
        fn cycle(&self, _: &Memory) -> Option<u32> {
            Some(self.0.get())
        }

        fn birth(&self, object: &ManagedObject) -> (u32, usize) {
            (object.generation, 1)
        }

        fn allocated(&self, _: &Memory) -> Option<Vec<u64>> {
            Some(vec![0, u64::from(self.0.get()) * OBJECTS_PER_CYCLE])
        }

        fn is_kept(&self, _: &mut Resident, object: &ManagedObject, cycle: u32) -> Option<bool> {
            Some(object.address.0.is_multiple_of(2) || cycle > object.generation + 1)
        }
    }

    /// What each line holds after 200 collections, as a share of what the leaker has made.
    fn shares(samples_per_cycle: impl Fn(u32) -> u64, is_seen: impl Fn(u32) -> bool) -> [f64; 2] {
        let (own, heap) = (Pid(std::process::id()), Heap(Cell::new(0)));
        let memory = Memory(Contents::open(own).unwrap());
        let mut samples = ObjectSamples::begin(own, &heap, &memory).unwrap();
        samples.random.seed(1);
        for cycle in 0..200 {
            for index in 1..=samples_per_cycle(cycle) {
                let (site, address) =
                    if index % 10 == 0 { (LEAKER, Address(2)) } else { (CHURNER, Address(1)) };
                let object = ManagedObject {
                    address,
                    bytes: 64,
                    span: address,
                    generation: cycle,
                    class: 2,
                    slots_ahead: 64,
                };
                samples.take(&heap, (ThreadId(1), Moment(0), object), || Some(site));
            }
            heap.0.set(cycle + 1);
            if is_seen(cycle) {
                (samples.next_tick, samples.next_old_review) = Default::default();
                samples.tick(&heap, &memory, Duration::ZERO);
            }
        }
        let mut reading = Reading::new(Moment(0), []);
        samples.read(&mut reading);
        let (held, leaked) = (holdings(reading), 200.0 * 64.0 * OBJECTS_PER_CYCLE as f64 / 10.0);
        [LEAKER, CHURNER].map(|site| held.get(&Some(site)).map_or(0.0, |it| it.size / leaked))
    }

    #[test]
    fn thinning_leaves_a_large_object_as_it_is() {
        let sample = |bytes| {
            let object = ManagedObject {
                address: Address(0),
                bytes,
                span: Address(0),
                generation: 0,
                class: 0,
                slots_ahead: 1,
            };
            Sample {
                object,
                site: LEAKER,
                class: 0,
                born: Moment(0),
                born_in: 0,
                seen_in: 0,
                weight: 1.0,
            }
        };
        let mut samples = [[sample(64); 100], [sample(1 << 20); 100]].concat();
        thin(&mut samples, &mut 8, &mut fastrand::Rng::with_seed(2), |_| true);
        let count = |bytes, weight| {
            samples.iter().filter(|it| (it.object.bytes, it.weight) == (bytes, weight)).count()
        };
        assert!((35..65).contains(&count(64, 2.0)) && count(1 << 20, 1.0) == 100);
    }

    #[test]
    fn the_leaker_gets_its_bytes_and_the_churner_none_under_bursts_thinning_and_missed_collections()
    {
        let in_bursts = |cycle| if cycle % 7 == 0 { 6000 } else { 0 };
        for [leaker, churner] in [
            shares(|_| 200, |_| true),
            shares(in_bursts, |_| true),
            shares(|_| 200, |cycle| cycle % 5 != 0),
        ] {
            assert!((leaker - 1.0).abs() < 0.1 && churner == 0.0, "{leaker}, {churner}");
        }
    }
}
