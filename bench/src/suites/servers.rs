//! Real servers under load.

use memtide_tests::{Events, Memtide, Nginx, Redis};

use crate::load::{Load, pin, redis_benchmark, wrk};
use crate::options::Options;
use crate::sample::{Sample, interleave};
use crate::table::Table;
use crate::targets::Targets;
use crate::tracer::Tracer;
use crate::usage;

const TRACERS: [Tracer; 4] = [
    Tracer::Nothing,
    Tracer::Memtide(""),
    Tracer::Syscount("-L"),
    // The cost to a request that falls inside a burst.
    Tracer::Memtide("--heap on --sample-bytes 4096"),
];

pub fn run(options: &Options, targets: &mut Targets) {
    // Differences of a few percent need more rounds than the tight loops do.
    let rounds = 2 * options.rounds;
    if options.wants_case("redis") {
        let redis = Redis::start();
        let load = || redis_benchmark(&redis, 100_000, 1000);
        compare("redis", redis.pid(), rounds, load, targets);
    }
    if options.wants_case("nginx") {
        let nginx = Nginx::start(1, None);
        compare("nginx", nginx.workers()[0], rounds, || wrk(&nginx.url(), "-c50 -d1s"), targets);
    }
    if options.wants_case("growing-redis") {
        growing_redis(options.runs.unwrap_or(3));
    }
}

fn compare(name: &str, server: u32, rounds: usize, load: impl Fn() -> Load, targets: &mut Targets) {
    pin(server);
    load();
    let results = interleave(rounds, &TRACERS, |tracer| {
        let attached = tracer.attach(server);
        let before = usage::cpu_seconds(server);
        let load = load();
        let cpu_microseconds = 1e6 * (usage::cpu_seconds(server) - before) / load.requests;
        attached.detach();
        (load, cpu_microseconds)
    });

    let per_second =
        |runs: &[(Load, f64)]| Sample::from_iter(runs.iter().map(|it| it.0.per_second));
    let lost = |runs| {
        per_second(runs).paired(&per_second(&results[0]), |own, base| 100.0 * (1.0 - own / base))
    };
    let mut table = Table::new(&[name, "requests/s", "lost, %", "server CPU, µs", "p99, µs"]);
    for (tracer, runs) in TRACERS.iter().zip(&results) {
        let cpu: Sample = runs.iter().map(|run| run.1).collect();
        let p99: Sample = runs.iter().map(|run| run.0.p99_microseconds).collect();
        let (lost, cpu) = (format!("{:.1}", lost(runs)), format!("{cpu:.2}"));
        table.row(&[tracer, &per_second(runs), &lost, &cpu, &p99]);
    }
    table.print();
    let ratio = per_second(&results[1]).paired(&per_second(&results[2]), |own, peer| own / peer);
    let what = format!("{name}, throughput as a share of that under syscount -L");
    targets.at_least(&what, ratio.median(), 1.0);
}

/// Every key is new, so memtide sees growth and probes in bursts.
fn growing_redis(runs: usize) {
    const FLAGS: &str = "--window 3s --interval 1s";
    let results = interleave(runs, &[false, true], |&watched| {
        let redis = Redis::start();
        pin(redis.pid());
        let memtide = watched.then(|| Memtide::watch(&format!("--pid {} {FLAGS}", redis.pid())));
        let load = redis_benchmark(&redis, 1_200_000, 2_000_000_000);
        let reports = memtide.map(|mut memtide| memtide.stop().of("memory")).unwrap_or_default();
        let coverage = reports.iter().filter_map(|report| report["heap_coverage"].as_f64());
        (load, 100.0 * coverage.fold(0.0, |sum, it| sum + it) / reports.len().max(1) as f64)
    });
    let mut table = Table::new(&["growing-redis", "requests/s", "p99, µs", "time probed, %"]);
    for (tracer, runs) in [Tracer::Nothing, Tracer::Memtide(FLAGS)].iter().zip(&results) {
        let per_second: Sample = runs.iter().map(|run| run.0.per_second).collect();
        let p99: Sample = runs.iter().map(|run| run.0.p99_microseconds).collect();
        let probed: Sample = runs.iter().map(|run| run.1).collect();
        table.row(&[tracer, &per_second, &p99, &probed]);
    }
    table.print();
}
