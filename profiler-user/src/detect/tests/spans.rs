//! Growth that only more than a window shows, or shows to be harmless.

use super::*;

/// A process of which these sites are all that changes, at a window of 30 s.
fn watched(seconds: u32, sites: &[Held<'_>]) -> Run {
    Run::new(30, HeapMode::On, probed(), &[Purpose::Plain; 2]).play(seconds, |time| {
        let held: f64 = sites.iter().map(|held| held(time).used).sum();
        vec![holdings(Source::Malloc, 0, sites, time), size(BASE + held)]
    })
}

fn sites(run: &Run) -> Vec<u64> {
    run.named().into_iter().map(|(site, _)| site).collect()
}

#[test]
fn a_leak_in_rare_steps_opens_once_and_stays_open_between_them() {
    let run = watched(1500, &[&|time| blocks(8.0 * MB)((time / 90.0).floor())]);
    assert_eq!((sites(&run), run.clearings()), (vec![0], vec![]));
}

#[test]
fn one_step_is_no_leak_at_any_span() {
    let run = watched(1500, &[&|time| blocks(80.0 * MB)(if time < 300.0 { 0.0 } else { 1.0 })]);
    assert_eq!(run.opened().count(), 0);
}

#[test]
fn a_cycle_that_has_repeated_opens_nothing_again() {
    let run = watched(1500, &[&|time| blocks(MB)(time % 100.0)]);
    assert_eq!(sites(&run), [0, 0]);
    assert!(run.findings.iter().all(|(second, _)| *second < 230), "{:?}", run.findings);
}

#[test]
fn growth_that_fades_away_is_bounded() {
    let run = watched(900, &[&|time| blocks(100.0 * MB)(1.0 - (-time / 100.0).exp())]);
    let reasons: Vec<_> = run.clearings().into_iter().map(|(_, reason)| reason).collect();
    assert_eq!(reasons, [ClearReason::Bounded]);
}

#[test]
fn a_line_that_frees_its_old_blocks_is_a_cache_even_while_it_grows() {
    let evicting = |time: f64| Holding { expired: MB * time * time / 600.0, ..blocks(MB)(time) };
    let run =
        Run::new(30, HeapMode::On, Coverage { sample_bytes: 1024, ..probed() }, &[Purpose::Plain])
            .play(200, |time| {
                vec![holdings(Source::Malloc, 0, &[&evicting], time), size(BASE + MB * time)]
            });
    assert_eq!(run.named(), []);
}

#[test]
fn slow_growth_with_no_line_opens_once_it_adds_up() {
    // The first shows within a window, and the second only over several.
    for per_sec in [1e4, 3e3] {
        let enough = (16.0 * MB / per_sec) as u32;
        let run = Run::new(30, HeapMode::Off, Coverage::default(), &[])
            .play(2 * enough, |time| vec![size(BASE + per_sec * time)]);
        let [(second, leak)] = &run.findings[..] else { panic!("{:?}", run.findings) };
        assert!(*second >= enough && leak.kind == LeakKind::Unattributed, "{second}: {leak:?}");
    }
}
