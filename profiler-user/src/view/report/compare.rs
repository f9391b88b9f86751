//! What changed between a base recording and another, which may be of another build.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::event::{Leak, Process, Source, Verdict};
use crate::view::digest::{self, Digest, Finding, History, SiteTotal};
use crate::view::table::{Cell, Columns, Table};
use crate::view::words::identity;
use crate::view::{overview, words};

/// In bytes a second. Less is within the error of sampling.
const LEAST_RATE_CHANGE: f64 = 1024.0;

/// What the two recordings have under one key.
struct Pair<T> {
    base: Vec<T>,
    now: Vec<T>,
}

impl<T> Pair<T> {
    /// The one to name the pair by.
    fn latest(&self) -> &T {
        self.now.first().unwrap_or_else(|| &self.base[0])
    }

    fn sums(&self, value: impl Fn(&T) -> u64) -> (u64, u64) {
        (digest::sum(self.base.iter().map(&value)), digest::sum(self.now.iter().map(&value)))
    }

    fn change(&self, value: impl Fn(&T) -> u64) -> i64 {
        let (base, now) = self.sums(value);
        (i128::from(now) - i128::from(base)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

fn pair<T, K: Ord>(base: Vec<T>, now: Vec<T>, key: impl Fn(&T) -> K) -> Vec<Pair<T>> {
    let mut pairs = BTreeMap::new();
    let empty = || Pair { base: Vec::new(), now: Vec::new() };
    base.into_iter().for_each(|item| pairs.entry(key(&item)).or_insert_with(empty).base.push(item));
    now.into_iter().for_each(|item| pairs.entry(key(&item)).or_insert_with(empty).now.push(item));
    pairs.into_values().collect()
}

fn growth<T>(items: &[T], rate: impl Fn(&T) -> Option<f64>) -> Cell {
    Cell::maybe(items.iter().filter_map(rate).reduce(|sum, rate| sum + rate), Cell::ByteRate)
}

fn leak_pairs<'a>(base: &'a Digest, now: &'a Digest) -> Vec<Pair<&'a Finding>> {
    let mut pairs =
        pair(base.findings.unresolved(), now.findings.unresolved(), |Finding { leak, .. }| {
            let place = leak.location.as_ref().unwrap_or(&leak.process.comm);
            (words::kind(leak.kind), identity(leak.stack.as_deref().unwrap_or_default(), place))
        });
    pairs.sort_by_key(|pair| (pair.now.is_empty(), !pair.base.is_empty()));
    pairs
}

/// Why a recording cannot show that a program is free of a leak, if it cannot.
fn doubt(digest: &Digest, program: &Process) -> Option<&'static str> {
    let histories = digest.processes.all().map(|(_, history)| history);
    // A scope's name differs from one start to the next.
    let service = |it: &Process| it.unit.clone().filter(|unit| unit.ends_with(".service"));
    let is_same = |it: &Process| {
        it.comm == program.comm && service(it).zip(service(program)).is_none_or(|(a, b)| a == b)
    };
    let own: Vec<&History> = histories.filter(|it| is_same(&it.process)).collect();
    if own.is_empty() {
        Some("not present")
    } else if own.iter().any(|it| it.verdict() == Verdict::Growing) {
        // Its verdict may only have needed longer.
        Some("still growing")
    } else {
        (!own.iter().any(|it| it.was_judged())).then_some("not judged")
    }
}

/// How a leak has changed, or else why that is not known.
fn leak_change(
    pair: &Pair<&Finding>,
    base: &Digest,
    now: &Digest,
) -> Result<&'static str, &'static str> {
    let (lacking, change) = match (pair.base.is_empty(), pair.now.is_empty()) {
        (false, false) => return Ok("remains"),
        (true, _) => (base, "new"),
        (_, true) => (now, "gone"),
    };
    let Leak { process, location, .. } = &pair.latest().leak;
    // Growth that another line is blamed for casts no doubt on this one.
    let names_a_line =
        |it: &&Finding| it.leak.process.comm == process.comm && it.leak.location.is_some();
    let is_explained = location.is_some() && lacking.findings.unresolved().iter().any(names_a_line);
    doubt(lacking, process).filter(|_| !is_explained).map_or(Ok(change), Err)
}

pub fn headline(base: &Digest, now: &Digest) -> String {
    let changes: Vec<_> =
        leak_pairs(base, now).iter().map(|pair| leak_change(pair, base, now)).collect();
    let count = |wanted| changes.iter().filter(|&&change| change == wanted).count();
    let against = match (base.judged, base.findings.leaks().is_empty()) {
        (false, true) => "The base is too short to have shown a leak.".into(),
        (_, true) if changes.is_empty() => "The base has no leak either.".into(),
        _ if changes.is_empty() => {
            "What piled up in the base was released, or levelled off.".into()
        }
        _ => {
            let [new, gone, kept] = ["new", "gone", "remains"].map(|it| count(Ok(it)));
            let doubts =
                ["not judged", "not present", "still growing"].map(|it| (count(Err(it)), it));
            let doubts = doubts.iter().filter(|(count, _)| *count > 0);
            let doubts: String =
                doubts.map(|(count, doubt)| format!(", {count} {doubt}")).collect();
            format!("Against the base: {new} new, {gone} gone, {kept} in both{doubts}.")
        }
    };
    format!("{} {against}", overview::headline(now))
}

pub fn leaks(base: &Digest, now: &Digest, limit: usize) -> Table {
    let rate = |finding: &&Finding| finding.leak.growth_bytes_per_sec;
    Columns::<Pair<&Finding>>::new()
        .add("change", "", |p| Cell::text(leak_change(p, base, now).unwrap_or("unknown")))
        .add("", "change", |p| Cell::text(leak_change(p, base, now).unwrap_or_else(|doubt| doubt)))
        .add("comm", "process", |p| Cell::text(&p.latest().leak.process.comm))
        .add("kind", "kind", |p| Cell::text(words::kind(p.latest().leak.kind)))
        .add("base_growth_bytes_per_sec", "base growth", |p| growth(&p.base, rate))
        .add("growth_bytes_per_sec", "growth", |p| growth(&p.now, rate))
        .add("location", "location", |p| Cell::maybe(p.latest().leak.location.as_ref(), Cell::text))
        .add("doubt", "", |p| Cell::maybe(leak_change(p, base, now).err(), Cell::text))
        .table(&leak_pairs(base, now), limit)
}

/// Processes are matched by name.
pub fn programs<'a>(base: &'a Digest, now: &'a Digest, limit: usize) -> Table {
    let histories = |d: &'a Digest| d.processes.ranked().into_iter().map(|(_, h)| h).collect();
    let mut pairs = pair(histories(base), histories(now), |h: &&History| h.process.comm.clone());
    let peak = |side: &[&History]| side.iter().filter_map(|h| h.peak_rss_bytes).max();
    let change = |p: &Pair<&History>| Some((peak(&p.now)? as f64 - peak(&p.base)? as f64) as i64);
    let rate = |h: &&History| h.memory().and_then(|memory| memory.growth_bytes_per_sec);
    pairs.sort_by_cached_key(|p| {
        Reverse(peak(&p.now).unwrap_or(0).abs_diff(peak(&p.base).unwrap_or(0)))
    });
    Columns::<Pair<&History>>::new()
        .add("comm", "program", |p| Cell::text(&p.latest().process.comm))
        .add("base_processes", "", |p| Cell::Count(p.base.len() as u64))
        .add("processes", "", |p| Cell::Count(p.now.len() as u64))
        .add("base_peak_rss_bytes", "base peak", |p| Cell::maybe(peak(&p.base), Cell::Bytes))
        .add("peak_rss_bytes", "peak", |p| Cell::maybe(peak(&p.now), Cell::Bytes))
        .add("peak_rss_change_bytes", "change", |p| Cell::maybe(change(p), Cell::ByteChange))
        .add("base_growth_bytes_per_sec", "base growth", |p| growth(&p.base, rate))
        .add("growth_bytes_per_sec", "growth", |p| growth(&p.now, rate))
        .table(&pairs, limit)
}

fn probed_sources(digest: &Digest) -> BTreeSet<Source> {
    let histories = || digest.processes.all().map(|(_, history)| history);
    let mut sources: BTreeSet<_> =
        histories().flat_map(|it| it.sites.all()).map(|site| site.source).collect();
    if histories().any(|it| it.heap_live_bytes().is_some()) {
        sources.extend(Source::ALL);
    }
    sources
}

pub fn sites(base: &Digest, now: &Digest, source: Option<Source>, limit: usize) -> Table {
    let mut pairs = pair(base.processes.sites(source), now.processes.sites(source), |site| {
        let frames = site.stack.as_ref().map_or(&[][..], |stack| &stack.frames);
        (site.source, identity(frames, site.location()))
    });
    let (bytes, rate) = (|s: &SiteTotal| s.live_bytes, |s: &SiteTotal| s.growth_bytes_per_sec);
    let estimated = |side: &[SiteTotal]| side.iter().any(|site| site.estimated);
    // A site that one side lacks holds nothing there only if that side had probes to see it.
    let probed = [base, now].map(probed_sources);
    let held = |p: &Pair<SiteTotal>, side: usize| {
        let (sites, source) = ([&p.base, &p.now][side], p.latest().source);
        probed[side]
            .contains(&source)
            .then(|| Cell::bytes(digest::sum(sites.iter().map(bytes)), estimated(sites)))
    };
    // Sizes differ with how long each side ran and what it loaded at its start. Rates do not.
    let rate_change = |p: &Pair<SiteTotal>| {
        let [base, now] = [&p.base, &p.now].map(|side| side.iter().filter_map(rate).sum::<f64>());
        ((now - base).abs() / LEAST_RATE_CHANGE) as u64
    };
    pairs.sort_by_cached_key(|p| Reverse((rate_change(p), p.change(bytes).unsigned_abs())));
    Columns::<Pair<SiteTotal>>::new()
        .add("change_bytes", "change", |p| {
            Cell::maybe(held(p, 0).and(held(p, 1)), |_| Cell::ByteChange(p.change(bytes)))
        })
        .add("base_live_bytes", "base", |p| held(p, 0).unwrap_or(Cell::Null))
        .add("live_bytes", "now", |p| held(p, 1).unwrap_or(Cell::Null))
        .add("base_growth_bytes_per_sec", "base growth", |p| growth(&p.base, rate))
        .add("growth_bytes_per_sec", "growth", |p| growth(&p.now, rate))
        .add("source", "source", |p| Cell::text(words::source(p.latest().source)))
        .add("location", "location", |p| Cell::text(p.latest().location()))
        .add("base_location", "", |p| Cell::maybe(p.base.first(), |s| Cell::text(s.location())))
        .add("estimated", "", |p| Cell::Flag(estimated(&p.base) || estimated(&p.now)))
        .table(&pairs, limit)
}

/// Ranked by the change in rate, because recordings differ in length.
pub fn syscalls<'a>(base: &'a Digest, now: &'a Digest, limit: usize) -> Table {
    type Named<'a> = (&'a String, &'a digest::CallTotal);
    let mut pairs =
        pair(base.calls.iter().collect(), now.calls.iter().collect(), |(name, _)| *name);
    let (calls, errors) = (|(_, call): &Named| call.count, |(_, call): &Named| call.errors);
    let per_second =
        |count: u64, d: &Digest| (d.seconds() > 0.0).then(|| count as f64 / d.seconds());
    let rates =
        |p: &Pair<Named>| (per_second(p.sums(calls).0, base), per_second(p.sums(calls).1, now));
    let change = |p: &Pair<Named>| Some(rates(p).1? - rates(p).0?);
    let mean =
        |side: &[Named]| Cell::maybe(side.first().and_then(|(_, c)| c.mean_ns()), Cell::Nanos);
    let unless_idle = |side: &[Named]| match side {
        [(_, call), ..] if call.is_mostly_idle() => Cell::Null,
        _ => mean(side),
    };
    pairs.sort_by(|a, b| change(b).unwrap_or(0.0).abs().total_cmp(&change(a).unwrap_or(0.0).abs()));
    Columns::<Pair<Named>>::new()
        .add("name", "syscall", |p| Cell::text(p.latest().0))
        .add("rate_change_per_sec", "change", |p| Cell::maybe(change(p), Cell::RateChange))
        .add("base_rate_per_sec", "base", |p| Cell::maybe(rates(p).0, Cell::Rate))
        .add("rate_per_sec", "now", |p| Cell::maybe(rates(p).1, Cell::Rate))
        .add("base_count", "", |p| Cell::Count(p.sums(calls).0))
        .add("count", "", |p| Cell::Count(p.sums(calls).1))
        .add("count_change", "calls", |p| Cell::CountChange(p.change(calls)))
        .add("errors_change", "", |p| Cell::CountChange(p.change(errors)))
        .add("base_mean_ns", "", |p| mean(&p.base))
        .add("mean_ns", "", |p| mean(&p.now))
        .add("", "errors", |p| Cell::CountChange(p.change(|(_, call)| call.failures())))
        .add("", "base per call", |p| unless_idle(&p.base))
        .add("", "per call", |p| unless_idle(&p.now))
        .table(&pairs, limit)
}
