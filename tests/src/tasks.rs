//! Twenty clients on five routes of uvicorn, of which one leaks.

use std::path::Path;
use std::time::Duration;

use crate::{App, Client, Event, Events, Memtide, Value};

pub const LEAKING_ROUTE: &str = "/cart/:id";
pub const BYTES_PER_LEAK: f64 = 20_000.0;
const ROUTES: [&str; 5] = ["/cart", "/search", "/users", "/orders", "/health"];

/// Watches until a leak opens or `seconds` have passed. Returns all events, and how often the
/// leaking route was asked for.
pub fn run(python: &Path, flags: &str, seconds: f64) -> (Vec<Value>, i64) {
    let app = App::uvicorn(python, &crate::root().join("tests/workloads/routes/tasks.py"));
    let mut memtide =
        Memtide::watch(&format!("--pid {} --requests {flags}", app.master.pid())).patient();
    let is_over = |events: &[Value]| {
        let elapsed =
            events.iter().filter(|it| it.is("health")).map(|it| it.float("interval_ns") / 1e9);
        !events.opened().is_empty() || elapsed.sum::<f64>() > seconds
    };
    let watch = || memtide.wait_until("a leak, or the end", is_over);
    let connect = || Client::keeping_alive(app.port);
    let ((), asked) = Client::crowd_of(20, connect, &ROUTES, Duration::from_millis(100), watch);
    memtide.next_report();
    (memtide.stop(), asked[ROUTES[0]])
}
