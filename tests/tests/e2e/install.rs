//! memtide as `cargo install` leaves it. `guest::package` does the same for the Debian package.

use std::fs;
use std::process::Command;

use memtide_tests::*;

use crate::support::{JUDGE, first_leak, leak_location};

#[test]
#[ignore = "makes a release build of the last commit: cargo xtask test --full"]
fn installed_from_a_git_url_it_names_a_leak() {
    let folder = scratch();
    let head = output_of(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(root()));
    let mut cargo = cargo();
    cargo.args(["install", "--locked", "memtide", "--root", ".", "--rev", head.trim(), "--git"]);
    assert!(
        cargo
            .arg(format!("file://{}", root().display()))
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(fs::read_dir(folder.path().join("bin")).unwrap().count(), 1);

    let target = Process::ready(&mut workload("leak.c"));
    let mut watch = Command::new(folder.path().join("bin/memtide"));
    watch
        .args(format!("watch --pid {} {JUDGE} --heap on", target.pid()).split(' '))
        .current_dir("/");
    assert_eq!(first_leak(&mut Memtide::start(&mut watch), "heap")["location"], leak_location());
}
