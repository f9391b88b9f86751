//! The command line.

use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use jiff::SignedDuration;

use crate::suites;
use crate::window::Window;

/// Measure memtide's cost and accuracy
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// What to measure [default: everything]
    #[arg(value_name = "SUITE", value_parser = suite_names())]
    suites: Vec<String>,
    /// Only these cases or corpus programs, by the names that the tables give them
    #[arg(long = "case", value_name = "NAME", value_delimiter = ',')]
    cases: Vec<String>,
    /// Interleaved rounds of each timing
    #[arg(long, default_value_t = 7, value_parser = positive())]
    pub rounds: usize,
    /// Seeded runs of each case or corpus program [default: set by the suite]
    #[arg(long, value_parser = positive())]
    pub runs: Option<usize>,
    /// Seeded runs at a time [default: set by the suite]
    #[arg(long, value_parser = positive())]
    pub jobs: Option<usize>,
    /// The seed of the first run, from which the others count up [default: a fresh one]
    #[arg(long, default_value_t = fresh_seed(), hide_default_value = true)]
    pub seed: u64,
    /// Replace the traces in tests/traces with the corpus programs' runs. Give --runs 1
    #[arg(long)]
    pub keep_traces: bool,
    /// memtide's window, or `default` for its own [default: 20s for real-leaks, its own for healthy]
    #[arg(long, value_name = "TIME", value_parser = window)]
    pub window: Option<Window>,
    /// How long memtide watches [default: 3m for real-leaks, or 15m at its own window; 1h for healthy and fragile; 2h for soak]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub duration: Option<Duration>,
    #[arg(skip)]
    cases_offered: Mutex<Vec<String>>,
}

impl Options {
    pub fn wants_suite(&self, name: &str) -> bool {
        self.suites.is_empty() || self.suites.iter().any(|suite| suite == name)
    }

    pub fn wants_case(&self, name: &str) -> bool {
        self.cases_offered.lock().unwrap().push(name.to_owned());
        self.cases.is_empty() || self.cases.iter().any(|case| case == name)
    }

    /// Suites name their cases as they run, so a mistyped one shows only at the end.
    pub fn refuse_unknown_cases(&self) {
        let offered = self.cases_offered.lock().unwrap();
        if let Some(unknown) = self.cases.iter().find(|case| !offered.contains(case)) {
            let message = format!("no case '{unknown}'; these suites have: {}", offered.join(", "));
            Self::command().error(ErrorKind::InvalidValue, message).exit();
        }
    }
}

fn suite_names() -> PossibleValuesParser {
    suites::ALL
        .iter()
        .map(|suite| PossibleValue::new(suite.name).help(suite.about))
        .collect::<Vec<_>>()
        .into()
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

fn window(text: &str) -> Result<Window, String> {
    if text == "default" { Ok(Window::Default) } else { time(text).map(Window::Of) }
}

fn time(text: &str) -> Result<Duration, String> {
    let time = text.parse::<SignedDuration>().ok().filter(|time| time.as_secs() >= 1);
    let time = time.ok_or("give a second or more, with its unit, such as 20s or 15m")?;
    Ok(time.unsigned_abs())
}

fn fresh_seed() -> u64 {
    RandomState::new().hash_one(()) % 1_000_000_000
}
