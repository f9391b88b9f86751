//! The reads of a process that can be slow, and so run on other threads.

use super::holdings::Reading;
use super::managed::{GoroutineCount, Outside};
use super::pool::Pool;
use super::survivors::Check;
use crate::host::process;
use crate::model::ids::{Image, Pid, ProcessId};
use crate::model::reading::Sharing;

/// A job goes out with what to read, and comes back with what was read.
pub enum Job {
    Sharing(Option<Sharing>),
    Pages(Reading),
    Survivors(Check),
    Outside(Outside),
    Goroutines(GoroutineCount),
}

/// With the process and the program that each is about.
pub type Jobs = Pool<(ProcessId, Image, Job)>;

impl Job {
    pub fn run(mut self, thread: Pid) -> Self {
        match &mut self {
            Self::Sharing(sharing) => *sharing = process::sharing(thread),
            Self::Pages(reading) => reading.measure(thread),
            Self::Survivors(check) => check.read(thread),
            Self::Outside(outside) => outside.measure(thread),
            Self::Goroutines(count) => count.take(thread),
        }
        self
    }
}
