//! What an event is about, in the names of OpenTelemetry's semantic conventions.

use serde_json::{Map, Value, json};

use crate::model::container::{pod_uid, split_image};

/// Attributes, and the fields that they copy.
const COPIED: &[(&str, &str)] = &[
    ("process.pid", "pid"),
    ("process.title", "comm"),
    ("process.linux.cgroup", "cgroup"),
    ("container.id", "container"),
    ("k8s.pod.name", "pod"),
    ("k8s.namespace.name", "namespace"),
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
    let (image, is_in_pod) = (event["image"].as_str().map(split_image), !event["pod"].is_null());
    let cgroup = event["cgroup"].as_str().filter(|_| is_in_pod).unwrap_or_default();
    let derived = [
        (
            if is_in_pod { "k8s.container.name" } else { "container.name" },
            event["container_name"].clone(),
        ),
        ("container.image.name", json!(image.map(|(repository, _)| repository))),
        ("container.image.tags", json!(image.and_then(|(_, tag)| Some([tag?])))),
        ("k8s.pod.uid", json!(cgroup.rsplit('/').find_map(pod_uid))),
    ];
    let all = own.into_iter().chain(given).chain(copied).chain(derived);
    all.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_process_keeps_its_own_names_over_those_given_for_memtide() {
        let uid = "2c48913c-b29f-11e7-9350-020968147796";
        let event = json!({
            "host": "a", "cgroup": format!("/kubepods/pod{uid}/c0ffee"), "pod": "web-1",
            "container_name": "app", "image": "hub/web:1.4", "container": null,
        });
        let given = ["host.name", "k8s.pod.name"].map(|name| (name.to_owned(), "given".to_owned()));
        let found = attributes(&event, &given);
        let names = [
            "host.name",
            "k8s.pod.name",
            "k8s.pod.uid",
            "k8s.container.name",
            "container.image.name",
        ];
        assert_eq!(names.map(|name| &found[name]), ["given", "web-1", uid, "app", "hub/web"]);
        assert_eq!(found["container.image.tags"], json!(["1.4"]));
        assert!(!found.contains_key("container.id") && !found.contains_key("container.name"));
    }
}
