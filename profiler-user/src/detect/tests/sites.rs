use super::*;
use crate::model::observation::Gap;

/// One window of a process that grows at `growth`. Its mappings are sites 10 and on.
fn judged(heap: &[Held<'_>], mappings: &[Held<'_>], growth: f64, is_complete: bool) -> Run {
    let coverage =
        Coverage { has_every_block: is_complete, has_every_mapping: is_complete, ..probed() };
    Run::new(30, HeapMode::On, coverage, &[Purpose::Plain; 12]).play(40, |time| match time {
        ..10.0 => Vec::new(),
        _ => vec![
            holdings(Source::Malloc, 0, heap, time),
            holdings(Source::Mmap, 10, mappings, time),
            size(BASE + growth * time),
        ],
    })
}

#[test]
fn two_leaks_are_each_named_and_a_steady_site_is_not() {
    let heap: [Held<'_>; 3] = [&blocks(MB), &|_| blocks(MB)(50.0), &blocks(0.2 * MB)];
    assert_eq!(judged(&heap, &[], 1.2 * MB, false).named(), [(0, MB), (2, 0.2 * MB)]);
}

#[test]
fn leaks_that_open_together_always_get_their_ids_in_one_order() {
    let held = blocks(MB);
    let run = judged(&[&held as Held<'_>; 8], &[], 8.0 * MB, false);
    let ids: Vec<_> = run
        .opened()
        .map(|leak| format!("{}{}", leak.location.as_ref().unwrap(), leak.leak_id))
        .collect();
    assert_eq!(ids, ["0-1", "1-2", "2-3", "3-4", "4-5", "5-6", "6-7", "7-8"]);
}

#[test]
fn a_full_cache_seen_late_is_no_leak_even_beside_one() {
    assert_eq!(judged(&[&blocks(3.0 * MB)], &[], 0.0, false).named(), []);
    assert_eq!(judged(&[&blocks(3.0 * MB), &blocks(MB)], &[], MB, false).named(), [(1, MB)]);
    assert_eq!(judged(&[&blocks(MB), &blocks(MB)], &[], MB, false).named(), []);
}

#[test]
fn a_cache_that_other_code_filled_is_no_leak() {
    assert_eq!(judged(&[&|time| blocks(MB)(50.0 - time), &blocks(MB)], &[], 0.0, true).named(), []);
}

#[test]
fn growth_with_dips_must_show_in_more_than_its_own_samples() {
    let dips = |time| blocks(MB)(time - if time % 4.0 == 1.0 { 2.0 } else { 0.0 });
    assert_eq!(judged(&[&dips], &[], 0.0, true).named(), []);
    assert_eq!(judged(&[&dips], &[], MB, true).named().len(), 1);
}

#[test]
fn a_start_up_and_then_a_slow_drift_of_samples_is_no_leak() {
    let held = |time: f64| blocks(MB)(((time - 10.0) * 3.0).min(15.0) + 0.05 * time);
    let spiked = |time: f64| blocks(1.0)(held(time).size + (time - 37.0).max(0.0) * 0.5 * MB);
    assert_eq!(judged(&[&spiked], &[], 0.0, true).named(), []);
}

#[test]
fn a_buffer_that_doubles_leaks_at_the_rate_it_fills() {
    let doubling = |time: f64| Holding::new(1.0, (MB * time).log2().ceil().exp2(), MB * time);
    assert_eq!(judged(&[&doubling], &[], 0.0, true).named(), [(0, MB)]);
}

#[test]
fn a_reservation_is_no_leak_whether_it_is_extended_or_filled() {
    let extended = |time: f64| Holding::new(time, 1e9 * time, 0.0);
    let filled = |time: f64| Holding::new(1.0, 1e9, MB * time);
    assert_eq!(judged(&[&filled], &[&extended, &filled], 2.0 * MB, true).named(), []);
}

#[test]
fn a_lost_sample_lowers_the_confidence_for_two_windows() {
    let confidence = |leaks_from: f64| {
        let run = Run::new(30, HeapMode::On, probed(), &[Purpose::Plain]).play(100, |time| {
            let held = |time: f64| blocks(MB)((time - leaks_from).max(0.0));
            let gap = (time == 5.0).then_some(Observation::Gap(Gap::Samples));
            let news = [holdings(Source::Malloc, 0, &[&held], time), size(BASE + held(time).used)];
            gap.into_iter().chain(news).collect()
        });
        run.opened().map(|leak| leak.confidence).collect::<Vec<_>>()
    };
    assert_eq!([confidence(0.0), confidence(50.0)], [[0.71], [0.95]]);
}
