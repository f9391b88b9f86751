//! Turns a garbage collector's running totals into `gc` events.

use crate::event::Gc;
use crate::model::ids::{Moment, nanos};
use crate::model::reading::Collections;

#[derive(Default)]
pub struct CollectionLog(Option<Box<Readings>>);

/// Boxed, since most processes have no collector.
struct Readings {
    latest: (Moment, Collections),
    reported: (Moment, Collections),
}

impl CollectionLog {
    pub fn push(&mut self, now: Moment, reading: Collections) {
        let latest = (now, reading);
        self.0.get_or_insert_with(|| Box::new(Readings { latest, reported: latest })).latest =
            latest;
    }

    /// `None` for an interval with no collection. Leaves the process and its runtime to the caller.
    pub fn report(&mut self) -> Option<Gc> {
        let readings = self.0.as_mut()?;
        let ((read_at, latest), (since, before)) = (readings.latest, readings.reported);
        let count = latest.count.saturating_sub(before.count);
        // A sweep can take its time in a later interval than its collection.
        let time = if count == 0 { before.time } else { latest.time };
        readings.reported = (read_at, Collections { time, ..latest });
        let total_ns =
            time.zip(before.time).map(|(time, before)| nanos(time.saturating_sub(before)));
        (count > 0).then(|| Gc {
            interval_ns: nanos(read_at - since),
            count,
            total_ns,
            ..Gc::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn reports_add_up_to_the_runtimes_own_count_and_time() {
        let mut log = CollectionLog::default();
        let reports = [(5, 50), (7, 70), (7, 75), (8, 90)].map(|(count, ns)| {
            let time = Some(Duration::from_nanos(ns));
            log.push(Moment(ns), Collections { count, time, ..Collections::default() });
            log.report().map(|it| (it.count, it.total_ns.unwrap()))
        });
        assert_eq!(reports, [None, Some((2, 20)), None, Some((1, 20))]);
    }
}
