//! What the end-to-end tests and the benchmarks share.
//!
//! Everything here panics with the reason when it cannot do its job, and undoes its work on drop.

mod app;
mod binary;
mod cgroup;
mod check;
mod client;
pub mod corpus;
mod event;
pub mod go;
mod interpreter;
pub mod java;
mod memtide;
mod namespace;
mod nginx;
pub mod node;
pub mod opened;
pub mod parallel;
mod postgres;
pub mod proc;
mod process;
mod redis;
pub mod require;
pub mod score;
pub mod table;
mod tail;
pub mod tasks;
pub mod trace;
mod wait;
mod workload;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub use app::App;
pub use binary::{cargo, memtide_command, memtide_path};
pub use cgroup::{Cgroup, Hierarchy};
pub use check::{StreamCheck, checked_events};
pub use client::Client;
pub use event::{Event, Events};
pub use interpreter::{Interpreter, Language, from_conda_forge, marked_line};
pub use memtide::Memtide;
pub use namespace::PidNamespace;
pub use nginx::Nginx;
pub use postgres::Postgres;
pub use process::{Outcome, Process, output_of};
pub use redis::Redis;
pub use rustix::process::Signal;
pub use serde_json::Value;
pub use tempfile::TempDir;
pub use wait::{DEADLINE, wait_until};
pub use workload::{Workload, workload};

/// The id of the user that owns nothing.
pub const NOBODY: u32 = 65_534;

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are in the workspace")
}

fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Whether to run the slow variants too, as `cargo xtask test --full` asks.
pub fn full() -> bool {
    env::var_os("MEMTIDE_TEST_FULL").is_some_and(|value| value == "1")
}

/// A new folder that every user may read.
pub fn scratch() -> TempDir {
    use std::os::unix::fs::PermissionsExt;
    let folder = TempDir::with_prefix("memtide-test-").expect("cannot make a temporary folder");
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

/// A loopback port that nothing listens on just now.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr()).unwrap().port()
}

#[track_caller]
pub fn assert_within(percent: f64, what: &str, reported: f64, truth: f64) {
    let off = 100.0 * (reported - truth).abs() / truth.abs();
    assert!(off <= percent, "{what} is {reported:.0}, {off:.1}% off the true {truth:.0}");
}
