//! The parts of a report as plain text, which `report` and `run` both print.

use std::fmt::{self, Write};

use super::digest::{self, Digest, SiteTotal};
use super::table::Table;
use super::{overview, tables, units, words};

pub fn findings(out: &mut impl Write, digest: &Digest, limit: usize) -> fmt::Result {
    let findings = overview::findings(digest, None);
    for finding in findings.iter().take(limit) {
        writeln!(out, "\n{} {}", finding.label, finding.title)?;
        finding.sentences.iter().try_for_each(|sentence| writeln!(out, "  {sentence}"))?;
        finding.evidence.iter().try_for_each(|line| writeln!(out, "    {line}"))?;
    }
    more(out, findings.len(), limit)
}

/// Nothing for a table with no rows.
pub fn table(out: &mut impl Write, title: &str, table: &Table) -> fmt::Result {
    if table.rows.is_empty() { Ok(()) } else { write!(out, "\n{title}\n{table}") }
}

/// A sentence for each site with its share, and under it the innermost `frames` of its stack.
pub fn sites(
    out: &mut impl Write,
    title: &str,
    sites: &[SiteTotal],
    limit: usize,
    frames: usize,
) -> fmt::Result {
    let total = digest::sum(sites.iter().map(|site| site.live_bytes));
    if total == 0 {
        return Ok(());
    }
    writeln!(out, "\n{title}: {}", units::bytes(total))?;
    for site in sites.iter().take(limit) {
        let share = units::percent(site.live_bytes as f64 * 100.0 / total as f64);
        writeln!(out, "  {share:>6}  {}", overview::site(site))?;
        if let Some(stack) = site.stack.as_ref().filter(|_| frames > 0) {
            for line in
                words::stack(&stack.frames, stack.location.as_deref(), stack.truncated, frames)
            {
                writeln!(out, "            {line}")?;
            }
        }
    }
    more(out, sites.len(), limit)
}

/// Stacks that differ only further out would read as the same sentence twice.
pub fn by_location(sites: &[SiteTotal]) -> Vec<SiteTotal> {
    SiteTotal::merge(sites, SiteTotal::location)
}

pub fn syscalls(out: &mut impl Write, digest: &Digest, limit: usize) -> fmt::Result {
    let title = format!("Syscalls: {}", overview::call_totals(digest));
    table(out, &title, &tables::syscalls(digest, limit))
}

pub fn caveats(out: &mut impl Write, caveats: &[String]) -> fmt::Result {
    if !caveats.is_empty() {
        writeln!(out, "\nNotices")?;
    }
    caveats.iter().try_for_each(|caveat| writeln!(out, "  {caveat}"))
}

fn more(out: &mut impl Write, count: usize, limit: usize) -> fmt::Result {
    match count.saturating_sub(limit) {
        0 => Ok(()),
        more => writeln!(out, "  … and {} more", units::count(more as u64)),
    }
}
