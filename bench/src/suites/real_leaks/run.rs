//! One version of one case, under memtide.

use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use memtide_tests::{Event, Events, Memtide, Process, Value};

use super::cases::Case;
use super::growth::Growth;
use super::package::Package;
use crate::opened;
use crate::window::Window;

/// memtide attaches to a service that is already running, whose own small caches are full.
const WARM_UP: Duration = Duration::from_secs(30);

pub struct Run {
    pub growth: Growth,
    pub verdicts: Vec<Verdict>,
    events: Vec<Value>,
}

/// A `leak` that opened.
pub struct Verdict {
    /// Since memtide attached.
    pub seconds: f64,
    kind: String,
    pub location: Option<String>,
}

impl Run {
    pub fn of(case: &Case, version: &str, window: Window, duration: Duration) -> Self {
        let mut command = case.package.command(version, &case.source());
        let service = Process::ready(&mut command);
        // A JVM is measured on a copy, since the measuring changes it. With its heap touched at the
        // start, only native memory grows in `/proc`.
        let copy = matches!(case.package, Package::Java { .. })
            .then(|| Process::ready(command.env("JAVA_TOOL_OPTIONS", "-XX:+AlwaysPreTouch")));
        let measured = copy.as_ref().unwrap_or(&service).pid();
        thread::sleep(WARM_UP);
        assert!(service.status().is_none(), "it ended early\n{}", service.account());
        let flags = format!("--pid {}{}", service.pid(), window.flags());
        let mut memtide = Memtide::watch(&flags).unchecked();
        let began = Timestamp::now();
        let growth = match case.package {
            Package::Java { leaks_in_heap: true } => Growth::measure_java_heap(measured, duration),
            _ => Growth::measure(measured, duration),
        };
        let events = memtide.stop();
        let verdict = |event: &Value| Verdict {
            seconds: opened::seconds_since(began, event),
            kind: event.text("kind").to_owned(),
            location: event["location"].as_str().map(str::to_owned),
        };
        Self { growth, verdicts: events.opened().iter().map(verdict).collect(), events }
    }

    /// Prints what was wrong with it, and keeps its events.
    pub fn report(&self, fault: &str, case: &Case, version: &str) {
        let name = format!("real-leaks-{}-{}", case.name, version.replace('.', "-"));
        println!("{fault}: {} on {} {version}", case.name, case.package.name());
        println!("    report: {}", case.report);
        for Verdict { seconds, kind, location } in &self.verdicts {
            let location = location.as_deref().unwrap_or("-");
            println!("    opened: {kind} {location} at {seconds:.0} s");
        }
        println!("    events: {}", crate::keep_events(&name, &self.events).display());
    }
}
