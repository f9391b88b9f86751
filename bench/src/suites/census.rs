//! What the daemon's own censuses take, in a heap of 1 GB that grows.

use std::thread;
use std::time::{Duration, Instant};

use memtide_tests::{Event, Events, Language, Memtide, Process};

use super::inspect;
use crate::options::Options;
use crate::parallel;
use crate::table::Table;
use crate::targets::Targets;
use crate::usage::{self, MB};

const LIMIT: Duration = Duration::from_mins(10);

struct Figures {
    /// Until a leak has its holder.
    seconds: f64,
    /// The census thread's, from its first work on.
    cpu_percent: f64,
    added_mb: f64,
}

pub fn run(options: &Options, targets: &mut Targets) {
    let cases: Vec<_> =
        Language::ALL.map(Language::name).into_iter().filter(|it| options.wants_case(it)).collect();
    let mut table = Table::new(&["case", "to the holder, s", "CPU, %", "added, MB"]);
    for (case, figures) in cases.iter().zip(parallel::map(cases.len(), &cases, |it| measure(it))) {
        let Figures { seconds, cpu_percent, added_mb } = figures;
        table.row(&[
            case,
            &format!("{seconds:.0}"),
            &format!("{cpu_percent:.1}"),
            &format!("{added_mb:.0}"),
        ]);
        targets.at_most(&format!("{case}, seconds to the holder"), seconds, LIMIT.as_secs_f64());
        targets.at_most(&format!("{case}, % of a CPU"), cpu_percent, 10.0);
        targets.at_most(&format!("{case}, MB added to the daemon"), added_mb, 100.0);
    }
    table.print();
}

fn measure(case: &str) -> Figures {
    let target = Process::ready(inspect::command(case, 1000).arg("grow"));
    let mut memtide = Memtide::watch(&format!("--pid {} --window 2m", target.pid())).unchecked();
    let (pid, began, mut first_work) = (memtide.process.pid(), Instant::now(), None);
    let (mut before, mut peak) = (0.0, 0.0f64);
    let census_cpu = || usage::thread_cpu_seconds(pid, "memtide-census");
    let has_holder = |memtide: &mut Memtide| {
        memtide.events().opened().iter().any(|it| !it.text("holder").is_empty())
    };
    while !has_holder(&mut memtide) && began.elapsed() <= LIMIT {
        if census_cpu() < 0.001 {
            before = usage::resident_bytes(pid);
        } else {
            first_work.get_or_insert_with(Instant::now);
        }
        peak = peak.max(usage::resident_bytes(pid) - before);
        thread::sleep(Duration::from_millis(100));
    }
    let at_work = first_work.expect("no census was taken").elapsed().as_secs_f64();
    let (seconds, cpu_percent) = (began.elapsed().as_secs_f64(), 100.0 * census_cpu() / at_work);
    Figures { seconds, cpu_percent, added_mb: peak / MB }
}
