//! The CPU time that each tracer adds to one operation in a tight loop.

use std::time::Duration;

use memtide_tests::{Event, Events, Process, Value};

use crate::sample::{Sample, interleave};
use crate::table::Table;
use crate::tracer::Tracer;

const MILLISECONDS: u32 = 300;

#[derive(Clone, Copy)]
pub struct Loop {
    /// One that `tight_loop.c` knows.
    pub operation: &'static str,
    pub threads: u32,
    /// Whether the tracers are aimed at another process, which is idle.
    pub bystander: bool,
    /// Further processes that memtide is aimed at too. They are idle.
    pub others: usize,
}

/// In nanoseconds: the time that each tracer added, and the whole time under it.
pub struct Added(Vec<(Tracer, [Sample; 2])>);

impl Loop {
    /// Prints a table of the tracers beside the untraced loop.
    pub fn compare(self, title: &str, rounds: usize, tracers: &[Tracer]) -> Added {
        let tracers = [&[Tracer::Nothing], tracers].concat();
        let times = interleave(rounds, &tracers, |&tracer| self.nanoseconds(tracer));
        let times: Vec<Sample> = times.into_iter().map(Sample::from_iter).collect();

        let mut table = Table::new(&[title, "ns", "added"]);
        let mut added = Vec::new();
        for (&tracer, time) in tracers.iter().zip(&times) {
            let over_untraced = time.paired(&times[0], |traced, untraced| traced - untraced);
            table.row(&[&tracer, time, &format!("{:.0}", over_untraced.median())]);
            added.push((tracer, [over_untraced, time.clone()]));
        }
        table.print();
        Added(added)
    }

    fn nanoseconds(self, tracer: Tracer) -> f64 {
        let (mut measured, idle) = (start(), start());
        let others: Vec<Process> = (0..self.others).map(|_| start()).collect();
        let pid = if self.bystander { idle.pid() } else { measured.pid() };
        let attached = tracer.attach_with(pid, &others);
        let figures = measured.ask(&format!("{} {} {MILLISECONDS}", self.operation, self.threads));
        let report = attached.detach();

        // A tracer that saw nothing would look cheap. memleak reports only blocks that stay.
        let silent = match tracer {
            Tracer::Nothing | Tracer::Memleak => true,
            Tracer::Memtide(flags) => flags.contains("--experiment-empty-probes"),
            Tracer::Syscount(_) | Tracer::Strace => false,
        };
        let seen = report.contains(self.operation);
        assert!(silent || seen != self.bystander, "{tracer} reported: {report}");
        figures["cpu_ns"] as f64 / figures["operations"] as f64
    }
}

impl Added {
    /// What one tracer adds as a share of what another does: the median over the rounds.
    pub fn ratio(&self, tracer: Tracer, other: Tracer) -> f64 {
        self.median_ratio(0, tracer, other)
    }

    /// The same for the whole operation.
    pub fn whole_ratio(&self, tracer: Tracer, other: Tracer) -> f64 {
        self.median_ratio(1, tracer, other)
    }

    fn median_ratio(&self, time: usize, tracer: Tracer, other: Tracer) -> f64 {
        let of = |wanted| &self.0.iter().find(|(tracer, _)| *tracer == wanted).unwrap().1[time];
        of(tracer).paired(of(other), |own, other| own / other).median()
    }
}

pub fn start() -> Process {
    Process::ready(&mut crate::workload("tight_loop.c").command())
}

/// The probes' own account of their cost, in percent of a CPU. Reports must come each second.
pub fn most_in_a_window(events: &[Value], window: Duration) -> f64 {
    let costs: Vec<f64> =
        events.of("health").iter().map(|it| it.float("probe_cost_percent")).collect();
    let means =
        costs.windows(window.as_secs() as usize).map(|it| it.iter().sum::<f64>() / it.len() as f64);
    means.fold(0.0, f64::max)
}
