//! Turns what sites hold into `site` events.

use std::collections::BTreeSet;

use crate::event::{Frame, Site, Source};
use crate::model::frame::NamedStack;
use crate::model::ids::SiteId;
use crate::model::observation::Holding;

/// The sources that had sites in the last report.
#[derive(Default)]
pub struct SiteLog(BTreeSet<Source>);

impl SiteLog {
    /// Whether a reader must now be told that a source's last site is gone.
    pub fn has_emptied(&mut self, source: Source, is_empty: bool) -> bool {
        if is_empty {
            return self.0.remove(&source);
        }
        self.0.insert(source);
        false
    }
}

/// Leaves the process, the interval and the tracking for the caller to fill in.
pub fn describe(
    source: Source,
    site: Option<SiteId>,
    holding: Holding,
    growth: Option<f64>,
    stack: Option<&NamedStack>,
) -> Site {
    Site {
        site: site.map(|site| site.to_string()),
        source,
        live_bytes: holding.live(source).round() as u64,
        live_count: holding.count.round() as u64,
        reserved_bytes: (source == Source::Mmap).then_some(holding.size as u64),
        growth_bytes_per_sec: growth.map(f64::round),
        location: stack.map(|stack| stack.location.clone()),
        stack: stack.map(Frame::list).unwrap_or_default(),
        truncated: stack.is_some_and(|stack| stack.truncated),
        ..Site::default()
    }
}
