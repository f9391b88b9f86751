//! `memtide schema` is strict enough for the check that every test makes with it to mean something.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;

use memtide_tests::*;
use serde_json::json;

use crate::support::fields;

fn passes(events: &[&Value]) -> bool {
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    catch_unwind(|| checked_events(&lines)).is_ok()
}

#[test]
fn the_schema_accepts_an_event_and_refuses_each_damaged_one() {
    let good = json!({
        "schema": 1, "type": "exit", "time": "2026-01-01T00:00:00Z", "host": "h", "run": "r",
        "seq": 0, "pid": 1, "comm": "c", "process_key": "k", "cgroup": null, "unit": null,
        "container": null, "exit_code": 0, "signal": null, "peak_rss_bytes": null,
    });
    assert!(passes(&[&good]));
    assert!(!passes(&[&good, &good]), "a repeated seq passed");

    let damage = [
        ("type", json!("nonsense")),
        ("pid", json!("1")),
        ("time", json!("yesterday")),
        ("peak_rss_bytes", json!(-1)),
        ("comm", json!(null)),
        ("host", json!("h".repeat(8000))),
    ];
    for (field, value) in damage {
        let mut bad = good.clone();
        bad[field] = value;
        assert!(!passes(&[&bad]), "a bad {field} passed");
    }
}

#[test]
fn the_reference_pages_are_those_that_the_source_makes() {
    let folder = scratch();
    output_of(memtide_command("reference").arg(folder.path()));
    for page in ["commands.md", "events.md"] {
        let [made, kept] =
            [folder.path(), &root().join("docs")].map(|it| std::fs::read(it.join(page)).unwrap());
        assert!(made == kept, "docs/{page} is out of date: run `cargo run -- reference docs`");
    }
}

/// A store such as Elasticsearch gives each path one type, whichever event it is in.
#[test]
fn each_field_has_one_type_in_all_events_but_for_aborted() {
    let schema = output_of(&mut memtide_command("schema")).parse().unwrap();
    let mut types = BTreeMap::<String, BTreeSet<String>>::new();
    for line in fields::in_schema(&schema).iter().filter(|line| !line.contains(" = ")) {
        let (path, names) = line.split_once('.').unwrap().1.split_once(' ').unwrap();
        let names = names.split('|').filter(|name| !["null", "absent"].contains(name));
        types.entry(path.to_owned()).or_default().extend(names.map(str::to_owned));
    }
    types.retain(|_, names| names.len() > 1);
    assert_eq!(Vec::from_iter(types.keys()), ["aborted"], "{types:?}");
}
