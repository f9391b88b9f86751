//! Watches healthy servers under a varying load, in which no leak should stay open.

mod caches;
mod leaks;
mod postgresql;
mod prometheus;
mod server;
mod traffic;
mod web;

use std::time::Duration;
use std::{fs, thread};

use jiff::Timestamp;
use memtide_tests::{Event, Events, Memtide, Value, scratch};

use crate::opened;
use crate::options::Options;
use crate::table::Table;
use crate::targets::Targets;
use crate::usage::MB;
use crate::window::Window;
use leaks::Leak;
use server::Server;
use traffic::Traffic;

const DURATION: Duration = Duration::from_hours(1);

struct Case {
    name: &'static str,
    start: fn() -> Server,
    peak_per_second: f64,
}

const CASES: &[Case] = &[
    Case { name: "postgresql", start: postgresql::start, peak_per_second: 40.0 },
    Case { name: "redis", start: caches::redis, peak_per_second: 200.0 },
    Case { name: "memcached", start: caches::memcached, peak_per_second: 200.0 },
    Case { name: "nginx", start: web::nginx, peak_per_second: 40.0 },
    Case { name: "gunicorn", start: web::gunicorn, peak_per_second: 30.0 },
    Case { name: "puma", start: web::puma, peak_per_second: 30.0 },
    Case { name: "starman", start: web::starman, peak_per_second: 30.0 },
    Case { name: "php-fpm", start: web::php_fpm, peak_per_second: 30.0 },
    Case { name: "express", start: web::express, peak_per_second: 30.0 },
    Case { name: "node", start: web::node, peak_per_second: 30.0 },
    Case { name: "tomcat", start: web::tomcat, peak_per_second: 20.0 },
    Case { name: "prometheus", start: prometheus::start, peak_per_second: 10.0 },
];

pub fn run(options: &Options, targets: &mut Targets) {
    let cases: Vec<&Case> = CASES.iter().filter(|case| options.wants_case(case.name)).collect();
    if cases.is_empty() {
        return;
    }
    let duration = options.duration.unwrap_or(DURATION);
    let mut servers: Vec<Server> = cases.iter().map(|case| (case.start)()).collect();
    let pids: Vec<String> = servers.iter().map(|server| server.pid.to_string()).collect();
    let window = options.window.unwrap_or(Window::Default);
    let flags = format!("--pid {}{}", pids.join(","), window.flags());
    println!("`memtide watch {flags}` for {duration:?}");
    let folder = scratch();
    let evidence = folder.path().join("evidence");
    let recording = format!("{flags} --record-evidence {}", evidence.display());
    let mut memtide = Memtide::watch(&recording).unchecked();
    let began = Timestamp::now();

    let bytes_before: Vec<f64> = servers.iter().map(Server::anonymous_bytes).collect();
    let requests: Vec<u64> = thread::scope(|scope| {
        let loads = cases.iter().zip(&mut servers).zip(options.seed..);
        let loads = loads.map(|((case, Server { request, .. }), seed)| {
            scope.spawn(move || Traffic::new(seed).send(case.peak_per_second, duration, request))
        });
        let loads: Vec<_> = loads.collect();
        loads.into_iter().map(|load| load.join().expect("a request failed")).collect()
    });
    // The servers still run, so no leak clears because its process ended with the suite.
    let events = memtide.stop();

    let mut table = Table::new(&["server", "requests", "anonymous MB, before", "after"]);
    let (megabytes, watched) = (|bytes: f64| format!("{:.1}", bytes / MB), events.pids());
    for (index, (case, server)) in cases.iter().zip(&servers).enumerate() {
        assert!(watched.contains(&server.pid), "memtide said nothing about {}", case.name);
        let (before, after) = (bytes_before[index], server.anonymous_bytes());
        table.row(&[&case.name, &requests[index], &megabytes(before), &megabytes(after)]);
    }
    table.print();

    let leaks = leaks::of(&events);
    if !leaks.is_empty() {
        print_leaks(&leaks, began);
        let kept = crate::keep_events(&format!("healthy-{}", options.seed), &events);
        fs::copy(evidence, kept.with_extension("evidence")).unwrap();
        println!("events, beside their evidence: {}", kept.display());
    }
    let still_open = leaks.iter().filter(|leak| leak.cleared.is_none()).count();
    targets.at_most("healthy, leaks open at the end", still_open as f64, 0.0);
}

fn print_leaks(leaks: &[Leak], began: Timestamp) {
    let headings = ["process", "kind", "location", "opened, s", "cleared, s", "reason"];
    let mut table = Table::new(&headings);
    let seconds = |event: &Value| format!("{:.0}", opened::seconds_since(began, event));
    for Leak { opened, cleared } in leaks {
        table.row(&[
            &format!("{} {}", opened.text("comm"), opened.int("pid")),
            &opened.text("kind"),
            &opened["location"].as_str().unwrap_or("-"),
            &seconds(opened),
            &cleared.as_ref().map_or("still open".to_owned(), seconds),
            &cleared.as_ref().map_or("-", |cleared| cleared.text("reason")),
        ]);
    }
    table.print();
}
