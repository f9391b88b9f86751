//! Follows a runtime's collector, to tell a leak from garbage that waits for it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::detect::curve::Curve;
use crate::detect::parameters::{
    COLLECTION_PATIENCE_WINDOWS, FEW_OBJECTS, LEAST_OLD_OBJECT_BYTES,
    NO_COLLECTION_PATIENCE_WINDOWS, SETTLING_WINDOWS,
};
use crate::detect::timeline::Timeline;
use crate::model::ids::Moment;
use crate::model::reading::Collections;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Garbage {
    /// A collection left the growth alone, or there was nothing for one to find.
    RuledOut,
    /// The next collection may free it all.
    Possible,
    /// The same, but none has come for long.
    Overdue,
}

#[derive(Default)]
pub struct CollectionHistory {
    readings: Timeline<Collections>,
    read_at: Moment,
    /// A thorough collection that began after this moment, and the count once it had.
    sweeping: Option<(Moment, u64)>,
    /// For each recent thorough collection, a moment before its start and one after its end.
    thorough: VecDeque<(Moment, Moment)>,
    /// A moment before the start of each of the last two collections of any kind, newest first.
    latest: [Moment; 2],
    /// The last few counts of old objects, newest first, and the highest ever.
    old_objects: ([u64; 4], u64),
    /// What the last collections added to a heap with old garbage, when, and in what time.
    rise: (f64, Moment, Duration),
}

impl CollectionHistory {
    pub fn push(&mut self, now: Moment, reading: Collections, window: Duration) {
        if let Some((began, _)) = self.sweeping.take_if(|(_, count)| reading.count > *count) {
            self.thorough.push_back((began, now));
        }
        let new = self.readings.last().map_or(0, |last| reading.count.saturating_sub(last.count));
        if let Some((before, after)) =
            self.readings.last().and_then(|last| last.heap).zip(reading.heap)
            && new > 0
        {
            let is_spread =
                after.has_old_garbage && before.live_bytes > 0 && self.latest[0] != Moment(0);
            let bytes =
                self.uncounted_bytes(now) + after.live_bytes as f64 - before.live_bytes as f64;
            self.rise = (if is_spread { bytes.max(0.0) } else { 0.0 }, now, now - self.latest[0]);
        }
        (0..new.min(2)).for_each(|_| self.latest = [self.read_at, self.latest[0]]);
        if self.readings.last().is_some_and(|last| reading.thorough > last.thorough) {
            // A lazy sweep is sure to be over only when the next collection starts.
            if reading.sweeps_lazily {
                self.sweeping = Some((self.read_at, reading.count));
            } else {
                self.thorough.push_back((self.read_at, now));
            }
        }
        let settling = window.mul_f64(SETTLING_WINDOWS);
        while self.thorough.get(1).is_some_and(|&(_, ended)| now - ended >= settling) {
            self.thorough.pop_front();
        }
        // A major collection counts them again from zero, and a reading may fall within it.
        let is_marking = self.sweeping.is_some_and(|(began, _)| now - began < window);
        let before = self.readings.last().and_then(|it| it.old_object_bytes).filter(|_| is_marking);
        let (recent, peak) = &mut self.old_objects;
        let old_object_bytes = reading.old_object_bytes.and_then(|bytes| {
            recent.rotate_right(1);
            (recent[0], *peak) = (bytes, bytes.max(*peak));
            recent.iter().copied().max().max(before)
        });
        self.readings.push(now, Collections { old_object_bytes, ..reading }, window);
        self.read_at = now;
    }

    /// Of memory that has grown for `span`. A collection counts if there was growth before it to
    /// free, and time after it for a drop to show.
    pub fn judge(&self, now: Moment, span: Duration, window: Duration) -> Garbage {
        let Some((first, last)) = self.readings.first().zip(self.readings.last()) else {
            return Garbage::RuledOut;
        };
        if last.heap.is_some_and(|heap| !heap.has_old_garbage) {
            return Garbage::RuledOut;
        }
        let settling = window.mul_f64(SETTLING_WINDOWS);
        // Major collections are so far apart that one during a warm-up says nothing of what follows.
        let growth_before = if last.sweeps_lazily { window } else { settling };
        let left_alone = self.thorough.front().is_some_and(|&(began, ended)| {
            now - ended >= settling && now - began + growth_before <= span
        });
        let new_objects = last
            .young_objects
            .zip(first.young_objects)
            .map(|(last, first)| last as f64 - first as f64);
        let swept_within =
            |span| now - self.latest[usize::from(last.sweeps_lazily)] + settling <= span;
        let has_nothing_new =
            last.count == first.count && new_objects.is_some_and(|new| new < FEW_OBJECTS);
        let patience = match last.sweeps_lazily && !swept_within(span) {
            true => NO_COLLECTION_PATIENCE_WINDOWS,
            false => COLLECTION_PATIENCE_WINDOWS,
        };
        // The first collection for long may be freeing it all just now.
        let [latest, before] = self.latest;
        let is_sweeping = now - latest < window && latest - before > window;
        if (left_alone && swept_within(window)) || has_nothing_new {
            Garbage::RuledOut
        } else if span >= window * patience && !is_sweeping {
            Garbage::Overdue
        } else {
            Garbage::Possible
        }
    }

    /// Whether any collection at all has begun within this span.
    pub fn has_run_within(&self, now: Moment, span: Duration) -> bool {
        self.latest[0] != Moment(0) && now - self.latest[0] <= span
    }

    /// A large young generation is collected seldom, and a leak would show as rare steps. So each rise
    /// is counted bit by bit, over as long as it took. This is what is left of that.
    pub fn uncounted_bytes(&self, now: Moment) -> f64 {
        let (bytes, at, took) = self.rise;
        if bytes > 0.0 { bytes * (1.0 - (now - at).div_duration_f64(took)).max(0.0) } else { 0.0 }
    }

    /// The growth of a heap in which it may be only old garbage, in bytes a second.
    pub fn doubtful_growth(&self) -> Option<f64> {
        self.readings.last()?.heap.filter(|heap| heap.has_old_garbage)?;
        let (bytes, _, took) = self.rise;
        let in_window = self
            .readings
            .curve(|it| it.heap.map_or(0.0, |heap| (heap.live_bytes + heap.buffer_bytes) as f64))
            .slope();
        Some(in_window.unwrap_or(0.0).max(bytes / took.as_secs_f64().max(f64::MIN_POSITIVE)))
    }

    /// Whether the process's size has only what was live in its heap at the last collection.
    pub fn gives_live_size(&self) -> bool {
        self.readings.last().is_some_and(|last| last.heap.is_some())
    }

    pub fn sweeps_lazily(&self) -> bool {
        self.readings.last().is_some_and(|last| last.sweeps_lazily)
    }

    /// What the objects that have outlived several collections take, where the runtime counts them.
    pub fn old_objects(&self) -> Option<Curve> {
        self.readings.last()?.old_object_bytes?;
        Some(self.readings.curve(|reading| reading.old_object_bytes.unwrap_or(0) as f64))
    }

    /// In bytes a second, while they reach new heights. In any program they rise between collections.
    pub fn old_object_growth(&self, span: Duration) -> Option<f64> {
        let curve = self.old_objects().filter(|curve| curve.last() >= self.old_objects.1 as f64)?;
        curve.slope().filter(|_| {
            curve.covers(span) && curve.is_rising_now() && curve.grows(LEAST_OLD_OBJECT_BYTES)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_secs(20);
    const RUBY: Collections = Collections {
        count: 0,
        time: None,
        thorough: 0,
        sweeps_lazily: true,
        young_objects: None,
        old_object_bytes: None,
        heap: None,
    };

    /// The first second at which growth since second 0 is more than possible garbage.
    fn settled(reading: impl Fn(u64) -> Collections) -> Option<(u64, Garbage)> {
        let mut log = CollectionHistory::default();
        (0..100).find_map(|second| {
            let now = Moment(second * 1_000_000_000);
            log.push(now, reading(second), WINDOW);
            let garbage = log.judge(now, Duration::from_secs(second), WINDOW);
            (second >= 20 && garbage != Garbage::Possible).then_some((second, garbage))
        })
    }

    #[test]
    fn growth_is_a_leak_only_after_a_major_collection_has_been_swept() {
        let major_at_30 = |second| Collections { count: second / 5, thorough: second / 30, ..RUBY };
        assert_eq!(settled(major_at_30), Some((40, Garbage::RuledOut)));
        assert_eq!(
            settled(|second| Collections { count: second, ..RUBY }),
            Some((80, Garbage::Overdue))
        );
        assert_eq!(settled(|_| RUBY), None);
        let often = |second| Collections { count: 9 * second, thorough: second, ..RUBY };
        assert_eq!(settled(often), Some((27, Garbage::RuledOut)));
    }

    #[test]
    fn old_objects_do_not_seem_freed_while_a_slow_major_collection_counts_them_again() {
        let mut log = CollectionHistory::default();
        for second in 0..15 {
            let majors = u64::from(second >= 5);
            let old_object_bytes = Some(if majors == 0 { 1000 } else { second });
            let reading = Collections { count: majors, thorough: majors, old_object_bytes, ..RUBY };
            log.push(Moment(second * 1_000_000_000), reading, WINDOW);
        }
        assert_eq!(log.old_objects().map(|curve| curve.lowest()), Some(1000.0));
    }

    #[test]
    fn a_rare_collection_gets_a_window_to_free_what_has_piled_up() {
        let at_10_and_75 = |second| Collections { count: (second + 55) / 65, ..RUBY };
        assert_eq!(settled(at_10_and_75), Some((94, Garbage::Overdue)));
    }

    #[test]
    fn a_collector_with_no_new_objects_has_no_garbage_waiting() {
        let python =
            |young| Collections { sweeps_lazily: false, young_objects: Some(young), ..RUBY };
        assert_eq!(settled(|_| python(300)), Some((20, Garbage::RuledOut)));
        assert_eq!(settled(python), Some((80, Garbage::Overdue)));
    }
}
