//! Node's headers lack V8's insides. A script reads them from the release that runs it.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::host;

const FILE: &str = "profiler-user/src/runtime/managed/v8/layouts.json";

pub fn add(node: &Path) -> Result<()> {
    let mut script = Command::new(node);
    // The limit is only a figure to know its field by.
    script.args(["--expose-gc", "--max-old-space-size=777"]);
    let output = script.arg(host::root().join("xtask/src/layouts/node.js")).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (version, layout): (String, serde_json::Value) = serde_json::from_slice(&output.stdout)?;
    super::store(&host::root().join(FILE), &version, layout)
}
