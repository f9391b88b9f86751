//! Fails a test, with the remedy, when this machine lacks what it needs.

use std::env;
use std::path::{Path, PathBuf};

const REMEDY: &str = "`cargo xtask test` installs what the tests need";

#[track_caller]
pub fn root() {
    let root = rustix::process::geteuid().is_root();
    assert!(root, "this test loads eBPF programs or makes cgroups, so it must run as root");
}

/// Where a program is installed.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("this test needs the program `{name}`: {REMEDY}"))
}

/// A path among the programs that are unpacked into the cache, and not installed.
#[track_caller]
pub fn tool(path: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).expect("set HOME");
    let path = cache.join("memtide/tools").join(path);
    assert!(path.exists(), "this test needs {}: {REMEDY}", path.display());
    path
}

/// A file that one of Debian's packages installs.
#[track_caller]
pub fn file<'a>(path: &'a str, package: &str) -> &'a Path {
    assert!(Path::new(path).exists(), "this test needs {path}, from {package}: {REMEDY}");
    Path::new(path)
}
