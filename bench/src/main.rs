//! Measures memtide beside its peers. Like the tests, it panics with the reason when it cannot.

mod bulk;
mod cost;
mod load;
mod options;
mod packaged;
mod sample;
mod suites;
mod targets;
mod tracer;
mod usage;
mod window;

use std::path::{Path, PathBuf};
use std::{fs, thread};

use clap::Parser;
use memtide_tests::{Value, Workload, memtide_path, opened, parallel, require, table};

use options::Options;
use targets::Targets;

/// Ahead of whatever else the machine runs. Workloads, memtide and the peers all inherit it.
const NICENESS: i32 = -10;

fn main() {
    let options = Options::parse();
    require::root();
    println!("{}\n{}\nseed {}", memtide_path().display(), machine(), options.seed);
    if let Err(error) = rustix::process::setpriority_process(None, NICENESS) {
        println!("cannot raise the priority ({error}): keep the machine idle");
    }

    let mut targets = Targets::default();
    for suite in suites::ALL.iter().filter(|suite| options.wants_suite(suite.name)) {
        println!("\n## {}: {}", suite.name, suite.about);
        (suite.run)(&options, &mut targets);
    }
    options.refuse_unknown_cases();
    targets.summarise();
}

/// A program in `bench/workloads`.
fn workload(source: &str) -> Workload {
    Workload::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(source)).flags("-lm")
}

/// Saves the events of a run that went wrong, for `memtide report` to read.
fn keep_events(name: &str, events: &[Value]) -> PathBuf {
    let folder = memtide_tests::root().join("target/bench");
    let file = folder.join(name).with_extension("jsonl");
    fs::create_dir_all(folder).unwrap();
    fs::write(&file, events.iter().map(|event| format!("{event}\n")).collect::<String>()).unwrap();
    file
}

fn machine() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let cpus = thread::available_parallelism().unwrap();
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    format!("{cpus} CPUs of {}, Linux {kernel}", model.unwrap_or("an unknown model"))
}
