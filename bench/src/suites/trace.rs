//! What `--trace errors` adds to a call that succeeds, and to one that it reports.

use crate::cost::Loop;
use crate::options::Options;
use crate::targets::Targets;
use crate::tracer::Tracer;

const TIMED: Tracer = Tracer::Memtide("");
const ERRORS: Tracer = Tracer::Memtide("--trace errors");

pub fn run(options: &Options, targets: &mut Targets) {
    let calls = |operation| Loop { operation, threads: 1, bystander: false, others: 0 };
    for operation in ["getppid", "lseek"].into_iter().filter(|it| options.wants_case(it)) {
        let added = calls(operation).compare(operation, options.rounds, &[TIMED, ERRORS]);
        let what = format!("{operation}, which succeeds, as a multiple of a timed call");
        targets.at_most(&what, added.whole_ratio(ERRORS, TIMED), 1.1);
        println!("        of what timing adds: {:.3}", added.ratio(ERRORS, TIMED));
    }
    if options.wants_case("access") {
        let added = calls("access").compare("access", options.rounds, &[ERRORS, Tracer::Strace]);
        let what = "a traced call with its stack, as a share of strace";
        targets.at_most(what, added.ratio(ERRORS, Tracer::Strace), 0.2);
    }
}
