//! Whether the route that leaks is named under uvicorn, with no flag but `--requests` and the window.

use memtide_tests::tasks::{self, LEAKING_ROUTE};
use memtide_tests::{Event, Events, Language};

use crate::options::Options;
use crate::targets::Targets;

const RUNS: usize = 20;
const AT_ONCE: usize = 4;
const SECONDS: f64 = 180.0;

pub fn run(_: &Options, targets: &mut Targets) {
    let python = Language::Python.debian().program;
    let routes = || -> Vec<String> {
        let (events, _) = tasks::run(&python, "--window 20s --interval 1s", SECONDS);
        events.opened().iter().map(|leak| leak.text("route").to_owned()).collect()
    };
    let batch = |_| {
        std::thread::scope(|scope| {
            [(); AT_ONCE].map(|()| scope.spawn(routes)).map(|run| run.join().unwrap())
        })
    };
    let runs: Vec<Vec<String>> = (0..RUNS / AT_ONCE).flat_map(batch).collect();
    println!("the routes of each run's leaks: {runs:?}");
    let with = |is_meant: fn(&String) -> bool| {
        runs.iter().filter(|it| it.iter().any(is_meant)).count() as f64
    };
    targets.at_least("runs of 20 that name the route", with(|it| it == LEAKING_ROUTE), 19.0);
    targets.at_most(
        "runs that name another",
        with(|it| !it.is_empty() && it != LEAKING_ROUTE),
        0.0,
    );
}
