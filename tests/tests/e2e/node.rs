//! Node.js: the line, the type and the holder of a leak, the census, and JavaScript's frames.

use std::path::Path;
use std::process::Command;

use memtide_tests::*;

use crate::inspect::{conclude, inspect};
use crate::scripts::profiles::heavy_percent;
use crate::support::*;

/// Old objects come in a step with each collection, so a window needs several of those.
const FLAGS: &str = "--interval 500ms --window 8s";
const SECRET: &str = "hunter2secret";

fn shop(node: &Path, flags: &str, way: &str) -> Command {
    let mut command = Command::new(node);
    command.args(flags.split_whitespace()).arg(node::source("shop.js")).arg(way);
    command.env("SPEED", "4").env("SECRET", SECRET);
    command
}

fn line(way: &str) -> String {
    marked_line(&node::source("shop.js"), &format!("keeps {way}"))
}

#[track_caller]
fn only_leak(command: &mut Command) -> Value {
    let target = Process::ready(command);
    let mut memtide = watch(&target, FLAGS).patient();
    let leak = memtide.wait_for("a leak with a line", |event| event.opens("heap"));
    memtide.observe(WINDOW);
    let events = memtide.stop();
    assert!(events.opened().iter().all(|it| *it == leak || it["location"].is_null()));
    assert!(!format!("{events:?}").contains(SECRET) && target.status().is_none());
    leak
}

#[track_caller]
fn assert_named(node: &Path, flags: &str, way: &str) -> Value {
    let (type_name, holder) = match way {
        "map" => ("Order", "orders (Map, "),
        "array" => ("Order", "shop.#sold (Array, "),
        "object" => ("Order", "byName (Object, "),
        "indices" => ("Order", "byNumber (Array, "),
        "listeners" => ("Order", "bus._events (Array, "),
        _ => ("Buffer", "pages (Array, "),
    };
    let leak = only_leak(&mut shop(node, flags, way));
    assert!(leak.text("location").ends_with(&line(way)), "{leak}");
    assert!(leak["type_name"] == type_name && leak.text("holder").starts_with(holder), "{leak}");
    assert!(leak.list("stack").iter().any(|frame| frame["runtime"] == "node"), "{leak}");
    leak
}

fn orders(node: &Path) -> (Process, TempDir) {
    let (folder, mut command) = (scratch(), Command::new(node));
    command.arg(node::source("orders.js")).arg(folder.path().join("snapshot"));
    (Process::ready(&mut command), folder)
}

fn assert_census_agrees_with_a_snapshot(node: &Path) {
    let (mut target, _folder) = orders(node);
    let memtide = inspect(target.pid(), "--heap off");
    target.ask("keep");
    let (events, truth) = (conclude(memtide), target.ask("snapshot"));
    let row =
        |name| events.of("census").into_iter().find(|it| it["type_name"] == name).expect(name);
    for name in ["Visit", "Sale", "Object"] {
        assert_within(5.0, name, row(name).float("count"), truth[name] as f64);
    }
    assert_within(5.0, "visits' bytes", row("Visit").float("bytes"), truth["VisitBytes"] as f64);
    let sales = events.of("holder").into_iter().find(|it| it["type_name"] == "Sale").unwrap();
    assert_eq!(sales.list("holders")[0]["name"], "site.sales", "{sales}");
}

fn assert_frames_are_named(node: &Path) {
    let (mut target, _folder) = orders(node);
    let findings = output_of(&mut memtide_command(&format!("doctor --pid {}", target.pid())));
    assert!(findings.contains("its Node.js heap can be read"), "{findings}");
    let mut memtide =
        watch(&target, "--interval 500ms --top 100 --profile cpu --trace errors").patient();
    memtide.next_report();
    target.ask("open");
    let call = memtide.wait_for("the call", |event| event["path"] == "/nonexistent/shop.conf");
    let place = marked_line(&node::source("orders.js"), "missing");
    assert_eq!(call.text("location"), format!("open {place}"), "{call}");
    target.ask("split");
    // With so many, chance moves a share by under three points.
    memtide.wait_until("300 samples", |events| {
        let own = events.iter().filter(|it| it.is("profile") && it.functions().contains(&"spin"));
        own.map(|it| it.float("samples")).sum::<f64>() >= 300.0
    });
    let heavy = heavy_percent(&memtide.stop());
    assert!((heavy - 70.0).abs() <= 12.0, "{heavy}");
}

#[test]
fn a_map_is_named_with_its_line_its_class_and_the_heaps_limit() {
    let leak = assert_named(&node::installed(), "--max-old-space-size=300", "map");
    assert_eq!(leak.float("limit_bytes"), 300.0 * MIB, "{leak}");
    assert!(leak.float("seconds_to_limit") < 300.0 * MIB / leak.float("growth_bytes_per_sec"));
}

#[test]
#[ignore = "part of --full"]
fn churn_and_a_full_map_get_no_verdict() {
    let target = Process::ready(&mut shop(&node::installed(), "", "bounded"));
    let mut memtide = watch(&target, FLAGS);
    memtide.observe(10.0 * WINDOW);
    assert_eq!(memtide.stop().opened(), [] as [Value; 0]);
}

#[test]
fn the_census_agrees_with_a_heap_snapshot() {
    assert_census_agrees_with_a_snapshot(&node::installed());
}

#[test]
fn profiles_and_traces_have_its_frames() {
    assert_frames_are_named(&node::installed());
}

#[test]
#[ignore = "part of --full"]
fn other_containers_are_named() {
    for way in ["array", "indices", "object", "listeners", "buffers"] {
        assert_named(&node::installed(), "", way);
    }
}

#[test]
#[ignore = "part of --full"]
fn an_addons_leak_has_the_line_that_calls_it() {
    let folder = scratch();
    let addon = folder.path().join("addon.node");
    install(Workload::new("node/addon.c").flags("-shared -fPIC").build(), &addon);
    let leak = only_leak(shop(&node::installed(), "", "addon").env("ADDON", addon));
    assert!(leak.is_at("lose") && leak.text("called_from").ends_with(&line("addon")), "{leak}");
}

#[test]
#[ignore = "part of --full"]
fn other_versions_are_counted_and_profiled() {
    for node in node::RELEASES.map(node::version) {
        assert_census_agrees_with_a_snapshot(&node);
        assert_frames_are_named(&node);
    }
}

#[test]
#[ignore = "part of --full"]
fn code_from_maglev_has_the_line_of_a_call_and_of_a_store() {
    for way in ["map", "indices", "listeners"] {
        assert_named(&node::version("24"), "--no-turbofan", way);
    }
}

/// A test for each version, in each of V8's tiers.
macro_rules! tiers {
    ($($name:ident: $version:literal $flags:literal,)*) => {$(
        #[test]
        #[ignore = "part of --full"]
        fn $name() {
            assert_named(&node::version($version), $flags, "array");
        }
    )*};
}

tiers! {
    interpreted_in_20: "20" "--no-opt --no-sparkplug",
    baseline_in_20: "20" "--no-opt --sparkplug",
    optimised_in_20: "20" "",
    interpreted_in_22: "22" "--no-opt --no-maglev --no-sparkplug",
    baseline_in_22: "22" "--no-opt --no-maglev",
    optimised_in_22: "22" "",
    interpreted_in_24: "24" "--no-opt --no-maglev --no-sparkplug",
    baseline_in_24: "24" "--no-opt --no-maglev",
    maglev_in_24: "24" "--no-turbofan",
    optimised_in_24: "24" "",
}

#[test]
#[ignore = "part of --full"]
fn an_unknown_version_gets_a_notice_and_no_line() {
    let target = Process::ready(&mut shop(&node::version("18"), "", "map"));
    let mut memtide = watch(&target, JUDGE);
    let notice = memtide.wait_for("a notice", |event| event["code"] == "unknown_runtime");
    assert!(notice.text("message").contains("does not know V8 10.2"), "{notice}");
    assert!(first_leak(&mut memtide, "unattributed")["location"].is_null());
}
