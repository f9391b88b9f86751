//! Takes over the terminal, and puts it back however `top` ends.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyEvent};
use ratatui::{DefaultTerminal, Frame};
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

pub struct Terminal {
    /// Its own `drop` prints to standard error, which panics when the terminal is gone.
    inner: ManuallyDrop<DefaultTerminal>,
    events: Receiver<Event>,
    ended: Arc<AtomicBool>,
}

impl Terminal {
    pub fn take(ended: Arc<AtomicBool>) -> io::Result<Self> {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register(signal, ended.clone())?;
        }
        let inner = ManuallyDrop::new(ratatui::try_init()?);
        // Once the terminal has hung up, crossterm never returns from waiting for a key.
        let (sender, events) = mpsc::channel();
        thread::spawn(move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {});
        Ok(Self { inner, events, ended })
    }

    /// Whether a signal or a hang-up has come.
    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Relaxed)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        match self.inner.draw(draw) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => {
                self.ended.store(true, Ordering::Relaxed);
                Ok(())
            }
            drawn => drawn.map(drop),
        }
    }

    /// Makes the next `draw` write every cell.
    pub fn repaint(&mut self) -> io::Result<()> {
        let area = self.inner.get_frame().area();
        self.inner.resize(area)
    }

    /// `None` when it is time to draw again, which a resize also calls for.
    pub fn key(&self, within: Duration) -> Option<KeyEvent> {
        match self.events.recv_timeout(within) {
            Ok(event) => event.as_key_press_event(),
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                self.ended.store(true, Ordering::Relaxed);
                None
            }
        }
    }
}

impl Drop for Terminal {
    /// For a panic, ratatui's hook has already left the alternate screen, so the message stays.
    fn drop(&mut self) {
        let _ = self.inner.show_cursor();
        if !thread::panicking() {
            let _ = ratatui::try_restore();
        }
    }
}
