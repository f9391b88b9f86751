//! A thread that delivers one queue to one destination, and reconnects when that fails.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::Result;

use super::queue::{Json, Queue, Rank};

/// How many lines leave the queue for one delivery.
const BATCH_LINES: usize = 256;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How long a connection is left alone when there is nothing to send.
const IDLE_CHECK: Duration = Duration::from_millis(500);

/// An open destination. After an error it is dropped, and the next connection gets the lines that
/// it did not deliver.
pub trait Connection: Send {
    /// Delivers lines from the front and says how many, which may be none yet. The next call
    /// starts with the first line that was not counted.
    fn deliver(&mut self, lines: &[Json]) -> Result<usize>;

    /// Called now and then when there is nothing to deliver.
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether dropping it now would leave part of a line behind.
    fn mid_line(&self) -> bool {
        false
    }
}

pub type Connect = Box<dyn Fn() -> Result<Box<dyn Connection>> + Send>;

/// The error of a destination that is closed for good.
#[derive(Debug, thiserror::Error)]
#[error("its reader is gone")]
pub struct Gone;

/// The error of a destination that wants the same lines later. Its connection stays.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Throttled {
    /// The least pause, if it named one.
    pub wait: Option<Duration>,
    pub reason: String,
}

/// The error of a destination that will never take some lines. Its connection stays.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Rejected {
    /// How many lines from the front it has answered for, the lost ones among them.
    pub sent: usize,
    pub lost: u64,
    pub reason: String,
}

#[derive(Default)]
struct State {
    queue: Queue,
    /// Lines that the thread has taken and not yet delivered.
    in_flight: usize,
    /// Why lines do not get through.
    problem: Option<String>,
    /// How many lines were rejected since the daemon last asked, and the latest reason.
    rejected: Option<(u64, String)>,
    reopen: bool,
    replacement: Option<Connect>,
    closing: Option<Closing>,
    ended: bool,
}

#[derive(Clone, Copy)]
struct Closing {
    deadline: Instant,
    /// How far each delivery pushes the deadline out.
    extension: Duration,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    fn wait(&self, limit: Duration, until: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |state| !until(state));
        waited.expect("nothing panics under this lock").0
    }
}

/// The daemon's handle to the thread. Only `join` blocks.
pub struct Delivery(Arc<Shared>);

impl Delivery {
    pub fn start(
        connect: Connect,
        connection: Option<Box<dyn Connection>>,
        on_gone: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let mut worker = Worker { shared: shared.clone(), connect, connection, batch: Vec::new() };
        thread::Builder::new().name("output".into()).spawn(move || {
            let outcome = worker.run();
            worker.connection = None;
            if outcome.is_err() {
                on_gone();
            }
            worker.shared.update(|state| state.ended = true);
        })?;
        Ok(Self(shared))
    }

    /// Returns how many lines were dropped to make room.
    pub fn send(&self, json: Json, rank: Rank, limit_bytes: usize) -> u64 {
        let mut state = self.0.lock();
        if state.queue.is_empty() {
            self.0.changed.notify_all();
        }
        let dropped = state.queue.push(json, rank, limit_bytes);
        if dropped > 0 {
            state.problem.get_or_insert_with(|| "it takes events too slowly".into());
        }
        dropped
    }

    pub fn problem(&self) -> Option<String> {
        self.0.lock().problem.clone()
    }

    /// How many lines were rejected since the last call, and why.
    pub fn take_rejected(&self) -> Option<(u64, String)> {
        self.0.lock().rejected.take()
    }

    /// Reconnects at the end of the current line, with `replacement` if one is given.
    pub fn reopen(&self, replacement: Option<Connect>) {
        self.0.update(|state| {
            state.reopen = true;
            state.replacement = replacement.or(state.replacement.take());
        });
    }

    /// Ends the thread when it has emptied the queue, has failed, or is out of time.
    pub fn close(&self, within: Duration, extension: Duration) {
        let closing = Closing { deadline: Instant::now() + within, extension };
        self.0.update(|state| state.closing = Some(closing));
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().ended
    }

    /// Waits for a closed thread, and returns how many lines it did not deliver.
    pub fn join(&self) -> u64 {
        loop {
            let left = self.0.lock().time_left().unwrap_or_default();
            let state = self.0.wait(left, |state| state.ended);
            if state.ended || left.is_zero() {
                return (state.queue.len() + state.in_flight) as u64;
            }
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.close(Duration::ZERO, Duration::ZERO);
    }
}

impl State {
    fn time_left(&self) -> Option<Duration> {
        self.closing.map(|closing| closing.deadline.saturating_duration_since(Instant::now()))
    }
}

/// What runs on the thread.
struct Worker {
    shared: Arc<Shared>,
    connect: Connect,
    connection: Option<Box<dyn Connection>>,
    batch: Vec<Json>,
}

impl Worker {
    fn run(&mut self) -> Result<(), Gone> {
        let mut retry = FIRST_RETRY;
        loop {
            let (closing, done) = self.wait_for_work();
            if done {
                return Ok(());
            }
            match self.attempt() {
                Ok(0) => {}
                Ok(_) => retry = FIRST_RETRY,
                Err(error) if error.is::<Gone>() => return Err(Gone),
                Err(error) => {
                    if !self.back_off(&error, retry, closing) {
                        return Ok(());
                    }
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
            }
        }
    }

    /// Notes an error, and waits for the next try. Says whether there is to be one.
    fn back_off(&mut self, error: &anyhow::Error, retry: Duration, closing: bool) -> bool {
        let throttled = error.downcast_ref::<Throttled>();
        let wait = throttled.and_then(|throttled| throttled.wait).unwrap_or_default();
        // One closed connection or one short wait is routine, so report only if the next try fails too.
        let is_routine = self.connection.is_some() && retry == FIRST_RETRY && wait <= LONGEST_RETRY;
        if !is_routine {
            self.shared.lock().problem = Some(format!("{error:#}"));
        }
        if throttled.is_none() {
            self.connection = None;
            if closing && !is_routine {
                return false;
            }
        }
        let until = Instant::now() + wait;
        let is_too_late = |state: &State| state.closing.is_some_and(|it| it.deadline < until);
        let mut state = self.shared.wait(wait, |it| it.replacement.is_some() || is_too_late(it));
        if is_too_late(&state) {
            state.problem = Some(format!("{error:#}"));
            return false;
        }
        drop(state);
        // Jitter keeps many hosts from reconnecting to a collector all at once.
        let pause = retry.mul_f64(0.75 + fastrand::f64() / 4.0);
        let ordered =
            |state: &State| state.replacement.is_some() || state.closing.is_some() != closing;
        drop(self.shared.wait(if closing { FIRST_RETRY } else { pause }, ordered));
        true
    }

    /// Waits for something to do. Says whether the delivery is closing, and whether it is done.
    fn wait_for_work(&mut self) -> (bool, bool) {
        let busy = !self.batch.is_empty() || self.connection.is_none();
        let mut state = self.shared.wait(IDLE_CHECK, |state| {
            busy || !state.queue.is_empty() || state.reopen || state.closing.is_some()
        });
        let empty = self.batch.is_empty() && state.queue.is_empty();
        let done = state.time_left().is_some_and(|left| empty || left.is_zero());
        let closing = state.closing.is_some();

        let mid_line = self.connection.as_ref().is_some_and(|connection| connection.mid_line());
        if !mid_line && mem::take(&mut state.reopen) {
            if let Some(connect) = state.replacement.take() {
                self.connect = connect;
            }
            drop(state);
            // The new one opens before the old one closes, or a FIFO's reader would see its end.
            self.connection = (self.connect)().ok();
        }
        (closing, done)
    }

    /// Returns how many lines it delivered, or was told never to send again.
    fn attempt(&mut self) -> Result<usize> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert((self.connect)()?),
        };
        let mut state = self.shared.lock();
        let room = BATCH_LINES - self.batch.len();
        self.batch.extend(std::iter::from_fn(|| state.queue.pop()).take(room));
        state.in_flight = self.batch.len();
        drop(state);
        if self.batch.is_empty() {
            return connection.idle().map(|()| 0);
        }

        let delivered = connection.deliver(&self.batch).or_else(|error| {
            let Rejected { sent, lost, reason } = error.downcast()?;
            let rejected = &mut self.shared.lock().rejected;
            *rejected = Some((rejected.take().map_or(0, |(before, _)| before) + lost, reason));
            anyhow::Ok(sent)
        })?;
        self.batch.drain(..delivered);
        let mut state = self.shared.lock();
        state.in_flight = self.batch.len();
        if delivered > 0 && state.queue.is_empty() {
            state.problem = None;
        }
        if let Some(closing) = state.closing.as_mut().filter(|_| delivered > 0) {
            closing.deadline = closing.deadline.max(Instant::now() + closing.extension);
        }
        Ok(delivered)
    }
}
