//! Real servers under load.

use std::time::{Duration, Instant};
use std::{fs, thread};

use memtide_tests::{Events, Memtide, Nginx, Process, Redis, Signal, proc, wait_until, workload};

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

const PACED_CALLS_PER_SECOND: f64 = 1024.0;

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
    if options.wants_case("packaged-redis") {
        let redis = Redis::start();
        let load = || redis_benchmark(&redis, 40_000, 1000);
        packaged("redis", (redis.pid(), "write"), 4 * rounds, load, targets);
    }
    if options.wants_case("packaged-nginx") {
        let nginx = Nginx::start(1, None);
        let load = || wrk(&nginx.url(), "-c50 -d1s");
        packaged("nginx", (nginx.workers()[0], "recvfrom"), 4 * rounds, load, targets);
    }
    if options.wants_case("growing-redis") {
        growing_redis(targets);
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

/// `--syscalls auto`, as the package has it. The server makes one `call` for each request.
///
/// A memtide that is stopped between slices has no hook, so the two can take turns every second.
fn packaged(
    name: &str,
    (server, call): (u32, &str),
    rounds: usize,
    load: impl Fn() -> Load,
    targets: &mut Targets,
) {
    pin(server);
    let paced = Process::ready(workload("storm.c").arg("nothing"));
    let mut memtide =
        Memtide::watch(&format!("--pid {server},{} --syscalls auto --interval 1s", paced.pid()))
            .unchecked();
    while !memtide.events().iter().any(|event| event["estimated"] == true) {
        load();
    }
    let (pid, links) = (
        memtide.process.pid(),
        Sample::from_iter((0..9).map(|_| {
            load();
            usage::links(memtide.process.pid()) as f64
        })),
    );

    let (first, began) = (memtide.events().len(), Instant::now());
    let requests: f64 = (0..rounds).map(|_| load().requests).sum();
    let (truth, reports) = (requests / began.elapsed().as_secs_f64(), &memtide.events()[first..]);
    let seconds = reports.of("health").total("interval_ns") as f64 / 1e9;
    let error = |call, truth: f64| 100.0 * (reports.count(call) as f64 / seconds / truth - 1.0);
    let errors = [error("getppid", PACED_CALLS_PER_SECOND), error(call, truth)];

    let results = interleave(rounds, &[false, true], |&is_watched| {
        while !is_watched && !stop_between_slices(&memtide, links.median()) {}
        let before = usage::cpu_seconds(server);
        let load = load();
        assert!(is_watched || usage::links(pid) as f64 == links.median());
        memtide.process.signal(Signal::CONT);
        (load.per_second, 1e6 * (usage::cpu_seconds(server) - before) / load.requests)
    });
    let reports = memtide.events()[first..].of("syscalls");
    assert!(reports.iter().all(|it| it["estimated"] == true), "memtide went back to exact counts");

    let change = |of: fn(&(f64, f64)) -> f64| {
        let [base, own] = [0, 1].map(|way| Sample::from_iter(results[way].iter().map(of)));
        own.paired(&base, |own, base| 100.0 * (own / base - 1.0))
    };
    let (throughput, cpu) = (change(|it| it.0), change(|it| it.1));
    let mut table = Table::new(&[
        name,
        "throughput, %",
        "CPU a request, %",
        "error, paced, %",
        "error, its own, %",
    ]);
    let [paced, own] = errors.map(|error| format!("{error:.1}"));
    table.row(&[
        &"`--syscalls auto`",
        &format!("{throughput:.1}"),
        &format!("{cpu:.1}"),
        &paced,
        &own,
    ]);
    table.print();
    targets.at_most(
        &format!("{name}, % of throughput lost as packaged"),
        -throughput.median(),
        2.0,
    );
    targets.at_most(&format!("{name}, % error of a paced rate beside it"), errors[0].abs(), 10.0);
    targets.at_most(&format!("{name}, % error of its own rate"), errors[1].abs(), 10.0);
}

/// Returns false, and lets it go on, if it was in a slice.
fn stop_between_slices(memtide: &Memtide, links: f64) -> bool {
    let pid = memtide.process.pid();
    memtide.process.signal(Signal::STOP);
    let is_stopped = |thread: fs::DirEntry| {
        proc::status(thread.file_name().to_str().unwrap().parse().unwrap(), "State")
            .starts_with('T')
    };
    wait_until("it has stopped", || {
        fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(is_stopped)
    });
    let is_unhooked = usage::links(pid) as f64 == links;
    if !is_unhooked {
        memtide.process.signal(Signal::CONT);
        thread::sleep(Duration::from_millis(20));
    }
    is_unhooked
}

/// Two servers gain keys by turns. One is watched, and so is probed in bursts.
fn growing_redis(targets: &mut Targets) {
    const FLAGS: &str = "--syscalls auto --window 3m --interval 5s";
    // An untraced server's own p99 differs by half from one load to the next.
    const ROUNDS: usize = 11;
    let servers = [Redis::start(), Redis::start()];
    servers.iter().for_each(|redis| pin(redis.pid()));
    let mut memtide = Memtide::watch(&format!("--pid {} {FLAGS}", servers[1].pid())).unchecked();
    while memtide.events().total("probed_processes") == 0 {
        servers.iter().for_each(|redis| _ = redis_benchmark(redis, 50_000, 2_000_000_000));
    }
    // Each load outlasts the pause between two bursts, so that its percentile has its share of them.
    let first = memtide.events().len();
    let results =
        interleave(ROUNDS, &servers, |redis| redis_benchmark(redis, 800_000, 2_000_000_000));
    let reports = memtide.stop()[first..].of("memory");
    let probed = reports.iter().filter_map(|it| it["heap_coverage"].as_f64()).sum::<f64>()
        / reports.len() as f64;

    let [base, own] =
        [0, 1].map(|way| Sample::from_iter(results[way].iter().map(|it| it.p99_microseconds)));
    let mut table = Table::new(&["growing-redis", "requests/s", "p99, µs"]);
    for ((tracer, runs), p99) in
        [Tracer::Nothing, Tracer::Memtide(FLAGS)].iter().zip(&results).zip([&base, &own])
    {
        table.row(&[tracer, &Sample::from_iter(runs.iter().map(|run| run.per_second)), p99]);
    }
    table.print();
    println!("It was probed for {:.1}% of the time, the other's turns included.", 100.0 * probed);
    let ratios = own.paired(&base, |own, base| own / base);
    targets.at_most("p99 while a leak is hunted, as a share", ratios.median(), 1.25);
    println!("        in the worst round: {:.2}", ratios.max());
}
