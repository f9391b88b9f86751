//! Sites or a profile, in the gzipped protocol buffer that pprof reads.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Result, bail};
use flate2::write::GzEncoder;
use prost::Message;

use super::{Report, flame};
use crate::event::{Frame, Process};
use crate::view::digest::{Measure, Samples, SiteTotal};
use crate::view::words::{self, escaped};

/// The one mapping says that names are complete, so that pprof looks for no binary.
const MAPPING_ID: u64 = 1;

pub fn write(report: &Report, out: &mut impl Write) -> Result<()> {
    let mut profile = match report.flame_profile() {
        Some((measure, samples)) => of_samples(measure, samples),
        None => of_sites(report),
    };
    if profile.sample.is_empty() {
        bail!(flame::no_sites());
    }
    profile.time_nanos = report.digest.period.map_or(0, |period| period.to.as_nanosecond() as i64);
    let mut gzip = GzEncoder::new(out, flate2::Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()?;
    Ok(())
}

fn of_sites(report: &Report) -> Profile {
    let mut builder = Builder::new(&[("inuse_objects", "count"), ("inuse_space", "bytes")]);
    // pprof sums samples, so a base is subtracted by counting it as negative.
    for (sign, digest) in [(-1, report.base), (1, Some(report.digest))] {
        let source = report.source();
        for (_, history) in digest.iter().flat_map(|digest| digest.processes.ranked()) {
            history.sites.of(source).for_each(|site| builder.site(&history.process, site, sign));
        }
    }
    builder.profile
}

/// A syscall is a label and not a frame, or it would lead pprof's `top` in place of its callers.
fn of_samples(measure: Measure, samples: &Samples) -> Profile {
    let mut builder = Builder::new(&[match measure {
        Measure::Cpu => ("cpu", "nanoseconds"),
        Measure::Syscalls => ("syscalls", "count"),
        Measure::Blocked => ("delay", "nanoseconds"),
    }]);
    for (comm, frames, call, weight) in samples.stacks() {
        let labels = [("comm", comm)].into_iter().chain(call.map(|call| ("syscall", call)));
        builder.sample(&frames, vec![signed(weight)], labels);
    }
    builder.profile
}

fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    locations: HashMap<Frame, u64>,
}

impl Builder {
    fn new(values: &[(&str, &str)]) -> Self {
        let mut builder = Self::default();
        builder.string("");
        for (kind, unit) in values {
            let (kind, unit) = (builder.string(kind), builder.string(unit));
            builder.profile.sample_type.push(ValueType { kind, unit });
        }
        builder.profile.mapping.push(Mapping { id: MAPPING_ID, has_functions: true });
        builder
    }

    /// Frames inside the site's `location` are left out, or `strdup` would lead pprof's `top`.
    fn site(&mut self, process: &Process, site: &SiteTotal, sign: i64) {
        let frames = site.stack.as_ref().map_or(&[][..], |stack| &stack.frames);
        let own = words::location_index(frames, Some(site.location())).unwrap_or(0);
        let stand_in = [Frame { function: Some(site.location().into()), ..Frame::default() }];
        let frames = if frames.is_empty() { &stand_in } else { &frames[own..] };
        let pid = process.pid.to_string();
        let labels =
            [("comm", &*process.comm), ("pid", &pid), ("source", words::source(site.source))];
        self.sample(
            frames,
            vec![signed(site.live_count) * sign, signed(site.live_bytes) * sign],
            labels,
        );
    }

    fn sample<'a>(
        &mut self,
        frames: &[Frame],
        value: Vec<i64>,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) {
        let location_id = frames.iter().map(|frame| self.location(frame)).collect();
        let label = |(key, text)| Label { key: self.string(key), text: self.string(text) };
        let label = labels.into_iter().map(label).collect();
        self.profile.sample.push(Sample { location_id, value, label });
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        if let Some(id) = self.locations.get(frame) {
            return *id;
        }
        let id = self.locations.len() as u64 + 1;
        let name = self.string(&words::function(frame));
        let filename = self.string(frame.file.as_deref().unwrap_or_default());
        let line = vec![Line { function_id: id, line: frame.line.unwrap_or(0).into() }];
        self.profile.function.push(Function { id, name, filename });
        self.profile.location.push(Location { id, mapping_id: MAPPING_ID, line });
        self.locations.insert(frame.clone(), id);
        id
    }

    fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.profile.string_table;
        *self.strings.entry(text.into()).or_insert_with(|| {
            table.push(escaped(text).into());
            table.len() as i64 - 1
        })
    }
}

// The fields of pprof's profile.proto that memtide needs. An `i64` name indexes the strings.

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}
