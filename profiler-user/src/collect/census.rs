//! Takes the censuses that the detector wishes for, one at a time on a thread of their own.

use std::collections::BTreeMap;
use std::hash::RandomState;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::blocks::{BlockSites, estimate};
use super::member::Member;
use super::sampler::Sampler;
use crate::host::pace::Pace;
use crate::host::system;
use crate::inspect::Site;
use crate::inspect::census::{self, Answer, Request};
use crate::model::census::{Census, HeldBlocks, Holder, Holdings, Maker};
use crate::model::ids::{Address, Image, Moment, ProcessId, SiteId};
use crate::model::observation::{OLD_AGE_WINDOWS, Observation};
use crate::model::reading::Block;
use crate::model::record::ManagedObject;

/// A census takes about a tenth of a heap's size in memory.
pub const MAX_HEAP_BYTES: u64 = 4 << 30;
/// At a tenth of a CPU, a gigabyte of small objects takes a few minutes.
const TIME_LIMIT: Duration = Duration::from_mins(10);
/// A heap whose objects move must be read between two collections. The rest after it is the longer.
const MOVING_HEAD_START: Duration = Duration::from_secs(2);
/// A container's table of this size is looked for at any age, since each enlargement renews it.
const TABLE_BYTES: u64 = 128 << 10;
const CENSUSES_PER_VERDICT: u32 = 4;
const MAX_SITES: usize = 64;
const MAX_BLOCKS_EACH: usize = 100;

pub struct Job {
    pub process: ProcessId,
    pub image: Image,
    pub request: Request,
}

pub type Outcome = (Job, Result<Answer, String>);

pub struct Censuses {
    jobs: mpsc::Sender<Job>,
    outcomes: mpsc::Receiver<Outcome>,
    /// Sent once the thread has rested after a census.
    rests: mpsc::Receiver<()>,
    is_busy: bool,
}

/// One program's.
#[derive(Default)]
pub struct CensusState {
    pub wished_at: Option<Moment>,
    /// After one has failed, no more are tried.
    pub is_refused: bool,
    taken: u32,
    key: RandomState,
}

impl Censuses {
    pub fn start(wake: impl Fn() + Send + 'static) -> std::io::Result<Self> {
        let ((jobs, due), (done, outcomes), (rested, rests)) =
            (mpsc::channel::<Job>(), mpsc::channel(), mpsc::channel());
        thread::Builder::new().name("memtide-census".into()).spawn(move || {
            for job in due {
                let pace = Pace::begin(TIME_LIMIT);
                let is_moving = job.request.heap.as_ref().is_some_and(|heap| heap.has_types());
                let pace = if is_moving { pace.with_head_start(MOVING_HEAD_START) } else { pace };
                let answer = census::take(&job.request, pace).map_err(|it| format!("{it:#}"));
                let _ = done.send((job, answer));
                wake();
                system::trim_heap();
                pace.end();
                let _ = rested.send(());
            }
        })?;
        Ok(Self { jobs, outcomes, rests, is_busy: false })
    }

    /// A job is made only then, so that its sampled blocks are fresh.
    pub fn is_free(&mut self) -> bool {
        self.is_busy &= self.rests.try_recv().is_err();
        !self.is_busy
    }

    pub fn submit(&mut self, job: Job) {
        self.is_busy = self.jobs.send(job).is_ok();
    }

    pub fn take_outcome(&self) -> Option<Outcome> {
        self.outcomes.try_recv().ok()
    }
}

impl CensusState {
    /// The lowest goes first. One worker gets all that a verdict needs before the next begins, since
    /// they most likely have the same leak.
    pub fn turn(&self) -> Option<(u32, Moment)> {
        let to_come = CENSUSES_PER_VERDICT.checked_sub(self.taken).filter(|&it| it > 0);
        Some((to_come.unwrap_or(CENSUSES_PER_VERDICT), self.wished_at?))
    }

    /// Young blocks are left out, since most of them are only a request's.
    pub fn request(
        &mut self,
        member: &Member,
        blocks: &[Block],
        sampler: Option<&Sampler>,
        objects: Vec<Address>,
    ) -> Request {
        (self.wished_at, self.taken) = (None, self.taken + 1);
        let (now, mut sites) = (Moment::now(), BTreeMap::new());
        let old_age = member.window.mul_f64(OLD_AGE_WINDOWS);
        for block in blocks.iter().filter(|it| now - it.born >= old_age || it.size >= TABLE_BYTES) {
            let Some((sampler, id)) = sampler.zip(sampler.and_then(|it| it.owner_of(block))) else {
                continue;
            };
            let location = || sampler.catalog.stack(id).map(|stack| stack.location.clone());
            let site = || Site { id, location: location(), blocks: Vec::new() };
            let count = estimate(block, |size| size).count;
            sites.entry(id).or_insert_with(site).blocks.push((*block, count));
        }
        let mut sites: Vec<Site> = sites.into_values().collect();
        let block = |object: &ManagedObject, born| {
            let (process, image, address, size) =
                (member.id, member.image, object.address, object.bytes);
            Block { process, image, address, size, born, sample_bytes: 0 }
        };
        let managed = sampler.and_then(|sampler| sampler.memory.objects.as_ref());
        sites.extend(managed.into_iter().flat_map(|samples| samples.for_census(block)));
        sites.sort_by(|one, other| other.bytes().total_cmp(&one.bytes()));
        sites.truncate(MAX_SITES);
        sites.iter_mut().for_each(|site| site.thin(MAX_BLOCKS_EACH));
        Request {
            at: now,
            thread: member.thread,
            heap: None,
            type_name: None,
            sites,
            objects,
            key: self.key.clone(),
        }
    }
}

/// Leaves out the blocks that have been freed meanwhile, which would seem lost.
pub fn observation(
    request: &Request,
    answer: &mut Answer,
    live: Option<&BlockSites>,
    makers: Option<(Holder, Vec<Maker>)>,
    constructions: Vec<SiteId>,
) -> Observation {
    let mut sums = BTreeMap::<(&Holder, SiteId, &Option<String>), f64>::new();
    for site in &request.sites {
        for (block, count) in &site.blocks {
            // A managed heap's answer has only what can be reached.
            let is_live = request.heap.as_ref().is_some_and(|heap| !heap.has_types())
                || live.is_some_and(|live| live.site_of(block).is_some());
            if let Some((holder, type_name)) = answer.blocks.get(&block.address).filter(|_| is_live)
            {
                *sums.entry((holder, site.id, type_name)).or_default() += block.size as f64 * count;
            }
        }
    }
    let mut holdings = std::mem::take(&mut answer.holdings);
    for ((holder, site, type_name), bytes) in sums {
        let new = || Holdings { holder: holder.clone(), ..Holdings::default() };
        let held = HeldBlocks { site, type_name: type_name.clone(), bytes: bytes.round() };
        holdings.entry(holder.clone()).or_insert_with(new).blocks.push(held);
    }
    let holdings = holdings.into_values().collect();
    let constructions =
        request.type_name.clone().filter(|_| !constructions.is_empty()).zip(Some(constructions));
    Observation::Census(Rc::new(Census { at: answer.at, holdings, makers, constructions }))
}
