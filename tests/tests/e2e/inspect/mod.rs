//! `memtide inspect`: types, holders, and that the target is none the worse.

mod native;
mod safety;
pub mod scripts;

use memtide_tests::*;

/// Returns once the first census is taken, and waits for a signal.
pub fn inspect(pid: u32, flags: &str) -> Memtide {
    Memtide::start(&mut memtide_command(&format!("inspect --pid {pid} --duration 1h {flags}")))
}

pub fn conclude(mut memtide: Memtide) -> Vec<Value> {
    memtide.process.signal(Signal::INT);
    memtide.finish()
}

/// Its first holder, which must have nearly all of it.
#[track_caller]
fn sole_holder(event: &Value) -> &Value {
    let Some(first) = event.list("holders").first() else { panic!("nothing holds {event}") };
    assert!(first.float("bytes") >= 0.95 * event.float("live_bytes"), "{event}");
    first
}

#[track_caller]
fn holder_of(events: &[Value], is_it: impl Fn(&Value) -> bool) -> Value {
    let found = events.of("holder").into_iter().find(is_it);
    found.unwrap_or_else(|| panic!("it is not among {:#?}", events.of("holder")))
}
