//! What the tests of Go and of the JVM share.

use std::process::Command;

use memtide_tests::*;

use crate::support::*;

/// Checks the live heap, within `percent`, and the count of collections against the program's own.
/// Returns the `gc` events, and the pauses in nanoseconds if the program counts those.
pub fn match_own_figures(errands: &mut Command, percent: f64) -> (Vec<Value>, Option<i64>) {
    let mut target = Process::ready(errands);
    let mut memtide = watch(&target, "--interval 200ms --heap off");
    let before = target.ask("keep");
    memtide.wait_for("a live size", |event| event["managed_live_bytes"].is_u64());
    memtide.observe(1.0);
    let earlier = memtide.events().len();
    target.ask("keep");
    let after = target.ask("keep");
    memtide.observe(1.0);
    let live = memtide.latest("memory", target.pid()).float("managed_live_bytes");
    assert_within(percent, "the live heap", live, after["live"] as f64);
    let collections = memtide.stop()[earlier..].of("gc");
    assert_eq!(collections.total("count"), after["collections"] - before["collections"]);
    (collections, after.get("paused").map(|paused| paused - before["paused"]))
}
