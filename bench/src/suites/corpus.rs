//! Runs every corpus program under memtide, and scores the verdicts against its own account.

use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use memtide_tests::corpus::{self, Program};
use memtide_tests::score::Score;
use memtide_tests::{Memtide, scratch, trace};

use crate::options::Options;
use crate::sample::Sample;
use crate::table::Table;
use crate::targets::Targets;
use crate::{opened, parallel};

const SETTINGS: &str = "--window 10s --interval 1s";
const ATTEMPTS: usize = 3;

struct Mode {
    suite: &'static str,
    programs: fn() -> Vec<Program>,
    heap: &'static str,
    /// How long a run goes on after its warm-up. It never ends early, since a wrong verdict may
    /// follow a right one.
    seconds: f64,
    precision_and_recall: f64,
}

pub fn run_on(options: &Options, targets: &mut Targets) {
    let mode = Mode {
        suite: "corpus",
        programs: corpus::programs,
        heap: "on",
        seconds: 30.0,
        precision_and_recall: 0.95,
    };
    let total = mode.run(options, targets);
    targets.at_least("guilty function first", total.guilty_first(), 0.95);
    targets.at_least("rates within 20%", total.rates_within(0.2), 0.95);
}

pub fn run_auto(options: &Options, targets: &mut Targets) {
    let mode = Mode {
        suite: "corpus-auto",
        programs: corpus::programs,
        heap: "auto",
        seconds: 40.0,
        precision_and_recall: 0.9,
    };
    mode.run(options, targets);
}

/// A Ruby leak waits for a major collection, or for four windows.
pub fn run_scripts(options: &Options, targets: &mut Targets) {
    let (suite, programs) = ("corpus-scripts", corpus::scripts);
    Mode { suite, programs, heap: "on", seconds: 45.0, precision_and_recall: 0.95 }
        .run(options, targets);
}

impl Mode {
    fn run(&self, options: &Options, targets: &mut Targets) -> Score {
        let mut programs = (self.programs)();
        programs.retain(|program| options.wants_case(&program.name));
        programs.iter().for_each(|program| drop(program.command()));
        let each = programs.iter().cycle().take(programs.len() * options.runs.unwrap_or(3));
        let runs: Vec<(&Program, u64)> = each.zip(options.seed..).collect();
        println!("{} runs of `memtide watch --heap {} {SETTINGS}`", runs.len(), self.heap);
        let jobs = options.jobs.unwrap_or(20);
        let scores =
            parallel::map(jobs, &runs, |&(program, seed)| self.score(program, seed, options));

        let headings = ["program", "runs", "leaks", "named", "false", "seconds", "rate error, %"];
        let mut table = Table::new(&headings);
        for (index, program) in programs.iter().enumerate() {
            add_row(
                &mut table,
                &program.name,
                &scores[index..].iter().step_by(programs.len()).sum(),
            );
        }
        let total: Score = scores.iter().sum();
        add_row(&mut table, "all", &total);
        table.print();

        let suite = self.suite;
        let (precision, recall) = (total.precision(), total.recall());
        targets.at_least(&format!("{suite}, precision"), precision, self.precision_and_recall);
        targets.at_least(&format!("{suite}, recall"), recall, self.precision_and_recall);
        let what = format!("{suite}, runs that blame an innocent function");
        targets.at_most(&what, total.innocents_blamed as f64, 0.0);
        total
    }

    /// A run in which the program fell behind its clock is void, whatever memtide said.
    fn score(&self, program: &Program, seed: u64, options: &Options) -> Score {
        let score = (0..ATTEMPTS).find_map(|_| self.attempt(program, seed, options));
        score.expect("this machine is too busy for the corpus: lower --jobs")
    }

    fn attempt(&self, program: &Program, seed: u64, options: &Options) -> Option<Score> {
        let (mut process, truth) = program.start(seed);
        let folder = scratch();
        let (pid, heap, evidence) = (process.pid(), self.heap, folder.path().join("evidence"));
        let flags = format!(
            "--pid {pid} --heap {heap} {SETTINGS} --record-evidence {}",
            evidence.display()
        );
        let mut memtide = Memtide::watch(&flags).unchecked();
        let began = Timestamp::now();
        process.send("");
        thread::sleep(Duration::from_secs_f64(truth.warm_seconds + self.seconds));
        let events = memtide.stop();
        assert!(process.status().is_none(), "it ended early\n{}", process.account());
        if !process.stderr().is_empty() {
            println!("repeating {} with seed {seed}: {}", program.name, process.stderr().trim());
            return None;
        }

        let lines = trace::leak_lines(&memtide.wait().stdout);
        let replays = [trace::replay(&evidence), trace::replay(&evidence)];
        assert_eq!(replays, [&*lines; 2], "{} with seed {seed} replays otherwise", program.name);
        if options.keep_traces {
            trace::keep(
                self.suite,
                &program.name,
                &evidence,
                &trace::Label { seed, began, truth: truth.clone() },
            );
        }

        let opened = opened::leaks(&events, began);
        let score = Score::of(&truth, &opened);
        // A script's stated rate is rough.
        if let Some(fault) =
            score.fault().filter(|&it| it != "rate off" || program.language.is_none())
        {
            let (suite, name) = (self.suite, &program.name);
            let kept = crate::keep_events(&format!("{suite}-{name}-{seed}"), &events);
            std::fs::copy(&evidence, kept.with_extension("evidence")).unwrap();
            let leaks = truth.leaks.iter();
            let leaks =
                leaks.map(|it| format!("{} {} {:.0}/s, ", it.kind, it.function, it.per_second));
            println!(
                "{fault}: cargo xtask bench {suite} --case {name} --runs 1 --seed {seed}\n    \
                 truth: {}warm after {:.1} s\n    opened: {}\n    events: {}",
                leaks.collect::<String>(),
                truth.warm_seconds,
                opened::list(&opened),
                kept.display(),
            );
        }
        Some(score)
    }
}

fn add_row(table: &mut Table, name: &str, score: &Score) {
    let seconds: Sample = score.named.iter().map(|named| named.seconds).collect();
    let errors: Sample = score.named.iter().map(|named| 100.0 * named.rate_error).collect();
    let Score { runs, leaks, named, false_positives, .. } = score;
    table.row(&[&name, runs, leaks, &named.len(), false_positives, &seconds, &errors]);
}
