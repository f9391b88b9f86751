//! What heap probes add to a `malloc` and its `free`.

use crate::cost::Loop;
use crate::options::Options;
use crate::targets::Targets;
use crate::tracer::Tracer;

const PLACED: Tracer = Tracer::Memtide("--heap on");
const UNPLACED: Tracer = Tracer::Memtide("--heap on --experiment-first-byte");
const FLOOR: Tracer = Tracer::Memtide("--heap on --experiment-empty-probes");

/// With the first version of Linux that has each.
const KINDS: [(Tracer, [u32; 2]); 3] = [
    (Tracer::Memtide("--heap on --experiment-uprobes perf"), [6, 1]),
    (Tracer::Memtide("--heap on --experiment-uprobes multi"), [6, 6]),
    (Tracer::Memtide("--heap on --experiment-uprobes session"), [6, 13]),
];

pub fn run(options: &Options, targets: &mut Targets) {
    let mut tracers = vec![FLOOR, PLACED];
    tracers.extend(KINDS.iter().filter(|(_, since)| kernel() >= *since).map(|(kind, _)| kind));
    tracers.extend([UNPLACED, Tracer::Memleak]);

    for (case, threads, others) in
        [("one-thread", 1, 0), ("eight-threads", 8, 0), ("eight-processes", 1, 7)]
    {
        if options.wants_case(case) {
            let pairs = Loop { operation: "malloc", threads, bystander: false, others };
            let added = pairs.compare(case, options.rounds, &tracers);
            let what = format!("{case}, placed probes as a share of unplaced ones");
            targets.at_most(&what, added.ratio(PLACED, UNPLACED), 0.25);
            let what = format!("{case}, --heap on as a share of memleak");
            targets.at_most(&what, added.ratio(PLACED, Tracer::Memleak), 0.17);
            println!("        the floor: {:.3}", added.ratio(FLOOR, Tracer::Memleak));
        }
    }
}

fn kernel() -> [u32; 2] {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap());
    [numbers.next().unwrap(), numbers.next().unwrap()]
}
