//! The table of processes or cgroups.

use std::collections::BTreeMap;

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Table, TableState};

use super::board::Board;
use super::rows::{self, Field, Row, Status};
use super::state::State;
use super::theme::Theme;
use crate::view::digest;
use crate::view::digest::Curve;
use crate::view::units::{self, or_unknown};
use crate::view::words::escaped;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Of(Field),
    Trend,
    /// The site that grows fastest.
    Site,
    Requests,
    LastRequest,
}

/// The columns with their titles and widths. Names, trends and sites share what the figures leave.
fn columns(
    rows: &[Row],
    width: u16,
    grouped: bool,
    serves: bool,
) -> Vec<(Column, &'static str, u16)> {
    let pid = rows.iter().map(|row| row.members[0].0.pid.to_string().len()).max().unwrap_or(0);
    let pid = if grouped { 5 } else { pid.max(4) as u16 };
    let longest = rows.iter().map(|row| Line::raw(&row.name).width()).max().unwrap_or(0);
    let spare = width.saturating_sub(pid + 54);
    let name = (longest.clamp(8, 48) as u16).min(spare.saturating_sub(6).max(8));
    // The columns for requests, if there are any, replace the least useful figures.
    let unless_serving = |wide: u16| if serves { 0 } else { wide };
    let trend = spare.saturating_sub(name).min(if serves { 8 } else { 20 });
    let rest = spare.saturating_sub(name + trend + 1);
    let last_request = if serves { (rest + 12).min(24) } else { 0 };
    let site = if serves { rest.saturating_sub(last_request - 11) } else { rest };
    let columns = [
        (Column::Of(Field::Pid), if grouped { "PROCS" } else { "PID" }, pid),
        (Column::Of(Field::Name), if grouped { "CGROUP" } else { "PROCESS" }, name),
        (Column::Of(Field::Virtual), "VIRT", unless_serving(5)),
        (Column::Of(Field::Resident), "RES", 5),
        (Column::Of(Field::Shared), "SHR", unless_serving(5)),
        (Column::Of(Field::Growth), "GROW/s", 6),
        (Column::Trend, "TREND", trend),
        (Column::Of(Field::Verdict), "VERDICT", 9),
        (Column::Of(Field::Calls), "SYS/s", 5),
        (Column::Of(Field::Errors), "ERR/s", unless_serving(5)),
        (Column::Of(Field::Cpu), "CPU%", 4),
        (Column::Requests, "REQS", 5 - unless_serving(5)),
        (Column::LastRequest, "LAST REQUEST", last_request),
        (Column::Site, " FASTEST SITE", if site >= 16 { site } else { 0 }),
    ];
    // On a narrow screen the last columns go, and the rest keep their widths.
    let mut used = 0;
    let fits = |(.., wide): &(Column, &str, u16)| {
        used += wide + 1;
        used <= width + 1
    };
    columns.into_iter().filter(|(.., wide)| *wide > 0).take_while(fits).collect()
}

pub fn draw(frame: &mut Frame, area: Rect, board: &Board, state: &mut State, theme: Theme) {
    let rows = rows::rows(board, state);
    let columns =
        columns(&rows, area.width, state.shows_cgroups(), !board.digest.requests.routes.is_empty());
    let (cursor, height) = (state.cursor(&rows), usize::from(area.height.saturating_sub(2)).max(1));
    let first = state.first_visible.clamp((cursor + 1).saturating_sub(height), cursor);
    state.first_visible = first.min(rows.len().saturating_sub(height));

    let header = columns.iter().map(|&(column, title, _)| {
        let sorted = column == Column::Of(state.sort);
        let style = if sorted { theme.accent().underlined() } else { Style::new() };
        aligned(column, Line::from(Span::styled(title, style)))
    });
    let visible =
        rows.iter().enumerate().skip(state.first_visible).take(height).map(|(index, row)| {
            // In reverse video, cells of different colours would break up the row's highlight.
            let theme = Theme { colour: theme.colour && index != cursor };
            let cells = columns
                .iter()
                .map(|&(column, _, width)| aligned(column, cell(row, column, width, board, theme)));
            widgets::Row::new(cells).style(if row.status == Status::Ended {
                Theme::SOFT
            } else {
                Style::new()
            })
        });
    let table = Table::new(visible, columns.iter().map(|(.., width)| Constraint::Length(*width)))
        .header(widgets::Row::new(header).style(Theme::BOLD).top_margin(1))
        .row_highlight_style(Theme::SELECTED);
    let mut selection = TableState::new().with_selected(cursor - state.first_visible);
    frame.render_stateful_widget(table, area, &mut selection);
    if rows.is_empty() {
        let text = if state.filter.is_empty() {
            "No process has been reported."
        } else {
            "No process matches."
        };
        frame.render_widget(
            Line::raw(text).centered(),
            area.centered_vertically(Constraint::Length(1)),
        );
    }
}

fn aligned(column: Column, line: Line) -> Line {
    match column {
        Column::Of(Field::Name | Field::Verdict)
        | Column::Trend
        | Column::Site
        | Column::LastRequest => line,
        Column::Of(_) | Column::Requests => line.right_aligned(),
    }
}

fn cell(row: &Row, column: Column, width: u16, board: &Board, theme: Theme) -> Line<'static> {
    let (word, style) = match row.status {
        Status::Killed => ("OOM", theme.severe()),
        Status::Leak(_) => ("LEAK", theme.severe()),
        Status::Growing => ("growing", theme.warning()),
        Status::Shrinking => ("shrinking", theme.accent()),
        Status::Stable => ("stable", theme.good()),
        Status::Unknown => ("unknown", Style::new()),
        Status::Ended => ("ended", Style::new()),
    };
    let field = match column {
        Column::Of(field) => field,
        Column::Site => return Line::raw(format!(" {}", escaped(fastest_site(row).unwrap_or("")))),
        Column::Requests => {
            // A proxy and its server in one cgroup both have each request.
            let mut by_program = BTreeMap::new();
            for (id, history) in &row.members {
                digest::add(
                    by_program.entry(&history.process.comm).or_default(),
                    board.activity(id).requests,
                );
            }
            let count = by_program.into_values().max().unwrap_or(0);
            return Line::raw(if count < 1000 {
                count.to_string()
            } else {
                units::short_rate(count as f64)
            });
        }
        Column::LastRequest => {
            let last =
                row.members.iter().find_map(|(id, _)| board.activity(id).last_request.as_deref());
            return Line::raw(escaped(last.unwrap_or_default()).into_owned());
        }
        Column::Trend => {
            let curves = row.members.iter().map(|(_, history)| &history.curve);
            return Line::styled(units::sparkline(&Curve::trend(curves, width.into())), style);
        }
    };
    let figure = |show: fn(f64) -> String| Line::raw(or_unknown(row.figure(field, board), show));
    match field {
        Field::Name => Line::raw(shortened(&row.name, width.into())),
        Field::Verdict => Line::styled(word, style),
        Field::Pid => figure(|pid| pid.to_string()),
        Field::Virtual | Field::Resident | Field::Shared => figure(units::short_bytes),
        Field::Growth => figure(units::short_growth),
        Field::Calls | Field::Errors => figure(units::short_rate),
        Field::Cpu => figure(units::rounded),
    }
}

fn fastest_site<'a>(row: &Row<'a>) -> Option<&'a str> {
    let sites = row.members.iter().flat_map(|(_, history)| history.sites.of(None));
    let rates = sites.filter_map(|site| Some((site.growth_bytes_per_sec? as i64, site.location())));
    rates.max().filter(|_| row.status >= Status::Growing).map(|(_, location)| location)
}

/// Keeps the end of a path and the start of a name, since those parts identify them.
fn shortened(name: &str, width: usize) -> String {
    match name.chars().count().saturating_sub(width) {
        0 => name.into(),
        excess if name.starts_with('/') => {
            "…".chars().chain(name.chars().skip(excess + 1)).collect()
        }
        _ => name.chars().take(width - 1).chain(['…']).collect(),
    }
}
