//! Which route keeps the memory, and which the descriptors.

use std::time::Duration;

use memtide_tests::*;

use super::route;
use crate::support::*;

const LEAKED_BYTES: f64 = 40_000.0;
const ROUTES: [&str; 5] = ["/leak", "/churn", "/leak", "/churn", "/open"];

fn assert_routes_are_blamed(app: App, file: &str) {
    let mut memtide = watch(&app.master, &format!("{JUDGE} --heap on --requests"));
    let has_both = |events: &[Value]| {
        ["heap", "descriptor"].iter().all(|kind| events.iter().any(|it| it.opens(kind)))
    };
    let leaks = || memtide.wait_until("both leaks", has_both);
    let ((), asked) =
        Client::crowd(|| Client::closing(app.port), &ROUTES, Duration::from_millis(30), leaks);
    // Ruby's garbage is live memory until each worker has collected it.
    let has_collected =
        |events: &[Value]| route(events, "/collect").pids() == route(events, "/churn/:id").pids();
    memtide.wait_until("every worker has collected", |events| {
        Client::closing(app.port).get("/collect");
        has_collected(events)
    });
    let (last, events) = (memtide.next_report(), memtide.stop());

    for leak in events.opened() {
        match leak.text("kind") {
            "heap" => assert!(
                leak["route"] == "/leak/:id" && leak.text("location").contains(file),
                "{leak}"
            ),
            "descriptor" => assert_eq!(leak["route"], "/open/:id", "{leak}"),
            _ => assert!(leak["route"].is_null(), "{leak}"),
        }
    }
    let held = |name, field| route(&last, name).total(field);
    let truth = asked["/leak"] as f64 * LEAKED_BYTES;
    assert_within(20.0, "what /leak retains", held("/leak/:id", "retained_bytes") as f64, truth);
    assert!((held("/churn/:id", "retained_bytes") as f64) < truth / 10.0, "{last:#?}");
    let churned = route(&events, "/churn/:id").total("malloc_bytes");
    assert!(churned as f64 > 10.0 * truth, "/churn allocated {churned}");
    let left_open =
        ["/open/:id", "/leak/:id", "/churn/:id"].map(|name| held(name, "fds_left_open"));
    assert_eq!(left_open, [asked["/open"], 0, 0]);
}

#[test]
fn gunicorn() {
    assert_routes_are_blamed(super::gunicorn("--workers=2"), "shop.py");
}

#[test]
#[ignore = "part of --full"]
fn gunicorn_with_threads() {
    assert_routes_are_blamed(super::gunicorn("--workers=2 --threads=4"), "shop.py");
}

#[test]
fn puma() {
    assert_routes_are_blamed(super::puma(), "shop.rb");
}

#[test]
fn starman() {
    assert_routes_are_blamed(super::starman(), "shop.pl");
}

#[test]
fn apache_with_mod_perl() {
    assert_routes_are_blamed(super::apache(), "shop.pl");
}

fn assert_tasks_are_told_apart(python: Interpreter) {
    let (events, asked) = tasks::run(&python.program, &format!("{JUDGE} --heap on"), 200.0);
    let leak = &events.opened()[0];
    assert!(
        leak["route"] == tasks::LEAKING_ROUTE && leak.text("location").contains("tasks.py"),
        "{leak}"
    );
    let routes = events.of("route");
    assert!(routes.total("attributed") < routes.total("count") / 2, "the requests did not overlap");
    let held = |name| route(&events, name).last().unwrap().float("retained_bytes");
    let truth = asked as f64 * tasks::BYTES_PER_LEAK;
    assert_within(20.0, "what it retains", held(tasks::LEAKING_ROUTE), truth);
    assert!(held("/search/:id") < truth / 10.0);
}

#[test]
fn uvicorn() {
    assert_tasks_are_told_apart(Language::Python.debian());
}

#[test]
#[ignore = "needs conda-forge's interpreters"]
fn uvicorn_in_later_versions() {
    for version in ["3.12", "3.13", "3.14", "3.15"] {
        assert_tasks_are_told_apart(Language::Python.version(version));
    }
}
