//! Builds memtide and runs it: on a bundled leaking program, or as the user says.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::host;

/// What `memtide run --fail-on-leak` exits with when it found one.
const LEAK_FOUND: i32 = 3;

pub fn demo() -> Result<()> {
    let folder = host::target().join("demo");
    let given = host::given_binary();
    if given.is_none() {
        eprintln!(
            "Building memtide and its libraries, unoptimised. The first time takes a few minutes."
        );
        host::run(host::cargo().args([
            "build",
            "--locked",
            "--profile=demo",
            "--package=memtide",
        ]))?;
    }
    let mut memtide = as_root(given.unwrap_or(folder.join("memtide")))?;
    let (source, server) = ("tests/workloads/demo.c", folder.join("demo"));
    let mut compiler = Command::new("cc");
    host::run(compiler.current_dir(host::root()).args(["-O2", "-g", source, "-o"]).arg(&server))?;

    let flags = "run --window 6s --interval 3s --top 3 --output - --format text --fail-on-leak --";
    eprintln!("\n{source} is a toy server that leaks 1 MB/s. It will now serve for 12 s.");
    eprintln!("\n$ memtide {flags} demo 12\n");
    let status = memtide.args(flags.split(' ')).arg(server).arg("12").status()?;
    ensure!(status.code() == Some(LEAK_FOUND), "memtide did not find the leak ({status})");
    Ok(())
}

/// Becomes memtide, so that signals and the exit status are its own.
pub fn run(arguments: &[OsString]) -> Result<()> {
    // With the whole workspace's features, so that the tests can use this build again.
    host::run(host::cargo().args(["build", "--workspace", "--bin=memtide"]))?;
    Err(as_root(host::target().join("debug/memtide"))?.args(arguments).exec().into())
}

/// Through sudo, unless we are root. The build itself has run as the user.
fn as_root(memtide: PathBuf) -> Result<Command> {
    if host::read(Command::new("id").arg("-u"))? == "0" {
        return Ok(Command::new(memtide));
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(memtide);
    Ok(sudo)
}
