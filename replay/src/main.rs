//! Scores the detector on recorded traces of the corpus and on simulated services, and fails if it
//! does worse than `scores.txt` says.

// memtide has no library, so the detector and its data are compiled here too, and optimised.
#[allow(dead_code)]
#[path = "../../profiler-user/src/control/budget.rs"]
mod budget;
#[allow(dead_code, unused_imports)]
#[path = "../../profiler-user/src/detect/mod.rs"]
mod detect;
#[allow(dead_code, unused_imports)]
#[path = "../../profiler-user/src/event/mod.rs"]
mod event;
#[allow(dead_code, unused_imports)]
#[path = "../../profiler-user/src/model/mod.rs"]
mod model;

mod baseline;
mod host;
mod probes;
mod scenarios;
mod site;

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use clap::Parser;
use memtide_tests::score::Score;
use memtide_tests::table::Table;
use memtide_tests::{StreamCheck, opened, parallel, trace};

use scenarios::Scenario;

const SUITES: [&str; 3] = ["corpus", "corpus-auto", "corpus-scripts"];
/// In minutes: that of `watch`, and that of the package.
const WINDOWS: [u64; 2] = [5, 15];
/// Runs at the first of those windows that get a wrong verdict unless the rules guard against it.
const HARD_RUNS: [(&str, u64); 8] = [
    ("leak-under-sawtooth", 2012),
    ("leak-under-sawtooth", 2042),
    ("leak-under-sawtooth", 9010),
    ("leak-under-sawtooth", 10033),
    ("leak-under-sawtooth", 30005),
    ("filling-cache", 20018),
    ("filling-cache", 30335),
    ("busy-leak-beside-cache", 2002),
];
const DAY: f64 = 86_400.0;

/// Score the detector on recorded and simulated evidence
#[derive(Parser)]
#[command(bin_name = "cargo xtask replay")]
struct Options {
    /// Write the scores to replay/scores.txt, instead of holding them to it
    #[arg(long, conflicts_with = "Simulation")]
    update: bool,
    #[command(flatten)]
    simulation: Option<Simulation>,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Another simulation, alone and held to nothing")]
struct Simulation {
    /// The seed of each scenario's first run
    #[arg(long, default_value_t = STANDARD.seed)]
    seed: u64,
    /// Runs of each scenario at each window
    #[arg(long, default_value_t = STANDARD.runs)]
    runs: u64,
    /// The length of a run
    #[arg(long, default_value_t = STANDARD.days)]
    days: f64,
    /// Only this scenario, with each of its `leak` events
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
}

const STANDARD: Simulation = Simulation { seed: 1, runs: 3, days: 3.0, scenario: None };

/// A line of the table.
struct Row {
    name: String,
    score: Score,
}

fn main() -> ExitCode {
    let Options { update, simulation } = Options::parse();
    if let Some(simulation) = simulation {
        simulate(&simulation);
        return ExitCode::SUCCESS;
    }
    let mut rows = Vec::from(SUITES.map(replay));
    println!("Recorded at a window of 10 s:");
    print(&rows);
    rows.extend(simulate(&STANDARD));
    rows.push(simulate_hard_runs());
    if update { baseline::write(&rows) } else { baseline::check(&rows) }
}

fn replay(suite: &str) -> Row {
    let scores = in_parallel(&trace::all(suite), |(evidence, label)| {
        let lines = trace::replay(evidence);
        let events: Vec<_> =
            lines.lines().map(|it| StreamCheck::lone_line(it.as_bytes())).collect();
        let opened = opened::leaks(&events, label.began);
        let score = Score::of(&label.truth, &opened);
        if score.false_positives > 0 || score.named.len() < score.leaks {
            println!("{} opens {}", evidence.display(), opened::list(&opened));
        }
        score
    });
    Row { name: suite.to_owned(), score: scores.iter().sum() }
}

fn simulate(&Simulation { seed, runs, days, ref scenario }: &Simulation) -> Vec<Row> {
    let wanted = |it: &&Scenario| scenario.as_ref().is_none_or(|name| name == it.name);
    let scenarios: Vec<_> = scenarios::ALL.iter().filter(wanted).collect();
    assert!(!scenarios.is_empty(), "there is no such scenario: see replay/src/scenarios.rs");
    let mut all = Vec::new();
    for minutes in WINDOWS {
        let each: Vec<_> = scenarios
            .iter()
            .flat_map(|it| (seed..seed + runs).map(move |seed| (it, seed)))
            .collect();
        let scores = in_parallel(&each, |&(it, seed)| {
            let run = host::run(it.draw(seed), Duration::from_mins(minutes), days * DAY, seed);
            if scenario.is_some() {
                println!("seed {seed}: {:?}\n{}", run.truth, run.log.concat());
            }
            Score::of(&run.truth, &run.opened)
        });
        let rows = scenarios.iter().zip(scores.chunks(runs as usize));
        let rows: Vec<_> = rows
            .map(|(it, scores)| Row {
                name: format!("{}@{minutes}m", it.name),
                score: scores.iter().sum(),
            })
            .collect();
        println!("Simulated for {days} days, at a window of {minutes} minutes:");
        print(&rows);
        let total: Score = scores.iter().sum();
        println!(
            "precision {:.1}%, recall {:.1}%, {:.2} false alarms in 100 process-days",
            100.0 * total.precision(),
            100.0 * total.recall(),
            100.0 * total.false_alarms as f64 / (total.runs as f64 * days)
        );
        for (hundredths, [right, wrong]) in total.by_confidence.iter().rev() {
            println!(
                "at confidence 0.{hundredths}, {right} of {} verdicts are right",
                right + wrong
            );
        }
        println!();
        all.extend(rows);
    }
    all
}

fn simulate_hard_runs() -> Row {
    let scores = in_parallel(&HARD_RUNS, |&(name, seed)| {
        let scenario = scenarios::ALL.iter().find(|it| it.name == name).expect("it is listed");
        let window = Duration::from_mins(WINDOWS[0]);
        let run = host::run(scenario.draw(seed), window, STANDARD.days * DAY, seed);
        Score::of(&run.truth, &run.opened)
    });
    let row = Row { name: format!("hard-runs@{}m", WINDOWS[0]), score: scores.iter().sum() };
    print(std::slice::from_ref(&row));
    row
}

fn print(rows: &[Row]) {
    let mut table =
        Table::new(&["", "runs", "leaks", "named", "wrong runs", "false alarms", "median seconds"]);
    for Row { name, score } in rows {
        let mut times: Vec<f64> = score.named.iter().map(|named| named.seconds).collect();
        times.sort_by(f64::total_cmp);
        let median = times.get(times.len() / 2).map_or("-".into(), |time| format!("{time:.0}"));
        let Score { runs, leaks, named, false_positives, false_alarms, .. } = score;
        table.row(&[name, runs, leaks, &named.len(), false_positives, false_alarms, &median]);
    }
    table.print();
}

/// The results are in the order of the inputs.
fn in_parallel<I: Sync, T: Send>(inputs: &[I], run: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    parallel::map_staggered(threads, Duration::ZERO, inputs, run)
}
