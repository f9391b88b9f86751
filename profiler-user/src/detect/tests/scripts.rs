use super::*;
use crate::model::reading::Collections;

const KEEPER: u64 = 0;

fn script() -> Coverage {
    Coverage { is_script: true, ..probed() }
}

/// A churning line takes 1 MB of pools a second, and another holds a list of this size.
fn with_list(list: Held<'_>) -> Vec<(u64, bool)> {
    let run =
        Run::new(10, HeapMode::On, script(), &[Purpose::Plain, Purpose::Pool]).play(20, |time| {
            let pools = holdings(Source::Mmap, 1, &[&blocks(MB)], time);
            vec![
                holdings(Source::Malloc, KEEPER, &[list], time),
                pools,
                size(BASE + 1.1 * MB * time),
            ]
        });
    let counts_objects = |leak: &Leak| leak.message.contains("counting the small objects");
    let opened = run.opened().filter(|leak| leak.location.is_some()).map(counts_objects);
    run.named().into_iter().map(|(site, _)| site).zip(opened).collect()
}

fn one_block(size: f64, used: f64) -> Holding {
    Holding::new(1.0, size, used)
}

#[test]
fn the_line_whose_list_fills_or_is_enlarged_is_named_and_not_the_one_that_takes_the_pools() {
    assert_eq!(with_list(&|time| one_block(8.0 * MB, 5.0 * MB + 1e5 * time)), [(KEEPER, true)]);
    let size = |time: f64| MB * 1.2f64.powf((time / 6.0).floor());
    assert_eq!(with_list(&|time| one_block(size(time), size(time))), [(KEEPER, true)]);
}

#[test]
fn a_table_that_is_rebuilt_or_varies_in_size_is_not_named() {
    assert_eq!(with_list(&|_| one_block(MB, MB)), []);
    let size = |time: f64| MB * (1.0 + time % 3.0);
    assert_eq!(with_list(&|time| one_block(size(time), size(time))), []);
}

#[test]
fn while_a_collection_is_overdue_the_main_lines_are_named_in_doubt_and_a_trickle_is_not() {
    let run = Run::new(20, HeapMode::On, script(), &[Purpose::Plain; 3]).play(100, |time| {
        let minor_only =
            Collections { count: time as u64, sweeps_lazily: true, ..Collections::default() };
        vec![
            Observation::Collections(minor_only),
            holdings(Source::Malloc, 0, &[&blocks(9e5), &blocks(25e3), &blocks(5e5)], time),
            size(BASE + 1425e3 * time),
        ]
    });
    assert_eq!(run.named(), [(0, 9e5), (2, 5e5)]);
    assert!(run.findings.iter().all(|(second, leak)| (*second, leak.confidence) == (80, 0.5)));
}

#[test]
fn the_cycle_of_garbage_does_not_hide_the_objects_that_a_list_holds() {
    let run =
        Run::new(10, HeapMode::On, script(), &[Purpose::Plain, Purpose::Pool]).play(60, |time| {
            let leaked = (time - 30.0).max(0.0);
            let list = |_| one_block(8.0 * MB, 5.0 * MB + 1e5 * leaked);
            let garbage = if time < 30.0 { 10.0 * MB * (time % 10.0) } else { 0.0 };
            vec![
                Observation::Collections(Collections {
                    count: time as u64,
                    thorough: time as u64,
                    old_object_bytes: Some((MB * leaked) as u64),
                    ..Collections::default()
                }),
                holdings(Source::Malloc, KEEPER, &[&list], time),
                holdings(Source::Mmap, 1, &[&|_| blocks(MB)(leaked)], time),
                size(BASE + garbage + 1.1 * MB * leaked),
            ]
        });
    let named = run.findings.iter().find(|(_, leak)| leak.location.is_some());
    assert!(named.is_some_and(|(second, _)| *second < 50), "{named:?}");
}

#[test]
fn a_leak_of_objects_stops_only_when_memory_does_too() {
    let run = Run::new(30, HeapMode::On, script(), &[Purpose::Plain]).play(200, |time| {
        let (count, old_object_bytes) = (time as u64, Some((MB * time.min(60.0)) as u64));
        let list = |time: f64| one_block(20.0 * MB, MB + 1e4 * time.min(100.0));
        vec![
            Observation::Collections(Collections {
                count,
                thorough: count,
                old_object_bytes,
                ..Collections::default()
            }),
            holdings(
                Source::Malloc,
                KEEPER,
                &[&|time| list(time).times(1.0 + time.min(100.0) / 1e3)],
                time,
            ),
            size(BASE + MB * time.min(100.0)),
        ]
    });
    assert!(run.opened().all(|leak| leak.message.contains("counting the small objects")));
    assert_eq!(run.clearings(), [(134, ClearReason::Stopped)]);
}
