//! The lines of script that hold a few large blocks, such as a list's or a hash's table.

use std::collections::BTreeMap;
use std::time::Duration;

use super::SiteHistory;
use crate::detect::parameters::{
    ENLARGEMENT, FILLING_WINDOWS, LEAST_CONTAINER_BYTES, LEAST_ENLARGEMENTS,
    MAX_CONTAINERS_PER_LINE, RECENT_ENLARGEMENT_WINDOWS,
};
use crate::model::ids::{CulpritId, Moment, SiteId};
use crate::model::observation::Holding;

pub type Containers = BTreeMap<CulpritId, Container>;

#[derive(Clone, Copy)]
pub struct Container {
    pub site: SiteId,
    /// The size at its last enlargement.
    pub size: f64,
    /// A line's earlier containers may be garbage that waits for collection.
    pub is_alone: bool,
    enlargements: u32,
    enlarged_at: Moment,
    since: Moment,
    first_size: f64,
    /// Bytes a second, while its pages are steadily being filled.
    filling: Option<f64>,
}

impl Container {
    /// The container that a line's `sites` hold now, as a sequel to the one `before`.
    pub fn follow(
        before: Option<Self>,
        mut sites: Vec<SiteId>,
        holdings: &SiteHistory,
        now: Moment,
        window: Duration,
    ) -> Option<Self> {
        let is_large = |held: Holding| held.size >= held.count * LEAST_CONTAINER_BYTES;
        sites.retain(|&site| is_large(holdings.latest(site)));
        let mut held = Holding::default();
        sites.iter().for_each(|&site| held += holdings.latest(site));
        let site = holdings.largest(&sites).filter(|_| held.count <= MAX_CONTAINERS_PER_LINE)?;
        let size = held.size;
        let mut container = before.filter(|it| size >= it.size).unwrap_or(Self {
            site,
            size,
            is_alone: true,
            enlargements: 0,
            enlarged_at: now,
            since: now,
            first_size: size,
            filling: None,
        });
        if size >= container.size * ENLARGEMENT {
            (container.size, container.enlarged_at) = (size, now);
            container.enlargements += 1;
        }
        container.is_alone &= held.count.round() <= 1.0;
        let span = window.mul_f64(FILLING_WINDOWS);
        let used = holdings.curve_of(&sites, |held| held.used).latest(span);
        let fills = now - container.since > span
            && used.grows(LEAST_CONTAINER_BYTES)
            && used.is_rising_now();
        Some(Self { site, filling: used.slope().filter(|_| fills), ..container })
    }

    /// In bytes a second, if it fills steadily or is enlarged often.
    pub fn growth(&self, now: Moment, window: Duration) -> Option<f64> {
        let is_often_enlarged = self.enlargements >= LEAST_ENLARGEMENTS
            && now - self.enlarged_at <= window.mul_f64(RECENT_ENLARGEMENT_WINDOWS)
            && now - self.since >= window;
        let by_steps = || (self.size - self.first_size) / (now - self.since).as_secs_f64();
        self.filling.or(is_often_enlarged.then(by_steps))
    }
}
