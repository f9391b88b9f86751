//! The builds of Node.js that tests run, and their scripts.

use std::path::PathBuf;
use std::process::Command;

use crate::{interpreter, output_of, require, root};

pub const RELEASES: [&str; 3] = ["20", "22", "24"];

/// The one on the path. Debian 12's own is too old.
#[track_caller]
pub fn installed() -> PathBuf {
    let node = require::program("node");
    let version = output_of(Command::new(&node).arg("--version"));
    let is_known = RELEASES.iter().any(|major| version.starts_with(&format!("v{major}.")));
    assert!(is_known, "this test needs one of Node.js {RELEASES:?} on the path, not {version}");
    node
}

/// From conda-forge.
#[track_caller]
pub fn version(major: &str) -> PathBuf {
    interpreter::installed(&format!("nodejs-{major}/bin/node"))
}

pub fn source(name: &str) -> PathBuf {
    root().join("tests/workloads/node").join(name)
}
