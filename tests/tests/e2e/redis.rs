//! Debian's redis-server under redis-benchmark, against `/proc` and its own statistics.

use std::time::Instant;

use memtide_tests::*;

use crate::support::*;

const ADD_KEYS: &str = "-t set -r 1000000000 -c 1 -q";

/// The least-squares slope.
fn slope(points: &[(f64, f64)]) -> f64 {
    let count = points.len() as f64;
    let mean_x = points.iter().map(|point| point.0).sum::<f64>() / count;
    let covariance: f64 = points.iter().map(|(x, y)| (x - mean_x) * y).sum();
    covariance / points.iter().map(|(x, _)| (x - mean_x).powi(2)).sum::<f64>()
}

#[test]
fn it_is_growing_while_keys_are_added_and_stable_under_reads() {
    let redis = Redis::start();
    let mut memtide = watch(&redis.process, JUDGE);
    let writer = Process::spawn(&mut redis.benchmark(&format!("{ADD_KEYS} -d 300 -n 5000000")));

    let (start, mut sizes) = (Instant::now(), Vec::new());
    let is_growing = |event: &&Value| event["verdict"] == "growing";
    memtide.wait_until("a growing verdict", |events| {
        let size = proc::bytes(redis.pid(), "status", "RssAnon");
        sizes.push((start.elapsed().as_secs_f64(), size as f64));
        events.iter().any(|event| is_growing(&event))
    });
    let now = start.elapsed().as_secs_f64();
    sizes.retain(|(time, _)| *time >= now - WINDOW);
    let rate = memtide.events().iter().find(is_growing).unwrap().float("growth_bytes_per_sec");
    assert_within(15.0, "the growth", rate, slope(&sizes));

    drop(writer);
    let _reader = Process::spawn(&mut redis.benchmark("-t get -r 1000000000 -c 1 -q -n 100000000"));
    memtide.observe(WINDOW + 1.0);
    let under_reads = memtide.observe(WINDOW / 2.0);
    assert!(under_reads.count("read") > 100, "redis was idle");
    let verdicts = under_reads.of("memory");
    assert!(!verdicts.is_empty() && verdicts.iter().all(|memory| memory["verdict"] == "stable"));
}

#[test]
fn its_growth_is_named_with_its_own_functions() {
    let redis = Redis::start();
    let mut memtide = judge(&redis.process);
    let _writer = Process::spawn(&mut redis.benchmark(&format!("{ADD_KEYS} -d 500 -n 3000000")));
    memtide.wait_for("a leak of the values that it parses", |event| {
        let own = ["processInputBuffer", "readQueryFromClient", "aeMain", "main"];
        event.opens("heap") && own.iter().all(|function| event.functions().contains(function))
    });
}

/// The last `memory` event after adding keys, and the change in `used_memory`.
fn fill(redis: &Redis, arguments: &str) -> (Value, f64) {
    let before = redis.info("used_memory");
    let mut memtide = watch(&redis.process, "--interval 200ms --heap on");
    output_of(&mut redis.benchmark(&format!("{ADD_KEYS} -P 100 {arguments}")));
    // It finishes rehashing in the background, so the two are read close together.
    let memory = memtide.latest("memory", redis.pid());
    (memory, (redis.info("used_memory") - before) as f64)
}

#[test]
fn live_bytes_follow_used_memory() {
    let (memory, used) = fill(&Redis::start(), "-d 1000 -n 40000");
    assert_within(15.0, "heap_live_bytes", memory.float("heap_live_bytes"), used);
    assert_within(15.0, "heap_footprint_bytes", memory.float("heap_footprint_bytes"), used);
}

/// With values of three bytes, the allocator's rounding is a large part of what redis counts.
#[test]
fn the_footprint_follows_used_memory_with_tiny_values() {
    let (memory, used) = fill(&Redis::start(), "-n 100000");
    assert_within(15.0, "heap_footprint_bytes", memory.float("heap_footprint_bytes"), used);
}

#[test]
#[ignore = "part of --full"]
fn a_build_with_its_allocator_inlined_is_counted_and_its_growth_is_named() {
    let redis = Redis::start_from(from_conda_forge("redis-server", "8.8"));
    // Each key is set ten times, so that a free which goes unseen would show.
    let (memory, used) = fill(&redis, "-d 1000 -n 100000 -r 10000");
    assert_within(15.0, "heap_footprint_bytes", memory.float("heap_footprint_bytes"), used);

    let mut memtide = judge(&redis.process);
    let _writer = Process::spawn(&mut redis.benchmark(&format!("{ADD_KEYS} -d 500 -n 3000000")));
    assert!(first_leak(&mut memtide, "heap").functions().contains(&"processInputBuffer"));
}
