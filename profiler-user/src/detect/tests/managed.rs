use super::*;
use crate::event::Verdict;
use crate::model::census::{Census, HeldBlocks, Holder, HolderKind, Holdings};
use crate::model::reading::{Collections, ManagedSize};

/// A heap that is collected once in `period`, and the size that follows from it.
fn heap(
    time: f64,
    period: f64,
    has_old_garbage: bool,
    live: impl Fn(f64) -> f64,
) -> [Observation; 2] {
    let count = (time / period).floor();
    let live_bytes = live(count * period);
    let heap = Some(ManagedSize {
        live_bytes: live_bytes as u64,
        has_old_garbage,
        ..ManagedSize::default()
    });
    [
        Observation::Collections(Collections {
            count: count as u64 + 1,
            heap,
            ..Collections::default()
        }),
        size(live_bytes),
    ]
}

fn objects(bytes_per_sec: f64) -> impl Fn(f64) -> Holding {
    move |time| Holding { samples: 100.0 * time, ..blocks(bytes_per_sec)(time) }
}

/// Site `n` is held by `holders[n]`.
fn census(time: f64, holders: &[(HolderKind, &str)]) -> Observation {
    let held = |(site, &(kind, name)): (u64, &(HolderKind, &str))| Holdings {
        holder: Holder { kind, name: name.into() },
        blocks: vec![HeldBlocks { site: SiteId(site), type_name: None, bytes: MB }],
        ..Holdings::default()
    };
    Observation::Census(Rc::new(Census {
        at: at(time),
        holdings: (0..).zip(holders).map(held).collect(),
        ..Census::default()
    }))
}

fn run(sites: usize) -> Run {
    Run::new(
        10,
        HeapMode::On,
        Coverage { takes_census: true, ..probed() },
        &vec![Purpose::Plain; sites],
    )
}

fn named_with_holders(names: [&str; 2]) -> Vec<u64> {
    let run = run(2).play(30, |time| {
        let sites = holdings(Source::Managed, 0, &[&objects(0.6 * MB), &objects(0.4 * MB)], time);
        let census = census(time, &names.map(|name| (HolderKind::Global, name)));
        [sites, census].into_iter().chain(heap(time, 1.0, false, |time| BASE + MB * time)).collect()
    });
    run.named().into_iter().map(|(site, _)| site).collect()
}

#[test]
fn lines_with_one_holder_are_one_leak_and_with_two_are_two() {
    assert_eq!(named_with_holders(["main.orders", "main.orders"]), [0]);
    assert_eq!(named_with_holders(["main.orders", "main.carts"]), [0, 1]);
}

fn kinds_with_goroutines(goroutines: Held<'_>) -> Vec<LeakKind> {
    let run = run(2).play(30, |time| {
        let sites = [
            holdings(Source::Managed, 0, &[&objects(0.5 * MB)], time),
            holdings(Source::Goroutine, 1, &[goroutines], time),
        ];
        let census = census(time, &[(HolderKind::Stack, "a goroutine")]);
        sites
            .into_iter()
            .chain([census])
            .chain(heap(time, 1.0, false, |time| BASE + MB * time))
            .collect()
    });
    run.opened().map(|leak| leak.kind).collect()
}

#[test]
fn what_leaked_goroutines_hold_is_their_leak_and_those_whose_old_ones_end_are_none() {
    assert_eq!(kinds_with_goroutines(&blocks(0.5 * MB)), [LeakKind::Goroutine]);
    // The more of them there are, the more end.
    let clients =
        |time: f64| Holding { expired: 0.02 * MB * time * time, ..blocks(0.5 * MB)(time) };
    assert!(!kinds_with_goroutines(&clients).contains(&LeakKind::Goroutine));
}

#[test]
fn a_leak_does_not_clear_while_no_collection_runs() {
    let clearings = |collects: bool| {
        let run = run(1).play(90, |time| {
            let (grown, collected) = (time.min(30.0), if collects { time } else { time.min(30.0) });
            let sites = Observation::Holdings {
                at: at(time),
                source: Source::Managed,
                sites: vec![(Some(SiteId(0)), objects(MB)(grown))],
            };
            [sites].into_iter().chain(heap(collected, 1.0, false, |_| BASE + MB * grown)).collect()
        });
        assert_eq!(run.named().len(), 1);
        run.clearings().len()
    };
    assert_eq!([true, false].map(clearings), [1, 0]);
}

#[test]
fn rare_collections_show_steady_growth_and_promoted_garbage_alone_opens_nothing() {
    let coverage = Coverage { is_script: true, ..probed() };
    let run = Run::new(10, HeapMode::On, coverage, &[])
        .play(200, |time| heap(time, 25.0, true, |time| BASE + MB * time).into());
    let sizes = &run.detector.history(ProcessId(1)).unwrap().sizes;
    assert_eq!(
        (sizes.verdict(), sizes.growth.map(|it| it.span.as_secs())),
        (Verdict::Growing, Some(10))
    );
    assert_eq!(run.opened().count(), 0);
}
