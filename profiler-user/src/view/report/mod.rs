//! A recording's digest, in each format of `memtide report`.

mod compare;
mod csv;
mod flame;
mod html;
mod inspection;
mod json;
mod pprof;
mod profile;
mod requests;
#[cfg(test)]
mod tests;
mod text;

use std::io::Write;

use anyhow::{Result, bail};
use clap::ValueEnum;

pub use self::csv::SampleWriter;
pub use self::inspection::Inspected;
use super::digest::{Digest, Measure, Samples, SiteTotal};
use super::table::Table;
use super::{fleet, overview, tables, units};
use crate::event::Source;
use crate::model::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum View {
    /// Findings, then the head of each table
    Summary,
    /// Each leak and its stack
    Leaks,
    /// Each process; as CSV, each of its samples
    Memory,
    /// Each cgroup and its limit
    Cgroups,
    /// The stacks that hold memory at the end
    Sites,
    /// Counts, errors and time for each syscall
    Syscalls,
    /// The failing and slow calls that --trace found, by subject and line
    Calls,
    /// What --requests found for each route, and its calls to databases and caches
    Routes,
    /// The heaviest requests
    Requests,
    /// The functions and lines that --profile sampled
    Profile,
    /// The types that inspect counted
    Census,
    /// The holders that inspect found
    Holders,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Text for a terminal
    Table,
    /// One JSON object with every table of the view
    Json,
    /// One table for a spreadsheet
    Csv,
    /// One page with charts, which needs no other file or network
    Html,
    /// A flame graph of the sites, of a profile, or of the time blocked in traced calls
    Svg,
    /// The same as folded stacks
    Folded,
    /// The same for pprof
    Pprof,
}

pub struct Report<'a> {
    pub digest: &'a Digest,
    /// The recording to show the difference from.
    pub base: Option<&'a Digest>,
    pub view: View,
    /// The most rows in a table, if the user set that.
    pub top: Option<usize>,
    /// The only sites to show, if the user set that.
    pub source: Option<Source>,
    /// The only profile to show, if the user set that.
    pub profile: Option<Measure>,
}

struct Section {
    /// Its name in JSON.
    key: &'static str,
    title: String,
    table: Table,
}

impl Report<'_> {
    pub fn write(&self, format: Format, out: &mut impl Write) -> Result<()> {
        if self.view == View::Profile && self.profiles().next().is_none() {
            bail!(
                Failure::new("the recording has no such profile")
                    .hint("record with --profile cpu or --profile syscalls")
            );
        }
        if self.view == View::Calls && self.digest.traced.is_empty() {
            bail!(
                Failure::new("the recording has no traced call")
                    .hint("record with --trace errors,slow=100ms")
            );
        }
        let is_of_stacks = matches!(format, Format::Svg | Format::Folded | Format::Pprof);
        if self.view == View::Calls && is_of_stacks && self.flame_profile().is_none() {
            bail!(Failure::new("the traced calls only waited for work").hint("try --format table"));
        }
        match format {
            Format::Table => write!(out, "{}", text::Text(self))?,
            Format::Json => json::write(self, out)?,
            Format::Csv => csv::write(self, out)?,
            Format::Html => html::write(self, out)?,
            Format::Svg => flame::write_svg(self, out)?,
            Format::Folded => flame::write_folded(self, out)?,
            Format::Pprof => pprof::write(self, out)?,
        }
        Ok(out.flush()?)
    }

    fn shows(&self, view: View) -> bool {
        self.view == view || self.view == View::Summary
    }

    /// Page faults are shown only if there are no sites of blocks or mappings.
    fn source(&self) -> Option<Source> {
        let has = |source| self.digests().any(|digest| !digest.processes.sites(source).is_empty());
        self.source.or_else(|| (!has(None) && has(Some(Source::Fault))).then_some(Source::Fault))
    }

    fn digests(&self) -> impl Iterator<Item = &Digest> {
        self.base.into_iter().chain([self.digest])
    }

    fn sites(&self) -> Vec<SiteTotal> {
        self.digest.processes.sites(self.source())
    }

    fn profiles(&self) -> impl Iterator<Item = (Measure, &Samples)> {
        let sources = [Measure::Cpu, Measure::Syscalls].into_iter();
        let wanted = sources.filter(|&source| self.profile.is_none_or(|only| only == source));
        wanted.filter_map(|source| Some((source, self.digest.profiles.of(source)?)))
    }

    /// The profile that a flame graph shows in place of the sites.
    fn flame_profile(&self) -> Option<(Measure, &Samples)> {
        match self.view {
            View::Profile => self.profiles().next(),
            View::Calls => Some((Measure::Blocked, self.digest.profiles.of(Measure::Blocked)?)),
            _ => None,
        }
    }

    fn sites_title(&self) -> &'static str {
        match self.source() {
            None => "Memory held at the last report",
            Some(Source::Malloc) => "Heap held at the last report",
            Some(Source::Managed) => "Lasting objects at the last report",
            Some(Source::Goroutine) => "Stacks of goroutines at the last report",
            Some(Source::Mmap) => "Mappings held at the last report",
            Some(Source::Fault) => "Memory first touched (suspects only: it may have been freed)",
        }
    }

    fn headline(&self) -> String {
        match self.base {
            Some(base) => compare::headline(base, self.digest),
            None => overview::headline(self.digest),
        }
    }

    /// What was recorded, and when: a line, and another for the base.
    fn scope(&self) -> Vec<String> {
        let base = self.base.map(|base| format!("Base: {}", scope(base)));
        [scope(self.digest)].into_iter().chain(base).collect()
    }

    fn caveats(&self) -> Vec<String> {
        let base = self.base.into_iter().flat_map(overview::caveats);
        let base = base.map(|caveat| format!("In the base: {caveat}"));
        let empty = self.why_no_requests().map(String::from);
        empty.into_iter().chain(overview::caveats(self.digest)).chain(base).collect()
    }

    /// For a report that should have requests, and has none.
    pub fn why_no_requests(&self) -> Option<&'static str> {
        let is_on = self.digest.settings.as_ref().and_then(|(_, settings)| settings.requests);
        let is_asked_for = matches!(self.view, View::Routes | View::Requests);
        match is_on {
            _ if !self.digest.requests.routes.is_empty() => None,
            Some(true) if self.shows(View::Routes) || is_asked_for => Some(
                "no request ended: only plain HTTP/1.x can be read, and --route leaves out the rest",
            ),
            Some(false) if is_asked_for => {
                Some("there are no routes, since it was recorded without --requests")
            }
            None if is_asked_for => Some(
                "there are no routes: it was recorded without --requests, or no plain HTTP/1.x request ended",
            ),
            _ => None,
        }
    }

    /// The view's tables, each with at most `--top` rows, or else `default_rows`.
    fn sections(&self, default_rows: usize) -> Vec<Section> {
        let (digest, rows) = (self.digest, self.top.unwrap_or(default_rows));
        let mut sections = Vec::new();
        let mut add = |view, key, title: &str, table: &dyn Fn() -> Table| {
            if self.shows(view) {
                sections.push(Section { key, title: title.into(), table: table() });
            }
        };
        if let Some(base) = self.base {
            let sites = || compare::sites(base, digest, self.source(), rows);
            add(View::Leaks, "leaks", "Leaks", &|| compare::leaks(base, digest, rows));
            add(View::Memory, "programs", "Memory", &|| compare::programs(base, digest, rows));
            add(View::Sites, "sites", self.sites_title(), &sites);
            add(View::Syscalls, "syscalls", "Syscalls", &|| compare::syscalls(base, digest, rows));
        } else {
            let syscalls = format!("Syscalls: {}", overview::call_totals(digest));
            add(View::Leaks, "leaks", "Leaks", &|| tables::leaks(digest, rows));
            add(View::Leaks, "findings", "Findings", &|| fleet::table(digest, rows));
            add(View::Leaks, "ooms", "OOM kills", &|| tables::ooms(digest, rows));
            add(View::Memory, "processes", "Memory", &|| tables::processes(digest, rows));
            add(View::Memory, "short_lived", "Short-lived processes", &|| {
                tables::short_lived(digest, rows)
            });
            add(View::Cgroups, "cgroups", "Cgroups", &|| tables::cgroups(digest, rows));
            add(View::Census, "census", inspection::CENSUS_TITLE, &|| {
                inspection::census(digest, rows)
            });
            add(View::Holders, "holders", inspection::HOLDERS_TITLE, &|| {
                inspection::holders(digest, rows)
            });
            add(View::Sites, "sites", self.sites_title(), &|| tables::sites(&self.sites(), rows));
            add(View::Syscalls, "syscalls", &syscalls, &|| tables::syscalls(digest, rows));
            let keys = ["failed_calls", "other_calls"].into_iter().zip(tables::TRACED_TITLES);
            for ((key, title), calls) in keys.zip(digest.traced.ranked()) {
                add(View::Calls, key, title, &|| tables::traced(&calls, rows));
            }
            add(View::Routes, "routes", "Routes", &|| requests::routes(digest, rows));
            add(View::Routes, "backends", "Databases and caches", &|| {
                requests::backends(digest, rows)
            });
            add(View::Requests, "requests", "Heaviest requests", &|| {
                requests::requests(digest, rows)
            });
        }
        if self.shows(View::Profile) && self.base.is_none() {
            sections.extend(
                self.profiles().flat_map(|(source, it)| profile::sections(it, source, rows)),
            );
        }
        sections
    }
}

fn scope(digest: &Digest) -> String {
    let hosts = overview::hosts(digest);
    let runs = (digest.runs.len() > 1).then(|| format!(" in {} runs", digest.runs.len()));
    let period = digest.period.map(|period| format!(", {}", units::period(period.from, period.to)));
    let processes = units::counted(digest.processes.count(), "process");
    format!("{processes} on {hosts}{}{}", runs.unwrap_or_default(), period.unwrap_or_default())
}
