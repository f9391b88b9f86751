//! The benchmarks. To add one, write its file and list it here.

mod bursts;
mod census;
mod corpus;
mod fragile;
mod healthy;
mod heap;
mod inspect;
mod lifecycle;
mod managed;
mod real_leaks;
mod report;
mod requests;
mod sampling;
mod scale;
mod scripts;
mod servers;
mod small_objects;
mod soak;
mod syscalls;
mod tasks;
mod trace;
mod volume;

use crate::options::Options;
use crate::targets::Targets;

pub struct Suite {
    pub name: &'static str,
    pub about: &'static str,
    pub run: fn(&Options, &mut Targets),
}

pub const ALL: &[Suite] = &[
    Suite { name: "syscalls", about: "cost per syscall", run: syscalls::run },
    Suite { name: "trace", about: "cost of --trace", run: trace::run },
    Suite { name: "heap", about: "cost per malloc and free", run: heap::run },
    Suite { name: "sampling", about: "cost and error by --sample-bytes", run: sampling::run },
    Suite { name: "servers", about: "redis and nginx under load", run: servers::run },
    Suite { name: "requests", about: "gunicorn with --requests", run: requests::run },
    Suite { name: "scale", about: "the daemon over many processes", run: scale::run },
    Suite { name: "lifecycle", about: "start, stop and short processes", run: lifecycle::run },
    Suite { name: "scripts", about: "cost in Python, Ruby and Perl", run: scripts::run },
    Suite { name: "corpus", about: "verdicts with --heap on", run: corpus::run_on },
    Suite { name: "corpus-auto", about: "verdicts with --heap auto", run: corpus::run_auto },
    Suite {
        name: "corpus-scripts",
        about: "verdicts in Python, Ruby and Perl",
        run: corpus::run_scripts,
    },
    Suite {
        name: "small-objects",
        about: "verdicts beside churn of the same class",
        run: small_objects::run,
    },
    Suite { name: "managed", about: "verdicts in heaps that a runtime manages", run: managed::run },
    Suite { name: "tasks", about: "the leaking route under uvicorn", run: tasks::run },
    Suite { name: "real-leaks", about: "verdicts on released packages", run: real_leaks::run },
    Suite { name: "healthy", about: "verdicts on healthy servers", run: healthy::run },
    Suite { name: "bursts", about: "verdicts and time lost in a busy program", run: bursts::run },
    Suite { name: "inspect", about: "reading a large heap", run: inspect::run },
    Suite { name: "census", about: "what the daemon takes to read one", run: census::run },
    Suite {
        name: "fragile",
        about: "odd control flow under probes that come and go",
        run: fragile::run,
    },
    Suite { name: "soak", about: "the daemon over hours of churn", run: soak::run },
    Suite { name: "volume", about: "the packaged store over a week", run: volume::run },
    Suite { name: "report", about: "reading a day's recording", run: report::run },
];
