//! `--heap auto` on a program too busy to probe all the time: its verdicts, and what they cost.

mod cases;
mod loss;

use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use memtide_tests::{Event, Memtide, Process};

use crate::opened::{self, Opened};
use crate::options::Options;
use crate::parallel;
use crate::sample::Sample;
use crate::table::Table;
use crate::targets::Targets;
use cases::Case;
use loss::Loss;

const LENGTH: Duration = Duration::from_secs(45);
/// In readings, which come ten a second: the queue fills, and then the unprobed cost is taken.
const FILLING: usize = 32;
const UNWATCHED: usize = 20;
const CALM_PAIRS_PER_SECOND: u32 = 20_000;

struct Outcome {
    /// When the last of its processes had its leak named.
    named_after: Option<f64>,
    blamed_wrongly: bool,
    /// In percent of one CPU, over the worst 15 s.
    lost_by_one: f64,
    lost_by_all: f64,
}

pub fn run(options: &Options, targets: &mut Targets) {
    let cases: Vec<&Case> = cases::ALL.iter().filter(|it| options.wants_case(it.name)).collect();
    let each = cases.iter().flat_map(|&case| vec![case; options.runs.unwrap_or(case.runs)]);
    let runs: Vec<(&Case, u64)> = each.zip(options.seed..).collect();

    // A program that computes needs a CPU of its own, and one that waits needs it only in bursts.
    let cpus = thread::available_parallelism().unwrap().get();
    let (computing, waiting): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.0.computes());
    let mut outcomes = Vec::new();
    for (runs, jobs) in [(computing, cpus), (waiting, 4 * cpus)] {
        let measure = |&(case, seed): &(&Case, u64)| (case.name, measure(case, seed));
        outcomes.extend(parallel::map(options.jobs.unwrap_or(jobs), &runs, measure));
    }

    let of = |case: &Case| -> Vec<&Outcome> {
        outcomes.iter().filter(|(name, _)| *name == case.name).map(|(_, it)| it).collect()
    };
    let headings = ["case", "runs", "named", "wrong site", "seconds", "lost, %", "at worst"];
    let mut table = Table::new(&headings);
    cases.iter().for_each(|case| add_row(&mut table, case, &of(case)));
    table.print();
    cases.iter().for_each(|case| judge(targets, case, &of(case)));
}

fn add_row(table: &mut Table, case: &Case, outcomes: &[&Outcome]) {
    let seconds: Vec<f64> = outcomes.iter().filter_map(|it| it.named_after).collect();
    let named = case.leaking_function.map_or("-".to_owned(), |_| seconds.len().to_string());
    let wrong = outcomes.iter().filter(|it| it.blamed_wrongly).count();
    let lost: Sample = outcomes.iter().map(|it| it.lost_by_one).collect();
    let (typical, worst) = (format!("{lost:.1}"), format!("{:.1}", lost.max()));
    let seconds = Sample::from_iter(seconds);
    table.row(&[&case.name, &outcomes.len(), &named, &wrong, &seconds, &typical, &worst]);
}

fn judge(targets: &mut Targets, case: &Case, outcomes: &[&Outcome]) {
    let name = case.name;
    let count = |holds: fn(&Outcome) -> bool| outcomes.iter().filter(|it| holds(it)).count() as f64;
    let worst = |of: fn(&Outcome) -> f64| outcomes.iter().map(|it| of(it)).fold(0.0, f64::max);
    if name == "computing" {
        let share = count(|it| it.named_after.is_some()) / outcomes.len() as f64;
        targets.at_least("computing, share of runs named within 45 s", share, 0.9);
        targets.at_most(
            "computing, runs that blame another site",
            count(|it| it.blamed_wrongly),
            0.0,
        );
    }
    if name != "unprobed" {
        targets.at_most(
            &format!("{name}, % lost in the worst 15 s"),
            worst(|it| it.lost_by_one),
            5.0,
        );
    }
    if case.processes > 1 {
        targets.at_most(
            &format!("{name}, % lost by all together"),
            worst(|it| it.lost_by_all),
            20.0,
        );
    }
}

fn measure(case: &Case, seed: u64) -> Outcome {
    let mut programs: Vec<Process> =
        (seed..).take(case.processes).map(|it| start(case, it)).collect();
    let unwatched = |program: &mut Process| -> Vec<String> {
        (0..FILLING + UNWATCHED).map(|_| program.line()).skip(FILLING).collect()
    };
    let unwatched: Vec<Vec<String>> = programs.iter_mut().map(unwatched).collect();

    let pids: Vec<String> = programs.iter().map(|program| program.pid().to_string()).collect();
    let (began, end) = (Timestamp::now(), Instant::now() + LENGTH);
    let mut memtide = Memtide::watch(&format!("--pid {} {}", pids.join(","), case.flags));
    if case.storm {
        storm_once_probed(&mut programs[0], &mut memtide);
    }
    thread::sleep(end.saturating_duration_since(Instant::now()));
    let events = memtide.stop();

    let losses = |(program, unwatched): (&mut Process, Vec<String>)| {
        let lines: Vec<String> = program.finish().stdout.lines().map(str::to_owned).collect();
        loss::losses(&unwatched, &lines[1 + FILLING + UNWATCHED..])
    };
    let losses: Vec<Vec<Loss>> = programs.iter_mut().zip(unwatched).map(losses).collect();
    let opened = opened::leaks(&events, began);
    let is_expected = |open: &Opened| Some(open.function.as_str()) == case.leaking_function;
    let named_after = |program: &Process| {
        let own = |open: &&Opened| open.site.0 == i64::from(program.pid()) && is_expected(open);
        opened.iter().find(own).map(|open| open.seconds).filter(|&it| it <= LENGTH.as_secs_f64())
    };
    let outcome = Outcome {
        named_after: programs.iter().try_fold(0.0, |last, it| Some(named_after(it)?.max(last))),
        blamed_wrongly: opened.iter().any(|open| open.function != "-" && !is_expected(open)),
        lost_by_one: losses.iter().map(|own| loss::worst_percent(own.iter())).fold(0.0, f64::max),
        lost_by_all: loss::worst_percent(losses.iter().flatten()),
    };

    let missed = case.leaking_function.is_some() && outcome.named_after.is_none();
    if missed || outcome.blamed_wrongly || outcome.lost_by_one > 5.0 {
        let kept = crate::keep_events(&format!("bursts-{}-{seed}", case.name), &events);
        println!(
            "cargo xtask bench bursts --case {} --runs 1 --seed {seed}\n    \
             lost: {:.1}%\n    opened: {}\n    events: {}",
            case.name,
            outcome.lost_by_one,
            opened::list(&opened),
            kept.display(),
        );
    }
    outcome
}

fn start(case: &Case, seed: u64) -> Process {
    let mut command = crate::workload("busy.c").command();
    command.arg(seed.to_string()).args(case.options.split_whitespace());
    let program = Process::ready(command.envs(case.allocator.map(|it| ("LD_PRELOAD", it))));
    // The loader only warns of a library that it cannot preload.
    assert_eq!(program.stderr(), "");
    program
}

fn storm_once_probed(program: &mut Process, memtide: &mut Memtide) {
    program.send(&format!("pace {CALM_PAIRS_PER_SECOND}"));
    memtide.wait_for("heap probes", |it| it.is("health") && it.int("probed_processes") > 0);
    thread::sleep(Duration::from_secs(2));
    program.send("pace 1000000");
}
