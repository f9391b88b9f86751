//! Turns a process's counters into `syscalls` events.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::event::{Bucket, Call, ErrnoCount, Syscalls, percentile};
use crate::model::ids::{Moment, nanos};
use crate::model::reading::CallTally;

/// The window's counts are kept in this many slices, however short the interval.
const SLICES: u32 = 16;

/// A list, which takes a third of the memory of a tree. A process makes few kinds of call.
type Counts = Vec<(Cow<'static, str>, u64)>;

pub struct CallLog {
    reported_at: Moment,
    /// Each slice's start, and its counts. A process that makes no calls has none.
    slices: VecDeque<(Moment, Counts)>,
    /// Where the window's counts begin.
    counted_since: Moment,
}

impl CallLog {
    pub fn new(now: Moment) -> Self {
        Self { reported_at: now, slices: VecDeque::new(), counted_since: now }
    }

    /// Call it each interval, with or without calls. Leaves the process for the caller to fill in.
    pub fn report(
        &mut self,
        now: Moment,
        tallies: BTreeMap<Cow<'static, str>, CallTally>,
        window: Duration,
    ) -> Option<Syscalls> {
        let since = std::mem::replace(&mut self.reported_at, now);
        let oldest = (now - window).min(since);
        while self.slices.pop_front_if(|(start, _)| *start + window / SLICES / 2 < oldest).is_some()
        {
        }
        self.counted_since = self.counted_since.max(oldest);
        if tallies.is_empty() {
            return None;
        }
        if self.slices.back().is_none_or(|&(start, _)| since - start >= window / SLICES) {
            self.slices.push_back((since, Counts::with_capacity(tallies.len())));
        }
        let (_, counts) = self.slices.back_mut()?;
        for (name, tally) in &tallies {
            match counts.iter_mut().find(|(known, _)| known == name) {
                Some((_, count)) => *count += tally.count,
                None => counts.push((name.clone(), tally.count)),
            }
        }

        let seconds = (now - self.counted_since).as_secs_f64().max(1e-6);
        let call = |(name, tally): (Cow<'_, str>, CallTally)| {
            let counts = self.slices.iter().flat_map(|(_, counts)| counts);
            let in_window: u64 = counts.filter(|it| it.0 == name).map(|it| it.1).sum();
            describe(name.into_owned(), &tally, (in_window as f64 / seconds * 1e3).round() / 1e3)
        };
        let mut calls: Vec<Call> = tallies.into_iter().map(call).collect();
        calls.sort_by_key(|call| std::cmp::Reverse(call.count));
        Some(Syscalls {
            interval_ns: nanos(now - since),
            part: 1,
            parts: 1,
            calls,
            ..Syscalls::default()
        })
    }
}

fn describe(name: String, tally: &CallTally, rate_per_sec: f64) -> Call {
    let buckets: Vec<Bucket> =
        tally.buckets.iter().map(|(&le_ns, &count)| Bucket { le_ns, count }).collect();
    let timed = !buckets.is_empty();
    Call {
        name,
        count: tally.count,
        errors: tally.errnos.values().sum(),
        errnos: tally
            .errnos
            .iter()
            .map(|(name, &count)| ErrnoCount { name: name.to_string(), count })
            .collect(),
        rate_per_sec,
        total_ns: timed.then_some(tally.total_ns),
        idle_ns: timed.then_some(tally.idle_ns),
        p50_ns: percentile(&buckets, 0.5, tally.max_ns),
        p99_ns: percentile(&buckets, 0.99, tally.max_ns),
        max_ns: timed.then_some(tally.max_ns),
        buckets,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_covers_the_window_and_the_count_the_interval() {
        let mut log = CallLog::new(Moment(0));
        let mut report = |second: u64, count| {
            let tallies =
                BTreeMap::from([("read".into(), CallTally { count, ..CallTally::default() })]);
            let report =
                log.report(Moment(second * 1_000_000_000), tallies, Duration::from_secs(10));
            report.unwrap().calls.remove(0)
        };
        let rates: Vec<Call> =
            (1..=30).map(|second| report(second, if second <= 15 { 100 } else { 20 })).collect();
        assert_eq!([2, 14, 19, 29].map(|at| rates[at].rate_per_sec), [100.0, 100.0, 60.0, 20.0]);
        assert_eq!((rates[19].count, rates[19].total_ns), (20, None));
    }
}
