//! Debian's PostgreSQL, with a new cluster on a loopback port.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::{
    NOBODY, Outcome, Process, Signal, TempDir, free_port, output_of, require, scratch, wait_until,
};

pub struct Postgres {
    pub postmaster: Process,
    pub port: u16,
    _folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let (port, folder) = (free_port(), scratch());
        chown(&folder, Some(NOBODY), None).unwrap();
        // It refuses to run as root.
        let as_nobody = |name| {
            let mut command = Command::new(program(name));
            command.uid(NOBODY).current_dir(&folder).args(["-D", "data"]);
            command
        };
        output_of(as_nobody("initdb").args(["--no-sync", "--username=postgres", "--no-locale"]));
        let listening = ["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()];
        let postmaster = Process::spawn(as_nobody("postgres").args(listening));
        let postgres = Self { postmaster, port, _folder: folder };
        wait_until("PostgreSQL answers", || {
            assert!(postgres.postmaster.status().is_none(), "{}", postgres.postmaster.account());
            Outcome::of(postgres.psql().arg("--command=SELECT 1")).status.success()
        });
        postgres
    }

    pub fn psql(&self) -> Command {
        Self::psql_to(self.port)
    }

    /// It prints no rows, and stops at the first error.
    pub fn psql_to(port: u16) -> Command {
        let mut psql = Command::new(program("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--output=/dev/null"]);
        psql.args(["--username=postgres", "--host=127.0.0.1", &format!("--port={port}")]);
        psql
    }
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir(require::file("/usr/lib/postgresql", "postgresql")).unwrap();
    versions.map(|version| version.unwrap().path()).max().unwrap().join("bin").join(name)
}

impl Drop for Postgres {
    /// Killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.postmaster.signal(Signal::INT);
        self.postmaster.wait();
    }
}
