use std::f64::consts::TAU;

use super::*;

/// The seconds at which a leak opens, with a window of 10 s.
fn openings(open_files: impl Fn(f64) -> f64) -> Vec<u32> {
    let run = Run::new(10, HeapMode::Off, Coverage::default(), &[]).play(400, |time| {
        let open_files = Some(open_files(time) as u64);
        vec![Observation::Size { bytes: BASE as u64, whole_bytes: None, open_files }]
    });
    let opened = run.findings.iter().filter(|(_, leak)| leak.state == LeakState::Open);
    opened.map(|&(second, _)| second).collect()
}

fn swing(time: f64) -> f64 {
    60.0 - 40.0 * (time / 40.0 * TAU).cos()
}

#[test]
fn files_that_follow_the_load_open_a_leak_on_their_first_rise_only() {
    assert_eq!(openings(swing).len(), 1);
}

#[test]
fn a_leak_opens_once_it_passes_an_earlier_peak_or_that_is_old() {
    let after_a_swing = |per_sec: f64| {
        move |time: f64| if time < 40.0 { swing(time) } else { 20.0 + per_sec * (time - 40.0) }
    };
    assert!(matches!(openings(after_a_swing(4.0))[..], [_, 60..70]));
    let after_a_flood = |time| if time < 40.0 { 50.0 * swing(time) } else { 4.0 * time };
    assert!(matches!(openings(after_a_flood)[..], [_, 180..210]));
}
