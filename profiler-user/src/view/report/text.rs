//! A report for a terminal.

use std::fmt;

use super::{Report, View, inspection};
use crate::view::plain;

const SUMMARY_ROWS: usize = 10;
const SITES_WITH_STACKS: usize = 20;
const FRAMES_SHOWN: usize = 16;

pub struct Text<'a>(pub &'a Report<'a>);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(report) = self;
        let (summary, compared) = (report.view == View::Summary, report.base.is_some());
        let rows = report.top.unwrap_or(if summary { SUMMARY_ROWS } else { usize::MAX });
        if report.shows(View::Leaks) {
            writeln!(f, "{}", report.headline())?;
        }
        report.scope().iter().try_for_each(|line| writeln!(f, "{line}"))?;

        let sections = report.sections(rows);
        for section in &sections {
            match section.key {
                "leaks" if !compared => plain::findings(f, report.digest, rows)?,
                "findings" | "ooms" => {}
                "requests" if summary => {}
                "holders" => inspection::write_holders(f, report.digest, rows)?,
                "sites" if !compared && summary => {
                    plain::sites(f, &section.title, &plain::by_location(&report.sites()), rows, 0)?
                }
                "sites" if !compared => {
                    let rows = report.top.unwrap_or(SITES_WITH_STACKS);
                    plain::sites(f, &section.title, &report.sites(), rows, FRAMES_SHOWN)?
                }
                _ => plain::table(f, &section.title, &section.table)?,
            }
        }
        if !report.shows(View::Leaks)
            && sections.iter().all(|section| section.table.rows.is_empty())
        {
            writeln!(f, "\nThe recording has no {}.", sections.first().map_or("rows", |s| s.key))?;
        }
        plain::caveats(f, &report.caveats())
    }
}
