//! Finds the binary under test.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// `MEMTIDE_BIN`, or else the workspace's debug build, brought up to date.
pub fn memtide_path() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| match env::var_os("MEMTIDE_BIN") {
        Some(given) => path::absolute(given).expect("MEMTIDE_BIN is not a path"),
        None => build(),
    })
}

/// The binary with these arguments, split at white space.
pub fn memtide_command(arguments: &str) -> Command {
    let mut command = Command::new(memtide_path());
    // No test may reach a symbol server that it did not start.
    command.args(arguments.split_whitespace()).env_remove("DEBUGINFOD_URLS");
    command
}

/// Cargo at the top of the checkout, as a shell would start it.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(crate::root());
    // ring is built again whenever these change, and so is all that uses it.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|it| it.starts_with("CARGO_PKG_") || it == "CARGO_MANIFEST_DIR")
        {
            command.env_remove(name);
        }
    }
    command
}

fn build() -> PathBuf {
    let mut cargo = cargo();
    // The whole workspace's features, so that dependencies built for the tests are used again.
    cargo.args(["build", "--quiet", "--workspace", "--bin=memtide"]);
    assert!(cargo.status().expect("cannot start cargo").success(), "cannot build memtide");
    crate::target_dir().join("debug/memtide")
}
