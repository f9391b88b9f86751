//! What an event is about, in the names of OpenTelemetry's semantic conventions.

use serde_json::{Map, Value, json};

/// Attributes, and the fields that they copy.
const COPIED: &[(&str, &str)] = &[
    ("process.pid", "pid"),
    ("process.title", "comm"),
    ("process.linux.cgroup", "cgroup"),
    ("container.id", "container"),
];

/// `given` overrides what is said of memtide and the host, and not what is said of a process.
pub fn attributes(event: &Value, given: &[(String, String)]) -> Map<String, Value> {
    let own = [
        ("service.name", json!("memtide")),
        ("service.version", json!(env!("CARGO_PKG_VERSION"))),
        ("service.instance.id", event["run"].clone()),
        ("host.name", event["host"].clone()),
        ("os.type", json!("linux")),
    ];
    let given = given.iter().map(|(name, value)| (name.as_str(), json!(value)));
    let copied = COPIED.iter().map(|&(name, field)| (name, event[field].clone()));
    let all = own.into_iter().chain(given).chain(copied);
    all.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect()
}
