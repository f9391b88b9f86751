//! The sites that grow over a span, and which of them the growth of their process needs.

use std::time::Duration;

use super::Facts;
use crate::detect::attribution::{Role, roles};
use crate::detect::curve::{Curve, Rate};
use crate::detect::history::SiteHistory;
use crate::detect::parameters::{
    CONFIDENCE_COUNTED, CONFIDENCE_MATCHED, COUNT_ERROR_FACTOR, LEAST_EXPIRED_SAMPLES,
    LEAST_EXPIRED_SHARE, LEAST_SITE_GROWTH_BYTES, MAX_SAMPLING_ERROR, NET_BLOCKS_ERROR, RATE_MATCH,
    SECOND_LEAK_WINDOWS,
};
use crate::detect::verdict::Named;
use crate::event::{Evidence, LeakKind};
use crate::model::frame::Purpose;
use crate::model::ids::{CulpritId, SiteId};
use crate::model::observation::{Holding, Source};

/// The code to blame for some sites, with where their holdings are.
pub struct Culprit<'a> {
    pub kind: LeakKind,
    id: CulpritId,
    sites: Vec<SiteId>,
    holdings: &'a SiteHistory,
    source: Source,
}

/// What one culprit has held over a span.
pub struct Curves {
    pub size: Curve,
    pub used: Curve,
    pub count: Curve,
    pub expired: Curve,
    /// Whether it frees old blocks at one rate, as a line does that leaks beside other work.
    pub expires_steadily: bool,
}

pub struct Candidate {
    pub verdict: Named,
    /// False for one that may only share in the growth, such as a cache that has begun to evict.
    pub can_be_named: bool,
    pub is_beyond_doubt: bool,
    /// Whether it frees its old blocks, as a cache does.
    evicts: bool,
    is_one_buffer: bool,
    /// Whether its span is too short for most batches to have ended in it.
    may_be_batch: bool,
    /// Of its rate, as a share, from sampling.
    error: f64,
}

/// All that hold blocks or mappings. `heap` is `None` unless it was watched without a break.
pub fn culprits<'a>(facts: &Facts<'a>, heap: Option<&'a SiteHistory>) -> Vec<Culprit<'a>> {
    let history = facts.history;
    let of = |kind, source, wanted: fn(Purpose) -> bool| {
        let holdings = history.of(source);
        let culprits = history.culprits(holdings, |blame| wanted(blame.purpose)).into_iter();
        culprits.map(move |(id, sites)| Culprit { kind, id, sites, holdings, source })
    };
    let blocks = match heap {
        Some(_) => of(LeakKind::Heap, Source::Malloc, |purpose| purpose != Purpose::Pool),
        // A large block that `realloc` moves with `mremap` shows even without heap probes.
        None => of(LeakKind::Heap, Source::Mmap, |purpose| purpose == Purpose::OneBlock),
    };
    // A container's table is left to the watchpoints, which find the line of its objects.
    let has_buffer = heap.is_some()
        && history.coverage.has_unprobed_tables
        && facts.growing_holders().next().is_some_and(|it| !facts.can_watch(it));
    let buffers =
        has_buffer.then(|| of(LeakKind::Heap, Source::Mmap, |it| it == Purpose::OneBlock));
    blocks
        .chain(buffers.into_iter().flatten().filter(|it| history.has_unprobed_blocks(it.id)))
        .chain(of(LeakKind::Mapping, Source::Mmap, |purpose| purpose == Purpose::Plain))
        .chain(of(LeakKind::Heap, Source::Managed, |_| true))
        .chain(of(LeakKind::Goroutine, Source::Goroutine, |_| true))
        .collect()
}

impl Curves {
    pub fn latest(&self, span: Duration) -> Self {
        let [size, used, count, expired] =
            [&self.size, &self.used, &self.count, &self.expired].map(|it| it.latest(span));
        Self { size, used, count, expired, ..*self }
    }
}

impl Culprit<'_> {
    /// The bytes that it has asked for and still holds.
    pub fn size(&self) -> f64 {
        self.sites.iter().map(|&site| self.holdings.latest(site).size).sum()
    }

    /// The bytes that one of its samples stands for. Zero where all is counted.
    fn sample_bytes(&self, facts: &Facts<'_>) -> f64 {
        let samples =
            || self.sites.iter().map(|&site| self.holdings.latest(site).samples).sum::<f64>();
        match self.source {
            Source::Malloc => facts.history.coverage.sample_bytes as f64,
            Source::Managed => self.size() / samples().max(1.0),
            _ => 0.0,
        }
    }

    fn curves(&self, of: impl Fn(fn(&Holding) -> f64) -> Curve) -> Curves {
        Curves {
            size: of(|it| it.size),
            used: of(|it| it.used),
            count: of(|it| it.count),
            expired: of(|it| it.expired),
            expires_steadily: false,
        }
    }

    /// Over the last window. `None` if it holds too little to matter.
    pub fn recent(&self) -> Option<Curves> {
        (self.size() >= LEAST_SITE_GROWTH_BYTES)
            .then(|| self.curves(|value| self.holdings.curve_of(&self.sites, value)))
    }

    /// Since it was first watched.
    pub fn floors(&self) -> Curves {
        self.curves(|value| self.holdings.floors_of(&self.sites, value))
    }

    /// `None` unless what it holds `grows`. It can be named if that curve also `goes_on`.
    pub fn candidate(
        &self,
        facts: &Facts<'_>,
        Curves { size, used, count, expired, expires_steadily }: &Curves,
        span: Duration,
        grows: impl Fn(&Curve) -> bool,
        goes_on: impl Fn(&Curve) -> bool,
    ) -> Option<Candidate> {
        if !size.covers(span) || size.rise() < LEAST_SITE_GROWTH_BYTES {
            return None;
        }
        // One block or mapping that was made once, and is slowly being used, is no leak.
        let fills_and_is_enlarged = (size.first() > 0.0 || count.rise() > 1.0) && grows(used);
        let is_one_buffer = count.rise() <= 1.0;
        let judged = match self.kind {
            LeakKind::Heap if grows(size) && !(is_one_buffer && fills_and_is_enlarged) => size,
            LeakKind::Goroutine => Some(size).filter(|size| grows(size))?,
            _ if fills_and_is_enlarged => used,
            _ => return None,
        };
        let (sample_bytes, sees_frees) = (self.sample_bytes(facts), self.source != Source::Mmap);
        let least_expired =
            (size.rise() * LEAST_EXPIRED_SHARE).max(sample_bytes * LEAST_EXPIRED_SAMPLES);
        let has_expiry = sees_frees && !is_one_buffer && expired.rise() >= least_expired;
        // A collector that sweeps late frees even the garbage of a request when it is old.
        let sweeps_lazily = facts.history.collections.sweeps_lazily();
        let evicts = has_expiry && !expires_steadily && !sweeps_lazily;
        // Its waiting garbage and its own tables also grow with its heap, under any line that runs.
        let follows_heap = sweeps_lazily && span > facts.window() && !is_one_buffer;

        let (site, rate) = (self.holdings.largest(&self.sites)?, judged.rate()?.per_sec);
        let mut verdict = Named {
            explains: used.rate()?.per_sec,
            ..Named::heap(self.id, site, rate, span, CONFIDENCE_MATCHED)
        };
        verdict.kind = self.kind;
        verdict.evidence.extend(
            (sees_frees && !has_expiry && !is_one_buffer).then_some(Evidence::OldBlocksStay),
        );
        match (self.kind, self.source) {
            (_, Source::Malloc) => verdict.blocks_per_sec = count.rate()?.per_sec,
            (_, Source::Managed) => verdict.wording = "allocates {rate} that stays in use",
            (LeakKind::Mapping, _) => {
                verdict.wording = "maps {rate} that it uses and does not unmap"
            }
            (LeakKind::Goroutine, _) => {
                verdict.wording = "starts {goroutines} goroutines a second that do not end";
                verdict.goroutines_per_sec = Some(count.rate()?.per_sec);
                verdict.bytes_per_sec = verdict.explains.max(rate);
            }
            _ => {}
        }
        // Each sample that is replaced by another adds to the error, until all have been.
        let uncertain = size.rise() + 2.0 * expired.rise().clamp(0.0, size.last());
        let error =
            if is_one_buffer { 0.0 } else { (sample_bytes * uncertain).sqrt() / size.rise() };
        Some(Candidate {
            verdict,
            can_be_named: goes_on(judged)
                && !evicts
                && !follows_heap
                && error <= MAX_SAMPLING_ERROR,
            is_beyond_doubt: judged.is_beyond_doubt(),
            evicts,
            is_one_buffer,
            may_be_batch: span < facts.window() * SECOND_LEAK_WINDOWS,
            error,
        })
    }
}

/// What a process's growth cannot be explained without.
#[derive(Default)]
pub struct Needed {
    pub leaks: Vec<Named>,
    /// The growth of those that evict, in bytes a second.
    pub in_caches: f64,
}

/// Holds candidates against the process's `size`, if that grows, and its count of `blocks`. One of
/// the two must still `go_on`, since a cache that has just filled looks the same as before.
pub fn needed(
    candidates: &[Candidate],
    size: Option<&Curve>,
    blocks: Option<&Curve>,
    go_on: impl Fn(&Curve) -> bool,
) -> Needed {
    let rates = |of: fn(&Named) -> f64, factor: f64| {
        let rate = |it: &Candidate| Rate {
            per_sec: of(&it.verdict),
            error: of(&it.verdict) * it.error * factor,
        };
        candidates.iter().map(rate).collect::<Vec<_>>()
    };
    let growth = size.and_then(Curve::rate);
    let net_blocks = blocks.and_then(|curve| {
        let rate = curve.rate()?;
        Some(Rate {
            error: rate.error.max(NET_BLOCKS_ERROR / curve.duration().as_secs_f64()),
            ..rate
        })
    });
    let by_size = roles(growth, &rates(|it| it.explains, 1.0));
    let by_count = roles(net_blocks, &rates(|it| it.blocks_per_sec, COUNT_ERROR_FACTOR));

    let is_ongoing = size.into_iter().chain(blocks).any(go_on);
    // The count needs a rising batch of small blocks, even where another site is all of the growth.
    let has_rival = |own: &Candidate| {
        candidates.iter().zip(&by_count).any(|(it, &by_count)| {
            let may_be_all = |growth: Rate| it.verdict.explains * RATE_MATCH >= growth.per_sec;
            !it.verdict.is_same(&own.verdict)
                && !it.evicts
                && by_count != Role::RuledOut
                && growth.is_some_and(may_be_all)
        })
    };
    let mut needed = Needed::default();
    for (candidate, (by_size, &by_count)) in
        candidates.iter().zip(by_size.into_iter().zip(&by_count))
    {
        if candidate.evicts && by_count != Role::RuledOut {
            needed.in_caches += candidate.verdict.explains;
        }
        // One block that is enlarged replaces nothing, so it is real growth whatever else grows.
        // So is a count of goroutines, which has those from before memtide came.
        let is_whole = candidate.is_one_buffer || candidate.verdict.kind == LeakKind::Goroutine;
        let fits = growth.is_some_and(|it| candidate.verdict.explains <= it.per_sec * RATE_MATCH);
        let by_size =
            if is_whole && fits && by_size == Role::Unknown { Role::Needed } else { by_size };
        let confidence = match (by_size, by_count) {
            (Role::Needed, Role::Needed | Role::Unknown) => CONFIDENCE_MATCHED,
            (Role::Unknown, Role::Needed) if !(candidate.may_be_batch && has_rival(candidate)) => {
                CONFIDENCE_COUNTED
            }
            _ => continue,
        };
        let mut verdict = Named { confidence, ..candidate.verdict.clone() };
        let evidence = [(by_size, Evidence::NeededBySize), (by_count, Evidence::NeededByCount)];
        verdict
            .evidence
            .extend(evidence.into_iter().filter(|it| it.0 == Role::Needed).map(|it| it.1));
        needed.leaks.extend((candidate.can_be_named && is_ongoing).then_some(verdict));
    }
    needed
}
