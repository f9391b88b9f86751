//! What is particular to PHP: its allocator, OPcache and its JIT, and FPM's requests.

use std::process::Command;
use std::time::Duration;

use memtide_tests::Language::Php;
use memtide_tests::*;

use super::piles::{self, assert_line, assert_no_leak, command, only_leak};
use super::{profiles, start};
use crate::support::*;

fn with_settings(settings: &str, way: &str) -> Command {
    let plain = command(&Php.debian(), way);
    let mut php = Command::new(plain.get_program());
    php.args(settings.split_whitespace().flat_map(|setting| ["-d", setting]));
    php.args(plain.get_args()).envs(plain.get_envs().filter_map(|(name, it)| Some((name, it?))));
    php
}

fn site(settings: &str) -> App {
    App::php_fpm(&root().join("tests/workloads/scripts/site.php"), settings)
}

#[test]
fn a_static_property_is_named_with_its_line_and_class() {
    piles::a_global_container_is_named_with_its_line_and_class(&Php.debian());
}

#[test]
#[ignore = "part of --full"]
fn churn_a_full_cache_and_cycles_that_wait_are_no_leak() {
    assert_no_leak(&mut command(&Php.debian(), "garbage"));
}

#[test]
#[ignore = "part of --full"]
fn strings_in_a_static_variable_are_named() {
    let leak = only_leak(&mut command(&Php.debian(), "joined"));
    assert_line(&leak, "allocated_at", Php, "makes joined");
    assert_line(&leak, "kept_at", Php, "keeps joined");
    assert!(leak["type_name"] == "string", "{leak}");
    assert!(leak.text("holder").starts_with("joined()::$lines (array, "), "{leak}");
}

#[test]
#[ignore = "part of --full"]
fn the_keeper_is_named_beside_the_maker() {
    piles::the_keeper_is_named_beside_the_maker(&Php.debian());
}

#[test]
#[ignore = "part of --full"]
fn the_line_that_runs_the_collector_is_not_taken_for_the_maker() {
    let leak = only_leak(&mut command(&Php.debian(), "collected"));
    assert_line(&leak, "location", Php, "keeps collected");
    assert!(leak["allocated_at"].is_null() || leak["allocated_at"] == leak["location"], "{leak}");
    assert!(leak.text("holder").starts_with("collected()::$shelf (array, "), "{leak}");
}

#[test]
#[ignore = "part of --full"]
fn other_shapes_are_named() {
    for (way, holder) in [
        ("linked", "$chain"),
        ("queued", "queued()::$queue"),
        ("pages", "$pages"),
        ("numbers", "$numbers"),
    ] {
        let leak = only_leak(&mut command(&Php.debian(), way));
        assert_line(&leak, "location", Php, &format!("keeps {way}"));
        assert!(leak.text("holder").starts_with(holder), "{leak}");
    }
}

#[test]
#[ignore = "part of --full"]
fn a_huge_string_that_grows_is_named() {
    let leak = only_leak(&mut command(&Php.debian(), "appended"));
    assert_line(&leak, "location", Php, "keeps appended");
}

#[test]
#[ignore = "part of --full"]
fn classes_that_opcache_shares_are_read() {
    let leak = only_leak(&mut with_settings("opcache.enable_cli=1", "sessions"));
    piles::assert_sessions_are_named(&leak, Php);
}

#[test]
#[ignore = "part of --full"]
fn compiled_code_gets_its_function_and_no_stale_line() {
    let settings = "opcache.enable_cli=1 opcache.jit=tracing opcache.jit_buffer_size=16M";
    let leak = only_leak(&mut with_settings(settings, "apart"));
    assert_eq!([&leak["location"], &leak["type_name"]], ["apart (piles.php)", "Session"], "{leak}");
}

#[test]
#[ignore = "part of --full"]
fn collections_equal_the_runtimes_own() {
    let mut target = start(&Php.debian(), "");
    let mut memtide = watch(&target, COUNT);
    memtide.next_report();
    let collections = target.ask("collect")["collections"];
    memtide.wait_until("all are counted", |it| it.of("gc").total("count") >= collections);
    let events = memtide.stop().of("gc");
    assert!(collections > 0 && events.total("count") == collections, "{events:?}");
    assert_eq!(events[0]["runtime"], "php");
}

#[test]
#[ignore = "part of --full"]
fn syscalls_go_to_the_lines_that_make_them() {
    profiles::syscalls_go_to_the_lines_that_make_them(&Php.debian());
}

#[test]
#[ignore = "part of --full"]
fn cpu_shares_match_the_scripts_split() {
    profiles::cpu_shares_match_the_scripts_split(&Php.debian());
}

#[test]
#[ignore = "part of --full"]
fn doctor_reads_its_frames_and_finds_no_unread_heap() {
    let target = start(&Php.debian(), "");
    let findings = output_of(&mut memtide_command(&format!("doctor --pid {}", target.pid())));
    assert!(findings.contains("its PHP frames can be read"), "{findings}");
    assert!(!findings.contains("heap cannot be read"), "{findings}");
}

/// First one request grows by 1 MB a second. Then many leak from `malloc`.
#[test]
fn in_fpm_only_what_outlives_its_request_is_a_leak() {
    let app = site("ffi.enable=1");
    let mut memtide = watch(&app.master, JUDGE);
    let (connect, pause) = (|| Client::closing(app.port), Duration::from_millis(20));
    connect().get(&format!("/export/{}", 4.0 * WINDOW));
    let is_alarm = |it: &&Value| it.is("leak") || it["code"] == "unexplained_growth";
    assert_eq!(memtide.events().iter().find(is_alarm), None);

    let (leak, _) = Client::crowd_of(1, connect, &["/native", "/page"], pause, || {
        memtide.wait_for("a leak with a stack", |event| event.opens("heap"))
    });
    let place = marked_line(&root().join("tests/workloads/scripts/site.php"), "leaks native");
    assert_eq!(leak.text("location"), format!(r"Site\native {place}"), "{leak}");
    let is_right = |it: &Value| it["location"].is_null() || it["location"] == leak["location"];
    assert!(memtide.stop().opened().iter().all(is_right));
}

#[test]
#[ignore = "part of --full"]
fn an_unknown_version_gets_a_notice_and_no_line() {
    let target = Process::ready(&mut command(&Php.version("8.0"), "sessions"));
    let mut memtide = watch(&target, JUDGE);
    let notice = memtide.wait_for("a notice", |event| event["code"] == "unknown_interpreter");
    assert!(notice.text("message").contains("does not know version 8.0"), "{notice}");
    assert!(first_leak(&mut memtide, "unattributed")["location"].is_null());
}

#[test]
#[ignore = "part of --full"]
fn other_versions_are_read() {
    for php in ["8.1", "8.5"].map(|version| Php.version(version)) {
        piles::a_global_container_is_named_with_its_line_and_class(&php);
        piles::objects_that_no_container_holds_are_named(&php);
    }
}
