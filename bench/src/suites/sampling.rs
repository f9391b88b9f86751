//! What `--sample-bytes` trades: the cost of a pair against the error in live bytes.

use memtide_tests::{Event, Memtide};

use crate::cost::{self, Loop};
use crate::options::Options;
use crate::table::Table;
use crate::targets::Targets;
use crate::tracer::Tracer;

const SETTINGS: [&str; 5] = [
    "--heap on --sample-bytes 1",
    "--heap on --sample-bytes 1024",
    "--heap on --sample-bytes 8192",
    "--heap on --sample-bytes 65536",
    "--heap on --sample-bytes 524288",
];

pub fn run(options: &Options, _: &mut Targets) {
    let pairs = Loop { operation: "malloc", threads: 1, bystander: false, others: 0 };
    pairs.compare("cost", options.rounds, &SETTINGS.map(Tracer::Memtide));

    let runs = options.runs.unwrap_or(25);
    let mut table = Table::new(&["root mean square error", "in 1 MB", "in 10 MB"]);
    for flags in SETTINGS {
        let [small, large] = [1_000_000, 10_000_000]
            .map(|bytes| format!("{:.1}%", 100.0 * relative_error(flags, bytes, runs)));
        table.row(&[&Tracer::Memtide(flags), &small, &large]);
    }
    table.print();
}

/// Each run replaces all the blocks, so that they are sampled afresh.
fn relative_error(flags: &str, bytes: u32, runs: usize) -> f64 {
    let mut holder = cost::start();
    let mut memtide = Memtide::watch(&format!("--pid {} --interval 100ms {flags}", holder.pid()));
    let mut squares = 0.0;
    for _ in 0..runs {
        let held = holder.ask(&format!("hold {bytes}"))["bytes"] as f64;
        memtide.next_report();
        let memory = memtide.events().iter().rfind(|event| event.is("memory")).unwrap();
        squares += (memory.float("heap_live_bytes") / held - 1.0).powi(2);
    }
    memtide.stop();
    (squares / runs as f64).sqrt()
}
