//! Go has no headers. A program that a release builds reads that release's layout from itself.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host;

const FILE: &str = "profiler-user/src/runtime/managed/go/layouts.json";

pub fn add(go: &Path, scratch: &Path) -> Result<()> {
    let (source, program) = (host::root().join("xtask/src/layouts/go.go"), scratch.join("layout"));
    host::run(
        Command::new(go).env("CGO_ENABLED", "0").args(["build", "-o"]).arg(&program).arg(source),
    )?;
    let output = Command::new(program).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout)?;
    let version = lines.lines().next().context("it printed no version")?;
    super::store(&host::root().join(FILE), version, super::figures(&lines).into_iter().collect())
}
