//! A report for programs.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::Report;
use crate::model::text::escape_in_json;
use crate::view::digest::Digest;
use crate::view::table::Cell;
use crate::view::words;

#[derive(Serialize)]
struct Document<'a> {
    headline: String,
    #[serde(flatten)]
    scope: Scope<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Scope<'a>>,
    #[serde(flatten)]
    tables: Object<Vec<Object<&'a Cell>>>,
    notices: Vec<String>,
}

#[derive(Serialize)]
struct Scope<'a> {
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    hosts: Vec<&'a String>,
    runs: Vec<&'a String>,
    events: u64,
    missing_events: u64,
    lost_samples: u64,
    map_overflows: u64,
    dropped_events: u64,
}

impl<'a> Scope<'a> {
    fn of(digest: &'a Digest) -> Self {
        Self {
            from: digest.period.map(|period| period.from),
            to: digest.period.map(|period| period.to),
            hosts: digest.hosts.iter().collect(),
            runs: digest.runs.iter().collect(),
            events: digest.events,
            missing_events: digest.losses.missing_events,
            lost_samples: digest.losses.lost_samples,
            map_overflows: digest.losses.map_overflows,
            dropped_events: digest.losses.dropped_events,
        }
    }
}

/// Keeps its keys in the order given.
struct Object<T>(Vec<(&'static str, T)>);

impl<T: Serialize> Serialize for Object<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

pub fn write(report: &Report, out: &mut impl Write) -> Result<()> {
    let sections = report.sections(usize::MAX);
    let tables = sections.iter().map(|section| {
        let keyed = section.table.keyed();
        let rows = section.table.rows.iter();
        let rows = rows.map(|row| Object(keyed.iter().map(|(i, key)| (*key, &row[*i])).collect()));
        (section.key, rows.collect())
    });
    let document = Document {
        headline: report.headline(),
        scope: Scope::of(report.digest),
        base: report.base.map(Scope::of),
        tables: Object(tables.collect()),
        notices: report.caveats(),
    };
    let json = serde_json::to_string_pretty(&document)?;
    // JSON escapes only the first 32 controls, and a terminal obeys more.
    Ok(writeln!(out, "{}", escape_in_json(&json, |c| c != '\n' && words::needs_escape(c)))?)
}
