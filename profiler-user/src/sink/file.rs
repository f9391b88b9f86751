//! A file that is appended to.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;

use super::delivery::Connection;
use super::queue::Json;
use super::stream::Progress;

/// Events show every process's name and stacks, so other users must not read them.
const MODE: u32 = 0o640;

pub struct Appender {
    pub file: File,
    progress: Progress,
    /// The file ends in part of a line, as it may after a crash.
    ends_mid_line: bool,
}

impl Appender {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        // Without O_NONBLOCK, a FIFO with no reader would hang the start.
        options.append(true).create(true).mode(MODE).custom_flags(libc::O_NONBLOCK);
        Ok(Self::new(options.open(path)?))
    }

    pub fn new(file: File) -> Self {
        let ends_mid_line = last_byte(&file).is_some_and(|byte| byte != b'\n');
        Self { file, progress: Progress::default(), ends_mid_line }
    }

    /// On a full disk a write can stop inside a line. That line will be written again, whole.
    fn remove_partial_line(&mut self) -> io::Result<()> {
        let (end, partial) = (self.file.stream_position()?, self.progress.written as u64);
        if partial > 0 && partial <= end && end == self.file.metadata()?.len() {
            self.file.set_len(end - partial)?;
            self.file.seek(SeekFrom::End(0))?;
        }
        Ok(())
    }
}

fn last_byte(file: &File) -> Option<u8> {
    let length = file.metadata().ok().filter(|metadata| metadata.is_file())?.len();
    // `file` is open for writing only, and its path may name another file by now.
    let readable = File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let mut byte = [0];
    readable.read_exact_at(&mut byte, length.checked_sub(1)?).ok()?;
    Some(byte[0])
}

impl Connection for Appender {
    fn deliver(&mut self, lines: &[Json]) -> Result<usize> {
        if self.ends_mid_line {
            self.file.write_all(b"\n")?;
            self.ends_mid_line = false;
        }
        if let Err(error) = self.progress.write(&mut self.file, lines) {
            // If this fails too, the next connection finds that the file ends in part of a line.
            let _ = self.remove_partial_line();
            return Err(error.into());
        }
        Ok(self.progress.take_delivered(lines, 0))
    }

    fn mid_line(&self) -> bool {
        self.progress.written > 0
    }
}
