//! A process's size and open files over the window.

use std::time::Duration;

use crate::detect::curve::Curve;
use crate::detect::parameters::{LEAST_GROWTH_FILES, least_growth};
use crate::detect::timeline::Timeline;
use crate::detect::trend::Trend;
use crate::event::Verdict;
use crate::model::ids::Moment;

#[derive(Default)]
pub struct Sizes {
    /// Unreclaimable bytes, and open files.
    timeline: Timeline<(u64, u64)>,
    memory: Curve,
    open_files: Curve,
    memory_trend: Trend,
    file_trend: Trend,
    /// When its verdict became `growing`, which is a window after the growth began.
    pub growing_since: Option<Moment>,
}

impl Sizes {
    pub fn push(&mut self, now: Moment, bytes: u64, open_files: Option<u64>, window: Duration) {
        let open_files = open_files.or(self.timeline.last().map(|last| last.1)).unwrap_or(0);
        self.timeline.push(now, (bytes, open_files), window);
        self.memory = self.timeline.curve(|reading| reading.0 as f64);
        self.open_files = self.timeline.curve(|reading| reading.1 as f64);
        self.memory_trend.update(&self.memory, window, least_growth(self.memory.last()));
        self.file_trend.update(&self.open_files, window, LEAST_GROWTH_FILES);
        self.growing_since = self.is_growing().then(|| self.growing_since.unwrap_or(now));
    }

    pub fn memory(&self) -> &Curve {
        &self.memory
    }

    pub fn open_files(&self) -> &Curve {
        &self.open_files
    }

    pub fn verdict(&self) -> Verdict {
        self.memory_trend.verdict
    }

    pub fn is_growing(&self) -> bool {
        self.memory_trend.is_growing()
    }

    pub fn files_are_growing(&self) -> bool {
        self.file_trend.is_growing()
    }

    /// In bytes a second, while it is growing.
    pub fn growth(&self) -> Option<f64> {
        self.is_growing().then(|| self.memory.slope())?
    }

    /// The same, only while the last reading shows that it goes on.
    pub fn present_growth(&self) -> Option<f64> {
        self.growth().filter(|_| self.memory.is_rising_now())
    }
}
