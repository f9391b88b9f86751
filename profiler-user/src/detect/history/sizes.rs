//! A process's size and open files, over the window and over longer spans.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::levels::Levels;
use crate::detect::curve::Curve;
use crate::detect::parameters::{
    EARLY_GROWTH_WINDOWS, LEAST_GROWTH_BYTES, LEAST_GROWTH_FILES, SHORT_PAUSE_WINDOWS,
    least_growth, least_long_growth, long_spans,
};
use crate::detect::timeline::Timeline;
use crate::detect::trend::Trend;
use crate::event::Verdict;
use crate::model::ids::Moment;

#[derive(Default)]
pub struct Sizes {
    /// Unreclaimable bytes, and open files.
    timeline: Timeline<(u64, u64)>,
    pub levels: Levels,
    /// From when its open files first grew. Those of most processes never do.
    pub file_levels: Option<Levels>,
    memory: Curve,
    memory_trend: Trend,
    file_trend: Trend,
    /// Over the shortest span that shows any, beyond what a cycle explains.
    pub growth: Option<Growth>,
    /// The same with less proof. Evidence takes a span more to gather, so that starts early.
    pub early_growth: Option<Growth>,
    /// Those two, over the spans longer than a window.
    long: [Option<Growth>; 2],
    /// When `growth` came to be seen, and when it had begun.
    pub growing_since: Option<(Moment, Moment)>,
    /// Whether the last reading began a new stretch of the long history.
    pub is_long_due: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub bytes_per_sec: f64,
    pub span: Duration,
}

impl Sizes {
    pub fn push(&mut self, now: Moment, bytes: u64, open_files: Option<u64>, window: Duration) {
        let open_files = open_files.or(self.timeline.last().map(|last| last.1)).unwrap_or(0);
        self.timeline.push(now, (bytes, open_files), window);
        self.memory = self.timeline.curve(|reading| reading.0 as f64);
        let least = least_growth(self.memory.last());
        self.memory_trend.update(&self.memory, window, least);
        self.file_trend.update(&self.open_files(), window, LEAST_GROWTH_FILES);
        if self.file_trend.is_growing() || self.file_levels.is_some() {
            self.file_levels.get_or_insert_default().push(now, open_files as f64, window);
        }
        self.is_long_due = self.levels.push(now, bytes as f64, window);
        if self.is_long_due {
            self.long = self.judge_long(now, window);
        }

        let in_window = |curve: &Curve| {
            let growth = Growth { bytes_per_sec: curve.slope()?, span: window };
            (!self.is_cycle(now, growth)).then_some(growth)
        };
        let [long, long_early] = self.long;
        let growth =
            self.memory_trend.is_growing().then(|| in_window(&self.memory)).flatten().or(long);
        let early = window.mul_f64(EARLY_GROWTH_WINDOWS);
        let recent = self.memory.latest(early);
        let has_begun = recent.covers(early) && recent.grows(least * EARLY_GROWTH_WINDOWS);
        self.early_growth =
            growth.or_else(|| has_begun.then(|| in_window(&recent)).flatten()).or(long_early);
        self.growth = growth;
        let since = |growth: Growth| (now, now - growth.span);
        self.growing_since = self.growth.map(|growth| self.growing_since.unwrap_or(since(growth)));
    }

    fn is_cycle(&self, now: Moment, Growth { bytes_per_sec, span }: Growth) -> bool {
        self.levels.is_cycle(now, bytes_per_sec * span.as_secs_f64(), span)
    }

    /// Its floor over each span beyond the window that its history covers, shortest first.
    fn long_floors(&self, window: Duration) -> impl Iterator<Item = (Duration, Curve)> {
        let floors = self.levels.floors();
        long_spans(window)
            .map_while(move |span| floors.covers(span).then(|| (span, floors.latest(span))))
    }

    fn judge_long(&self, now: Moment, window: Duration) -> [Option<Growth>; 2] {
        let (least, mut early) = (least_long_growth(self.memory.last()), None);
        for (span, curve) in self.long_floors(window) {
            // Two rises are worth a closer look, and three a verdict.
            let (is_sure, is_likely) =
                (curve.floor_rises::<4>(least), curve.floor_rises::<3>(least / 2.0));
            let growth = (is_sure || is_likely)
                .then(|| Some(Growth { bytes_per_sec: curve.rate()?.per_sec, span }))
                .flatten()
                .filter(|_| {
                    curve.pauses(LEAST_GROWTH_BYTES).are_usual(window.mul_f64(SHORT_PAUSE_WINDOWS))
                })
                .filter(|&growth| growth.bytes_per_sec > 0.0 && !self.is_cycle(now, growth));
            early = early.or(growth);
            if is_sure && growth.is_some() {
                return [growth, early];
            }
        }
        [None, early]
    }

    /// Whether its floor has risen steadily by this much, over any span longer than a window.
    pub fn has_risen_by(&self, bytes: f64, window: Duration) -> bool {
        self.long_floors(window).any(|(_, floor)| floor.floor_rises::<4>(bytes))
    }

    /// Whether its floor has risen by this much, and in each third, over one of these spans.
    pub fn has_kept_rising(
        &self,
        bytes: f64,
        spans: RangeInclusive<Duration>,
        window: Duration,
    ) -> bool {
        self.long_floors(window)
            .any(|(span, floor)| spans.contains(&span) && floor.floor_rises::<3>(bytes))
    }

    pub fn memory(&self) -> &Curve {
        &self.memory
    }

    /// Its size over a span of any length.
    pub fn over(&self, span: Duration, window: Duration) -> Curve {
        if span <= window { self.memory.latest(span) } else { self.levels.floors().latest(span) }
    }

    pub fn open_files(&self) -> Curve {
        self.timeline.curve(|reading| reading.1 as f64)
    }

    pub fn verdict(&self) -> Verdict {
        if self.growth.is_some() { Verdict::Growing } else { self.memory_trend.verdict }
    }

    pub fn files_are_growing(&self) -> bool {
        self.file_trend.is_growing()
    }

    /// Its growth, while the last readings show that it goes on.
    pub fn present_growth(&self) -> Option<Growth> {
        self.growth.filter(|growth| self.long[0] == Some(*growth) || self.memory.is_rising_now())
    }
}
