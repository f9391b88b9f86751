//! `report` and `top`, on real recordings, in a real terminal and a real browser.

mod browser;
mod calls;
mod inspect;
mod page;
mod report;
mod requests;
mod terminal;
mod top;

use std::path::{Path, PathBuf};
use std::process::Command;

use memtide_tests::*;

/// A name that a browser, a terminal and a spreadsheet would each act on.
const HOSTILE_NAME: &str = "=<img src>\x1b[2J";
const HOSTILE_NAME_SHOWN: &str = r"=<img src>\u{1b}[2J";

/// A recording that memtide 0.1 made of `shop.c` beside a shell that sleeps.
fn fixture() -> PathBuf {
    root().join("tests/fixtures/schema-1.jsonl")
}

fn report(file: &Path, flags: &str) -> Command {
    let mut command = memtide_command(&format!("report {flags}"));
    command.arg(file).env("TZ", "UTC");
    command
}

fn report_json(file: &Path, flags: &str) -> Value {
    serde_json::from_str(&output_of(&mut report(file, &format!("--format json {flags}")))).unwrap()
}

/// Records a build of `shop.c` under `name` until `done`, into `events.jsonl` and `events.db`.
fn record(shop: &Workload, name: &str, done: impl FnMut(&Value) -> bool) -> (TempDir, Vec<Value>) {
    let folder = scratch();
    let program = folder.path().join(name);
    std::os::unix::fs::symlink(shop.build(), &program).unwrap();
    let place = folder.path().display();
    let outputs = format!("--output {place}/events.jsonl --output sqlite://{place}/events.db");
    let flags = format!("--interval 500ms --window 3s {outputs}");
    let mut memtide = Memtide::run(&flags, &Command::new(program));
    memtide.wait_for("the end of the recording", done);
    memtide.process.close_stdin();
    (folder, memtide.finish())
}
