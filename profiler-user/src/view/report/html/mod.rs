//! One page that needs no other file.
//!
//! The page is fixed text and one block of JSON. Its script puts that data in as text nodes, so
//! nothing from a recording is ever parsed as markup.

mod chart;

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::{Report, Section, View, flame, profile};
use crate::model::text::escape_in_json;
use crate::view::digest;
use crate::view::overview::{self, Paragraph};
use crate::view::table::Cell;
use crate::view::words;
use chart::Chart;

// These limits keep the page small, however long the recording.
const MAX_FINDINGS: usize = 50;
const MAX_ROWS: usize = 200;
const MAX_CHARTS: usize = 12;
const MAX_FLAME_STACKS: usize = 500;

const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 5] = [
    include_str!("dom.js"),
    include_str!("chart.js"),
    include_str!("flame.js"),
    include_str!("table.js"),
    include_str!("page.js"),
];

#[derive(Serialize)]
struct Page {
    headline: String,
    scope: Vec<String>,
    findings: Vec<Paragraph>,
    caveats: Vec<String>,
    charts: Vec<Chart>,
    charts_note: Option<String>,
    flame: Flame,
    tables: Vec<Grid>,
}

#[derive(Serialize)]
struct Flame {
    title: &'static str,
    /// Otherwise only shares are shown.
    counts_bytes: bool,
    /// Paths from the program inwards, with their weights.
    stacks: Vec<(Vec<String>, u64)>,
    /// The functions that findings blame.
    blamed: Vec<String>,
}

#[derive(Serialize)]
struct Grid {
    title: String,
    /// Each column's title, and whether it holds words.
    columns: Vec<(&'static str, bool)>,
    rows: Vec<Row>,
    omitted: usize,
}

#[derive(Serialize)]
struct Row {
    /// Each cell as it is shown, and the value to sort it by.
    cells: Vec<(String, Cell)>,
    /// Its stack, or what its request did.
    details: Vec<String>,
}

pub fn write(report: &Report, out: &mut impl Write) -> Result<()> {
    let digest = report.digest;
    let mut findings =
        if report.shows(View::Leaks) { overview::findings(digest, None) } else { Vec::new() };
    let mut caveats = report.caveats();
    if findings.len() > MAX_FINDINGS {
        caveats.push(format!("the page shows {MAX_FINDINGS} of {} findings", findings.len()));
        findings.truncate(MAX_FINDINGS);
    }
    let processes = digest.processes.ranked().into_iter().filter(|_| report.shows(View::Memory));
    let drawable: Vec<_> =
        processes.filter(|(_, history)| history.curve.points().len() > 1).collect();
    let charts = drawable.iter().filter_map(|(id, history)| Chart::of(digest, id, history));
    let charts_note = (drawable.len() > MAX_CHARTS).then(|| {
        format!(
            "The {MAX_CHARTS} most telling of {} curves. --pid or --comm chooses others.",
            drawable.len()
        )
    });
    // Leave out the tables of findings where they would only repeat the cards.
    let told = digest.findings.leaks().len() + digest.findings.ooms.len() <= findings.len();
    let repeats =
        |key| key == "findings" || told && report.base.is_none() && matches!(key, "leaks" | "ooms");
    let sections = report.sections(MAX_ROWS).into_iter().filter(|section| !repeats(section.key));
    let page = Page {
        headline: report.headline(),
        scope: report.scope(),
        findings,
        caveats,
        charts: charts.take(MAX_CHARTS).collect(),
        charts_note,
        flame: Flame::of(report),
        tables: sections.filter(|section| !section.table.rows.is_empty()).map(Grid::of).collect(),
    };
    let data =
        escape_in_json(&serde_json::to_string(&page)?, |c| c == '<' || words::needs_escape(c));
    Ok(write!(
        out,
        include_str!("page.html"),
        style = STYLE,
        data = data,
        script = SCRIPTS.concat()
    )?)
}

impl Flame {
    fn of(report: &Report) -> Self {
        let profile = report.flame_profile();
        let sites =
            || report.shows(View::Sites).then(|| flame::fold(report.digest, report.source()));
        let folded = profile.map(|(_, samples)| samples.paths()).or_else(sites);
        let mut stacks: Vec<_> = folded.into_iter().flatten().collect();
        stacks.sort_by_key(|(_, bytes)| Reverse(*bytes));
        if stacks.len() > MAX_FLAME_STACKS {
            let rest = digest::sum(stacks.drain(MAX_FLAME_STACKS..).map(|(_, bytes)| bytes));
            stacks.push((vec!["[smaller stacks]".into()], rest));
        }
        let blamed = report.digest.findings.unresolved().into_iter().filter_map(|finding| {
            let frames = finding.leak.stack.as_deref()?;
            Some(words::function(
                &frames[words::location_index(frames, finding.leak.location.as_deref())?],
            ))
        });
        Self {
            title: profile.map_or(report.sites_title(), |(source, _)| profile::title(source)),
            counts_bytes: profile.is_none(),
            stacks,
            blamed: blamed.take(MAX_FINDINGS).collect(),
        }
    }
}

impl Grid {
    fn of(Section { title, table, .. }: Section) -> Self {
        let titled = table.titled();
        let row = |cells: &Vec<Cell>| {
            let details = cells.iter().flat_map(|cell| match cell {
                Cell::Stack(frames) => frames.iter().map(words::frame).collect(),
                Cell::Lines(lines) => lines.clone(),
                _ => Vec::new(),
            });
            Row {
                cells: titled.iter().map(|(i, _)| (cells[*i].shown(), cells[*i].clone())).collect(),
                details: details.collect(),
            }
        };
        Self {
            title,
            columns: titled
                .iter()
                .map(|(index, title)| (*title, table.holds_words(*index)))
                .collect(),
            rows: table.rows.iter().map(row).collect(),
            omitted: table.omitted,
        }
    }
}
