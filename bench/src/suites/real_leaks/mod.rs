//! Scores memtide's verdicts on leaks in released packages, and on the versions that fixed them.

mod accepted;
mod cases;
mod growth;
mod package;
mod run;

use std::time::Duration;

use crate::options::Options;
use crate::parallel;
use crate::table::Table;
use crate::targets::Targets;
use crate::window::Window;
use accepted::Accepted;
use cases::Case;
use run::Run;

const SHORT_WINDOW: Duration = Duration::from_secs(20);
const SHORT_RUN: Duration = Duration::from_mins(3);
const RUN_AT_DEFAULT_WINDOW: Duration = Duration::from_mins(15);

struct Score<'a> {
    case: &'a Case,
    leaking: &'a Run,
    fixed: &'a Run,
    confirmed: bool,
    named_after_seconds: Option<f64>,
    /// Verdicts at a location that is not accepted.
    innocent: usize,
}

pub fn run(options: &Options, targets: &mut Targets) {
    let cases: Vec<&Case> =
        cases::ALL.iter().filter(|case| options.wants_case(case.name)).collect();
    if cases.is_empty() {
        return;
    }
    let versions: Vec<(&Case, &str)> =
        cases.iter().flat_map(|&case| [(case, case.leaking), (case, case.fixed)]).collect();
    // Installs and builds come first, so that they disturb no run.
    for (case, version) in &versions {
        case.package.command(version, &case.source());
    }

    let window = options.window.unwrap_or(Window::Of(SHORT_WINDOW));
    let duration = options.duration.unwrap_or(match window {
        Window::Default => RUN_AT_DEFAULT_WINDOW,
        Window::Of(window) => SHORT_RUN.max(3 * window),
    });
    println!("{} runs of `memtide watch{}` for {duration:?}", versions.len(), window.flags());
    let jobs = options.jobs.unwrap_or(versions.len());
    let runs =
        parallel::map(jobs, &versions, |(case, version)| Run::of(case, version, window, duration));

    let pairs = cases.iter().zip(runs.chunks(2));
    let scores: Vec<Score> =
        pairs.map(|(case, pair)| Score::of(case, &pair[0], &pair[1])).collect();
    scores.iter().for_each(Score::report_faults);
    print_table(&scores);
    check_targets(&scores, targets);
}

impl<'a> Score<'a> {
    fn of(case: &'a Case, leaking: &'a Run, fixed: &'a Run) -> Self {
        let accepted = Accepted::of(case);
        let located = leaking.verdicts.iter().filter_map(|verdict| {
            Some((verdict.seconds, accepted.contains(verdict.location.as_ref()?)))
        });
        let (right, wrong): (Vec<_>, Vec<_>) = located.partition(|&(_, is_accepted)| is_accepted);
        Self {
            case,
            leaking,
            fixed,
            confirmed: growth::confirms(&leaking.growth, &fixed.growth),
            named_after_seconds: right.first().map(|&(seconds, _)| seconds),
            innocent: wrong.len(),
        }
    }

    fn report_faults(&self) {
        let Self { case, leaking, fixed, .. } = self;
        if !self.confirmed {
            println!("not confirmed: {}", case.name);
        }
        if self.innocent > 0 {
            leaking.report("innocent blamed", case, case.leaking);
        } else if self.named_after_seconds.is_none() {
            leaking.report("miss", case, case.leaking);
        }
        if !fixed.verdicts.is_empty() {
            fixed.report("false positive", case, case.fixed);
        }
    }
}

fn print_table(scores: &[Score]) {
    let mut table = Table::new(&[
        "case",
        "small objects",
        "leaking, kB/s",
        "fixed, kB/s",
        "CPU, %",
        "named after, s",
        "innocent",
        "verdicts when fixed",
    ]);
    let rate = |run: &Run| format!("{:.0}", run.growth.bytes_per_second() / 1e3);
    for score in scores {
        table.row(&[
            &score.case.name,
            &if score.case.small_objects { "yes" } else { "no" },
            &rate(score.leaking),
            &rate(score.fixed),
            &format!("{:.1}", 100.0 * score.leaking.growth.cpu_share),
            &score.named_after_seconds.map_or("never".to_owned(), |it| format!("{it:.0}")),
            &score.innocent,
            &score.fixed.verdicts.len(),
        ]);
    }
    table.print();
}

fn check_targets(scores: &[Score], targets: &mut Targets) {
    let count = |holds: fn(&Score) -> bool| scores.iter().filter(|it| holds(it)).count() as f64;
    targets.at_most("real-leaks, cases that are not confirmed", count(|it| !it.confirmed), 0.0);

    let named = count(|it| it.named_after_seconds.is_some());
    targets.at_least("real-leaks, named", named / scores.len() as f64, 0.9);
    let blocks = count(|it| !it.case.small_objects);
    if blocks > 0.0 {
        let named = count(|it| !it.case.small_objects && it.named_after_seconds.is_some());
        targets.at_least("real-leaks, named without small objects", named / blocks, 0.9);
    }
    targets.at_most("real-leaks, cases that blame an innocent", count(|it| it.innocent > 0), 0.0);
    let accused = count(|it| !it.fixed.verdicts.is_empty());
    targets.at_most("real-leaks, fixed versions with a verdict", accused, 0.0);
}
