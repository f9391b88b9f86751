//! Events on their way to files, collectors, the store and Prometheus.

mod collectors;
mod compact;
mod crashes;
mod faults;
mod files;
pub mod metrics;
mod otlp;
mod reload;
mod tls;

use std::fs;
use std::path::Path;
use std::process::Command;

use memtide_tests::*;

/// `service.c`, after these orders.
pub fn service(orders: &[&str]) -> Process {
    let mut service = Process::ready(&mut workload("service.c"));
    orders.iter().for_each(|order| tell(&mut service, order));
    service
}

pub fn tell(service: &mut Process, order: &str) {
    service.send(order);
    service.expect("ok");
}

/// The events in the whole lines of a text. Other tests hold each line to the schema.
fn events_in(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

fn events_at(path: impl AsRef<Path>) -> Vec<Value> {
    events_in(&fs::read_to_string(path).unwrap_or_default())
}

fn seqs(events: &[Value]) -> Vec<i64> {
    events.iter().map(|event| event.int("seq")).collect()
}

/// Debian's `sqlite3`, not the copy of SQLite inside memtide.
fn sqlite3(store: impl AsRef<Path>) -> Command {
    let mut command = Command::new(require::program("sqlite3"));
    command.args(["-bail", "-cmd", ".timeout 60000"]).arg(store.as_ref());
    command
}

fn query(store: impl AsRef<Path>, sql: &str) -> String {
    output_of(sqlite3(store).arg(sql))
}

fn is_notice(event: &Value, code: &str, about: &str) -> bool {
    event.is("notice") && event["code"] == code && event.text("message").contains(about)
}

/// A file under `packaging`, with some words replaced.
pub fn shipped(name: &str, changes: &[(&str, &str)]) -> String {
    let text = fs::read_to_string(root().join("packaging").join(name)).unwrap();
    changes.iter().fold(text, |text, (old, new)| {
        assert!(text.contains(old), "{name} no longer has {old:?}");
        text.replace(old, new)
    })
}
