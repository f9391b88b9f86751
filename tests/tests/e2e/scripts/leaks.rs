//! The leaking line is named, and never the one that churns beside it.

use memtide_tests::*;

use super::{assert_named, command, extension, in_each_language, place, places, start};
use crate::support::container::Image;
use crate::support::*;

in_each_language! {
    a_site_has_the_scripts_line,
    large_strings_are_named,
    small_objects_are_named,
    a_growing_container_is_named,
    the_thread_that_leaks_is_named,
    an_extensions_frames_stand_between_the_scripts,
    the_default_settings_name_the_line_too,
    run_has_frames_from_the_start,
}

/// It needs no census, so an emulated guest has the time for it.
fn a_site_has_the_scripts_line(interpreter: &Interpreter) {
    let target = start(interpreter, "strings");
    let [line, the_loop] = ["leaks strings", "the loop"].map(|it| place(interpreter.language, it));
    let is_at_line = |it: &Value| is_leaking_site(it) && it.text("location").ends_with(&line);
    let site = judge(&target).wait_for("the line's site", is_at_line);
    assert!(places(&site).iter().any(|frame| frame.ends_with(&the_loop)), "{site}");
}

pub fn large_strings_are_named(interpreter: &Interpreter) {
    let target = start(interpreter, "strings");
    let leak = assert_named(judge(&target), interpreter.language, "leaks strings");
    assert!(leak.is_at("strings"), "{leak}");
    let the_loop = place(interpreter.language, "the loop");
    assert!(places(&leak).iter().any(|frame| frame.ends_with(&the_loop)), "{leak}");
}

pub fn small_objects_are_named(interpreter: &Interpreter) {
    let target = start(interpreter, "objects");
    let leak = assert_named(judge(&target), interpreter.language, "leaks objects");
    assert!(leak["type_name"].is_string() && leak["holder_kind"] == "variable", "{leak}");
}

pub fn a_growing_container_is_named(interpreter: &Interpreter) {
    let target = start(interpreter, "container");
    assert_named(judge(&target), interpreter.language, "leaks container");
}

pub fn the_thread_that_leaks_is_named(interpreter: &Interpreter) {
    let target = start(interpreter, "thread");
    assert_named(judge(&target), interpreter.language, "leaks strings");
}

fn the_default_settings_name_the_line_too(interpreter: &Interpreter) {
    let target = start(interpreter, "strings");
    assert_named(watch(&target, JUDGE), interpreter.language, "leaks strings");
}

fn run_has_frames_from_the_start(interpreter: &Interpreter) {
    let mut memtide = Memtide::run(JUDGE, command(interpreter).arg("strings"));
    let leak = memtide.wait_for("a leak", |event| event.opens("heap"));
    assert!(
        leak.text("location").ends_with(&place(interpreter.language, "leaks strings")),
        "{leak}"
    );
}

pub fn an_extensions_frames_stand_between_the_scripts(interpreter: &Interpreter) {
    let (language, (source, folder)) = (interpreter.language, extension(interpreter));
    let mut command = interpreter.command(&super::source(language), folder.path());
    let target = Process::ready(command.arg("extension").env("NATIVE", folder.path()));
    let leak = judge(&target).wait_for("a leak", |event| event.opens("heap"));
    assert_eq!(leak["location"], format!("lose_buffer (native.c:{})", source.line_of("the leak")));

    let (places, expected) = (places(&leak), ["calls native", "calls back", "the loop"]);
    let [inner, outer, the_loop] = expected.map(|comment| place(language, comment));
    let mut rest = places.iter();
    for wanted in
        ["lose_buffer (", "leak (native.c", &inner, "call_back (native.c", &outer, &the_loop]
    {
        assert!(
            rest.any(|frame| frame.contains(wanted)),
            "{wanted} is out of order in {places:#?}"
        );
    }
}

fn assert_garbage_is_no_leak(language: Language) {
    let target = start(&language.debian(), "garbage");
    let mut memtide = judge(&target);
    // The pile grows for longer than a window each time.
    for _ in 0..3 {
        memtide.wait_for("a collection", |event| event.is("gc"));
    }
    let events = memtide.stop();
    assert!(events.iter().any(|event| event.is("site") && event.int("live_bytes") > 8 << 20));
    assert_eq!(events.opened(), [] as [Value; 0]);
}

#[test]
fn pythons_cycles_that_wait_for_collection_are_no_leak() {
    assert_garbage_is_no_leak(Language::Python);
}

#[test]
#[ignore = "part of --full"]
fn rubys_garbage_that_waits_for_collection_is_no_leak() {
    assert_garbage_is_no_leak(Language::Ruby);
}

#[test]
fn an_interpreter_that_only_a_container_has_is_read() {
    let image = Image::of(&Language::Perl.debian().program);
    let script = "sub add { push @kept, 'x' x $size } $size = 40_000; $| = 1; print qq(ready\\n);\n\
                  while (1) { add(); select undef, undef, undef, 0.01 }";
    install("/dev/null", image.path("/dev/null"));
    std::fs::write(image.path("/service.pl"), script).unwrap();
    let container = image.start_with(&["/service.pl"]);
    assert_eq!(first_leak(&mut container.judge(), "heap")["location"], "add (service.pl:1)");
}
