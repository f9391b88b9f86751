//! Scripts that keep 100 KB of small objects a second, while another line churns a hundred times as many.

use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use memtide_tests::{Event, Events, Language, Memtide, Process, Value, marked_line, root};

use crate::options::Options;
use crate::sample::Sample;
use crate::table::Table;
use crate::targets::Targets;
use crate::window::Window;
use crate::{opened, parallel};

const WINDOW: Duration = Duration::from_secs(20);
const WARM_UP: Duration = Duration::from_secs(20);
const LIMIT: Duration = Duration::from_mins(3);

struct Run {
    /// When the only leak opened, if it has the right line, class and holder.
    seconds: Option<f64>,
    blames_churn: bool,
    /// The most in any window.
    cost_percent: f64,
}

pub fn run(options: &Options, targets: &mut Targets) {
    let count = options.runs.unwrap_or(20);
    let languages = Language::ALL.into_iter().filter(|it| options.wants_case(it.name()));
    let languages: Vec<Language> = languages.collect();
    let inputs: Vec<_> =
        (0..count).flat_map(|run| languages.iter().map(move |&it| (it, run))).collect();
    let runs = parallel::map(options.jobs.unwrap_or(12), &inputs, |&(it, run)| watch(it, run));

    let mut table = Table::new(&["case", "named", "seconds", "churn blamed", "probes' cost, %"]);
    for (index, language) in languages.iter().enumerate() {
        let own = || runs.iter().skip(index).step_by(languages.len());
        let seconds: Sample = own().filter_map(|run| run.seconds).collect();
        let named = own().filter(|run| run.seconds.is_some()).count();
        let blamed = own().filter(|run| run.blames_churn).count();
        let (name, cost) =
            (language.name(), Sample::from_iter(own().map(|run| run.cost_percent)).max());
        table.row(&[
            &name,
            &format!("{named} of {count}"),
            &seconds,
            &blamed,
            &format!("{cost:.1}"),
        ]);
        targets.at_least(&format!("{name}, share named"), named as f64 / count as f64, 0.95);
        targets.at_most(&format!("{name}, runs that blame the churn"), blamed as f64, 0.0);
        targets.at_most(&format!("{name}, probes' cost in % of a CPU"), cost, 5.0);
    }
    table.print();
}

fn watch(language: Language, run: usize) -> Run {
    let source = root().join("tests/workloads/scripts/piles").with_extension(language.extension());
    let target = Process::ready(language.debian().command(&source, root()).arg("sessions"));
    thread::sleep(WARM_UP);
    let flags = format!("--pid {}{}", target.pid(), Window::Of(WINDOW).flags());
    let mut memtide = Memtide::watch(&flags).unchecked();
    let (began, start) = (Timestamp::now(), Instant::now());
    while start.elapsed() < LIMIT && memtide.events().opened().is_empty() {
        thread::sleep(Duration::from_millis(500));
    }
    // A second verdict would come within this.
    thread::sleep(WINDOW);
    let events = memtide.stop();

    let is_on = |leak: &Value, mark| leak.text("location").ends_with(&marked_line(&source, mark));
    let is_right = |leak: &Value| {
        is_on(leak, "keeps sessions")
            && leak["type_name"] == "Session"
            && leak.text("holder").contains("SESSIONS (")
    };
    let leaks = events.opened();
    let only = leaks.first().filter(|leak| leaks.len() == 1 && is_right(leak));
    let seconds =
        only.map(|it| opened::seconds_since(began, it)).filter(|&it| it <= LIMIT.as_secs_f64());
    if seconds.is_none() {
        let kept = crate::keep_events(&format!("small-objects-{}-{run}", language.name()), &events);
        println!(
            "wrong: {}; events: {}",
            opened::list(&opened::leaks(&events, began)),
            kept.display()
        );
    }
    Run {
        seconds,
        blames_churn: leaks.iter().any(|it| is_on(it, "churns")),
        cost_percent: crate::cost::most_in_a_window(&events, WINDOW),
    }
}
