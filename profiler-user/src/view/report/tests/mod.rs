mod honesty;

use serde_json::{Value, json};

use super::*;
use crate::event::{Body, ClearReason, Event, Frame, Memory, Site, Verdict};
use crate::view::samples::{self, Script};

fn digest(events: &[Event]) -> Digest {
    let mut digest = Digest::default();
    events.iter().for_each(|event| digest.observe(event));
    digest
}

fn written(digest: &Digest, base: Option<&Digest>, view: View, format: Format) -> String {
    let mut out = Vec::new();
    Report { digest, base, view, top: None, source: None, profile: None }
        .write(format, &mut out)
        .unwrap();
    String::from_utf8(out).unwrap()
}

fn document(digest: &Digest, base: Option<&Digest>) -> Value {
    serde_json::from_str(&written(digest, base, View::Summary, Format::Json)).unwrap()
}

fn steady(pid: u32) -> Memory {
    Memory { verdict: Verdict::Stable, ..samples::memory(pid, 1 << 20) }
}

/// Ten seconds of two workers that leak in `add`.
fn workers() -> Script {
    let mut script = Script::default().at(0, Body::Start(samples::start()));
    for (second, pid) in [(5, 7), (5, 8), (10, 7), (10, 8)] {
        script = script
            .at(second, Body::Memory(samples::memory(pid, (second as u64) << 20)))
            .at(second, Body::Site(samples::site(pid, "add", (second as u64) << 16)))
            .at(second, Body::Syscalls(samples::syscalls(pid, "read", 100, 5)));
    }
    let twin = crate::event::Leak { leak_id: "twin".into(), ..samples::leak(8, "add") };
    script.at(10, Body::Leak(samples::leak(7, "add"))).at(10, Body::Leak(twin))
}

#[test]
fn counts_are_summed_over_time_and_gauges_over_processes() {
    let report = document(&digest(&workers().events), None);
    let (site, call) = (&report["sites"][0], &report["syscalls"][0]);
    assert_eq!([&site["live_bytes"], &site["processes"]], [20 << 16, 2]);
    assert_eq!([&call["count"], &call["errors"], &call["mean_ns"]], [400, 20, 1000]);
    assert_eq!(report["processes"][0]["rss_change_bytes"], 5 << 20);
}

#[test]
fn the_order_of_events_does_not_change_a_report() {
    let mut events =
        workers().at(11, Body::Leak(samples::cleared(7, "add", ClearReason::Stopped))).events;
    let forward = document(&digest(&events), None);
    events.reverse();
    assert_eq!(document(&digest(&events), None), forward);
}

#[test]
fn a_leak_that_workers_share_is_told_once() {
    let text = written(&digest(&workers().events), None, View::Summary, Format::Table);
    assert!(text.starts_with("Found 1 leak, in 2 processes.\n"), "{text}");
    assert_eq!(text.matches("LEAK").count(), 1, "{text}");
    assert!(text.contains("Also seen in app[8]."), "{text}");
}

#[test]
fn a_leak_that_opened_before_the_period_is_recalled_unless_it_cleared() {
    let events = workers()
        .at(11, Body::Leak(samples::cleared(7, "add", ClearReason::Stopped)))
        .at(20, Body::Memory(samples::memory(7, 1)))
        .at(20, Body::Memory(samples::memory(8, 1)))
        .events;
    let (earlier, period) = events.split_at(events.len() - 2);
    let mut digest = digest(period);
    digest.recall(earlier);
    assert_eq!(digest.findings.leaks().iter().map(|f| f.id.pid).collect::<Vec<_>>(), [8]);
}

#[test]
fn sites_match_across_a_rebuild_that_moves_lines_and_clones_functions() {
    let moved = Frame {
        function: Some("add.constprop.0".into()),
        file: Some("/build/2/app.c".into()),
        line: Some(99),
        ..Frame::default()
    };
    let rebuilt = Site {
        site: Some("another id".into()),
        location: Some("add.constprop.0 (app.c:99)".into()),
        stack: vec![moved],
        ..samples::site(70, "add", 1 << 16)
    };
    let after = Script::default()
        .at(0, Body::Memory(steady(70)))
        .at(5, Body::Site(rebuilt))
        .at(5, Body::Syscalls(samples::syscalls(70, "read", 400, 0)));
    let report = document(&digest(&after.events), Some(&digest(&workers().events)));

    assert_eq!(report["sites"].as_array().unwrap().len(), 1);
    assert_eq!(report["sites"][0]["change_bytes"], -(19 << 16));
    assert_eq!(report["leaks"][0]["change"], "gone");
    let call = &report["syscalls"][0];
    assert_eq!([&call["rate_change_per_sec"], &call["count_change"]], [&json!(40.0), &json!(0)]);
}

#[test]
fn a_recording_too_short_to_judge_does_not_clear_the_bases_leak() {
    let short = Script::default().at(0, Body::Start(samples::start()));
    let report = document(&digest(&short.events), Some(&digest(&workers().events)));
    assert_eq!(report["leaks"][0]["change"], "unknown");
}

#[test]
fn hostile_text_stays_text_in_every_format_and_view() {
    let digest = digest(&samples::hostile("=1;@A<img src=x>\x1b[2J\u{9b}\n"));
    for (view, base) in
        View::value_variants().iter().flat_map(|view| [(*view, None), (*view, Some(&digest))])
    {
        for format in
            [Format::Table, Format::Json, Format::Csv, Format::Html, Format::Svg, Format::Folded]
        {
            let text = written(&digest, base, view, format);
            assert!(!text.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{format:?}");
            match format {
                Format::Html | Format::Svg => assert!(!text.contains("<img"), "{format:?}"),
                Format::Folded => {
                    // A traced call is one frame more.
                    let separators = 2 + usize::from(view == View::Calls);
                    assert_eq!((text.lines().count(), text.matches(';').count()), (1, separators))
                }
                Format::Csv => {
                    let mut cells =
                        text.split([',', ';', '\n']).map(|cell| cell.trim_start_matches('"'));
                    assert!(!cells.any(|cell| cell.starts_with(['=', '@'])), "{text}");
                }
                _ => {}
            }
        }
    }
}

#[test]
fn the_largest_numbers_and_the_ends_of_time_do_not_overflow() {
    let mut events = workers().events;
    for (index, event) in events.iter_mut().enumerate() {
        let json = serde_json::to_string(event).unwrap();
        let huge = ["100,", "655360,", "10485760,"].iter().fold(json, |json, number| {
            json.replace(&format!(":{number}"), &format!(":{},", u64::MAX))
        });
        *event = serde_json::from_str(&huge).unwrap();
        event.time = if index < 7 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
    }
    let digest = digest(&events);
    assert_eq!(document(&digest, None)["syscalls"][0]["count"], u64::MAX);
    for format in [Format::Table, Format::Csv, Format::Html, Format::Folded] {
        assert!(written(&digest, Some(&digest), View::Summary, format).contains("app"));
    }
}
