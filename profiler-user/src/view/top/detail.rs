//! The screen about one process: its curve, its sites and traced calls with their stacks, and its syscalls.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::{Alignment, Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Block, Borders, Chart, Dataset, GraphType, Row, Table};

use super::board::Board;
use super::state::{Opened, Pane};
use super::theme::Theme;
use crate::event::Source;
use crate::view::digest::{History, Point, SiteTotal, TracedRow};
use crate::view::units::{self, or_unknown};
use crate::view::words::{self, escaped};
use crate::view::{overview, text};

const SYSCALLS_WIDTH: u16 = 38;
/// So that a few pages do not look like a leak.
const LEAST_CHART_SPAN_BYTES: f64 = 1024.0 * 1024.0;

pub fn draw(frame: &mut Frame, area: Rect, board: &Board, opened: &mut Opened, theme: Theme) {
    let Some(history) = board.digest.processes.get(&opened.id) else {
        frame.render_widget(Line::raw("The process is not in this part of the recording."), area);
        return;
    };
    let mut sites = SiteTotal::by_stack(history.sites.of(None));
    sites.extend(SiteTotal::by_stack(history.sites.of(Some(Source::Fault))));
    let traced = by_turns(board.activity(&opened.id).traced.ranked());
    let height = |rows: usize| rows.clamp(1, usize::from(area.height / 6).max(1)) as u16 + 2;
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(height(sites.len())),
        Constraint::Length(if traced.is_empty() { 0 } else { height(traced.len()) }),
        Constraint::Fill(1),
    ];
    let [top, chart, middle, lower, bottom] = Layout::vertical(heights).areas(area);
    let widths = [Constraint::Fill(1), Constraint::Length(SYSCALLS_WIDTH)];
    let [left, right] = Layout::horizontal(widths).spacing(1).areas(bottom);

    let who = overview::who(&board.digest, &opened.id, &history.process);
    frame.render_widget(heading(who, history), top);
    curve(frame, chart, history, theme);
    let calls = syscalls(board, opened, history);
    let shows_call = opened.focus == Pane::Calls || (sites.is_empty() && !traced.is_empty());
    let mut pane = |pane: Pane, title: &'static str, table: Table, area: Rect| {
        let focused = opened.focus == pane;
        let title = Span::styled(
            title,
            if focused { theme.accent().patch(Theme::BOLD) } else { Theme::BOLD },
        );
        let block =
            Block::new().borders(Borders::TOP).border_style(Theme::SOFT).title(title.not_dim());
        let table = table.block(block).row_highlight_style(match pane {
            _ if focused => Theme::SELECTED,
            Pane::Sites => Theme::BOLD,
            _ => Style::new(),
        });
        let cursor = &mut opened.cursors[pane as usize];
        cursor.select(cursor.selected().or(Some(0)));
        frame.render_stateful_widget(table, area, cursor);
        cursor.selected()
    };
    let chosen = pane(Pane::Sites, "Sites ", site_table(&sites), middle);
    let site = chosen.and_then(|index| sites.get(index)?.stack.as_ref());
    let chosen = pane(Pane::Calls, "Traced calls ", traced_table(&traced), lower);
    let frames = match chosen.and_then(|index| traced.get(index)).filter(|_| shows_call) {
        Some((key, call)) => {
            Some(words::stack(&call.stack, key.location.as_deref(), false, usize::MAX))
        }
        None => site
            .map(|it| words::stack(&it.frames, it.location.as_deref(), it.truncated, usize::MAX)),
    };
    pane(Pane::Stack, "Stack ", stack(frames, theme), left);
    pane(Pane::Syscalls, "Syscalls ", calls, right);
}

fn heading(who: String, history: &History) -> Line<'static> {
    let memory = history.memory();
    let facts = [
        memory.and_then(|memory| memory.growth_bytes_per_sec).map(units::byte_rate),
        Some(history.exit.as_ref().map_or(words::verdict(history.verdict()).into(), words::ending)),
        memory.and_then(|memory| memory.threads).map(|count| units::counted(count, "thread")),
        memory.and_then(|memory| memory.open_fds).map(|count| units::counted(count, "open file")),
        history.process.image.as_ref().map(|image| escaped(image).into()),
        history.process.cgroup.as_ref().map(|cgroup| escaped(cgroup).into()),
    ];
    let facts = facts.into_iter().flatten().map(|fact| Span::raw(format!("  {fact}")));
    [Span::styled(who, Theme::BOLD)].into_iter().chain(facts).collect()
}

fn curve(frame: &mut Frame, area: Rect, history: &History, theme: Theme) {
    let (Some((first, last)), Some(memory)) = (history.curve.ends(), history.memory()) else {
        return;
    };
    let points = history.curve.points();
    let series = |size: fn(&Point) -> Option<u64>| -> Vec<(f64, f64)> {
        let xy = |point: &Point| {
            Some((units::seconds_between(first.time, point.time), size(point)? as f64))
        };
        points.iter().filter_map(xy).collect()
    };
    let (resident, mut heap) = (series(|point| Some(point.rss)), series(|point| point.heap));
    // From zero, a leak in a large process would look flat. The heap is drawn by its rise.
    let least = |series: &[(f64, f64)]| series.iter().map(|it| it.1).fold(f64::MAX, f64::min);
    let (low, heap_low) = (least(&resident), least(&heap));
    heap.iter_mut().for_each(|(_, bytes)| *bytes += low - heap_low);
    let highest = resident.iter().chain(&heap).map(|(_, bytes)| *bytes).fold(low, f64::max);
    let high = highest.max(low + LEAST_CHART_SPAN_BYTES.max(low / 100.0));
    let line = |data, style| {
        Dataset::default()
            .marker(Marker::Braille)
            .graph_type(GraphType::Line)
            .style(style)
            .data(data)
    };

    let mut legend =
        vec![Span::styled(format!("resident {} ", units::bytes(last.rss)), theme.accent())];
    if let Some(live) = history.heap_live_bytes() {
        let live = text::estimate(live, memory.tracking.estimated);
        legend
            .push(Span::styled(format!(" live heap {live}, drawn by its rise "), theme.warning()));
    }
    let seconds = units::seconds_between(first.time, last.time).max(1e-3);
    let axis = |bounds: [f64; 2], labels: [String; 2]| {
        Axis::default().bounds(bounds).labels(labels).style(Theme::SOFT)
    };
    let chart = Chart::new(vec![line(&heap, theme.warning()), line(&resident, theme.accent())])
        .block(Block::new().title(Line::from(legend)))
        .x_axis(
            axis([0.0, seconds], [first.time, last.time].map(units::clock))
                .labels_alignment(Alignment::Right),
        )
        .y_axis(axis([low, high], [low, high].map(units::short_bytes)));
    frame.render_widget(chart, area);
}

/// A table whose columns of figures, those of a fixed width, stand to the right.
fn table<const N: usize>(
    columns: [(&'static str, Option<u16>); N],
    rows: Vec<[String; N]>,
) -> Table<'static> {
    let row = |cells: [String; N]| {
        Row::new(cells.into_iter().zip(columns).map(|(text, (_, width))| match width {
            Some(_) => Line::raw(text).right_aligned(),
            None => Line::raw(text),
        }))
    };
    let widths = columns.map(|(_, width)| width.map_or(Constraint::Fill(1), Constraint::Length));
    let header = row(columns.map(|(title, _)| title.into())).style(Theme::SOFT);
    Table::new(rows.into_iter().map(row), widths).header(header)
}

fn site_table(sites: &[SiteTotal]) -> Table<'static> {
    if sites.is_empty() {
        return lines(vec![Line::raw(
            "None yet. They appear while it grows, or always with --heap on.",
        )]);
    }
    let row = |site: &SiteTotal| {
        [
            match site.as_of {
                Some(time) => format!("{}, as of {}", escaped(site.location()), units::clock(time)),
                None => escaped(site.location()).into(),
            },
            words::source(site.source).into(),
            text::estimate(site.live_bytes, Some(site.estimated)),
            units::count(site.live_count),
            or_unknown(site.growth_bytes_per_sec, units::byte_rate),
        ]
    };
    let columns = [
        ("LOCATION", None),
        ("SOURCE", Some(6)),
        ("SIZE", Some(10)),
        ("COUNT", Some(10)),
        ("GROWTH", Some(12)),
    ];
    table(columns, sites.iter().map(row).collect())
}

/// The worst of each list comes first, since only a few rows show.
fn by_turns<T>(lists: [Vec<T>; 2]) -> Vec<T> {
    let mut ranked: Vec<_> =
        lists.into_iter().flat_map(|list| list.into_iter().enumerate()).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, row)| row).collect()
}

fn traced_table(calls: &[TracedRow<'_>]) -> Table<'static> {
    let row = |(key, total): &TracedRow| {
        let parts = [Some(key.syscall.clone()), key.shown_subject()];
        [
            escaped(&parts.into_iter().flatten().collect::<Vec<_>>().join(" ")).into(),
            escaped(key.location.as_deref().unwrap_or(units::UNKNOWN)).into(),
            escaped(key.errno.as_deref().unwrap_or_default()).into(),
            units::count(total.times.count),
            match (total.times.work_ns(), total.times.idle_ns) {
                (0, 0) => units::UNKNOWN.into(),
                (0, _) => "idle".into(),
                (ns, _) => units::latency(ns),
            },
        ]
    };
    let columns = [
        ("CALL", None),
        ("LOCATION", None),
        ("ERRNO", Some(12)),
        ("COUNT", Some(8)),
        ("TIME", Some(8)),
    ];
    table(columns, calls.iter().map(row).collect())
}

fn stack(frames: Option<Vec<String>>, theme: Theme) -> Table<'static> {
    let line = |text: String| {
        let style = if text.starts_with('→') { theme.warning() } else { Style::new() };
        Line::styled(text, style)
    };
    lines(frames.into_iter().flatten().map(line).collect())
}

fn lines(lines: Vec<Line<'static>>) -> Table<'static> {
    Table::new(lines.into_iter().map(|line| Row::new([line])), [Constraint::Fill(1)])
}

fn syscalls(board: &Board, opened: &Opened, history: &History) -> Table<'static> {
    let (activity, now) = (board.activity(&opened.id), board.now(&opened.id, history));
    let mut calls: Vec<_> = activity
        .totals
        .iter()
        .map(|(name, total)| (name, total, activity.rates(Some(name), now)))
        .collect();
    calls.sort_by_key(|(_, total, (rate, _))| Reverse((*rate as u64, total.count)));
    let rows = calls.into_iter().map(|(name, total, (calls, errors))| {
        let p99 = match total.is_mostly_idle() {
            true => "idle".into(),
            false => or_unknown(total.percentile(0.99), units::latency),
        };
        [escaped(name).into(), units::short_rate(calls), units::short_rate(errors), p99]
    });
    table(
        [("NAME", None), ("CALLS/s", Some(7)), ("ERR/s", Some(5)), ("P99", Some(8))],
        rows.collect(),
    )
}
