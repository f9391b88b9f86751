//! The window that memtide judges real programs over.

use std::time::Duration;

const REPORTS_PER_WINDOW: u32 = 20;

#[derive(Clone, Copy)]
pub enum Window {
    /// Whatever memtide chooses.
    Default,
    Of(Duration),
}

impl Window {
    /// For `memtide watch`.
    pub fn flags(self) -> String {
        let Self::Of(window) = self else { return String::new() };
        let interval = (window / REPORTS_PER_WINDOW).as_secs().clamp(1, 10);
        format!(" --window {}ms --interval {interval}s", window.as_millis())
    }
}
