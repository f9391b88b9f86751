//! Writes evidence on a thread of its own, so that a slow disk delays no report.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;

use super::{Entry, FORMAT_VERSION, Header, Origin, Stamp};
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::Observation;

/// Evidence shows every process's name and stacks, which is not for every user.
const MODE: u32 = 0o640;
/// A replay needs every line, so recording stops where a line would have to be dropped.
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// So that a flag which was left on cannot fill a disk.
const MAX_FILE_BYTES: u64 = 1 << 30;

pub struct Recorder {
    path: PathBuf,
    file_bytes: u64,
    queued_bytes: Arc<AtomicUsize>,
    chunks: mpsc::Sender<Vec<u8>>,
    outcome: mpsc::Receiver<io::Result<()>>,
}

impl Recorder {
    /// Appends, since the evidence of an earlier run may be the only record of its verdicts.
    pub fn open(path: &Path, origin: Origin) -> Result<Self> {
        Self::start(path, origin)
            .with_context(|| format!("cannot record evidence in {}", path.display()))
    }

    fn start(path: &Path, origin: Origin) -> Result<Self> {
        let mut options = OpenOptions::new();
        // Without O_NONBLOCK, a FIFO with no reader would hang the start.
        let mut file = options
            .append(true)
            .create(true)
            .mode(MODE)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            bail!("it is not a regular file");
        }
        if metadata.len() > 0 {
            super::reader::check_start(File::open(path)?)?;
        }
        if metadata.len() >= MAX_FILE_BYTES {
            bail!("it has reached its limit of 1 GiB");
        }
        // An earlier run that was killed may have stopped within a line.
        let mut first = if metadata.len() > 0 { b"\n".to_vec() } else { Vec::new() };
        let version = env!("CARGO_PKG_VERSION").to_owned();
        push_line(&mut first, &Header { memtide_evidence: FORMAT_VERSION, version, origin });
        file.write_all(&first)?;

        let ((chunks, incoming), (done, outcome)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let queued = queued_bytes.clone();
        thread::Builder::new().name("memtide-record".into()).spawn(move || {
            let mut last = Vec::new();
            push_line(&mut last, &Entry::End {});
            let written = incoming.iter().try_for_each(|chunk| {
                queued.fetch_sub(chunk.len(), Ordering::Relaxed);
                file.write_all(&chunk)
            });
            let _ = done.send(written.and_then(|()| file.write_all(&last)));
        })?;
        Ok(Self {
            path: path.to_owned(),
            file_bytes: metadata.len(),
            queued_bytes,
            chunks,
            outcome,
        })
    }

    /// After an error the recorder must be dropped. What it had taken is still written, and closed.
    pub fn record(
        &mut self,
        now: Moment,
        stamp: Stamp,
        observations: &[(ProcessId, Observation)],
    ) -> Result<()> {
        if observations.is_empty() {
            return Ok(());
        }
        let mut chunk = Vec::new();
        for (process, observation) in observations {
            push_line(&mut chunk, &Entry::Seen(*process, Cow::Borrowed(observation)));
        }
        push_line(&mut chunk, &Entry::Step { now, stamp });
        self.file_bytes += chunk.len() as u64;
        let queued = self.queued_bytes.fetch_add(chunk.len(), Ordering::Relaxed);
        let cause = match self.outcome.try_recv() {
            Ok(Err(error)) => error.into(),
            _ if queued > MAX_QUEUED_BYTES => anyhow!("the disk does not keep up"),
            _ if self.file_bytes > MAX_FILE_BYTES => anyhow!("it has reached its limit of 1 GiB"),
            _ => {
                // If the thread has just failed, the next call finds out why.
                let _ = self.chunks.send(chunk);
                return Ok(());
            }
        };
        Err(cause.context(format!("no more evidence is recorded in {}", self.path.display())))
    }

    pub fn finish(self, patience: Duration) -> Result<()> {
        drop(self.chunks);
        let written =
            self.outcome.recv_timeout(patience).map_err(|_| anyhow!("the disk does not keep up"));
        written
            .and_then(|it| Ok(it?))
            .with_context(|| format!("the evidence in {} is cut short", self.path.display()))
    }
}

fn push_line(bytes: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *bytes, value).expect("evidence has only string keys");
    bytes.push(b'\n');
}
