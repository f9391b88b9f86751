//! What `memtide inspect` found: the tables of `--view census` and `--view holders`.

use std::cmp::Reverse;
use std::fmt;

use crate::event::{Census, Held, Holder, HolderKind};
use crate::view::digest::Digest;
use crate::view::table::{Cell, Columns, Table};
use crate::view::words::{self, escaped};
use crate::view::{overview, plain, tables, units};

pub const CENSUS_TITLE: &str = "Types, by growth (estimated)";
pub const HOLDERS_TITLE: &str = "Holders (estimated)";

/// What `inspect` prints on a terminal.
pub struct Inspected<'a> {
    pub digest: &'a Digest,
    pub rows: usize,
}

impl fmt::Display for Inspected<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self { digest, rows } = self;
        let inspections = &digest.inspections;
        let subject = inspections
            .census()
            .map(|it| &it.process)
            .chain(inspections.holders().map(|it| &it.process))
            .next();
        let span = units::span(digest.seconds());
        match subject {
            Some(process) => writeln!(f, "Inspected {} for {span}.", words::process(process))?,
            None => writeln!(f, "No block that was sampled in {span} is still live.")?,
        }
        plain::table(f, CENSUS_TITLE, &census(digest, rows))?;
        write_holders(f, digest, usize::MAX)?;
        plain::caveats(f, &overview::caveats(digest))
    }
}

pub fn census(digest: &Digest, limit: usize) -> Table {
    let mut rows: Vec<_> = digest.inspections.census().collect();
    rows.sort_by_key(|it| Reverse((it.bytes_delta.max(0), it.bytes)));
    Columns::<&Census>::new()
        .add("pid", "", |it| Cell::Id(it.process.pid.into()))
        .add("", "process", |it| Cell::text(words::process(&it.process)))
        .add("type_name", "type", |it| Cell::text(&it.type_name))
        .add("impact_percent", "of growth", |it| Cell::maybe(it.impact_percent, Cell::Percent))
        .add("bytes_delta", "growth", |it| Cell::ByteChange(it.bytes_delta))
        .add("count_delta", "new objects", |it| Cell::CountChange(it.count_delta))
        .add("bytes", "size", |it| Cell::Bytes(it.bytes))
        .add("count", "objects", |it| Cell::Count(it.count))
        .add("comm", "", |it| Cell::text(&it.process.comm))
        .table(&rows, limit)
}

/// A holder and its bytes, or with no holder, the unreachable bytes.
type Share<'a> = (Option<&'a Held>, u64);

/// The largest first. Less than a hundredth is within the error.
fn shares(holder: &Holder) -> Vec<Share<'_>> {
    let held = holder.holders.iter().map(|held| (Some(held), held.bytes));
    let mut shares: Vec<_> =
        held.chain(holder.unreachable_bytes.map(|bytes| (None, bytes))).collect();
    shares.retain(|&(_, bytes)| bytes > holder.live_bytes / 100);
    shares.sort_by_key(|&(_, bytes)| Reverse(bytes));
    shares
}

fn held_thing(holder: &Holder) -> &str {
    holder.type_name.as_ref().or(holder.location.as_ref()).map_or("unnamed code", String::as_str)
}

fn kind(held: Option<&Held>) -> &'static str {
    match held.map(|held| held.kind) {
        Some(HolderKind::Global) => "global",
        Some(HolderKind::Variable) => "variable",
        Some(HolderKind::Stack) => "stack",
        Some(HolderKind::Object) => "object",
        Some(HolderKind::Block) => "block",
        Some(HolderKind::Mapping) => "mapping",
        Some(HolderKind::ReferenceCount | HolderKind::Cycle | HolderKind::Nothing) => "unreachable",
        None => "unreachable",
    }
}

pub fn holders(digest: &Digest, limit: usize) -> Table {
    let rows: Vec<_> = digest
        .inspections
        .holders()
        .flat_map(|it| shares(it).into_iter().map(move |share| (it, share)))
        .collect();
    Columns::<(&Holder, Share)>::new()
        .add("pid", "", |(it, _)| Cell::Id(it.process.pid.into()))
        .add("", "process", |(it, _)| Cell::text(words::process(&it.process)))
        .add("site", "", |(it, _)| Cell::maybe(it.site.as_ref(), Cell::text))
        .add("location", "", |(it, _)| Cell::maybe(it.location.as_ref(), Cell::text))
        .add("type_name", "", |(it, _)| Cell::maybe(it.type_name.as_ref(), Cell::text))
        .add("", "type or site", |(it, _)| Cell::text(held_thing(it)))
        .add("bytes", "size", |(_, (_, bytes))| Cell::Bytes(*bytes))
        .add("share_percent", "share", |(it, (_, bytes))| {
            tables::share(*bytes, it.live_bytes.max(*bytes))
        })
        .add("kind", "held by", |(_, (held, _))| Cell::text(kind(*held)))
        .add("name", "name", |(_, (held, _))| Cell::maybe(*held, |it| Cell::text(&it.name)))
        .add("path", "way", |(_, (held, _))| {
            Cell::maybe(*held, |it| Cell::text(it.path.join(" → ")))
        })
        .add("holder_location", "", |(_, (held, _))| {
            Cell::maybe(held.and_then(|it| it.location.as_ref()), Cell::text)
        })
        .add("comm", "", |(it, _)| Cell::text(&it.process.comm))
        .table(&rows, limit)
}

pub fn write_holders(out: &mut impl fmt::Write, digest: &Digest, limit: usize) -> fmt::Result {
    for (index, holder) in digest.inspections.holders().take(limit).enumerate() {
        if index == 0 {
            writeln!(out, "\n{HOLDERS_TITLE}")?;
        }
        let verb = if holder.site.is_some() { "retains" } else { "objects take" };
        writeln!(
            out,
            "  {}: {} {verb} {}",
            words::process(&holder.process),
            escaped(held_thing(holder)),
            units::bytes(holder.live_bytes)
        )?;
        for (held, bytes) in shares(holder) {
            let share = tables::share(bytes, holder.live_bytes.max(bytes)).shown();
            writeln!(
                out,
                "    {share:>6}  {}",
                escaped(&held.map_or_else(
                    || "unreachable: lost, or awaiting collection".to_owned(),
                    sentence
                ))
            )?;
        }
    }
    Ok(())
}

fn sentence(held: &Held) -> String {
    let onward = held.path.iter().skip_while(|step| **step != held.name).skip(1);
    let way: String = onward.map(|step| format!(" → {step}")).collect();
    let location = held
        .location
        .as_ref()
        .filter(|it| !held.path.contains(it))
        .map(|it| format!(", allocated at {it}"));
    format!("{} {}{way}{}", kind(Some(held)), held.name, location.unwrap_or_default())
}
