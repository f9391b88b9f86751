//! A process's memory curve, as the page's script draws it.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::view::digest::{Digest, History, Point, ProcessId};
use crate::view::{overview, units, words};

#[derive(Serialize)]
pub struct Chart {
    title: String,
    note: String,
    /// Milliseconds since 1970.
    times: Vec<i64>,
    /// The zone's offset at each time, in seconds, so that the page agrees with its own text.
    offsets: Vec<i32>,
    series: Vec<Series>,
    /// Each leak's opening and each kill.
    marks: Vec<(i64, &'static str)>,
}

#[derive(Serialize)]
struct Series {
    name: &'static str,
    values: Vec<Option<u64>>,
}

type Kind = (&'static str, fn(&Point) -> Option<u64>);

/// The first four are stacked in this order. The one that grows goes on top of the steady ones.
const KINDS: [Kind; 6] = [
    ("file", |point| point.file),
    ("shared", |point| point.shmem),
    ("anonymous", |point| point.anon),
    ("swap", |point| point.swap),
    ("resident", |point| Some(point.rss)),
    ("heap", |point| point.heap),
];

impl Chart {
    /// `None` for a process with too few samples to draw.
    pub fn of(digest: &Digest, id: &ProcessId, history: &History) -> Option<Self> {
        let points = Some(history.curve.points()).filter(|points| points.len() > 1)?;
        let series =
            KINDS.map(|(name, size)| Series { name, values: points.iter().map(size).collect() });
        let used = |series: &Series| series.values.iter().any(|value| *value > Some(0));

        let leaks = digest.findings.leaks().into_iter().filter(|finding| finding.id == *id);
        let leaks = leaks.filter_map(|finding| Some((finding.opened?, "leak")));
        let kills = digest.findings.ooms.iter().filter(|(_, victim, _)| victim == id);
        let marks = leaks.chain(kills.map(|(time, ..)| (*time, "OOM")));

        let growth = history.memory()?.growth_bytes_per_sec.map(units::byte_rate);
        let note = [
            Some(words::verdict(history.verdict()).into()),
            growth,
            history.exit.as_ref().map(words::ending),
        ];
        let zone = TimeZone::system();
        Some(Self {
            title: overview::who(digest, id, &history.process),
            note: note.into_iter().flatten().collect::<Vec<String>>().join(", "),
            times: points.iter().map(|point| point.time.as_millisecond()).collect(),
            offsets: points.iter().map(|point| zone.to_offset(point.time).seconds()).collect(),
            series: series.into_iter().filter(used).collect(),
            marks: marks.map(|(time, label)| (Timestamp::as_millisecond(time), label)).collect(),
        })
    }
}
