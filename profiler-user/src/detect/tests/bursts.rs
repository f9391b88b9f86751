use super::*;
use crate::model::ids::BlockId;
use crate::model::observation::{Burst, Survivor};

const LEAK: u64 = 0;
const QUEUE: u64 = 1;
const QUEUE_LIFE: f64 = 3.0;
const BURST: f64 = 0.06;
const BLOCK: Holding = Holding::new(1.0, 4000.0, 4000.0);

/// Bursts for 30 s, on a program with a queue that refills its own addresses. Every block is sampled.
fn named(
    seed: u64,
    leak_rate: f64,
    queue_rate: f64,
    growth: f64,
    content_changes: bool,
) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let coverage = Coverage { unbroken_since: None, ..probed() };
    let mut run = Run::new(15, HeapMode::Auto, coverage, &[Purpose::Plain; 2]);
    let (mut queue, mut made, mut start) = (Vec::<(BlockId, f64)>::new(), 0, 0.0);
    while start < 30.0 {
        let end = start + BURST;
        let turns = |born: f64, time: f64| ((time - born) / QUEUE_LIFE).floor();
        let ids = |(id, _)| id;
        let freed =
            queue.extract_if(.., |it| turns(it.1, start) != turns(it.1, end)).map(ids).collect();
        let changed =
            queue.extract_if(.., |it| content_changes && turns(it.1, end) > 0.0).map(ids).collect();
        let mut born = Vec::new();
        for (site, rate) in [(LEAK, leak_rate), (QUEUE, queue_rate)] {
            for _ in 0..(rate * BURST / BLOCK.size) as u64 {
                made += 1;
                let fingerprint = Some(if content_changes && site == QUEUE { made } else { 0 });
                born.push(Survivor {
                    block: BlockId(made),
                    site: SiteId(site),
                    weight: BLOCK,
                    fingerprint,
                });
                queue
                    .extend((site == QUEUE).then(|| (BlockId(made), start + random.f64() * BURST)));
            }
        }
        let net_blocks = (leak_rate * BURST / BLOCK.size) as i64;
        let burst = Burst {
            span: at(start)..at(end),
            cost: Duration::from_millis(40),
            cpu: None,
            net_blocks,
        };
        run.step(end, [Observation::BurstEnded { burst, born, freed, changed }]);
        let next = start + 1.2 + random.f64();
        for half_second in (end * 2.0).ceil() as u32..((next + BURST) * 2.0).ceil() as u32 {
            let time = f64::from(half_second) / 2.0;
            run.step(time, [size(BASE + growth * time)]);
        }
        start = next;
    }
    run.named().into_iter().map(|(site, _)| site).collect()
}

#[test]
fn the_leak_is_named_and_never_the_queue_whether_or_not_its_content_changes() {
    for (seed, changes) in (0..40).zip([true, false].into_iter().cycle()) {
        assert_eq!(named(seed, MB, 10.0 * MB, MB, changes), [LEAK], "seed {seed}");
    }
}

#[test]
fn a_queue_whose_rate_matches_unrelated_growth_is_not_named() {
    for (seed, changes) in (0..40).zip([true, false].into_iter().cycle()) {
        assert_eq!(named(seed, 0.0, MB, MB, changes), [0; 0], "seed {seed}");
    }
}

#[test]
fn survivors_that_do_not_match_the_growth_are_not_named() {
    assert_eq!(named(1, MB, 0.0, 0.1 * MB, true), [0; 0]);
    assert_eq!(named(1, MB, 0.0, 100.0 * MB, true), [0; 0]);
}

#[test]
fn a_leak_is_named_though_probes_slowed_its_program_more_than_their_price_says() {
    assert_eq!(named(1, MB, 0.0, 15.0 * MB, true), [LEAK]);
}
