//! Sites or a profile as folded stacks, and as a flame graph.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, bail};
use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{self, Options};

use super::{Report, profile};
use crate::event::Source;
use crate::model::failure::Failure;
use crate::view::digest::{self, Digest, Measure, SiteTotal};
use crate::view::words::{self, escaped};

/// Bytes by path: the program, then its functions from the outermost in.
pub type Folded = BTreeMap<Vec<String>, u64>;

pub fn fold(digest: &Digest, source: Option<Source>) -> Folded {
    let mut folded = Folded::new();
    for (_, history) in digest.processes.ranked() {
        for site in history.sites.of(source) {
            let path = [escaped(&history.process.comm).into()].into_iter().chain(functions(site));
            digest::add(folded.entry(path.collect()).or_default(), site.live_bytes);
        }
    }
    folded
}

fn functions(site: &SiteTotal) -> Vec<String> {
    match site.stack.as_ref().filter(|stack| !stack.frames.is_empty()) {
        Some(stack) => {
            let cut = stack.truncated.then(|| "[truncated]".into());
            cut.into_iter().chain(stack.frames.iter().rev().map(words::function)).collect()
        }
        None => vec![escaped(site.location()).into()],
    }
}

/// `program;main;add 1024`. With a base, its bytes come before the recording's, as in `difffolded`.
fn lines(report: &Report) -> Result<Vec<String>> {
    let mut columns: BTreeMap<String, [u64; 2]> = BTreeMap::new();
    for (column, digest) in [report.base, Some(report.digest)].into_iter().enumerate() {
        let folded = digest.map(|digest| match report.flame_profile() {
            Some((_, samples)) => samples.paths(),
            None => fold(digest, report.source()),
        });
        for (path, bytes) in folded.unwrap_or_default() {
            let names: Vec<String> = path.iter().map(|name| token(name)).collect();
            digest::add(&mut columns.entry(names.join(";")).or_default()[column], bytes);
        }
    }
    if columns.is_empty() {
        bail!(no_sites());
    }
    let line = |(path, [before, after]): (String, [u64; 2])| match report.base {
        Some(_) => format!("{path} {before} {after}"),
        None => format!("{path} {after}"),
    };
    Ok(columns.into_iter().map(line).collect())
}

/// The format has no escapes: `;` ends a frame, `# ` starts a comment, and a last number is a count.
fn token(name: &str) -> String {
    let name = words::without_clone_suffix(name).replace(';', ":");
    let counts = name.rsplit(' ').next().is_some_and(|word| word.parse::<f64>().is_ok());
    if counts || name.trim_start().starts_with('#') { name.replace(' ', "_") } else { name }
}

pub fn no_sites() -> Failure {
    Failure::new("no site holds memory at the end of the recording")
        .hint("record with --heap on, or look at an earlier moment with --until")
}

pub fn write_folded(report: &Report, out: &mut impl Write) -> Result<()> {
    Ok(lines(report)?.iter().try_for_each(|line| writeln!(out, "{line}"))?)
}

pub fn write_svg(report: &Report, out: &mut impl Write) -> Result<()> {
    let mut options = Options::default();
    let (title, unit, palette) = match report.flame_profile() {
        Some((source @ Measure::Cpu, _)) => (profile::title(source), "ns", BasicPalette::Hot),
        Some((source @ Measure::Blocked, _)) => (profile::title(source), "ns", BasicPalette::Io),
        Some((source, _)) => (profile::title(source), "calls", BasicPalette::Io),
        None => (report.sites_title(), "bytes", BasicPalette::Mem),
    };
    (options.title, options.count_name) = (title.into(), unit.into());
    options.subtitle = Some(report.scope().join(". "));
    options.colors = Palette::Basic(palette);
    options.deterministic = true;
    let (lines, mut svg) = (lines(report)?, Vec::new());
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(out.write_all(&svg)?)
}
