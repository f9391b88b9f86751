//! Gets names for stacks from the symbolizer, without making the daemon wait on it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use super::debug_files::hex;
use super::module::Module;
use super::symbolizer::{Name, Request, Response};
use super::unwind::{RawStack, Spot};
use crate::model::ids::FileOffset;

/// The hidden command that runs `symbolizer::serve`.
pub const COMMAND: &str = "symbolize";
/// The symbolizer keeps all that it has read, until it is ended for being idle or old.
const IDLE_LIFE: Duration = Duration::from_secs(30);
const REQUESTS_PER_LIFE: usize = 256;

pub struct Namer {
    requests: mpsc::Sender<Request>,
    responses: mpsc::Receiver<io::Result<Response>>,
    /// In the order asked. Holding a module keeps its files open for the symbolizer.
    asked: std::collections::VecDeque<(Rc<Module>, Vec<FileOffset>)>,
    /// Modules that the symbolizer died on, by serial. It is not asked about them again.
    failed: std::collections::HashSet<u64>,
    failures: Vec<String>,
    debuginfod: bool,
}

impl Namer {
    pub fn start(debuginfod: bool) -> io::Result<Self> {
        let ((requests, incoming), (outgoing, responses)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name("memtide-names".into())
            .spawn(move || relay(&incoming, &outgoing))?;
        let (asked, failed, failures) = Default::default();
        Ok(Self { requests, responses, asked, failed, failures, debuginfod })
    }

    /// Asks for whatever in these stacks has not been asked for.
    pub fn ask<'a>(&mut self, stacks: impl Iterator<Item = &'a RawStack>) {
        let mut wanted = HashMap::<u64, (Rc<Module>, Vec<FileOffset>)>::new();
        for spot in stacks.flat_map(|stack| &stack.spots) {
            let Spot::InFile(module, offset) = spot else { continue };
            module.names.borrow_mut().entry(*offset).or_insert_with(|| {
                wanted
                    .entry(module.serial)
                    .or_insert_with(|| (module.clone(), Vec::new()))
                    .1
                    .push(*offset);
                None
            });
        }
        for (module, offsets) in wanted.into_values() {
            if self.failed.contains(&module.serial)
                || self.requests.send(self.request(&module, &offsets)).is_err()
            {
                store(&module, &offsets, Vec::new());
            } else {
                self.asked.push_back((module, offsets));
            }
        }
    }

    fn request(&self, module: &Module, offsets: &[FileOffset]) -> Request {
        let path = |file: &File| {
            PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()))
        };
        let lacks_dwarf = !module.layout.has_dwarf && module.debug.main.is_none();
        Request {
            module: module.serial,
            file: path(&module.file),
            debug_file: module.debug.main.as_ref().map(path),
            checksum: module.debug.checksum,
            shared_file: module.debug.shared.as_ref().map(path),
            fetch: module
                .layout
                .build_id
                .as_deref()
                .filter(|_| self.debuginfod && lacks_dwarf)
                .map(hex),
            addresses: offsets
                .iter()
                .map(|&at| module.layout.link_address(at).map_or(u64::MAX, |it| it.0))
                .collect(),
        }
    }

    /// Stores the answers that have come, and returns whether there were any.
    pub fn collect(&mut self) -> bool {
        let asked = self.asked.len();
        while let Some((module, offsets)) = self.asked.front() {
            let Ok(response) = self.responses.try_recv() else { break };
            if let Err(error) = &response
                && self.failed.insert(module.serial)
            {
                tracing::debug!("the symbolizer failed on {:?}: {error}", module.path);
                self.failures.push(module.path.clone());
            }
            store(module, offsets, response.unwrap_or_default());
            self.asked.pop_front();
        }
        self.asked.len() < asked
    }

    /// The paths of the modules that have newly proved unreadable.
    pub fn take_failures(&mut self) -> Vec<String> {
        std::mem::take(&mut self.failures)
    }
}

fn store(module: &Module, offsets: &[FileOffset], response: Response) {
    let answers = response.into_iter().chain(std::iter::repeat_with(|| vec![Name::default()]));
    module
        .names
        .borrow_mut()
        .extend(offsets.iter().zip(answers).map(|(&at, names)| (at, Some(names.into()))));
}

fn relay(requests: &mpsc::Receiver<Request>, responses: &mpsc::Sender<io::Result<Response>>) {
    let mut symbolizer: Option<Symbolizer> = None;
    loop {
        let request = match requests.recv_timeout(IDLE_LIFE) {
            Ok(request) => request,
            Err(RecvTimeoutError::Timeout) => {
                symbolizer = None;
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let running = symbolizer
            .take()
            .filter(|it| it.served < REQUESTS_PER_LIFE)
            .map_or_else(Symbolizer::start, Ok);
        let response = running.and_then(|mut running| {
            let response = running.ask(&request)?;
            symbolizer = Some(running);
            Ok(response)
        });
        if responses.send(response).is_err() {
            return;
        }
    }
}

struct Symbolizer {
    child: Child,
    served: usize,
}

impl Symbolizer {
    fn start() -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        // Its own group, so that Ctrl-C does not end it before the last report has its names.
        command.arg0("memtide").arg(COMMAND).process_group(0);
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, served: 0 })
    }

    fn ask(&mut self, request: &Request) -> io::Result<Response> {
        let (Some(input), Some(output)) = (&mut self.child.stdin, &mut self.child.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        input.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
        let mut line = String::new();
        BufReader::new(output).read_line(&mut line)?;
        self.served += 1;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Symbolizer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
