//! Fills the board from another thread, so that keys never wait for input.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use jiff::Timestamp;

use super::board::Board;
use crate::event::{Event, Line};
use crate::recording::{self, Input, Selection, Tally};

/// How many presses of a key cross a recording.
const STEPS: i32 = 20;

pub struct Feed {
    board: Arc<Mutex<Board>>,
    paused: Option<Board>,
    /// `None` once the thread has ended.
    outcome: Option<Receiver<Result<Tally>>>,
    replay: Option<Replay>,
}

struct Replay {
    inputs: Vec<Input>,
    /// Of the first reading, which is of the whole recording.
    tally: Option<Tally>,
    step: i32,
}

/// Where the events stand, for the title bar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Live,
    Paused,
    Reading,
    /// All of a stream has been read.
    Ended,
    /// A recording, at this percentage of its length.
    At(i32),
}

impl Feed {
    pub fn live(lines: Receiver<Arc<Line>>) -> Self {
        let (board, outcome) = spawn(true, |board| {
            let _ = lines.into_iter().try_for_each(|line| deliver(&board, &line.event));
            Ok(Tally::default())
        });
        Self { board, paused: None, outcome, replay: None }
    }

    pub fn replay(inputs: Vec<Input>) -> Self {
        let (board, outcome) = read(inputs.clone(), None);
        Self {
            board,
            paused: None,
            outcome,
            replay: Some(Replay { inputs, tally: None, step: STEPS }),
        }
    }

    /// So that input which cannot be read is an error before the screen is touched.
    pub(super) fn wait_for_events(&mut self) -> Result<()> {
        while self.outcome.is_some() && self.look(|board| board.digest.events == 0) {
            thread::sleep(Duration::from_millis(10));
            self.check()?;
        }
        Ok(())
    }

    /// An error if reading failed.
    pub(super) fn check(&mut self) -> Result<()> {
        match self.outcome.as_ref().map(Receiver::try_recv) {
            Some(Ok(tally)) => {
                self.outcome = None;
                let tally = tally?;
                if let Some(replay) = &mut self.replay {
                    replay.tally.get_or_insert(tally);
                }
                Ok(())
            }
            Some(Err(TryRecvError::Empty)) | None => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }

    pub(super) fn look<T>(&self, look: impl FnOnce(&Board) -> T) -> T {
        match &self.paused {
            Some(board) => look(board),
            None => look(&self.board.lock().expect("the feed does not panic")),
        }
    }

    /// Events still come in behind a paused screen.
    pub(super) fn toggle_pause(&mut self) {
        self.paused = self.paused.is_none().then(|| self.look(Board::clone));
    }

    /// Reads a recording again, up to an earlier or later moment.
    pub(super) fn seek(&mut self, steps: i32) {
        let Some(replay) = self.replay.as_mut().filter(|replay| replay.can_seek()) else { return };
        let Some((from, to)) = replay.tally.as_ref().and_then(|tally| tally.extent) else { return };
        replay.step = (replay.step + steps).clamp(1, STEPS);
        let until = to - to.duration_since(from) / STEPS * (STEPS - replay.step);
        (self.board, self.outcome) = read(replay.inputs.clone(), Some(until));
        self.paused = None;
        // A short recording is then never drawn half read.
        for _ in 0..20 {
            if Arc::weak_count(&self.board) > 0 {
                thread::sleep(Duration::from_millis(10));
            }
        }
    }

    pub(super) fn progress(&self) -> Progress {
        match &self.replay {
            _ if self.paused.is_some() => Progress::Paused,
            None if self.outcome.is_some() => Progress::Live,
            None => Progress::Ended,
            Some(_) if self.outcome.is_some() => Progress::Reading,
            Some(replay) if replay.can_seek() => Progress::At(replay.step * 100 / STEPS),
            Some(_) => Progress::Ended,
        }
    }

    pub(super) fn complaints(&self) -> Vec<String> {
        self.replay.iter().flat_map(|replay| &replay.tally).flat_map(Tally::complaints).collect()
    }
}

impl Replay {
    fn can_seek(&self) -> bool {
        self.inputs.iter().all(|input| input.size().is_some())
    }
}

type Loading = (Arc<Mutex<Board>>, Option<Receiver<Result<Tally>>>);

fn read(inputs: Vec<Input>, until: Option<Timestamp>) -> Loading {
    let selection = Selection { until, ..Selection::default() };
    spawn(false, move |board| {
        recording::read(&inputs, &selection, &ProgressBar::hidden(), |event| {
            deliver(&board, &event)
        })
    })
}

fn spawn(
    live: bool,
    fill: impl FnOnce(Weak<Mutex<Board>>) -> Result<Tally> + Send + 'static,
) -> Loading {
    let board = Arc::new(Mutex::new(Board::new(live)));
    let ((sender, outcome), weak) = (mpsc::channel(), Arc::downgrade(&board));
    thread::spawn(move || sender.send(fill(weak)).is_ok());
    (board, Some(outcome))
}

/// Breaks once the screen has dropped the board.
fn deliver(board: &Weak<Mutex<Board>>, event: &Event) -> ControlFlow<()> {
    let Some(board) = board.upgrade() else { return ControlFlow::Break(()) };
    let Ok(mut board) = board.lock() else { return ControlFlow::Break(()) };
    board.observe(event);
    ControlFlow::Continue(())
}
