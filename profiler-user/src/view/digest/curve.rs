//! A process's size over time, thinned to a bounded number of points.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use jiff::Timestamp;

use crate::event::Memory;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub time: Timestamp,
    pub rss: u64,
    pub anon: Option<u64>,
    pub file: Option<u64>,
    pub shmem: Option<u64>,
    pub swap: Option<u64>,
    pub heap: Option<u64>,
}

impl Point {
    /// `None` for the report of a process whose memory was already gone.
    pub fn of(time: Timestamp, memory: &Memory) -> Option<Self> {
        Some(Self {
            time,
            rss: memory.rss_bytes?,
            anon: memory.anon_bytes,
            file: memory.file_bytes,
            shmem: memory.shmem_bytes,
            swap: memory.swap_bytes,
            // Between bursts of probes, it is only what the last one left.
            heap: memory.heap_live_bytes.filter(|_| memory.tracking.heap_coverage != Some(0.0)),
        })
    }
}

/// Keeps both ends, and the highest point of each slot of time, so a peak is never thinned away.
#[derive(Clone, Default)]
pub struct Curve {
    ends: Option<(Point, Point)>,
    slots: BTreeMap<i64, Point>,
    /// A slot lasts two to the power of this many milliseconds.
    slot_bits: u32,
}

impl Curve {
    pub fn add(&mut self, point: Point, max_points: usize) {
        let (first, last) = self.ends.get_or_insert((point, point));
        if point.time < first.time {
            *first = point;
        }
        if point.time >= last.time {
            *last = point;
        }
        self.place(point);
        self.thin(max_points);
    }

    pub fn thin(&mut self, max_points: usize) {
        while self.slots.len() > max_points.max(2) {
            self.slot_bits += 1;
            for point in std::mem::take(&mut self.slots).into_values() {
                self.place(point);
            }
        }
    }

    fn place(&mut self, point: Point) {
        match self.slots.entry(point.time.as_millisecond() >> self.slot_bits) {
            Entry::Vacant(slot) => drop(slot.insert(point)),
            Entry::Occupied(mut slot) => {
                if (point.rss, point.time) > (slot.get().rss, slot.get().time) {
                    slot.insert(point);
                }
            }
        }
    }

    pub fn ends(&self) -> Option<(Point, Point)> {
        self.ends
    }

    /// In order of time.
    pub fn points(&self) -> Vec<Point> {
        let Some((first, last)) = self.ends else { return Vec::new() };
        let between = self.slots.values().filter(|p| first.time < p.time && p.time < last.time);
        let last = (last.time > first.time).then_some(last);
        [first].into_iter().chain(between.copied()).chain(last).collect()
    }

    /// The resident size of some curves together, at up to `width` evenly spaced times.
    pub fn trend<'a>(curves: impl IntoIterator<Item = &'a Self>, width: usize) -> Vec<u64> {
        let curves: Vec<Vec<Point>> = curves.into_iter().map(Self::points).collect();
        let times = || curves.iter().flatten().map(|point| point.time.as_millisecond());
        let steps = curves.iter().map(Vec::len).max().unwrap_or(0).min(width) as i64;
        let (Some(from), Some(to), 2..) = (times().min(), times().max(), steps) else {
            return Vec::new();
        };
        // A process that has not started adds nothing, and a silent one has not changed.
        let size_at = |time: i64, points: &[Point]| {
            let reached = points.partition_point(|point| point.time.as_millisecond() <= time);
            points[..reached].last().map_or(0, |point| point.rss)
        };
        let total_at = |time| super::sum(curves.iter().map(|points| size_at(time, points)));
        (0..steps).map(|step| total_at(from + (to - from) * step / (steps - 1))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples;

    #[test]
    fn thinning_keeps_the_ends_and_a_spike_in_any_order() {
        let point = |second: i64| {
            let rss = if second == 4321 { 1 << 30 } else { 1000 + second as u64 };
            Point::of(samples::time(second), &samples::memory(7, rss)).unwrap()
        };
        let (mut forward, mut backward) = (Curve::default(), Curve::default());
        (0..10_000).for_each(|second| forward.add(point(second), 100));
        (0..10_000).rev().for_each(|second| backward.add(point(second), 100));

        let points = forward.points();
        assert!((50..=102).contains(&points.len()), "{}", points.len());
        assert_eq!((points[0], points[points.len() - 1]), (point(0), point(9999)));
        assert!(points.contains(&point(4321)));
        assert_eq!(points, backward.points());
    }
}
