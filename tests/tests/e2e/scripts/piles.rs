//! Small objects: the line, the type and the holder, beside a line that churns and a full cache.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use memtide_tests::*;

use super::{extension, in_each_language};
use crate::support::*;

/// Makes the piles grow fast enough for the short window of a test.
const SPEED: &str = "6";

in_each_language! {
    a_global_container_is_named_with_its_line_and_class,
    the_keeper_is_named_beside_the_maker,
    objects_that_no_container_holds_are_named,
    churn_and_a_full_cache_are_no_leak,
}

fn source(language: Language) -> PathBuf {
    root().join("tests/workloads/scripts/piles").with_extension(language.extension())
}

pub fn command(interpreter: &Interpreter, way: &str) -> Command {
    let source = source(interpreter.language);
    let mut command = interpreter.command(&source, source.parent().unwrap());
    command.arg(way).env("SPEED", SPEED);
    command
}

#[track_caller]
pub fn assert_line(leak: &Value, field: &str, language: Language, comment: &str) {
    let place = marked_line(&source(language), comment);
    assert!(
        leak[field].as_str().is_some_and(|it| it.ends_with(&place)),
        "{field} is not {place}: {leak}"
    );
}

/// Where censuses are slow, growth is told before it has a line. How soon one comes is a benchmark's question.
fn is_named(event: &Value) -> bool {
    event.is("leak") && event["state"] == "open" && event["kind"] != "unattributed"
}

/// With default flags but for the window. No other line is named in the next window.
#[track_caller]
pub fn only_leak(command: &mut Command) -> Value {
    let target = Process::ready(command);
    let mut memtide = watch(&target, JUDGE).patient();
    let leak = memtide.wait_for("a leak with a line", is_named);
    memtide.observe(WINDOW);
    assert_eq!(Vec::from_iter(memtide.stop().iter().filter(|it| is_named(it))), [&leak]);
    assert_eq!(leak["kind"], "heap");
    leak
}

#[track_caller]
pub fn assert_sessions_are_named(leak: &Value, language: Language) {
    assert_line(leak, "location", language, "keeps sessions");
    // A server loads the script as a module, whose name then comes first.
    let own = |field| leak.text(field).rsplit("::").next().unwrap().trim_start_matches("piles.");
    let container = ["dict", "Hash", "HASH", "array"][language as usize];
    assert!(own("type_name") == "Session" && leak["holder_kind"] == "variable", "{leak}");
    assert!(
        own("holder").trim_start_matches('$').starts_with(&format!("SESSIONS ({container}, ")),
        "{leak}"
    );
    let holder = leak.text("holder");
    assert!(holder.contains(" entries, +") && leak.text("message").contains(holder), "{leak}");
}

pub fn a_global_container_is_named_with_its_line_and_class(interpreter: &Interpreter) {
    let leak = only_leak(&mut command(interpreter, "sessions"));
    assert_sessions_are_named(&leak, interpreter.language);
}

pub fn the_keeper_is_named_beside_the_maker(interpreter: &Interpreter) {
    let leak = only_leak(&mut command(interpreter, "apart"));
    // Ruby's slots are sampled by their first tenant, and only one in a hundred of those is kept.
    if interpreter.language != Language::Ruby
        || leak["evidence"].to_string().contains("objects_stay")
    {
        assert_line(&leak, "allocated_at", interpreter.language, "makes apart");
    }
    assert_line(&leak, "kept_at", interpreter.language, "keeps apart");
}

pub fn objects_that_no_container_holds_are_named(interpreter: &Interpreter) {
    let leak = only_leak(&mut command(interpreter, "linked"));
    assert_line(&leak, "location", interpreter.language, "keeps linked");
    assert!(leak["type_name"] == "Session" && leak.text("holder").contains("chain"), "{leak}");
}

pub fn assert_no_leak(command: &mut Command) {
    let target = Process::ready(command);
    let mut memtide = judge(&target);
    memtide.observe(8.0 * WINDOW);
    assert_eq!(memtide.stop().opened(), [] as [Value; 0]);
}

fn churn_and_a_full_cache_are_no_leak(interpreter: &Interpreter) {
    assert_no_leak(&mut command(interpreter, "healthy"));
}

#[test]
fn rubys_old_garbage_is_no_leak() {
    assert_no_leak(&mut command(&Language::Ruby.debian(), "trimmed"));
}

#[test]
fn objects_from_a_types_own_free_list_are_named() {
    let leak = only_leak(&mut command(&Language::Python.debian(), "pairs"));
    assert_line(&leak, "location", Language::Python, "keeps pairs");
    assert_eq!(leak["type_name"], "tuple");
}

#[test]
fn the_line_that_keeps_comes_before_a_helper_that_makes() {
    let leak = only_leak(&mut command(&Language::Python.debian(), "helped"));
    assert_line(&leak, "location", Language::Python, "keeps helped");
    assert_line(&leak, "allocated_at", Language::Python, "makes helped");
}

#[test]
fn an_unbounded_memo_is_named_with_its_caller() {
    let leak = only_leak(&mut command(&Language::Python.debian(), "memo"));
    assert_line(&leak, "kept_at", Language::Python, "keeps memo");
    assert_line(&leak, "allocated_at", Language::Python, "makes memo");
    assert!(leak.text("holder").starts_with("load (dict, "), "{leak}");
}

#[test]
fn a_lost_reference_is_named_with_the_line_that_calls_the_extension() {
    let python = Language::Python.debian();
    let (_, folder) = extension(&python);
    let leak = only_leak(command(&python, "counted").env("PYTHONPATH", folder.path()));
    assert!(leak.is_at("lose_reference") && leak["holder_kind"] == "reference_count", "{leak}");
    assert_line(&leak, "called_from", Language::Python, "keeps counted");
}

#[test]
fn a_lost_reference_to_a_scripts_object_is_not_blamed_on_its_maker() {
    let python = Language::Python.debian();
    let (_, folder) = extension(&python);
    let leak = only_leak(command(&python, "passed").env("PYTHONPATH", folder.path()));
    assert!(leak.is_at("take_reference") && leak["type_name"] == "Session", "{leak}");
    assert_line(&leak, "called_from", Language::Python, "keeps passed");
}

#[test]
fn no_value_of_the_program_reaches_an_event_or_the_evidence() {
    let folder = scratch();
    let (evidence, secret) = (folder.path().join("evidence"), "hunter2secret");
    let target =
        Process::ready(command(&Language::Python.debian(), "secrets").env("SECRET", secret));
    let mut memtide = watch(&target, &format!("{JUDGE} --record-evidence {}", evidence.display()));
    assert!(first_leak(&mut memtide, "heap").text("holder").starts_with("SESSIONS (dict"));
    let all = format!("{:?}{}", memtide.stop(), std::fs::read_to_string(evidence).unwrap());
    assert!(all.contains("Session") && !all.contains(secret));
}

#[test]
#[ignore = "part of --full"]
fn with_its_debug_registers_taken_a_leak_still_has_its_type_and_holder() {
    let python = Language::Python.debian();
    let (_, folder) = extension(&python);
    let target = Process::ready(command(&python, "unwatchable").env("PYTHONPATH", folder.path()));
    let mut memtide = watch(&target, JUDGE);
    memtide.wait_for("a notice", |event| event["code"] == "no_watchpoints");
    let leak = memtide.wait_for("a leak", |event| event.is("leak"));
    assert!(leak["type_name"] == "Session" && leak.text("holder").starts_with("chain"), "{leak}");
    assert!(leak["location"].is_null(), "{leak}");
}

#[test]
fn perls_cycles_are_named() {
    let leak = only_leak(&mut command(&Language::Perl.debian(), "cycles"));
    assert_line(&leak, "location", Language::Perl, "keeps cycles");
    assert!(leak["type_name"] == "Session" && leak["holder_kind"] == "cycle", "{leak}");
}

fn assert_route_is_named(language: Language, app: App) {
    // The censuses of two workers and their framework need more than the usual window.
    let mut memtide = watch(&app.master, "--interval 1s --window 20s --requests").patient();
    let routes = ["/login", "/login", "/login", "/cached", "/login", "/login", "/page"];
    let leak = || memtide.wait_for("a leak with a line", is_named);
    let (leak, _) =
        Client::crowd(|| Client::closing(app.port), &routes, Duration::from_millis(60), leak);
    assert_sessions_are_named(&leak, language);
    assert_eq!(leak["route"], "/login/:id", "{leak}");
}

#[test]
fn django_in_gunicorn() {
    require::file("/usr/lib/python3/dist-packages/django/__init__.py", "python3-django");
    let app = App::gunicorn(&source(Language::Python), "--workers=2");
    assert_route_is_named(Language::Python, app);
}

#[test]
fn puma() {
    let app = App::puma(&source(Language::Ruby), "--workers=2 --threads=4:4");
    assert_route_is_named(Language::Ruby, app);
}

#[test]
fn starman() {
    assert_route_is_named(Language::Perl, App::starman(&source(Language::Perl)));
}
