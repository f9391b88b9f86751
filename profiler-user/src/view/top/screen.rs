//! What surrounds both screens: the title, the findings, the keys and the help.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Clear, Padding, Paragraph, Wrap};

use super::board::Board;
use super::feed::Progress;
use super::rows::RowId;
use super::state::State;
use super::theme::Theme;
use super::{detail, list};
use crate::view::digest::ProcessId;
use crate::view::words::escaped;
use crate::view::{overview, units};

const FINDINGS_SHOWN: usize = 3;

const HELP: &str = "\
↑ ↓ PgUp PgDn   move
Enter           open a process or a cgroup
Esc             go back, or clear the filter
Tab             the next pane of a process
← → r           sort by another column, reverse
/               filter by name, PID or cgroup
g               group by cgroup
Space           pause
[ ]             earlier and later in a recording
q               quit

SHR is resident file and shared memory.
GROW/s is anonymous, shared and swapped memory.
A verdict needs one whole window.
~ marks a size that is estimated from samples.";

pub fn draw(frame: &mut Frame, board: &Board, state: &mut State, progress: Progress, theme: Theme) {
    let opened = state.opened.as_ref().map(|opened| &opened.id);
    let findings = findings(board, opened, theme);
    let caveats = overview::caveats(&board.digest);
    let rows = |count: usize| Constraint::Length(count as u16);
    let heights =
        [rows(1), rows(findings.len()), Constraint::Fill(1), rows(caveats.len().min(1)), rows(1)];
    let [top, banner, body, notice, bottom] = Layout::vertical(heights).areas(frame.area());

    title(frame, top, board, progress, theme);
    frame.render_widget(Text::from(findings), banner);
    match &mut state.opened {
        Some(opened) => detail::draw(frame, body, board, opened, theme),
        None => list::draw(frame, body, board, state, theme),
    }
    if let Some(first) = caveats.first() {
        let count =
            if caveats.len() > 1 { format!("(1 of {}) ", caveats.len()) } else { String::new() };
        frame.render_widget(Line::styled(format!("{count}{first}"), theme.warning()), notice);
    }
    frame.render_widget(keys(state, progress, theme), bottom);
    if state.help {
        help(frame, &caveats, theme);
    }
}

fn title(frame: &mut Frame, area: Rect, board: &Board, progress: Progress, theme: Theme) {
    let digest = &board.digest;
    let window = digest.window_seconds().map(|window| format!("  window {}", units::span(window)));
    let place = format!("  {}{}", overview::hosts(digest), window.unwrap_or_default());
    frame.render_widget(Line::from(vec![Span::styled("memtide", Theme::BOLD), place.into()]), area);

    let time = digest.period.map(|period| units::local(period.to, " %F %T  ")).unwrap_or_default();
    let progress = match progress {
        Progress::Live => Span::styled("live", theme.good()),
        Progress::Paused => Span::styled(" PAUSED ", theme.warning().patch(Theme::SELECTED)),
        Progress::Reading => Span::styled("reading", theme.accent()),
        Progress::Ended => Span::styled("end of input", theme.accent()),
        Progress::At(percent) => Span::styled(format!("recording {percent}%"), theme.accent()),
    };
    frame.render_widget(Line::from(vec![time.into(), progress]).right_aligned(), area);
}

/// Those of one process, or of all.
fn findings(board: &Board, only: Option<&ProcessId>, theme: Theme) -> Vec<Line<'static>> {
    let findings = overview::findings(&board.digest, only);
    let lines_of = |finding: &overview::Paragraph| {
        let style = if finding.severe { theme.severe() } else { theme.warning() };
        let label = Span::styled(format!(" {} ", finding.label), style.patch(Theme::SELECTED));
        let indent = " ".repeat(label.width());
        let title = Line::from(vec![label, Span::styled(format!(" {}", finding.title), style)]);
        let subtitle = finding.subtitle.as_ref().map(|it| Line::raw(format!("{indent} {it}")));
        [title].into_iter().chain(subtitle)
    };
    let mut lines: Vec<Line> = findings.iter().take(FINDINGS_SHOWN).flat_map(lines_of).collect();
    if let more @ 1.. = findings.len().saturating_sub(FINDINGS_SHOWN) {
        lines.push(Line::styled(format!("… and {more} more"), Theme::SOFT));
    }
    lines
}

fn keys(state: &State, progress: Progress, theme: Theme) -> Line<'static> {
    if state.typing {
        return Line::from(format!("filter: {}█", escaped(&state.filter)));
    }
    let mut keys = match state.opened {
        Some(_) => vec![("Esc", "back"), ("Tab", "pane"), ("↑↓", "move")],
        None => vec![("Enter", "open"), ("←→", "sort"), ("/", "filter"), ("g", "group")],
    };
    keys.push(if matches!(progress, Progress::At(_)) {
        ("[ ]", "time")
    } else {
        ("Space", "pause")
    });
    keys.extend([("?", "help"), ("q", "quit")]);

    let within = state.within.iter().filter_map(|row| match row {
        RowId::Cgroup(_, path) => Some(format!("in {}  ", escaped(path))),
        RowId::Process(_) => None,
    });
    let filter =
        (!state.filter.is_empty()).then(|| format!("filter: {}  ", escaped(&state.filter)));
    let narrowed = within.chain(filter).filter(|_| state.opened.is_none());
    let narrowed = narrowed.map(|text| Span::styled(text, theme.warning()));
    let spans = |(key, verb)| [Span::styled(key, theme.accent()), format!(" {verb}  ").into()];
    narrowed.chain(keys.into_iter().flat_map(spans)).collect()
}

/// The keys, and under them every notice in full.
fn help(frame: &mut Frame, caveats: &[String], theme: Theme) {
    let notices = caveats.iter().map(|caveat| Line::styled(caveat.as_str(), theme.warning()));
    let text: Text = HELP.lines().map(Line::from).chain(notices).collect();
    let (width, height) =
        if caveats.is_empty() { (54, text.height() as u16 + 2) } else { (100, 40) };
    let area = frame.area().centered(Constraint::Max(width), Constraint::Max(height));
    let block = Block::bordered().title(" Help ").padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    let wrap = Wrap { trim: false };
    frame.render_widget(Paragraph::new(text).wrap(wrap).block(block), area);
}
