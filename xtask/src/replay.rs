//! Builds the scorer in `replay/`, and runs it.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::host;

pub fn run(arguments: &[OsString]) -> Result<()> {
    // With the whole workspace's features, so that the tests' build is used again.
    host::run(host::cargo().args(["build", "--locked", "--workspace", "--bin=memtide-replay"]))?;
    host::run(Command::new(host::target().join("debug/memtide-replay")).args(arguments))
}
