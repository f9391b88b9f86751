use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;

use super::board::Board;
use super::feed::Progress;
use super::screen;
use super::state::State;
use super::theme::Theme;
use crate::event::{Body, Event, Exit, Health, Leak, Memory, Process, Verdict};
use crate::view::samples::{self, Script};

struct Session {
    board: Board,
    state: State,
}

impl Session {
    fn new(events: &[Event]) -> Self {
        let mut board = Board::new(true);
        events.iter().for_each(|event| board.observe(event));
        Self { board, state: State::default() }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x1b' => KeyCode::Esc,
                letter => KeyCode::Char(letter),
            };
            self.state.press(code.into(), &self.board);
        }
        self
    }

    fn buffer(&mut self, width: u16, height: u16, colour: bool) -> Buffer {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let Self { board, state } = self;
        let drawn = terminal
            .draw(|frame| screen::draw(frame, board, state, Progress::Live, Theme { colour }));
        drawn.unwrap().buffer.clone()
    }

    /// The screen's lines, each with single spaces.
    fn lines(&mut self) -> Vec<String> {
        let buffer = self.buffer(80, 24, true);
        let lines = buffer
            .content
            .chunks(80)
            .map(|cells| cells.iter().map(|cell| cell.symbol()).collect::<String>());
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    fn first_column(&mut self) -> Vec<u32> {
        self.lines().iter().filter_map(|line| line.split(' ').next()?.parse().ok()).collect()
    }
}

/// Process 7 leaks, 8 is larger and steady, and 9 is small and in another cgroup.
fn service() -> Script {
    let steady = |pid, rss| Memory {
        verdict: Verdict::Stable,
        growth_bytes_per_sec: Some(0.0),
        ..samples::memory(pid, rss)
    };
    let cron = Process { comm: "cron".into(), cgroup: Some("/jobs".into()), ..samples::process(9) };
    let busy = Memory {
        virtual_bytes: Some(1 << 30),
        file_bytes: Some(1 << 20),
        shmem_bytes: Some(1 << 20),
        cpu_user_ns: Some(200_000_000),
        cpu_system_ns: Some(50_000_000),
        ..samples::memory(7, 20 << 20)
    };
    Script::default()
        .at(0, Body::Memory(samples::memory(7, 10 << 20)))
        .at(1, Body::Memory(busy))
        .at(1, Body::Syscalls(samples::syscalls(7, "read", 1500, 30)))
        .at(1, Body::Site(samples::site(7, "add", 8 << 20)))
        .at(1, Body::Site(samples::site(7, "parse", 1 << 20)))
        .at(1, Body::Leak(samples::leak(7, "add")))
        .at(1, Body::Memory(steady(8, 100 << 20)))
        .at(1, Body::Memory(Memory { process: cron, ..steady(9, 1 << 20) }))
}

#[test]
fn a_row_has_every_figure_in_80_columns() {
    let lines = Session::new(&service().events).lines();
    assert!(
        lines.contains(&"7 app 1.0G 20.0M 2.0M +1.0M ▁█ LEAK 1.5k 30 25.0".into()),
        "{lines:#?}"
    );
}

#[test]
fn rates_fall_to_zero_when_a_process_goes_silent_and_an_ended_one_leaves() {
    let script = service()
        .at(2, Body::Exit(Exit { process: samples::process(8), ..Exit::default() }))
        .at(9, Body::Health(Health::default()));
    let mut session = Session::new(&script.events);
    assert!(session.lines().iter().any(|line| line.ends_with("LEAK 0 0 0.0")));
    assert_eq!(session.first_column(), [7, 9]);
}

#[test]
fn keys_sort_filter_and_group() {
    let mut session = Session::new(&service().events);
    assert_eq!(session.first_column(), [7, 8, 9]);
    assert_eq!(session.press("<<<").first_column(), [8, 7, 9]);
    assert_eq!(session.press("r").first_column(), [9, 7, 8]);
    assert_eq!(session.press("r/CRO\n").first_column(), [9]);
    let grouped = session.press("\x1bg").lines();
    assert!(grouped.iter().any(|line| line.starts_with("2 /app 1.0G 120M")), "{grouped:#?}");
    assert_eq!(session.press("j\n").first_column(), [9]);
}

#[test]
fn the_stack_follows_the_chosen_site() {
    let mut session = Session::new(&service().events);
    let has = |lines: Vec<String>, text: &str| lines.iter().any(|line| line.contains(text));
    assert!(has(session.press("\n").lines(), "→ add (app.c:10)"));
    assert!(has(session.lines(), "read 1.5k 30"));
    assert!(has(session.press("jjj").lines(), "→ parse (app.c:10)"));
}

#[test]
fn every_screen_draws_at_any_size_with_no_colour_and_no_escape() {
    for keys in ["", "\n", "\n\tj", "g", "g\n", "?", "/zzz", "/zzz\n\nj"] {
        for events in [samples::hostile("\x1b[2J宽\u{9b}"), Vec::new()] {
            let mut session = Session::new(&events);
            session.press(keys);
            for (width, height) in [(0, 0), (1, 1), (20, 3), (40, 10), (79, 23), (250, 70)] {
                for cell in session.buffer(width, height, false).content {
                    assert_eq!((cell.fg, cell.bg), (Color::Reset, Color::Reset));
                    assert!(!cell.symbol().contains(char::is_control));
                }
            }
        }
    }
}

#[test]
fn a_small_rise_in_a_large_process_fills_the_chart() {
    let sample = |script: Script, second: i64| {
        script.at(second, Body::Memory(samples::memory(7, (500 + second as u64) << 20)))
    };
    let lines = Session::new(&(0..20).fold(Script::default(), sample).events).press("\n").lines();
    let is_drawn = |line: &&String| line.contains(|c| ('\u{2801}'..='\u{28ff}').contains(&c));
    assert!(
        lines.iter().any(|line| line.starts_with("500M"))
            && lines.iter().filter(is_drawn).count() > 4,
        "{lines:#?}"
    );
}

#[test]
fn a_leak_has_its_type_route_and_holder_under_it() {
    let [type_name, route, holder] =
        ["Cart", "/cart/:id", "CARTS\x1b (dict)"].map(|it| Some(it.to_owned()));
    let leak = Leak { type_name, route, holder, ..samples::leak(7, "add") };
    let lines = Session::new(&Script::default().at(0, Body::Leak(leak)).events).lines();
    assert!(lines[2].starts_with("type Cart, route /cart/:id, holder CARTS\\"), "{lines:#?}");
}
