//! The leaks that memtide opened, in the terms that scoring needs.

use std::fmt;

use jiff::Timestamp;

use crate::{Event, Events, Value};

#[derive(Clone, Debug, Default)]
pub struct Opened {
    /// Since the run began.
    pub seconds: f64,
    pub kind: String,
    pub confidence: f64,
    /// The function in its `location`, or `-` if it has none.
    pub function: String,
    /// Its process and stack.
    pub site: (i64, String),
    /// Bytes or descriptors.
    pub per_second: f64,
}

pub fn leaks(events: &[Value], began: Timestamp) -> Vec<Opened> {
    let read = |event: &Value| Opened {
        seconds: seconds_since(began, event),
        kind: event.text("kind").to_owned(),
        confidence: event.float("confidence"),
        function: event["location"].as_str().map_or("-", function).to_owned(),
        site: (event.int("pid"), event.text("site").to_owned()),
        per_second: event["growth_bytes_per_sec"]
            .as_f64()
            .unwrap_or_else(|| event.float("growth_fds_per_sec")),
    };
    events.opened().iter().map(read).collect()
}

pub fn seconds_since(moment: Timestamp, event: &Value) -> f64 {
    event.text("time").parse::<Timestamp>().unwrap().duration_since(moment).as_secs_f64()
}

fn function(location: &str) -> &str {
    location.split([' ', '(']).next().unwrap_or(location)
}

impl fmt::Display for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, function, per_second, seconds, .. } = self;
        write!(f, "{kind} {function} {per_second:.0}/s at {seconds:.1} s")
    }
}

pub fn list(opened: &[Opened]) -> String {
    let each: Vec<String> = opened.iter().map(Opened::to_string).collect();
    if each.is_empty() { "nothing".to_owned() } else { each.join("; ") }
}
