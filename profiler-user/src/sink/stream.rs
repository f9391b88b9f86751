//! Writing lines to something that takes any number of bytes at a time.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::queue::Json;

/// Small enough that a slow reader of a blocking pipe is seen to make progress.
const WRITE_BYTES: usize = 32 << 10;
/// How long to wait for room before the thread checks for a close or a reopen.
pub const WRITE_WAIT: Duration = Duration::from_millis(200);

/// How many bytes of the undelivered lines are written.
#[derive(Default)]
pub struct Progress {
    pub written: usize,
}

impl Progress {
    /// Writes some more, and says whether anything was left to write.
    pub fn write(&mut self, to: &mut (impl Write + AsFd), lines: &[Json]) -> io::Result<bool> {
        let (mut chunk, mut skip) = (Vec::new(), self.written);
        for line in lines {
            chunk.extend_from_slice(line.get(skip..).unwrap_or_default());
            skip = skip.saturating_sub(line.len());
            if chunk.len() >= WRITE_BYTES {
                break;
            }
        }
        if chunk.is_empty() {
            return Ok(false);
        }
        self.written += write_some(to, &chunk)?;
        Ok(true)
    }

    /// Counts the lines that are written whole, ignoring the last `unconfirmed` bytes, and takes
    /// them off `written`.
    pub fn take_delivered(&mut self, lines: &[Json], unconfirmed: usize) -> usize {
        let arrived = |line: &&Json| {
            let whole = line.len() + unconfirmed <= self.written;
            self.written -= if whole { line.len() } else { 0 };
            whole
        };
        lines.iter().take_while(arrived).count()
    }
}

/// Writes once. With no room, waits a little for some and returns 0.
pub fn write_some(to: &mut (impl Write + AsFd), bytes: &[u8]) -> io::Result<usize> {
    match to.write(bytes) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(0),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            wait_for(to, PollFlags::OUT, WRITE_WAIT);
            Ok(0)
        }
        result => result,
    }
}

/// Waits for one of `events`, an error or a hang-up, and says whether one came.
pub fn wait_for(file: impl AsFd, events: PollFlags, limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).ok();
    poll(&mut [PollFd::new(&file, events)], limit.as_ref()).is_ok_and(|ready| ready > 0)
}
