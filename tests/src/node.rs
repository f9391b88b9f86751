//! The builds of Node.js that tests run, and their scripts.

use std::path::PathBuf;

use crate::{interpreter, require, root};

pub const RELEASES: [&str; 3] = ["20", "22", "24"];

/// conda-forge's oldest of those. Debian 12's own is older still.
#[track_caller]
pub fn installed() -> PathBuf {
    require::tool("nodejs-20/prefix").join("bin/node")
}

/// Any of those that `--full` installs.
#[track_caller]
pub fn version(major: &str) -> PathBuf {
    interpreter::installed(&format!("nodejs-{major}/bin/node"))
}

pub fn source(name: &str) -> PathBuf {
    root().join("tests/workloads/node").join(name)
}
