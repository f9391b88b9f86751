//! What a log system can search and sort an event by, without parsing it.

use serde_json::Value;

use crate::event::{Body, Label, LeakState, Urgency};

const SEARCHABLE: &[&str] = &[
    "type",
    "run",
    "seq",
    "pid",
    "comm",
    "process_key",
    "cgroup",
    "unit",
    "container",
    "pod",
    "namespace",
    "container_name",
    "image",
    "verdict",
    "leak_id",
    "finding_id",
    "urgency",
    "state",
    "kind",
    "site",
    "location",
    "type_name",
    "holder",
    "route",
    "code",
];

/// Those that the event has.
pub fn searchable(event: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    SEARCHABLE.iter().map(|&name| (name, &event[name])).filter(|(_, value)| !value.is_null())
}

pub fn labels(body: &Body) -> &[Label] {
    match body {
        Body::Cgroup(cgroup) => &cgroup.labels,
        Body::Exits(exits) => &exits.labels,
        body => body.process().map_or(&[], |process| &process.labels),
    }
}

/// With syslog's numbers.
#[derive(Clone, Copy)]
pub enum Severity {
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
}

impl Severity {
    pub fn of(body: &Body) -> Self {
        match body {
            Body::Oom(_) => Self::Error,
            Body::Leak(leak) if leak.urgency == Some(Urgency::High) => Self::Error,
            Body::Leak(leak) if leak.state == LeakState::Open => Self::Warning,
            Body::Leak(_) | Body::Notice(_) => Self::Notice,
            _ => Self::Info,
        }
    }
}
