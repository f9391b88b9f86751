//! What the user has chosen, and how keys change it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use super::board::Board;
use super::rows::{self, Field, Row, RowId};
use crate::view::digest::ProcessId;

const PAGE_ROWS: isize = 10;

#[derive(Default)]
pub struct State {
    pub sort: Field,
    pub reversed: bool,
    pub filter: String,
    pub typing: bool,
    pub help: bool,
    grouped: bool,
    /// The cgroup that was opened from the grouped table.
    pub within: Option<RowId>,
    /// The selection follows its row as the order changes. `None` stays on the first.
    selected: Option<RowId>,
    pub first_visible: usize,
    pub opened: Option<Opened>,
}

/// The screen about one process.
pub struct Opened {
    pub id: ProcessId,
    pub focus: Pane,
    /// Each pane's cursor. Drawing brings it back within the pane's rows.
    pub cursors: [TableState; 4],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Sites,
    /// There only with `--trace`.
    Calls,
    Stack,
    Syscalls,
}

/// What a key asks of the loop.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    None,
    Quit,
    Pause,
    Seek(i32),
    Repaint,
}

impl State {
    pub fn shows_cgroups(&self) -> bool {
        self.grouped && self.within.is_none()
    }

    pub fn cursor(&self, rows: &[Row]) -> usize {
        rows.iter().position(|row| Some(&row.id) == self.selected.as_ref()).unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyEvent, board: &Board) -> Action {
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) => return Action::Quit,
            (KeyCode::Char('l'), true) => return Action::Repaint,
            (KeyCode::Char('h'), true) if self.typing => self.edit_filter(KeyCode::Backspace),
            (_, true) => {}
            (code, _) if self.typing => self.edit_filter(code),
            (KeyCode::Char('q'), _) => return Action::Quit,
            _ if self.help => self.help = false,
            (KeyCode::Char(' ' | 'p'), _) => return Action::Pause,
            (KeyCode::Char('['), _) => return Action::Seek(-1),
            (KeyCode::Char(']'), _) => return Action::Seek(1),
            (KeyCode::Char('?' | 'h') | KeyCode::F(1), _) => self.help = true,
            (KeyCode::Esc | KeyCode::Backspace, _) => self.back(),
            (code, _) => match &mut self.opened {
                Some(opened) => opened.press(code, board.has_traced_calls(&opened.id)),
                None => self.press_in_table(code, board),
            },
        }
        Action::None
    }

    fn edit_filter(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(letter) => self.filter.push(letter),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Enter => self.typing = false,
            KeyCode::Esc => (self.typing, self.filter) = (false, String::new()),
            _ => {}
        }
    }

    fn back(&mut self) {
        if self.opened.take().is_none() {
            match self.within.take() {
                Some(cgroup) => self.selected = Some(cgroup),
                None => self.filter.clear(),
            }
        }
    }

    fn press_in_table(&mut self, code: KeyCode, board: &Board) {
        let rows = rows::rows(board, self);
        let cursor = self.cursor(&rows);
        match code {
            KeyCode::Char('/') => self.typing = true,
            KeyCode::Char('g') => (self.grouped, self.within) = (!self.shows_cgroups(), None),
            KeyCode::Char('r') => self.reversed = !self.reversed,
            KeyCode::Right | KeyCode::Char('>' | 's') => self.sort = self.sort.shifted(1),
            KeyCode::Left | KeyCode::Char('<') => self.sort = self.sort.shifted(-1),
            KeyCode::Enter => match rows.get(cursor).map(|row| row.id.clone()) {
                Some(RowId::Process(id)) => {
                    self.selected = Some(RowId::Process(id.clone()));
                    let cursors = [TableState::new().with_selected(0); 4];
                    self.opened = Some(Opened { id, focus: Pane::Sites, cursors });
                }
                cgroup => self.within = cgroup.or(self.within.take()),
            },
            code => {
                if let Some(distance) = distance(code) {
                    let row = rows.get(cursor.saturating_add_signed(distance)).or(rows.last());
                    self.selected = row.map(|row| row.id.clone());
                }
            }
        }
    }
}

impl Opened {
    fn press(&mut self, code: KeyCode, has_calls: bool) {
        if let Some(distance) = distance(code) {
            let cursor = &mut self.cursors[self.focus as usize];
            cursor.select(Some(cursor.selected().unwrap_or(0).saturating_add_signed(distance)));
            if matches!(self.focus, Pane::Sites | Pane::Calls) {
                self.cursors[Pane::Stack as usize] = TableState::new().with_selected(0);
            }
        } else if code == KeyCode::Tab {
            self.focus = match self.focus {
                Pane::Sites if has_calls => Pane::Calls,
                Pane::Sites | Pane::Calls => Pane::Stack,
                Pane::Stack => Pane::Syscalls,
                Pane::Syscalls => Pane::Sites,
            };
        }
    }
}

/// How many rows a key moves a cursor.
fn distance(code: KeyCode) -> Option<isize> {
    match code {
        KeyCode::Up | KeyCode::Char('k') => Some(-1),
        KeyCode::Down | KeyCode::Char('j') => Some(1),
        KeyCode::PageUp => Some(-PAGE_ROWS),
        KeyCode::PageDown => Some(PAGE_ROWS),
        KeyCode::Home => Some(isize::MIN),
        KeyCode::End => Some(isize::MAX),
        _ => None,
    }
}
