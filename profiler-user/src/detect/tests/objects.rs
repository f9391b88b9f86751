//! Verdicts from censuses and watchpoints.

use super::*;
use crate::model::census::{
    Additions, Amount, Census, Container, HeldBlocks, Holder, HolderKind, Holdings, Maker,
    TypeCount,
};
use crate::model::ids::ContainerId;
use crate::model::reading::Collections;

const LEAKER: SiteId = SiteId(0);
const CHURNER: SiteId = SiteId(1);

fn script() -> Coverage {
    Coverage { is_script: true, takes_census: true, has_watchpoints: true, ..probed() }
}

fn variable(name: &str) -> Holder {
    Holder { kind: HolderKind::Variable, name: name.into() }
}

fn held(name: &str, bytes: f64) -> Holdings {
    let amount = Amount { count: bytes as u64 / 100, bytes: bytes as u64 };
    let types = vec![TypeCount { name: "Session".into(), amount, ..TypeCount::default() }];
    Holdings { holder: variable(name), objects: amount, types, ..Holdings::default() }
}

fn maker(site: SiteId, made: u64, kept: u64) -> Maker {
    Maker { site, route: None, made, kept }
}

/// The process grows by 1 MB a second, and has a census every `spacing` seconds from `spacing` on.
fn run(spacing: f64, holdings: impl Fn(f64) -> Vec<Holdings>, makers: &[Maker]) -> Run {
    Run::new(10, HeapMode::On, script(), &[Purpose::Plain; 2]).play(100, |time| {
        let makers = Some((variable("SESSIONS"), makers.to_vec()));
        let census = Census { constructions: None, at: at(time), holdings: holdings(time), makers };
        let is_due = time > 0.0 && time % spacing == 0.0;
        let census = is_due.then(|| Observation::Census(Rc::new(census)));
        census.into_iter().chain([size(BASE + MB * time)]).collect()
    })
}

fn verdicts(run: &Run) -> Vec<[Option<&str>; 2]> {
    run.opened().map(|leak| [leak.location.as_deref(), leak.holder.as_deref()]).collect()
}

#[test]
fn the_line_whose_objects_stay_is_named_and_not_one_whose_slots_were_taken_again() {
    let makers = [maker(LEAKER, 20, 19), maker(CHURNER, 900, 25)];
    let run = run(5.0, |time| vec![held("SESSIONS", MB * time)], &makers);
    assert_eq!(verdicts(&run), [[Some("0"), Some("SESSIONS")]]);
}

#[test]
fn a_slower_holder_that_the_same_line_feeds_does_not_take_the_verdict_over() {
    let holdings = |time| {
        let blocks = vec![HeldBlocks { site: LEAKER, type_name: None, bytes: 1e5 * time }];
        vec![held("SESSIONS", MB * time), Holdings { blocks, ..held("KEYS", 1e5 * time) }]
    };
    let run = run(5.0, holdings, &[maker(LEAKER, 20, 20)]);
    assert_eq!(verdicts(&run), [[Some("0"), Some("SESSIONS")]]);
}

#[test]
fn censuses_that_take_several_windows_are_waited_for() {
    let run = run(25.0, |time| vec![held("SESSIONS", MB * time)], &[maker(LEAKER, 20, 20)]);
    assert_eq!(verdicts(&run), [[Some("0"), Some("SESSIONS")]]);
}

/// Site 1 is seen to add to the container at once. Site 0 has `samples` kept objects by each second.
fn run_with_keeper(samples: impl Fn(f64) -> u64) -> Run {
    Run::new(4, HeapMode::On, script(), &[Purpose::Plain; 2]).play(100, |time| {
        let (id, entries) = (ContainerId(1), 1000 * time as u64);
        let containers = vec![Container { id, type_name: "dict".into(), entries }];
        let holdings = vec![Holdings { containers, ..held("SESSIONS", MB * time) }];
        let makers =
            Some((variable("SESSIONS"), vec![maker(LEAKER, samples(time), samples(time))]));
        let census = Census { constructions: None, at: at(time), holdings, makers };
        let census = (time % 2.0 == 1.0).then(|| Observation::Census(Rc::new(census)));
        let added =
            Additions { container: id, added: vec![(SiteId(1), None, entries)], removed: 0 };
        census.into_iter().chain([Observation::Additions(added), size(BASE + MB * time)]).collect()
    })
}

#[test]
fn the_maker_is_waited_for_while_its_samples_come() {
    let run = run_with_keeper(|time| time as u64 / 5);
    let lines = run.opened().map(|leak| [leak.location.as_deref(), leak.kept_at.as_deref()]);
    assert_eq!(Vec::from_iter(lines), [[Some("0"), Some("1")]]);
}

#[test]
fn the_keeper_is_named_alone_once_they_stop() {
    let run = run_with_keeper(|_| 2);
    assert_eq!(verdicts(&run).iter().map(|it| it[0]).collect::<Vec<_>>(), [Some("1")]);
    assert!(run.findings[0].0 < 40, "{:?}", run.findings);
}

#[test]
fn with_no_line_the_growth_is_unattributed_and_still_has_its_holder() {
    let run = run(5.0, |time| vec![held("SESSIONS", MB * time)], &[]);
    assert_eq!(verdicts(&run), [[None, Some("SESSIONS")]]);
}

#[test]
fn a_constructors_small_blocks_wait_for_the_line_that_keeps_its_objects() {
    let run = Run::new(10, HeapMode::On, script(), &[Purpose::Plain; 2]).play(100, |time| {
        let makers = Some((variable("SESSIONS"), vec![maker(LEAKER, 20, 20)]));
        let blocks = vec![HeldBlocks { site: CHURNER, type_name: None, bytes: 4e5 * time }];
        let held = vec![Holdings { blocks, ..held("SESSIONS", MB * time) }];
        let census = Census { constructions: None, at: at(time), holdings: held, makers };
        let is_due = time > 0.0 && time % 25.0 == 0.0;
        let census = is_due.then(|| Observation::Census(Rc::new(census)));
        let parts = holdings(Source::Malloc, CHURNER.0, &[&super::blocks(4e5)], time);
        census.into_iter().chain([parts, size(BASE + MB * time)]).collect()
    });
    assert_eq!(verdicts(&run), [[Some("0"), Some("SESSIONS")]]);
}

#[test]
fn garbage_is_no_leak_though_stale_pointers_reach_more_of_it_than_before() {
    let run = Run::new(10, HeapMode::On, script(), &[Purpose::Plain]).play(35, |time| {
        let blocks = vec![HeldBlocks { site: LEAKER, type_name: None, bytes: MB }];
        let stale = vec![Holdings { blocks, ..held("free list", MB * (time / 5.0).min(2.0)) }];
        let census = Census { constructions: None, at: at(time), holdings: stale, makers: None };
        let census = (time % 5.0 == 0.0).then(|| Observation::Census(Rc::new(census)));
        let young_objects = Some(10 * time as u64);
        let large_blocks = |time| Holding::new(1e-5, 1.0, 1.0).times(MB * time);
        let others = [
            Observation::Collections(Collections { young_objects, ..Collections::default() }),
            holdings(Source::Malloc, LEAKER.0, &[&large_blocks], time),
            size(BASE + MB * time),
        ];
        census.into_iter().chain(others).collect()
    });
    assert_eq!(run.named(), []);
}

#[test]
fn a_census_that_misses_the_holder_does_not_open_a_leak_without_it() {
    let run = Run::new(10, HeapMode::On, script(), &[Purpose::Plain]).play(40, |time| {
        let found = (time != 14.0).then(|| held("SESSIONS", MB * time)).into_iter().collect();
        let census = Census { constructions: None, at: at(time), holdings: found, makers: None };
        let is_due = time >= 9.0 && time % 5.0 == 4.0;
        let census = is_due.then(|| Observation::Census(Rc::new(census)));
        let table = |time| Holding::new(1.0, MB * (time + 1.0), MB * (time + 1.0));
        let others = [holdings(Source::Malloc, LEAKER.0, &[&table], time), size(BASE + MB * time)];
        census.into_iter().chain(others).collect()
    });
    let first = run.opened().next().unwrap();
    assert_eq!(first.holder.as_deref(), Some("SESSIONS"), "{first:?}");
}
