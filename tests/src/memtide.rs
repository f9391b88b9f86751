//! A running `memtide watch` or `memtide run`, and its events.

use std::fmt::Write;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::Value;

use crate::tail::Tail;
use crate::wait::{DEADLINE, poll};
use crate::{Event, Outcome, Process, StreamCheck, memtide_command, require};

pub struct Memtide {
    /// Under `run`, its standard streams are the command's too.
    pub process: Process,
    /// Where events arrive, if not on standard output.
    output: Option<Tail>,
    check: Option<StreamCheck>,
    events: Vec<Value>,
    /// Where `wait_for` goes on looking.
    cursor: usize,
    deadline: Duration,
}

impl Memtide {
    /// Starts `memtide watch` with flags split at white space, and waits until its probes are live.
    #[track_caller]
    pub fn watch(flags: &str) -> Self {
        Self::start(&mut memtide_command(&format!("watch {flags}")))
    }

    /// The same for any command that writes memtide's events to its standard output.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut memtide = Self::new(command, None);
        memtide.wait_for("the start event", |event| event.is("start"));
        memtide.cursor = 0;
        memtide
    }

    /// Starts `memtide run` on a command's program and arguments, with its environment.
    #[track_caller]
    pub fn run(flags: &str, target: &Command) -> Self {
        let output = Tail::new();
        let mut command = memtide_command(&format!("run {flags} --output"));
        command.arg(output.path()).arg("--").arg(target.get_program()).args(target.get_args());
        command.envs(target.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self::new(&mut command, Some(output))
    }

    #[track_caller]
    fn new(command: &mut Command, output: Option<Tail>) -> Self {
        require::root();
        let process = Process::spawn(command);
        Self {
            process,
            output,
            check: Some(StreamCheck::default()),
            events: Vec::new(),
            cursor: 0,
            deadline: DEADLINE,
        }
    }

    /// Stops validating lines, for a benchmark that cannot spare the CPU time.
    pub fn unchecked(mut self) -> Self {
        self.check = None;
        self
    }

    /// Waits three times as long for anything, as a long window needs.
    pub fn patient(mut self) -> Self {
        self.deadline *= 3;
        self
    }

    /// Every event so far.
    pub fn events(&mut self) -> &[Value] {
        while let Some(line) = self.source().line() {
            self.events.push(match &mut self.check {
                Some(check) => check.line(&line),
                None => serde_json::from_slice(&line).expect("a line is not JSON"),
            });
        }
        &self.events
    }

    fn source(&mut self) -> &mut Tail {
        self.output.as_mut().unwrap_or(&mut self.process.stdout)
    }

    /// The first match after the one that the last `wait_for` returned.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut matches: impl FnMut(&Value) -> bool) -> Value {
        let mut cursor = self.cursor;
        self.wait_until(what, |events| {
            events[cursor..].iter().inspect(|_| cursor += 1).any(&mut matches)
        });
        self.cursor = cursor;
        self.events[cursor - 1].clone()
    }

    /// Waits until something holds of all the events so far.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&[Value]) -> bool) {
        let held = poll(self.deadline, || {
            let ended = self.process.status().is_some();
            holds(self.events()).then_some(true).or(ended.then_some(false))
        });
        match held {
            Some(true) => {}
            Some(false) => panic!("memtide ended before {what}"),
            None => panic!("waited {:?} in vain for {what}", self.deadline),
        }
    }

    /// Waits until a whole report has been made that began after this call, and returns its events.
    /// `wait_for` goes on from its end.
    #[track_caller]
    pub fn next_report(&mut self) -> Vec<Value> {
        self.cursor = self.events().len();
        self.wait_for("a report under way to end", |event| event.is("health"));
        let first = self.cursor;
        self.wait_for("the next report", |event| event.is("health"));
        self.events[first..self.cursor].to_vec()
    }

    /// Lets this many seconds of reports pass, and returns their events. `wait_for` goes on from
    /// their end. This is how a test shows that something does not happen.
    #[track_caller]
    pub fn observe(&mut self, seconds: f64) -> Vec<Value> {
        self.cursor = self.events().len();
        let (first, mut seen) = (self.cursor, 0.0);
        while seen < seconds {
            seen +=
                self.wait_for("a report", |event| event.is("health")).float("interval_ns") / 1e9;
        }
        self.events[first..self.cursor].to_vec()
    }

    /// The latest event of a type about a process, as of a report that began after this call.
    #[track_caller]
    pub fn latest(&mut self, type_name: &str, pid: u32) -> Value {
        self.next_report();
        let latest =
            self.events[..self.cursor].iter().rfind(|event| event.is_about(type_name, pid));
        latest.unwrap_or_else(|| panic!("there is no {type_name} event about {pid}")).clone()
    }

    /// Sends SIGTERM, and returns all events after a clean exit.
    #[track_caller]
    pub fn stop(&mut self) -> Vec<Value> {
        self.process.signal(Signal::TERM);
        self.finish()
    }

    /// Ends its input, waits for it to exit by itself with status 0, and returns all events.
    #[track_caller]
    pub fn finish(&mut self) -> Vec<Value> {
        self.process.close_stdin();
        let outcome = self.wait();
        assert!(outcome.status.success(), "memtide ended with {}", outcome.status);
        assert!(self.events.last().is_some_and(|last| last.is("health")), "health is not last");
        self.events.clone()
    }

    /// Waits for it to exit, with any status.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        let outcome = self.process.wait();
        self.events();
        assert!(!self.source().ends_inside_a_line(), "the output ends inside a line");
        assert!(!outcome.stderr.contains("panicked at"), "memtide panicked");
        outcome
    }

    /// The verdicts and notices, the last few events, and where to find the rest.
    fn account(&mut self) -> String {
        let mut account = self.process.account();
        let recent = self.events.len().saturating_sub(6);
        for (index, event) in self.events.iter().enumerate() {
            if index >= recent || event.is("leak") || event.is("notice") {
                writeln!(account, "{:.700}", event.to_string()).unwrap();
            }
        }
        let folder = crate::target_dir().join("failed");
        let test = thread::current().name().unwrap_or("unnamed").replace("::", "-");
        let kept = folder.join(test).with_extension("jsonl");
        if fs::create_dir_all(&folder).and_then(|()| fs::write(&kept, self.source().text())).is_ok()
        {
            writeln!(account, "all events: {}", kept.display()).unwrap();
        }
        account
    }
}

impl Drop for Memtide {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.account());
        } else {
            // Lines that the test never looked at must keep the rules too.
            self.events();
        }
    }
}
