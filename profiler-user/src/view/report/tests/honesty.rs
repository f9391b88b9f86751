//! What is not known is shown as that, and not as zero or as gone.

use super::*;
use crate::event::*;

fn text(script: Script, view: View) -> String {
    written(&digest(&script.events), None, view, Format::Table)
}

fn started() -> Script {
    Script::default().at(0, Body::Start(samples::start()))
}

fn named(comm: &str, pid: u32) -> Process {
    Process { comm: comm.into(), ..samples::process(pid) }
}

#[test]
fn a_leak_is_gone_only_from_a_program_that_was_judged_and_no_longer_grows() {
    let other = Memory { process: named("cron", 9), ..steady(9) };
    for (own, change, doubt) in [
        (Some(Verdict::Stable), "gone", Value::Null),
        (Some(Verdict::Unknown), "unknown", json!("not judged")),
        (Some(Verdict::Growing), "unknown", json!("still growing")),
        (None, "unknown", json!("not present")),
    ] {
        let later =
            own.iter().map(|&verdict| Memory { verdict, ..steady(70) }).chain([other.clone()]);
        let later = later.fold(started(), |script, memory| script.at(40, Body::Memory(memory)));
        let report = document(&digest(&later.events), Some(&digest(&workers().events)));
        assert_eq!(
            [&report["leaks"][0]["change"], &report["leaks"][0]["doubt"]],
            [&json!(change), &doubt]
        );
        assert!(report["headline"].as_str().unwrap().contains(doubt.as_str().unwrap_or("1 gone")));
    }
}

#[test]
fn a_heap_that_the_first_release_saw_torn_down_at_exit_had_leaked() {
    let base = started()
        .at(40, Body::Memory(steady(7)))
        .at(40, Body::Leak(samples::leak(7, "add")))
        .at(50, Body::Leak(samples::cleared(7, "add", ClearReason::Released)))
        .at(50, Body::Exit(Exit { process: samples::process(7), ..Exit::default() }));
    let later = started().at(40, Body::Memory(steady(70)));
    assert_eq!(
        document(&digest(&later.events), Some(&digest(&base.events)))["leaks"][0]["change"],
        "gone"
    );
}

#[test]
fn a_comparison_is_led_by_rates_and_has_no_size_for_a_side_without_probes() {
    let imports = Site { growth_bytes_per_sec: Some(0.0), ..samples::site(70, "import", 1 << 30) };
    let base = digest(&workers().events);
    let later = started().at(9, Body::Memory(steady(70))).at(9, Body::Site(imports));
    assert_eq!(
        document(&digest(&later.events), Some(&base))["sites"][0]["location"],
        "add (app.c:10)"
    );

    let unprobed = started().at(9, Body::Memory(Memory { heap_live_bytes: None, ..steady(70) }));
    let site = &document(&digest(&unprobed.events), Some(&base))["sites"][0];
    assert!(site["live_bytes"].is_null() && site["change_bytes"].is_null(), "{site}");
}

#[test]
fn a_size_from_before_the_probes_left_is_dated_or_left_out() {
    let tracking = Tracking { heap_coverage: Some(0.0), ..Tracking::default() };
    let route =
        Route { count: 9, attributed: 9, retained_bytes: Some(0), tracking, ..Route::default() };
    let script =
        workers().at(60, Body::Memory(Memory { tracking, ..steady(7) })).at(60, Body::Route(route));
    let report = document(&digest(&script.events), None);
    let own = report["processes"].as_array().unwrap().iter().find(|it| it["pid"] == 7).unwrap();
    assert!(own["heap_live_bytes"].is_null() && report["routes"][0]["retained_bytes"].is_null());
    assert_eq!(report["sites"][0]["as_of"], samples::time(10).to_string());
    assert!(text(script, View::Summary).contains("when last probed at"));
}

#[test]
fn an_inspection_names_its_process_and_leaves_its_verdict() {
    let unjudged = Memory { verdict: Verdict::Unknown, ..steady(7) };
    let (process, type_name) = (samples::process(7), Some("Item".into()));
    let mut script = workers()
        .at(20, Body::Memory(unjudged))
        .at(20, Body::Census(Census { process: process.clone(), ..Census::default() }))
        .at(20, Body::Holder(Holder { process, type_name, ..Holder::default() }));
    script.events.iter_mut().rev().take(3).for_each(|event| event.run = "inspection".into());
    let digest = digest(&script.events);
    assert!(
        document(&digest, None)["processes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["verdict"] == "growing")
    );
    for view in [View::Census, View::Holders] {
        assert!(written(&digest, None, view, Format::Table).contains("app[7]"));
    }
}

#[test]
fn a_quick_request_that_grew_most_is_among_the_heaviest_and_an_untimed_call_has_no_time() {
    let slow = |script: Script, duration_ns| {
        script.at(1, Body::Request(Request { duration_ns, ..Request::default() }))
    };
    let syscalls = Some(vec![RequestSyscall { name: "recvfrom".into(), count: 1, total_ns: 0 }]);
    let quick =
        Request { route: "/cart".into(), rss_after_bytes: 1 << 20, syscalls, ..Request::default() };
    let script = (1..3000).fold(started().at(1, Body::Request(quick)), slow);
    let page = written(&digest(&script.events), None, View::Requests, Format::Html);
    assert!(page.contains("/cart") && page.contains("1 × recvfrom, not timed"));
}

#[test]
fn a_page_says_how_many_curves_it_leaves_out() {
    let sample = |script: Script, index: u32| {
        script.at((index / 15).into(), Body::Memory(steady(index % 15)))
    };
    let digest = digest(&(0..30).fold(started(), sample).events);
    assert!(
        written(&digest, None, View::Summary, Format::Html)
            .contains("12 most telling of 15 curves")
    );
}

#[test]
fn an_empty_view_of_routes_says_why() {
    for (requests, reason) in [(false, "recorded without --requests"), (true, "no request ended")] {
        let mut start = samples::start();
        start.settings.requests = Some(requests);
        let digest = digest(&Script::default().at(0, Body::Start(start)).events);
        for format in [Format::Table, Format::Json, Format::Html] {
            assert!(written(&digest, None, View::Routes, format).contains(reason));
        }
    }
}

#[test]
fn a_route_has_a_row_for_each_service_and_no_figure_from_a_few_of_its_requests() {
    let route = |comm, attributed| {
        let (retained_bytes, fds_left_open) = (Some(11 << 10), Some(0));
        Body::Route(Route {
            process: named(comm, 7),
            count: 747,
            attributed,
            retained_bytes,
            fds_left_open,
            ..Route::default()
        })
    };
    let script = started().at(1, route("nginx", 2)).at(1, route("gunicorn", 747));
    let routes = &document(&digest(&script.events), None)["routes"];
    let row =
        |index: usize| ["comm", "count", "retained_bytes"].map(|key| routes[index][key].clone());
    assert_eq!(json!([row(0), row(1)]), json!([["gunicorn", 747, 11 << 10], ["nginx", 747, null]]));
    assert!(text(script, View::Routes).contains("0.3%"));
}

#[test]
fn very_many_sites_keep_their_total_and_only_the_largest_their_stacks() {
    let site = |script: Script, index: u32| {
        script.at(
            1,
            Body::Site(samples::site(
                index / 30,
                &format!("f{index}"),
                1 + u64::from(index * 7 % 30_000),
            )),
        )
    };
    let digest = digest(&(0..30_000).fold(started(), site).events);
    let sites = digest.processes.sites(None);
    assert!(sites.len() < 10_000 && sites[0].live_bytes == 30_000 && sites[0].stack.is_some());
    assert_eq!(sites.iter().map(|site| site.live_bytes).sum::<u64>(), (1..=30_000).sum::<u64>());
    assert!(overview::caveats(&digest)[0].contains("too many stacks"));
}

#[test]
fn waits_for_work_and_routine_errors_are_set_apart() {
    let mut waits = samples::syscalls(7, "epoll_wait", 9000, 5);
    waits.calls[0].errnos[0].name = "EINTR".into();
    let script = started()
        .at(1, Body::Syscalls(waits))
        .at(1, Body::Syscalls(samples::syscalls(7, "read", 10, 1)));
    let table = text(script, View::Syscalls);
    assert!(table.contains("9,010 calls, 1 failed, 5 routine errors, 9.0 ms idle"), "{table}");
    let first = table.lines().find(|line| line.contains('%') && !line.contains("% time")).unwrap();
    assert!(first.contains("100") && first.contains("read"), "{table}");
}
