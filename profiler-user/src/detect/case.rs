//! Follows one leak from its opening, to tell when and why it ends.

use std::time::Duration;

use super::curve::Curve;
use super::history::History;
use super::parameters::{
    CHECK_WINDOWS, FADED_SHARE, FADED_SPANS, LEAST_EXPIRED_SHARE, LEAST_GROWTH_BYTES,
    LONGEST_RELEASE_WAIT, MAIN_SHARE, PAUSE_AGE_SHARE, PAUSE_PATIENCE, RELEASE_WINDOWS,
    RELEASED_SHARE, REPLACING_SHARE, TRICKLE_SHARE, least_growth,
};
use super::services::FindingId;
use super::verdict::{Gauge, Named};
use crate::event::{ClearReason, Leak, LeakKind};
use crate::model::ids::Moment;

pub struct Case {
    pub opening: Leak,
    pub finding: FindingId,
    pub named: Option<Named>,
    /// When it cleared. One that has is kept, to tell if its memory is given back after all.
    pub cleared_at: Option<Moment>,
    opened_at: Moment,
    overall: Pile,
    objects: Option<Pile>,
    /// With the start of the readings that it was measured in. Others have another base.
    own: Option<(Pile, Moment)>,
    /// The longest pause after which it has gone on.
    longest_pause: Duration,
    stalled_since: Option<Moment>,
    /// Since when it has grown at a small share of its first rate, and whether it has for a window.
    slow: (Option<Moment>, bool),
    released_since: Option<Moment>,
}

/// How much a curve has risen since its leak began.
#[derive(Clone, Copy)]
struct Pile {
    base: f64,
    peak: f64,
    rate: f64,
}

impl Pile {
    fn new(curve: &Curve) -> Self {
        let rate = curve.rate().map_or(0.0, |rate| rate.per_sec);
        Self { base: curve.first(), peak: curve.last(), rate }
    }

    /// `most` is all that the leak can have added. The rest of a peak is something else's.
    fn is_released(&mut self, curve: &Curve, most: f64) -> bool {
        self.peak = self.peak.max(curve.last());
        let added = (self.peak - self.base).min(most);
        added > 0.0 && curve.last() - self.base <= added * RELEASED_SHARE
    }
}

fn overall_curve(kind: LeakKind, history: &History) -> Curve {
    match kind {
        LeakKind::Descriptor => history.sizes.open_files(),
        _ => history.sizes.memory().clone(),
    }
}

/// Whether something else moved the process's size more, which then says little of this leak.
fn is_minor(opening: &Leak) -> bool {
    opening.explained_share.is_some_and(|share| share < MAIN_SHARE)
}

impl Case {
    /// `pause` is how long an earlier case of the same leak had been closed for.
    pub fn new(
        now: Moment,
        opening: Leak,
        finding: FindingId,
        named: Option<Named>,
        pause: Duration,
        history: &History,
    ) -> Self {
        let (window, span) = (history.window(), Duration::from_nanos(opening.span_ns.unwrap_or(0)));
        let gauged_by = |gauge| named.as_ref().filter(|it| it.gauge == gauge);
        let own = gauged_by(Gauge::Holdings).and_then(|named| {
            let curves = history.culprit_curves(now, named.kind, named.culprit)?;
            let base = curves
                .size
                .first()
                .min(curves.size.last() - named.bytes_per_sec * span.as_secs_f64());
            Some((Pile { base: base.max(0.0), ..Pile::new(&curves.size) }, curves.since))
        });
        let objects = gauged_by(Gauge::OldObjects)
            .and_then(|_| history.collections.old_objects())
            .map(|curve| Pile::new(&curve));
        let (overall, longest_pause) = if span > window {
            let curve = history.sizes.over(span, window);
            let pile = Pile { base: curve.lowest(), ..Pile::new(&curve) };
            (pile, curve.pauses(LEAST_GROWTH_BYTES).longest.max(span / 4))
        } else {
            let pause = if is_minor(&opening) { window } else { Duration::ZERO };
            (Pile::new(&overall_curve(opening.kind, history)), pause)
        };
        Self {
            opening,
            finding,
            named,
            cleared_at: None,
            opened_at: now,
            overall,
            objects,
            own,
            longest_pause: longest_pause.max(pause),
            stalled_since: None,
            slow: (None, false),
            released_since: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.cleared_at.is_none()
    }

    pub fn is_vague(&self) -> bool {
        matches!(self.opening.kind, LeakKind::Unattributed | LeakKind::Fragmentation)
    }

    /// Whether the last review found it stalled or released, however briefly.
    pub fn is_doubted(&self) -> bool {
        self.released_since.is_some()
            || (self.stalled_since.is_some() && self.longest_pause.is_zero())
    }

    /// What it has added in all, at its peak.
    pub fn leaked_bytes(&self) -> Option<u64> {
        let share = self.opening.explained_share.unwrap_or(1.0);
        let (pile, share) = self.own.map_or((self.overall, share), |(own, _)| (own, 1.0));
        self.opening.leaked_bytes.map(|first| first.max(((pile.peak - pile.base) * share) as u64))
    }

    /// How long it may stall before it clears.
    fn patience(&self, since: Moment) -> Duration {
        (self.longest_pause * PAUSE_PATIENCE).max((since - self.opened_at).mul_f64(PAUSE_AGE_SHARE))
    }

    /// Whether it is about to clear, and heap probes could tell a full cache from a leak that stopped.
    pub fn needs_check(&self, now: Moment, history: &History) -> bool {
        let (check, since) =
            (history.window().mul_f64(CHECK_WINDOWS), self.stalled_since.unwrap_or(now));
        self.is_open()
            && self.named.as_ref().is_some_and(|named| named.kind == LeakKind::Heap)
            && now - since + check >= self.patience(since)
            && history.sizes.memory().latest(check / 2).has_stalled(self.overall.rate)
    }

    pub fn review(&mut self, now: Moment, history: &History) -> Option<ClearReason> {
        let (is_released, is_stalled) = self.gauge(now, history);
        self.released_since = self.released_since.or(is_released.then_some(now));
        if let Some(since) = self.released_since {
            let wait = history.window().mul_f64(RELEASE_WINDOWS).min(LONGEST_RELEASE_WAIT);
            return (now - since >= wait).then_some(ClearReason::Released);
        }
        // A live size stands still between collections, whatever the program does.
        let collections = &history.collections;
        if is_stalled
            && collections.gives_live_size()
            && !collections.has_run_within(now, history.window() / 2)
        {
            return None;
        }
        if !is_stalled {
            let pause = self.stalled_since.take().map(|since| now - since);
            self.longest_pause = self.longest_pause.max(pause.unwrap_or_default());
            return None;
        }
        if self.is_open() && self.has_faded(now, history) {
            return Some(ClearReason::Bounded);
        }
        let since = *self.stalled_since.get_or_insert(now);
        let reason = || {
            if self.is_bounded(now, history) { ClearReason::Bounded } else { ClearReason::Stopped }
        };
        (self.is_open() && now - since >= self.patience(since)).then(reason)
    }

    /// Whether its memory has been given back, and whether its growth has stalled.
    fn gauge(&mut self, now: Moment, history: &History) -> (bool, bool) {
        let overall = &overall_curve(self.opening.kind, history);
        let age = now - self.opened_at + Duration::from_nanos(self.opening.span_ns.unwrap_or(0));
        let most = self
            .opening
            .growth_bytes_per_sec
            .map_or(f64::INFINITY, |rate| rate * age.as_secs_f64());
        let mut released = self.overall.is_released(overall, most) && !is_minor(&self.opening);
        let mut stalled = overall.has_stalled(self.overall.rate);
        if self.opening.kind != LeakKind::Descriptor && overall.grows(least_growth(overall.last()))
        {
            // It goes on, if only slowly, as when the load is low.
            stalled &= !overall.is_rising_now();
            let is_slow = overall.slope() < Some(self.overall.rate * FADED_SHARE);
            let since = is_slow.then(|| self.slow.0.unwrap_or(now));
            self.slow = (since, since.is_some_and(|since| now - since >= history.window()));
        }
        stalled &= !self.adds_blocks(history);
        // Old objects rise only at a collection, and memory only by whole pools. Either may pause.
        if let Some((objects, curve)) = self.objects.as_mut().zip(history.collections.old_objects())
        {
            released = objects.is_released(&curve, f64::INFINITY);
            stalled = curve.has_stalled(objects.rate) && (stalled || self.overall.rate <= 0.0);
        }
        if let Some(((own, since), named)) = self.own.as_mut().zip(self.named.as_ref()) {
            match history.culprit_curves(now, named.kind, named.culprit) {
                Some(curves) if curves.since == *since => {
                    released = own.is_released(&curves.size, f64::INFINITY);
                    stalled = curves.size.has_stalled(named.bytes_per_sec)
                        && curves.used.has_stalled(named.bytes_per_sec)
                        && !(curves.used.grows(LEAST_GROWTH_BYTES) && curves.used.is_rising_now());
                }
                // What it held before a gap is not known to be freed, though it is no longer seen.
                _ => self.own = None,
            }
        }
        (released, stalled)
    }

    /// A full cache's process still gains a little now and then, and each gain ends a pause. Over the
    /// later half of the leak's life, those add up to little.
    fn has_faded(&self, now: Moment, history: &History) -> bool {
        let (half, span) =
            ((now - self.opened_at) / 2, Duration::from_nanos(self.opening.span_ns.unwrap_or(0)));
        let is_in_size = self.own.is_none()
            && !is_minor(&self.opening)
            && self.opening.kind != LeakKind::Descriptor;
        is_in_size && half >= span * FADED_SPANS && {
            let curve = history.sizes.over(half, history.window());
            curve.covers(half)
                && curve.rise() < self.overall.rate * TRICKLE_SHARE * curve.duration().as_secs_f64()
        }
    }

    /// A leak that fills memory which something else has freed shows in the count of blocks alone.
    fn adds_blocks(&self, history: &History) -> bool {
        let per_sec = self.named.as_ref().map_or(0.0, |named| named.blocks_per_sec);
        let span = history.window().mul_f64(CHECK_WINDOWS) / 2;
        // Garbage that waits for a lazy sweep adds blocks too.
        per_sec > 0.0
            && history.unbroken_heap().is_some()
            && !history.collections.sweeps_lazily()
            && {
                let blocks = history.recent_net_blocks().latest(span);
                blocks.covers(span) && blocks.slope() >= Some(per_sec * MAIN_SHARE)
            }
    }

    /// Whether its rate faded away, or its line still makes lasting blocks in place of old ones.
    fn is_bounded(&self, now: Moment, history: &History) -> bool {
        let replaces =
            self.named.as_ref().filter(|it| it.kind == LeakKind::Heap).is_some_and(|named| {
                let first_rate = named.bytes_per_sec;
                match history
                    .culprit_curves(now, named.kind, named.culprit)
                    .filter(|_| self.own.is_some())
                {
                    Some(curves) => {
                        curves.expired.slope() >= Some(first_rate * LEAST_EXPIRED_SHARE)
                    }
                    None => {
                        history.lasting_bytes_per_sec(now, named.culprit)
                            >= Some(first_rate * REPLACING_SHARE)
                            && history.coverage.heap_since > Some(self.opened_at)
                    }
                }
            });
        // A collector that memtide cannot see has found the size of heap that it wants.
        replaces || self.slow.1 || (self.is_vague() && history.coverage.has_unseen_collector)
    }
}
