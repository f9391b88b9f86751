//! What a rule is given, and the questions that several rules ask of it.

use std::time::Duration;

use super::candidates::{self, Candidate};
use crate::detect::curve::Curve;
use crate::detect::history::{Garbage, Growth, History, HolderGrowth, SiteHistory};
use crate::detect::leaks::Leaks;
use crate::detect::object_search::ObjectSearch;
use crate::detect::parameters::{
    COLLECTION_PATIENCE_WINDOWS, FLAT_SHARE, LEAST_HELD_RATE, LEAST_LEAKED_OBJECT_BYTES,
    LEAST_LONG_UNNAMED_BYTES, LEAST_RESIDENT_OBJECT_SHARE, LEAST_SITE_GROWTH_BYTES,
    LEAST_UNEXPLAINED_SHARE, LEAST_UNNAMED_BYTES, LONGEST_LOOK_PATIENCES, MAIN_SHARE,
    MAX_GARBAGE_SHARE, MAX_SUSPECTS, UNNAMED_WAIT_WINDOWS, patience,
};
use crate::detect::services::Services;
use crate::event::SiteSummary;
use crate::model::census::HolderKind;
use crate::model::frame::Purpose;
use crate::model::ids::Moment;
use crate::model::observation::Source;
use crate::model::settings::HeapMode;

pub struct Facts<'a> {
    pub now: Moment,
    pub history: &'a History,
    /// Those that are open already.
    pub leaks: &'a Leaks,
    pub services: &'a Services,
    pub search: &'a ObjectSearch,
}

/// Why growth has no stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    HeapOff,
    Unfit,
    PrivateHeap,
    Garbage,
    SmallObjects,
    Budget,
    OtherAllocator,
    NoMatch,
}

impl Obstacle {
    /// The end of a sentence that says that memory grows, and what to do about it.
    pub fn words(self, pid: u32) -> (&'static str, String) {
        let inspect =
            format!("`memtide inspect --pid {pid}` tells what piles up, and what holds it.");
        match self {
            Self::HeapOff => (
                "with --heap off no heap block is tracked to say where",
                "Watch it with --heap auto to learn the line.".into(),
            ),
            Self::Unfit => (
                "its heap cannot be probed to say where",
                format!("`memtide doctor --pid {pid}` says why."),
            ),
            Self::PrivateHeap => (
                "its runtime keeps a heap that memtide cannot read",
                "Take a heap profile with the runtime's own tools.".into(),
            ),
            Self::Garbage => (
                "no full collection has shown whether it is garbage",
                "A verdict follows the next one, if the growth outlasts it.".into(),
            ),
            Self::SmallObjects => ("it is in objects that no line has been seen to make", inspect),
            Self::Budget => (
                "probes within the budget single out no stack; --heap on may",
                format!(
                    "Run `memtide watch --pid {pid} --heap on` for two windows, which slows it."
                ),
            ),
            Self::OtherAllocator => (
                "its probed allocator hands out far less than that, so it comes by another way",
                format!(
                    "It may have a pool or an inlined allocator: `memtide doctor --pid {pid}` lists what is probed."
                ),
            ),
            Self::NoMatch => ("no stack's blocks or mappings grow to match", inspect),
        }
    }
}

impl<'a> Facts<'a> {
    pub fn window(&self) -> Duration {
        self.history.window()
    }

    /// Whether it is a script whose stacks are sampled.
    pub fn is_script(&self) -> bool {
        self.history.coverage.is_script && self.history.coverage.mappings_since.is_some()
    }

    pub fn garbage(&self) -> Garbage {
        let (now, window) = (self.now, self.window());
        let grown_for = self.history.sizes.growing_since.map_or(window, |(_, began)| now - began);
        let (coverage, collections) = (self.history.coverage, &self.history.collections);
        let growth = self.history.sizes.growth.map_or(0.0, |growth| growth.bytes_per_sec);
        let is_in_heap =
            collections.doubtful_growth().map(|in_heap| in_heap >= growth * FLAT_SHARE);
        match collections.judge(now, grown_for, window) {
            // Promoted garbage can pile up for hours in a healthy program.
            Garbage::Overdue if is_in_heap == Some(true) => Garbage::Possible,
            // Any collection frees the native memory of young objects.
            _ if is_in_heap == Some(false)
                && collections
                    .has_run_within(now, grown_for.min(window * COLLECTION_PATIENCE_WINDOWS)) =>
            {
                Garbage::RuledOut
            }
            _ if coverage.has_unseen_collector
                && grown_for < window * COLLECTION_PATIENCE_WINDOWS =>
            {
                Garbage::Possible
            }
            _ if coverage.has_unseen_collector => Garbage::Overdue,
            // A collector that runs comes to a full collection in the end, and a census tells sooner.
            Garbage::Overdue
                if coverage.takes_census && collections.has_run_within(now, grown_for) =>
            {
                Garbage::Possible
            }
            garbage => garbage,
        }
    }

    /// Whether the next collection may take back the process's own `growth`.
    fn may_be_garbage(&self, Growth { bytes_per_sec, span }: Growth) -> bool {
        // That of a managed heap does not count what cannot be reached.
        let counts_garbage = self.is_script() && !self.history.collections.gives_live_size();
        let census = self.history.censuses.recent(self.now, span).filter(|_| counts_garbage);
        let unreachable = census.map(|census| {
            let cycles = census.holdings.iter().find(|it| it.holder.kind == HolderKind::Cycle);
            cycles.map_or(0.0, |it| {
                it.objects.bytes as f64 + it.blocks.iter().map(|it| it.bytes).sum::<f64>()
            })
        });
        self.garbage() == Garbage::Possible
            && self.main_pile(bytes_per_sec).is_none()
            && unreachable
                .is_none_or(|bytes| bytes >= bytes_per_sec * span.as_secs_f64() * MAX_GARBAGE_SHARE)
    }

    /// The fastest first. What cannot be reached counts once it has outlasted a full collection, and
    /// never where a lazy sweep leaves any amount of it lying about.
    pub fn growing_holders(&self) -> impl Iterator<Item = &'a HolderGrowth> + use<'a> {
        let history = self.history;
        let are_cycles_leaked =
            self.garbage() != Garbage::Possible && !history.collections.sweeps_lazily();
        let growing = history.censuses.growing(self.now, history.growth_span()).iter();
        growing.filter(move |it| it.holder.kind != HolderKind::Cycle || are_cycles_leaked)
    }

    /// The holder that has much of a growth of this rate.
    pub fn main_pile(&self, bytes_per_sec: f64) -> Option<&'a HolderGrowth> {
        self.growing_holders()
            .find(|it| it.bytes_per_sec >= bytes_per_sec * LEAST_UNEXPLAINED_SHARE)
    }

    /// Whether a script has yet to have the two censuses that show what grows. Those of many workers,
    /// or of a large heap, can take several windows.
    pub fn awaits_censuses(&self) -> bool {
        let (coverage, longest) =
            (self.history.coverage, patience(self.window()) * LONGEST_LOOK_PATIENCES);
        self.is_script()
            && coverage.takes_census
            && self.history.censuses.count() < 2
            && coverage.mappings_since.is_some_and(|since| self.now - since < longest)
    }

    /// Whether watchpoints may yet find the line that feeds a holder.
    pub fn can_watch(&self, growth: &HolderGrowth) -> bool {
        let coverage = self.history.coverage;
        let has_means = coverage.has_watchpoints || self.history.collections.gives_live_size();
        // Elsewhere, heap probes see the line that enlarges a list of numbers.
        let gains_entries = coverage.has_unprobed_tables && growth.gains_entries();
        coverage.takes_census && has_means && (growth.gains_objects() || gains_entries)
    }

    /// The culprits whose holdings have grown steadily for a `span` of up to a window.
    pub fn steady_candidates(
        &self,
        heap: Option<&'a SiteHistory>,
        span: Duration,
    ) -> Vec<Candidate> {
        let grows =
            |curve: &Curve| curve.grows(LEAST_SITE_GROWTH_BYTES) && curve.is_beyond_chance();
        // A start-up, and then the wander of samples in a full cache, can rise in every quarter.
        let goes_on = |curve: &Curve| {
            let held = curve.slope().map(|slope| slope * LEAST_HELD_RATE);
            curve.is_rising_now() && curve.latest(span / 2).slope() >= held
        };
        let culprits = candidates::culprits(self, heap).into_iter();
        culprits
            .filter_map(|it| it.candidate(self, &it.recent()?.latest(span), span, grows, goes_on))
            .collect()
    }

    /// Allocations less frees, sampled or not.
    pub fn net_blocks(&self, span: Duration) -> Curve {
        match span <= self.window() {
            true => self.history.recent_net_blocks(),
            false => self.history.net_blocks.floors(),
        }
        .latest(span)
    }

    /// Bytes a second, by the runtime's own count, if they show in the process's size too.
    pub fn object_growth(&self) -> Option<f64> {
        self.history.collections.old_object_growth(self.window()).filter(|growth| {
            growth * self.window().as_secs_f64() >= LEAST_LEAKED_OBJECT_BYTES
                && self.history.sizes.memory().slope() >= Some(growth * LEAST_RESIDENT_OBJECT_SHARE)
        })
    }

    /// Of small objects, in bytes a second. Ruby adds pools in steps that grow with its heap, so
    /// a runtime's own count comes first.
    pub fn pool_growth(&self) -> f64 {
        let history = self.history;
        let in_pools = || {
            let sources = history.unbroken_heap().into_iter().chain([&history.mappings]);
            let slopes = sources.flat_map(|holdings| {
                let takers = history.culprits(holdings, |blame| blame.purpose == Purpose::Pool);
                takers
                    .into_values()
                    .filter_map(|sites| holdings.curve_of(&sites, |held| held.used).slope())
            });
            slopes.sum::<f64>().max(0.0)
        };
        self.object_growth().unwrap_or_else(in_pools)
    }

    /// Growth that no leak explains, with why, and for how much longer than its span it has gone on.
    pub fn unexplained_growth(&self) -> Option<(Growth, Obstacle, Duration)> {
        let history = self.history;
        let ((since, _), growth) =
            history.sizes.growing_since.zip(history.sizes.present_growth())?;
        let Growth { bytes_per_sec, span } = growth;
        if self.leaks.has_open_memory_leak()
            || (bytes_per_sec * span.as_secs_f64() < LEAST_UNNAMED_BYTES && !self.has_added_up())
            || history.awaits_names()
            || !self.search.waiting.is_empty()
        {
            return None;
        }
        let obstacle = match history.description.heap {
            _ if history.coverage.has_unseen_collector => Obstacle::PrivateHeap,
            HeapMode::Off => Obstacle::HeapOff,
            _ if history.coverage.is_unfit_for_probes => Obstacle::Unfit,
            _ if self.may_be_garbage(growth) => Obstacle::Garbage,
            _ if self.main_pile(bytes_per_sec).is_some_and(|it| it.gains_objects()) => {
                Obstacle::SmallObjects
            }
            _ if self.is_script() && self.pool_growth() >= bytes_per_sec * MAIN_SHARE => {
                Obstacle::SmallObjects
            }
            HeapMode::Auto if history.watched_heap(self.now).is_none() => Obstacle::Budget,
            _ if history.collections.gives_live_size() => Obstacle::NoMatch,
            _ if history
                .allocation_rate(self.now)
                .is_some_and(|it| it < bytes_per_sec * FLAT_SHARE) =>
            {
                Obstacle::OtherAllocator
            }
            _ => Obstacle::NoMatch,
        };
        Some((growth, obstacle, self.now - since))
    }

    /// The same, once the rules that name code have had their time.
    pub fn unnamed_growth(&self) -> Option<(Growth, Obstacle)> {
        let (growth, obstacle, waited) = self.unexplained_growth()?;
        let wait = match obstacle {
            Obstacle::SmallObjects | Obstacle::Budget => patience(self.window()),
            // Its samples count once they have outlived some collections.
            _ if self.history.managed.since.is_some() => patience(self.window()),
            _ => self.window().mul_f64(UNNAMED_WAIT_WINDOWS),
        };
        // Probes came when a long span first showed the growth, and need as long again.
        let is_slow = growth.span > self.window();
        let wait = if is_slow { wait.max(growth.span) } else { wait };
        // Probes that came late have their time too.
        let least_watch = self.window().mul_f64(1.0 + UNNAMED_WAIT_WINDOWS);
        let is_early = matches!(obstacle, Obstacle::NoMatch | Obstacle::OtherAllocator)
            && self.history.coverage.unbroken_since.is_some_and(|it| self.now - it < least_watch);
        let has_waited = waited >= wait && !is_early && (!is_slow || self.has_added_up());
        (has_waited && !self.may_be_garbage(growth)).then_some((growth, obstacle))
    }

    /// Whether growth that is too slow for a verdict with no line has gone on for long enough to get one.
    fn has_added_up(&self) -> bool {
        self.history.sizes.has_risen_by(LEAST_LONG_UNNAMED_BYTES, self.window())
    }

    /// The sites that grow fastest.
    pub fn suspects(&self) -> Vec<SiteSummary> {
        // Any line that makes an object may be the first to touch a managed heap's pages.
        let is_telling =
            |&it: &Source| it != Source::Fault || !self.history.collections.gives_live_size();
        let sites =
            Source::ALL.into_iter().filter(is_telling).flat_map(|it| self.history.summaries(it));
        let mut suspects: Vec<_> = sites.filter(|it| it.growth_bytes_per_sec > Some(0.0)).collect();
        suspects.sort_by_key(|it| std::cmp::Reverse(it.growth_bytes_per_sec.unwrap_or(0.0) as u64));
        suspects.truncate(MAX_SUSPECTS);
        suspects
    }
}
