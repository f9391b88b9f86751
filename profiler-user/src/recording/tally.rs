//! Counts the input that the reader skipped, and the events that the recording lacks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use rangemap::RangeInclusiveSet;

use super::lines::MAX_LINE_BYTES;
use super::parse::Envelope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Foreign,
    Damaged,
    TooLong,
    LaterType,
    Repeated,
}

#[derive(Default)]
pub struct Tally {
    /// The times of the first and last events, selected or not.
    pub extent: Option<(Timestamp, Timestamp)>,
    /// Compressed files that ended early or were corrupt, each with the decoder's error.
    pub broken: Vec<String>,
    /// For each reason, how many, and where the first was.
    skipped: BTreeMap<Skip, (u64, String)>,
    /// The sequence numbers seen of each run.
    seen: BTreeMap<String, RangeInclusiveSet<u64>>,
    /// Those among which a store has joined reports, so that a gap is no loss.
    thinned: BTreeMap<String, RangeInclusive<u64>>,
}

impl Tally {
    pub(super) fn skip(&mut self, reason: Skip, place: impl FnOnce() -> String) {
        self.skipped.entry(reason).or_insert_with(|| (0, place())).0 += 1;
    }

    pub(super) fn has_seen(&self, envelope: &Envelope) -> bool {
        self.seen.get(&*envelope.run).is_some_and(|seen| seen.contains(&envelope.seq))
    }

    pub(super) fn see(&mut self, &Envelope { time, seq, ref run, .. }: &Envelope) {
        let (first, last) = self.extent.unwrap_or((time, time));
        self.extent = Some((first.min(time), last.max(time)));
        match self.seen.get_mut(&**run) {
            Some(seen) => seen.insert(seq..=seq),
            None => self.seen.entry(run.to_string()).or_default().insert(seq..=seq),
        }
    }

    pub(super) fn note_thinned(&mut self, runs: Vec<(String, u64, u64)>) {
        let runs = runs.into_iter().filter(|(_, first, last)| first <= last);
        self.thinned.extend(runs.map(|(run, first, last)| (run, first..=last)));
    }

    /// How many events are missing from the middle of a run.
    pub fn missing(&self, run: &str) -> u64 {
        let mut known = self.seen.get(run).cloned().unwrap_or_default();
        known.extend(self.thinned.get(run).cloned());
        let ranges = || known.iter();
        ranges().zip(ranges().skip(1)).map(|(before, after)| after.start() - before.end() - 1).sum()
    }

    /// A line for each kind of input that was skipped.
    pub fn complaints(&self) -> Vec<String> {
        let complaint = |(reason, (count, place)): (&Skip, &(u64, String))| {
            let (noun, reason) = match reason {
                Skip::Foreign => ("line", "with no memtide event".into()),
                Skip::Damaged => ("event", "that could not be read, cut off or damaged".into()),
                Skip::TooLong => {
                    ("line", format!("over the limit of {} MiB", MAX_LINE_BYTES >> 20))
                }
                Skip::LaterType => ("event", "of a type that this version does not know".into()),
                Skip::Repeated => ("event", String::from("already read")),
            };
            match count {
                1 => format!("skipped 1 {noun} {reason} ({place})"),
                _ => format!("skipped {count} {noun}s {reason} (the first at {place})"),
            }
        };
        self.skipped.iter().map(complaint).chain(self.broken.iter().cloned()).collect()
    }
}
