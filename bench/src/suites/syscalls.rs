//! What each tracer adds to the cheapest syscall, in its target and in a process beside it.

use crate::cost::Loop;
use crate::options::Options;
use crate::targets::Targets;
use crate::tracer::Tracer;

const TIMED: Tracer = Tracer::Memtide("");
const COUNTS: Tracer = Tracer::Memtide("--syscalls counts");
const FLOOR: Tracer = Tracer::Memtide("--experiment-empty-probes");
const PEER_TIMED: Tracer = Tracer::Syscount("-L");
const PEER_COUNTS: Tracer = Tracer::Syscount("");

pub fn run(options: &Options, targets: &mut Targets) {
    let tracers = [FLOOR, COUNTS, PEER_COUNTS, TIMED, PEER_TIMED, Tracer::Strace];
    for (case, threads) in [("one-thread", 1), ("eight-threads", 8)] {
        if options.wants_case(case) {
            let calls = Loop { operation: "getppid", threads, bystander: false, others: 0 };
            let added = calls.compare(case, options.rounds, &tracers);
            let what = format!("{case}, timed, as a share of syscount -L");
            targets.at_most(&what, added.ratio(TIMED, PEER_TIMED), 0.45);
            println!("        the floor: {:.3}", added.ratio(FLOOR, PEER_TIMED));
            let what = format!("{case}, counts, as a share of syscount");
            targets.at_most(&what, added.ratio(COUNTS, PEER_COUNTS), 0.8);
            println!("        the floor: {:.3}", added.ratio(FLOOR, PEER_COUNTS));
        }
    }
    if options.wants_case("bystander") {
        let calls = Loop { operation: "getppid", threads: 1, bystander: true, others: 0 };
        let added = calls.compare("bystander", options.rounds, &[FLOOR, TIMED, PEER_TIMED]);
        let what = "bystander, as a share of syscount -L";
        targets.at_most(what, added.ratio(TIMED, PEER_TIMED), 0.75);
        println!("        the floor: {:.3}", added.ratio(FLOOR, PEER_TIMED));
    }
}
