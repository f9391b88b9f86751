//! Programs in managed runtimes that keep 200 KB a second, while another line churns fifty times as much.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use memtide_tests::java::{self, Java};
use memtide_tests::{
    Event, Events, Language, Memtide, Process, Value, go, marked_line, node, root,
};

use crate::options::Options;
use crate::table::Table;
use crate::targets::Targets;
use crate::window::Window;
use crate::{opened, parallel};

const WINDOW: Duration = Duration::from_secs(30);
const WARM_UP: Duration = Duration::from_secs(10);
const LIMIT: Duration = Duration::from_mins(4);

struct Case {
    name: String,
    command: Box<dyn Fn() -> Command + Sync>,
    /// How its leak's location ends, and how its holder begins.
    line: String,
    holder: &'static str,
    type_name: &'static str,
    /// The arguments that make it leak, and that make it its bounded twin.
    modes: [&'static str; 2],
}

struct Run {
    leaks: Vec<Value>,
    /// When the first of them opened.
    seconds: Option<f64>,
    /// The most in any window.
    cost_percent: f64,
}

fn go_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for release in [go::OLDEST].into_iter().chain(go::NEWEST) {
        for (is_stripped, has_pprof) in [(false, false), (true, false), (false, true), (true, true)]
        {
            let (mut name, mut shop) = (format!("go-{release}"), go::workload("shop", release));
            if is_stripped {
                (name, shop) = (name + "-stripped", shop.flags(go::STRIP));
            }
            if has_pprof {
                (name, shop) = (name + "-pprof", shop.with("pprof.go"));
            }
            let (line, holder) = (
                marked_line(shop.source(), "made here"),
                if is_stripped { "shop+" } else { "main.orders" },
            );
            cases.push(Case {
                name,
                command: Box::new(move || shop.command()),
                line,
                holder,
                type_name: "",
                modes: ["map", "bounded"],
            });
        }
    }
    cases
}

fn java_cases() -> Vec<Case> {
    let case = |(release, collector): (&str, &str)| {
        let (name, java) = (
            format!("java-{release}-{}", collector.to_lowercase()),
            Java::new(release, collector, 256),
        );
        let line = marked_line(&java::source("Shop"), "made here");
        Case {
            name,
            command: Box::new(move || java.command("Shop")),
            line,
            holder: "Shop.ORDERS (",
            type_name: "Shop$Order",
            modes: ["map", "bounded"],
        }
    };
    java::RELEASES
        .into_iter()
        .flat_map(|release| java::COLLECTORS.map(|it| case((release, it))))
        .collect()
}

fn node_case(major: &str) -> Case {
    let (program, source) = (node::version(major), node::source("shop.js"));
    Case {
        name: format!("node-{major}"),
        line: marked_line(&source, "keeps map"),
        command: Box::new(move || {
            let mut node = Command::new(&program);
            node.arg(&source);
            node
        }),
        holder: "orders (Map",
        type_name: "Order",
        modes: ["map", "bounded"],
    }
}

/// PHP has no tracing collector, but the same is asked of it.
fn php_case() -> Case {
    let source = root().join("tests/workloads/scripts/piles.php");
    Case {
        name: "php".to_owned(),
        line: marked_line(&source, "keeps sessions"),
        command: Box::new(move || Language::Php.debian().command(&source, root())),
        holder: "Shop::$SESSIONS (array",
        type_name: "Session",
        modes: ["sessions", "healthy"],
    }
}

pub fn run(options: &Options, targets: &mut Targets) {
    let mut cases: Vec<Case> = go_cases().into_iter().chain(java_cases()).collect();
    cases.extend(node::RELEASES.map(node_case).into_iter().chain([php_case()]));
    cases.retain(|case| options.wants_case(&case.name));
    // Builds come first, so that they disturb no run.
    cases.iter().for_each(|case| drop((case.command)()));
    let inputs: Vec<_> =
        cases.iter().flat_map(|case| case.modes.map(|mode| (case, mode))).collect();
    let runs =
        parallel::map(options.jobs.unwrap_or(12), &inputs, |&(case, mode)| watch(case, mode));

    let mut table =
        Table::new(&["case", "named after, s", "probes' cost, %", "verdicts when bounded"]);
    let (mut missed, mut accused) = (0, 0);
    for (case, [leaking, bounded]) in cases.iter().zip(runs.as_chunks().0) {
        let is_right = |leak: &Value| {
            let text = |field| leak[field].as_str().unwrap_or_default();
            text("location").ends_with(&case.line)
                && text("holder").starts_with(case.holder)
                && text("type_name") == case.type_name
        };
        let is_named = matches!(&leaking.leaks[..], [only] if is_right(only));
        let seconds = leaking.seconds.filter(|&it| is_named && it <= LIMIT.as_secs_f64());
        let wrong = leaking.leaks.iter().filter(|_| !is_named).chain(&bounded.leaks);
        wrong.for_each(|leak| println!("wrong in {}: {}", case.name, leak.text("message")));
        (missed, accused) =
            (missed + usize::from(seconds.is_none()), accused + bounded.leaks.len());
        let named = seconds.map_or("never".to_owned(), |it| format!("{it:.0}"));
        table.row(&[
            &case.name,
            &named,
            &format!("{:.1}", leaking.cost_percent),
            &bounded.leaks.len(),
        ]);
    }
    table.print();
    targets.at_most("leaks not named", missed as f64, 0.0);
    targets.at_most("verdicts on bounded twins", accused as f64, 0.0);
    targets.at_most(
        "probes' cost in % of a CPU",
        runs.iter().map(|it| it.cost_percent).fold(0.0, f64::max),
        5.0,
    );
}

fn watch(case: &Case, mode: &str) -> Run {
    let target = Process::ready((case.command)().arg(mode));
    thread::sleep(WARM_UP);
    let flags = format!("--pid {}{}", target.pid(), Window::Of(WINDOW).flags());
    let mut memtide = Memtide::watch(&flags).unchecked();
    let (began, start) = (Timestamp::now(), Instant::now());
    while start.elapsed() < LIMIT && memtide.events().opened().is_empty() {
        thread::sleep(Duration::from_millis(500));
    }
    if start.elapsed() < LIMIT {
        // A second verdict would come within this.
        thread::sleep(WINDOW);
    }
    let events = memtide.stop();
    let leaks = events.opened();
    let seconds = leaks.first().map(|leak| opened::seconds_since(began, leak));
    Run { leaks, seconds, cost_percent: crate::cost::most_in_a_window(&events, WINDOW) }
}
