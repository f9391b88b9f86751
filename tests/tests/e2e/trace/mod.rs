//! `--trace` and `memtide trace`.

mod faults;
mod strace;
mod subjects;
mod terminal;

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Duration;

use memtide_tests::*;

pub const MISSING: &str = "/nonexistent/shop.conf";
pub const DELAY: Duration = Duration::from_millis(150);
/// Finds the three faults.
pub const FAULTS: &str = "--interval 200ms --trace errors,slow=140ms";

pub fn script(name: &str) -> PathBuf {
    root().join("tests/workloads/trace").join(name)
}

/// What the `faults` programs call: a port that refuses, and one that answers late.
pub struct Backends {
    pub ports: [u16; 2],
    _refusing: (TcpListener, TcpStream),
}

impl Backends {
    pub fn start() -> Self {
        let slow = TcpListener::bind("127.0.0.1:0").unwrap();
        // A client's own port is taken, and nothing listens on it.
        let spare = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(spare.local_addr().unwrap()).unwrap();
        let ports = [client.local_addr(), slow.local_addr()].map(|it| it.unwrap().port());
        thread::spawn(move || {
            for mut connection in slow.incoming().flatten() {
                // More than `DELAY`, since the caller may begin to wait late.
                thread::sleep(4 * DELAY);
                let _ = connection.write_all(b"x");
            }
        });
        Self { ports, _refusing: (spare, client) }
    }

    pub fn peers(&self) -> [String; 2] {
        self.ports.map(|port| format!("127.0.0.1:{port}"))
    }

    pub fn caller(&self, command: &mut Command) -> Process {
        Process::ready(command.args(self.ports.map(|port| port.to_string())))
    }
}

/// The report on a process that has ended waits longer for names than one on SIGTERM does.
pub fn finish(mut target: Process, mut memtide: Memtide) -> Vec<Value> {
    target.finish();
    memtide.finish()
}

/// The `call` events that have this text in this field.
fn with(events: &[Value], field: &str, text: &str) -> Vec<Value> {
    events.iter().filter(|it| it.is("call") && it[field] == text).cloned().collect()
}
