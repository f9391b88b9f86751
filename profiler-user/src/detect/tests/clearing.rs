use super::*;
use crate::model::observation::Gap;

/// A leak that is unattributed from 45 s, in a program that ends at 200 s.
fn clearings(grown: impl Fn(f64) -> f64) -> Vec<(u32, ClearReason)> {
    let run = Run::new(30, HeapMode::Off, Coverage::default(), &[]);
    let mut run = run.play(200, |time| vec![size(BASE + grown(time))]);
    run.step(200.0, [Observation::Ended {}]);
    assert_eq!(run.opened().map(|leak| leak.kind).collect::<Vec<_>>(), [LeakKind::Unattributed]);
    run.clearings()
}

#[test]
fn a_leak_clears_once_for_the_reason_that_it_ended() {
    assert_eq!(clearings(|time| MB * time), [(200, ClearReason::Exited)]);
    // The stall shows at 73 s, and must last for a quarter of the time that it has been open.
    assert_eq!(clearings(|time| MB * time.min(60.0)), [(80, ClearReason::Stopped)]);
    let freed = |time| if time < 60.0 { MB * time } else { 0.0 };
    assert_eq!(clearings(freed), [(68, ClearReason::Released)]);
    let torn_down = |time| if time < 198.0 { MB * time } else { 0.0 };
    assert_eq!(clearings(torn_down), [(200, ClearReason::Exited)]);
}

#[test]
fn rare_small_gains_do_not_keep_a_leak_open_and_steps_at_its_rate_do() {
    let clearings = |share: f64| {
        // Each pause is a little longer than the last, and so within what the leak has shown.
        let gains = std::iter::successors(Some(200.0), |at| Some(at + 25.0 + (at - 200.0) / 8.0));
        let grown = |time: f64| {
            let last = gains.clone().take_while(|&at| at <= time).last().unwrap_or(200.0);
            MB * (time.min(200.0) + share * (last - 200.0))
        };
        let run = Run::new(30, HeapMode::Off, Coverage::default(), &[]);
        let run = run.play(900, |time| vec![size(BASE + grown(time))]);
        run.clearings().first().map(|&(_, reason)| reason)
    };
    assert_eq!([0.12, 1.0].map(clearings), [Some(ClearReason::Bounded), None]);
}

#[test]
fn memory_given_back_after_the_growth_stopped_is_still_told() {
    let grown = |time: f64| if time < 150.0 { MB * time.min(60.0) } else { 0.0 };
    assert_eq!(clearings(grown), [(80, ClearReason::Stopped), (158, ClearReason::Released)]);
}

#[test]
fn a_leak_that_would_clear_at_once_does_not_open() {
    // Its blocks are judged by their mapping, and its end by a size that has stopped growing.
    let coverage = Coverage {
        has_every_block: true,
        has_every_mapping: true,
        unbroken_since: None,
        ..probed()
    };
    let opened = |grows_until: f64| {
        let run = Run::new(30, HeapMode::On, coverage, &[Purpose::OneBlock]).play(35, |time| {
            vec![
                holdings(Source::Mmap, 0, &[&blocks(MB)], time),
                size(BASE + MB * time.min(grows_until)),
            ]
        });
        run.opened().count()
    };
    assert_eq!([opened(15.0), opened(35.0)], [0, 1]);
}

#[test]
fn a_leak_stays_open_across_a_gap_in_its_mappings_and_still_clears_when_it_stops() {
    let run = Run::new(30, HeapMode::On, probed(), &[Purpose::Plain]).play(200, |time| {
        let seen = |time: f64| blocks(MB)(if time < 60.0 { time } else { time.min(150.0) - 60.0 });
        let gap = (time == 60.0).then_some(Observation::Gap(Gap::Mappings));
        let news = [holdings(Source::Mmap, 0, &[&seen], time), size(BASE + MB * time.min(150.0))];
        gap.into_iter().chain(news).collect()
    });
    assert_eq!((run.named(), run.clearings()), (vec![(0, MB)], vec![(197, ClearReason::Stopped)]));
}

#[test]
fn a_new_program_clears_the_old_ones_leaks_and_starts_with_no_history() {
    let run = Run::new(30, HeapMode::Off, Coverage::default(), &[]).play(110, |time| {
        (time == 60.0)
            .then_some(Observation::Executed)
            .into_iter()
            .chain([size(BASE + MB * time)])
            .collect()
    });
    let seconds: Vec<_> =
        run.findings.iter().map(|(second, leak)| (*second, leak.reason)).collect();
    assert_eq!(seconds, [(45, None), (60, Some(ClearReason::Exited)), (105, None)]);
}
