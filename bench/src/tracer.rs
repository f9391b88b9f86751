//! memtide and its peers, each attached to one process.

use std::fmt;
use std::process::Command;

use memtide_tests::{Events, Memtide, Process, Signal, Value, proc, require, wait_until};

/// The peers need tracefs. It is mounted for them alone, to leave the host as it was.
const WITH_TRACEFS: &str = r#"mountpoint -q /sys/kernel/tracing ||
    mount -t tracefs tracefs /sys/kernel/tracing && exec stdbuf -oL "$@""#;

#[derive(Clone, Copy, PartialEq)]
pub enum Tracer {
    Nothing,
    /// `memtide watch` with these flags.
    Memtide(&'static str),
    /// libbpf-tools' `syscount` with these flags.
    Syscount(&'static str),
    Strace,
    Memleak,
}

pub enum Attached {
    Nothing,
    Memtide(Box<Memtide>),
    Peer(Box<Process>),
}

impl Tracer {
    /// Returns once the probes are live.
    pub fn attach(self, pid: u32) -> Attached {
        self.attach_with(pid, &[])
    }

    /// Only memtide follows the `others` too.
    pub fn attach_with(self, pid: u32, others: &[Process]) -> Attached {
        let others: String = others.iter().map(|other| format!(",{}", other.pid())).collect();
        let peer = match self {
            Self::Nothing => return Attached::Nothing,
            Self::Memtide(flags) => {
                return Attached::Memtide(
                    Memtide::watch(&format!("--pid {pid}{others} {flags}")).into(),
                );
            }
            Self::Syscount(flags) => bcc_tool("syscount", &format!("-p {pid} {flags}"), "Tracing"),
            Self::Strace => strace(pid),
            Self::Memleak => memleak(pid),
        };
        Attached::Peer(peer.into())
    }
}

impl Attached {
    /// Detaches, and returns its final output: a peer's report, or what memtide counted.
    pub fn detach(self) -> String {
        match self {
            Self::Nothing => String::new(),
            Self::Memtide(mut memtide) => {
                let events = memtide.stop();
                let is_whole = |call: &Value| !call["location"].is_null();
                assert!(
                    events.of("call").iter().all(is_whole),
                    "a call was traced without its stack"
                );
                let mallocs = (events.total("malloc_count") > 0).then(|| "malloc".to_owned());
                events.calls().into_keys().chain(mallocs).collect::<Vec<_>>().join(" ")
            }
            Self::Peer(mut peer) => {
                assert!(peer.status().is_none(), "a peer ended early\n{}", peer.account());
                peer.signal(Signal::INT);
                let outcome = peer.wait();
                outcome.stdout + &outcome.stderr
            }
        }
    }
}

impl fmt::Display for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (program, flags) = match *self {
            Self::Nothing => return write!(f, "untraced"),
            Self::Memtide(flags) => ("memtide", flags),
            Self::Syscount(flags) => ("syscount", flags),
            Self::Strace => ("strace", "-c"),
            Self::Memleak => ("memleak-bpfcc", ""),
        };
        write!(f, "`{}`", format!("{program} {flags}").trim_end())
    }
}

fn bcc_tool(program: &str, arguments: &str, live: &str) -> Process {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", WITH_TRACEFS, "sh"]).arg(require::program(program));
    command.args(arguments.split_whitespace()).env("PYTHONUNBUFFERED", "1");
    let mut tool = Process::spawn(&mut command);
    while !tool.line().contains(live) {}
    tool
}

/// It prints "Attaching" before it attaches, so wait for its first report instead.
fn memleak(pid: u32) -> Process {
    bcc_tool("memleak-bpfcc", &format!("-p {pid} 1"), "stacks with outstanding allocations")
}

fn strace(pid: u32) -> Process {
    let mut command = Command::new(require::program("strace"));
    let strace = Process::spawn(command.args(["-f", "-c", "-p", &pid.to_string()]));
    wait_until("strace has attached", || proc::status(pid, "TracerPid") != "0");
    strace
}
