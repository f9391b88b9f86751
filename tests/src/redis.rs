//! Debian's redis-server, on a loopback port of its own.

use std::path::Path;
use std::process::Command;

use crate::{Process, TempDir, free_port, output_of, require, scratch};

pub struct Redis {
    pub process: Process,
    pub port: u16,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_from(require::program("redis-server"))
    }

    pub fn start_from(program: impl AsRef<Path>) -> Self {
        let (port, folder) = (free_port(), scratch());
        let mut server = Command::new(program.as_ref());
        server.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string(), "--dir"]);
        let mut process = Process::spawn(server.arg(folder.path()));
        // Wait for its own log line, because an open port might be another server's.
        while !process.line().contains("Ready to accept connections") {}
        Self { process, port, _folder: folder }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// A figure from `INFO`, such as `used_memory`.
    #[track_caller]
    pub fn info(&self, name: &str) -> i64 {
        let info = output_of(&mut self.client("redis-cli", "info"));
        let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.and_then(|value| value.parse().ok()).unwrap_or_else(|| panic!("no {name} in {info}"))
    }

    /// redis-benchmark against this server, with arguments split at white space.
    pub fn benchmark(&self, arguments: &str) -> Command {
        self.client("redis-benchmark", arguments)
    }

    fn client(&self, program: &str, arguments: &str) -> Command {
        let mut client = Command::new(require::program(program));
        client.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        client.args(arguments.split_whitespace());
        client
    }
}
