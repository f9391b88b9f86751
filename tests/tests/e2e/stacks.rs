//! Stacks and locations, on optimised code without frame pointers.

use std::fs;
use std::process::Command;

use memtide_tests::*;

use crate::support::*;

fn site_of(way: &str) -> Value {
    let target = Process::ready(workload("leak.c").arg(way));
    leaking_site(&mut judge(&target))
}

fn line_of(text: &str) -> i64 {
    Workload::new("leak.c").line_of(text)
}

#[track_caller]
fn assert_has_in_order(site: &Value, wanted: &[&str]) {
    let mut functions = site.functions();
    functions.retain(|function| wanted.contains(function));
    assert_eq!(functions, wanted, "{site}");
}

#[test]
fn a_stack_is_unwound_through_libc_to_its_end() {
    let site = site_of("callback");
    assert_has_in_order(
        &site,
        &["add_entry", "compare_and_leak", "sort_entries", "main", "_start"],
    );
    assert!(site["location"] == leak_location() && site["truncated"] == false, "{site}");
    let frame = site.list("stack").iter().find(|frame| frame["function"] == "add_entry").unwrap();
    assert!(frame.text("file").ends_with("leak.c") && frame["runtime"] == "native", "{frame}");
    assert_eq!(frame["module"], Workload::new("leak.c").build().to_str().unwrap());
}

#[test]
fn inlined_functions_have_frames_of_their_own() {
    let site = site_of("inlined");
    assert_eq!(site["location"], format!("make_node (leak.c:{})", line_of("the inlined leak")));
    let stack = site.list("stack");
    let inner = stack.iter().position(|frame| frame["function"] == "make_node").unwrap();
    let (inner, outer) = (&stack[inner], &stack[inner + 1]);
    assert!(inner["inlined"] == true && outer["inlined"].is_null(), "{site}");
    assert!(outer["function"] == "add_node" && outer["line"] == line_of("the inlined call"));
}

#[test]
fn a_stack_too_deep_for_a_line_is_cut_at_its_outer_end_and_marked() {
    let site = site_of("deep");
    assert!(site["truncated"] == true && site["location"] == leak_location(), "{site}");
    assert_eq!(site.functions().last(), Some(&"descend"));
}

#[test]
fn the_location_is_the_caller_of_strdup() {
    let location = format!("copy_name (leak.c:{})", line_of("the copy"));
    assert_eq!(site_of("strdup")["location"], location);
}

#[test]
fn the_location_is_the_user_of_a_cpp_container() {
    for optimisation in ["-O2", "-O0"] {
        let program = Workload::new("objects.cpp").flags(optimisation);
        let mut target = Process::ready(&mut program.command());
        target.send("leak-in-a-vector");
        let site = leaking_site(&mut judge(&target));
        let place = format!(" (objects.cpp:{})", program.line_of("the growing vector"));
        assert!(site.is_at("shop::Ledger::archive"), "{site}");
        assert!(site.text("location").ends_with(&place), "{site}");
    }
}

#[test]
fn the_location_is_the_caller_of_vec_push() {
    for optimisation in ["", "-Copt-level=0", "-Csymbol-mangling-version=v0"] {
        let program = Workload::new("journal.rs").flags(optimisation);
        let target = Process::ready(&mut program.command());
        let site = leaking_site(&mut judge(&target));
        let location =
            format!("journal::append_record (journal.rs:{})", program.line_of("the leak"));
        assert_eq!(site["location"], location, "{site}");
    }
}

#[test]
fn a_sites_id_is_the_same_in_another_process_and_run_and_differs_between_stacks() {
    let [first, again, other] =
        ["heap", "heap", "callback"].map(|way| site_of(way)["site"].clone());
    assert!(first == again && first != other, "{first} {again} {other}");
}

#[test]
fn sites_past_the_top_are_summed() {
    let mut target = Process::ready(workload("leak.c").arg("two"));
    let mut memtide = watch(&target, &format!("{EXACT} --top 1"));
    leaking_site(&mut memtide);
    target.order("stop");
    let live = memtide.latest("memory", target.pid()).int("heap_live_bytes");
    let mut sites = memtide.next_report().of("site");
    sites.retain(|site| site["source"] == "malloc");
    let [top, rest] = &sites[..] else { panic!("not two sites: {sites:?}") };
    assert!(top.is_at("add_index") && rest["site"].is_null(), "{sites:?}");
    assert_eq!(sites.total("live_bytes"), live);
}

#[test]
fn a_library_that_is_loaded_late_is_unwound_and_named() {
    let plugin = Workload::new("plugin.c").flags("-shared -fPIC").build();
    let mut host = Process::ready(&mut workload("host.c"));
    let mut memtide = judge(&host);
    memtide.next_report();
    host.order(plugin.to_str().unwrap());
    let leak = first_leak(&mut memtide, "heap");
    assert!(leak.text("location").starts_with("plugin_step (plugin.c:"), "{leak}");
    assert_has_in_order(&leak, &["plugin_step", "main"]);
}

#[test]
fn a_deleted_or_replaced_binary_is_probed_and_named_as_it_runs() {
    for replacement in [None, Some(Workload::new("cache.c").build())] {
        let folder = scratch();
        let path = folder.path().join("service");
        // Static, so that the probes too must go into the file that is gone.
        install(Workload::new("leak.c").flags("-static").build(), &path);
        let target = Process::ready(&mut Command::new(&path));
        fs::remove_file(&path).unwrap();
        replacement.inspect(|other| install(other, &path));
        assert_eq!(leaking_site(&mut judge(&target))["location"], leak_location());
    }
}

#[test]
fn a_process_that_ends_before_any_report_still_has_its_names() {
    let mut memtide = Memtide::run("--interval 1m --window 1m", &workload("heap.c"));
    memtide.process.send("retain 100 of 100000");
    let sites = memtide.finish().of("site");
    let retained =
        sites.iter().find(|site| site["source"] == "malloc" && site.is_at("retain_blocks"));
    assert_within(1.0, "live bytes", retained.expect("no such site").float("live_bytes"), 1e7);
}
