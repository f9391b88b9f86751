//! The objects of Python, Ruby, Perl and PHP, and the variables that hold them.

use std::path::PathBuf;
use std::process::Command;

use memtide_tests::*;

use super::{conclude, holder_of, inspect, sole_holder};

pub fn retaining_script(interpreter: &Interpreter) -> Command {
    let folder = root().join("tests/workloads/holders");
    interpreter
        .command(&folder.join("retain").with_extension(interpreter.language.extension()), &folder)
}

/// Returns the runtime's own count of visits too.
fn inspected(mut program: Command, way: &str, count: u32) -> (Vec<Value>, f64) {
    let mut script = Process::ready(&mut program);
    let before = script.ask(&format!("{way} {}", count / 4))["visits"];
    let memtide = inspect(script.pid(), "");
    let after = script.ask(&format!("{way} {count}"))["visits"];
    let events = conclude(memtide);
    assert!(events.of("census").total("bytes") < proc::bytes(script.pid(), "status", "VmData"));
    assert_eq!(events.of("notice"), [] as [Value; 0]);
    if after > before {
        let visits = events.of("census").into_iter().find(|it| it["type_name"] == "Visit").unwrap();
        assert_within(
            5.0,
            "the number of new visits",
            visits.float("count_delta"),
            (after - before) as f64,
        );
    }
    (events, after as f64)
}

fn assert_visits_are_held(program: Command, way: &str, variable: &str) {
    let (events, visits) = inspected(program, way, 40_000);
    let census = events.of("census");
    // A hash can outweigh what it holds, and before Python 3.11 so does each instance's own dict.
    let rows = census.iter().filter(|it| it["type_name"] != "dict");
    let row = rows.take(if way == "hash" { 3 } else { 1 }).find(|it| it["type_name"] == "Visit");
    assert_within(
        5.0,
        "the number of visits",
        row.unwrap_or_else(|| panic!("{:#?}", &census[..4])).float("count"),
        visits,
    );
    let scraps = census.iter().find(|it| it["type_name"] == "Scrap");
    assert!(scraps.is_none_or(|it| it.float("impact_percent") < 1.0), "{scraps:?}");
    let event = holder_of(&events, |it| it["type_name"] == "Visit");
    let holder = sole_holder(&event);
    assert!(holder["kind"] == "variable" && holder["name"] == variable, "{event}");
}

fn containers_are_named(interpreter: &Interpreter) {
    let variables = match interpreter.language {
        Language::Python => ["KEPT", "BY_ID", "chain"],
        Language::Ruby => ["KEPT", "$by_id", "$chain"],
        Language::Perl => ["@kept", "%main::by_id", "$chain"],
        Language::Php => ["Registry::$kept", "by_id()::$visits", "$chain"],
    };
    for (way, variable) in ["list", "hash", "chain"].into_iter().zip(variables) {
        assert_visits_are_held(retaining_script(interpreter), way, variable);
    }
}

fn buffers_count_to_their_objects_and_lead_to_their_line(interpreter: &Interpreter) {
    let (events, _) = inspected(retaining_script(interpreter), "strings", 400);
    let (strings, variable) = match interpreter.language {
        Language::Python => ("str", "Registry.pages"),
        Language::Ruby => ("String", "Registry"),
        Language::Perl => ("SCALAR", "@Registry::pages"),
        Language::Php => ("string", "Registry::$pages"),
    };
    let first = &events.of("census")[0];
    assert!(
        first["type_name"] == strings && first["runtime"] == interpreter.language.name(),
        "{first}"
    );
    assert_within(5.0, "the growth of strings", first.float("bytes_delta"), 400.0 * 20_200.0);
    // PHP's are not from `malloc`, so they have no site.
    if interpreter.language == Language::Php {
        let event = holder_of(&events, |it| it["type_name"] == strings);
        return assert_eq!(sole_holder(&event)["name"], variable, "{event}");
    }
    let site = holder_of(&events, |it| it["site"].is_string());
    assert!(
        site.text("location").contains("(retain.") && sole_holder(&site)["name"] == variable,
        "{site}"
    );
}

#[test]
fn perls_shared_keys_are_held_by_the_hash_that_uses_them() {
    let (events, _) = inspected(retaining_script(&Language::Perl.debian()), "keys", 400);
    let site = holder_of(&events, |it| it["site"].is_string());
    assert_eq!(sole_holder(&site)["name"], "%main::by_id", "{site}");
}

fn assert_cycles_are_unreachable(interpreter: &Interpreter) {
    let (events, _) = inspected(retaining_script(interpreter), "cycles", 10_000);
    let visits = holder_of(&events, |it| it["type_name"] == "Visit");
    assert_within(
        5.0,
        &format!("what is unreachable of {visits}"),
        visits.float("unreachable_bytes"),
        visits.float("live_bytes"),
    );
}

macro_rules! interpreters {
    ($($(#[$attribute:meta])* $name:ident: $interpreter:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            $(#[$attribute])*
            fn containers() {
                containers_are_named(&$interpreter);
            }

            #[test]
            $(#[$attribute])*
            fn buffers_and_cycles() {
                buffers_count_to_their_objects_and_lead_to_their_line(&$interpreter);
                if $interpreter.language != Language::Ruby {
                    assert_cycles_are_unreachable(&$interpreter);
                }
            }
        }
    )*};
}

interpreters! {
    python: Language::Python.debian(),
    ruby: Language::Ruby.debian(),
    perl: Language::Perl.debian(),
    #[ignore = "part of --full"] php: Language::Php.debian(),
    #[ignore = "part of --full"] python_3_8: Language::Python.version("3.8"),
    #[ignore = "part of --full"] python_3_9: Language::Python.version("3.9"),
    #[ignore = "part of --full"] python_3_10: Language::Python.version("3.10"),
    #[ignore = "part of --full"] python_3_12: Language::Python.version("3.12"),
    #[ignore = "part of --full"] python_3_13: Language::Python.version("3.13"),
    #[ignore = "part of --full"] python_3_14: Language::Python.version("3.14"),
    #[ignore = "part of --full"] python_3_15: Language::Python.version("3.15"),
    #[ignore = "part of --full"] ruby_3_2: Language::Ruby.version("3.2"),
    #[ignore = "part of --full"] ruby_3_3: Language::Ruby.version("3.3"),
    #[ignore = "part of --full"] ruby_3_4: Language::Ruby.version("3.4"),
    #[ignore = "part of --full"] ruby_4_0: Language::Ruby.version("4.0"),
    #[ignore = "part of --full"] perl_5_32: Language::Perl.version("5.32"),
    #[ignore = "part of --full"] perl_5_44: Language::Perl.version("5.44"),
    #[ignore = "part of --full"] php_8_1: Language::Php.version("8.1"),
    #[ignore = "part of --full"] php_8_5: Language::Php.version("8.5"),
}

#[test]
fn phps_census_adds_up_to_its_own_count_of_bytes() {
    let mut script = Process::ready(&mut retaining_script(&Language::Php.debian()));
    let empty = script.ask("list 0")["used"];
    let memtide = inspect(script.pid(), "");
    let used = ["list 100000", "hash 50000", "strings 1000"].map(|order| script.ask(order)["used"]);
    let census = conclude(memtide).of("census");
    let visits = census.iter().find(|it| it["type_name"] == "Visit").unwrap();
    assert_within(1.0, "the number of visits", visits.float("count"), 150_000.0);
    let counted = census.total("bytes_delta");
    // PHP's own list of objects is in its count, and is no type's.
    assert_within(10.0, "the bytes in use", counted as f64, (used[2] - empty) as f64);
}

#[test]
fn rubys_thread_locals_are_variables_too() {
    assert_visits_are_held(
        retaining_script(&Language::Ruby.debian()),
        "thread",
        "Thread.current[:visits]",
    );
}

#[test]
fn the_deleted_entries_of_a_ruby_hash_hold_nothing() {
    let mut script = Process::ready(&mut retaining_script(&Language::Ruby.debian()));
    let memtide = inspect(script.pid(), "");
    script.ask("hash 40000");
    script.ask("delete 20000");
    // Stale pointers in freed memory may reach some of the rest, and give them other holders.
    let visits = holder_of(&conclude(memtide), |it| it["type_name"] == "Visit");
    let held = visits.list("holders").iter().find(|it| it["name"] == "$by_id").unwrap();
    assert_within(
        5.0,
        &format!("the hash's part of {visits}"),
        held.float("bytes"),
        20_000.0 * 40.0,
    );
}

#[test]
fn a_dict_that_gets_a_new_table_while_it_is_read_keeps_its_objects() {
    let (events, _) = inspected(retaining_script(&Language::Python.debian()), "rebuilt", 40_000);
    let event = holder_of(&events, |it| it["type_name"] == "Visit");
    assert_eq!(sole_holder(&event)["name"], "BY_ID");
}

#[test]
fn what_no_variable_holds_is_credited_to_the_nearest_object_that_tells() {
    let (events, _) = inspected(retaining_script(&Language::Python.debian()), "cart", 40_000);
    let event = holder_of(&events, |it| it["type_name"] == "Visit");
    assert!(
        sole_holder(&event)["kind"] == "object" && sole_holder(&event)["name"] == "Cart",
        "{event}"
    );
}

fn jemalloc() -> PathBuf {
    require::file("/usr/lib/x86_64-linux-gnu/libjemalloc.so", "libjemalloc-dev").into()
}

#[test]
fn objects_are_counted_under_jemalloc_too() {
    for (language, variable) in Language::ALL.into_iter().zip(["KEPT", "KEPT", "@kept"]) {
        let mut program = retaining_script(&language.debian());
        program.env("LD_PRELOAD", jemalloc());
        assert_visits_are_held(program, "list", variable);
    }
}

#[test]
fn python_without_its_pools_is_counted_under_any_allocator() {
    for preload in [PathBuf::new(), jemalloc()] {
        let mut program = retaining_script(&Language::Python.debian());
        program.env("PYTHONMALLOC", "malloc").env("LD_PRELOAD", preload);
        assert_visits_are_held(program, "list", "KEPT");
    }
}

#[test]
#[ignore = "part of --full"]
fn an_unknown_version_gets_native_holders_and_a_notice() {
    let mut script = Process::ready(&mut retaining_script(&Language::Python.version("3.7")));
    let mut memtide = inspect(script.pid(), "");
    script.ask("strings 400");
    // An interpreter gets a second to start before it is called unknown.
    memtide.wait_for("a notice", |event| event.is("notice"));
    let events = conclude(memtide);
    let codes: Vec<_> = events.of("notice").iter().map(|it| it.text("code").to_owned()).collect();
    assert_eq!(codes, ["unknown_interpreter", "no_census"]);
    let strings = &events.of("holder")[0];
    sole_holder(strings);
    assert_within(15.0, "live bytes", strings.float("live_bytes"), 8e6);
}
