//! A program that was written against a release works with this build.
//!
//! `tests/fixtures/released/` lists what the releases offered. This build may offer more.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use memtide_tests::*;

use crate::outputs::metrics::request;
use crate::outputs::{service, tell};
use crate::support::{JUDGE, fields};

/// A file that does not exist.
const MISSING: &str = "no-such-file";

fn released(file: &str) -> BTreeSet<String> {
    let text = fs::read_to_string(root().join("tests/fixtures/released").join(file)).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines: BTreeSet<String> = lines.map(str::to_owned).collect();
    assert!(!lines.is_empty(), "{file} lists nothing");
    lines
}

/// Checks every line before it fails, so that one run shows all that has changed.
#[track_caller]
fn assert_each_holds(file: &str, mut check: impl FnMut(&str) -> Result<(), String>) {
    let broken = |line: String| check(&line).err().map(|reason| format!("{line}: {reason}"));
    let broken: Vec<String> = released(file).into_iter().filter_map(broken).collect();
    assert!(broken.is_empty(), "this build breaks released/{file}:\n{}", broken.join("\n"));
}

/// Also leaves this build's own list in `target/tmp/`, for the next release to add to the fixture.
#[track_caller]
fn assert_still_offered(file: &str, offered: &BTreeSet<String>) {
    let text: String = offered.iter().map(|line| format!("{line}\n")).collect();
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(file), text).unwrap();
    assert_each_holds(file, |line| {
        offered.contains(line).then_some(()).ok_or_else(|| "gone or changed".to_owned())
    });
}

/// In a PID namespace, so that `--all` would reach no other process even if it took effect.
fn outcome_of(namespace: &PidNamespace, folder: &Path, arguments: &str) -> Outcome {
    namespace.within(|| Outcome::of(memtide_command(arguments).current_dir(folder)))
}

/// A command that would go on to trace is stopped by an error that comes only after its whole
/// command line has been parsed. Any other must succeed.
fn accepts_arguments(namespace: &PidNamespace, line: &str) -> Result<(), String> {
    let unless_given = |flag: &str, value: &str| match line.contains(&format!("{flag} ")) {
        true => String::new(),
        false => format!("{flag} {value}"),
    };
    let config = unless_given("--config", MISSING);
    let (rest, stop) = match line.split(' ').find(|word| !word.starts_with('-')) {
        _ if line.ends_with(" -h") || line.ends_with(" --help") => (String::new(), None),
        Some("watch") => (config, Some(format!("cannot read {MISSING}"))),
        Some("run") => (format!("{config} -- true"), Some(format!("cannot read {MISSING}"))),
        Some("inspect") => {
            let pid = unless_given("--pid", "1");
            (format!("{config} {pid}"), Some(format!("cannot read {MISSING}")))
        }
        Some("top") => (String::new(), Some("top needs a terminal".to_owned())),
        Some("report") => (MISSING.to_owned(), Some(format!("cannot read {MISSING}"))),
        _ => (String::new(), None),
    };
    let outcome = outcome_of(namespace, scratch().path(), &format!("{line} {rest}"));
    let is_accepted = stop.map_or(outcome.status.success(), |stop| outcome.stderr.contains(&stop));
    is_accepted.then_some(()).ok_or(format!("{}: {}", outcome.status, outcome.stderr))
}

#[test]
fn every_released_command_and_flag_is_accepted() {
    let namespace = PidNamespace::create();
    assert_each_holds("commands.txt", |line| accepts_arguments(&namespace, line));
    for command in ["watch", "run", "top", "inspect", "report", "doctor", "schema"] {
        for unknown in ["--no-such-flag", "--format no-such-word"] {
            let line = format!("{command} {unknown}");
            assert!(accepts_arguments(&namespace, &line).is_err(), "the check passes `{line}`");
        }
    }
}

/// The flags contradict each other, which memtide finds only after it has parsed the whole file.
fn accepts_config(namespace: &PidNamespace, text: &str) -> Result<(), String> {
    let folder = scratch();
    fs::write(folder.path().join("memtide.toml"), text).unwrap();
    let arguments = "watch --config memtide.toml --window 1s --interval 2s";
    let stderr = outcome_of(namespace, folder.path(), arguments).stderr;
    stderr.contains("shorter than the interval").then_some(()).ok_or(stderr)
}

#[test]
fn every_released_config_key_is_accepted() {
    let namespace = PidNamespace::create();
    assert_each_holds("config.txt", |line| accepts_config(&namespace, line));
    for line in ["no-such-key = 1", "heap = 'no-such-word'", "target = [{ pid = 1, no-such = 1 }]"]
    {
        assert!(accepts_config(&namespace, line).is_err(), "the check passes `{line}`");
    }
}

/// Ends a leaking command once its leak has opened.
fn run_a_leak(flags: &str) -> Outcome {
    let mut memtide = Memtide::run(&format!("{flags} {JUDGE}"), &workload("service.c"));
    memtide.process.expect("ready");
    tell(&mut memtide.process, "leak");
    memtide.wait_for("a leak", |event| event.opens("heap"));
    memtide.process.close_stdin();
    memtide.wait()
}

#[test]
fn every_released_exit_code_is_given_in_its_case() {
    let (namespace, folder) = (PidNamespace::create(), scratch());
    assert_each_holds("exit-codes.txt", |line| {
        let (code, arguments) = line.split_once(' ').unwrap();
        let outcome = match arguments.strip_suffix(" -- LEAKING_PROGRAM") {
            Some(run) => run_a_leak(run.trim_start_matches("run")),
            None => outcome_of(&namespace, folder.path(), arguments),
        };
        let is_same = outcome.status.code() == Some(code.parse().unwrap());
        is_same.then_some(()).ok_or(format!("{}: {}", outcome.status, outcome.stderr))
    });
}

#[test]
fn the_schema_has_every_released_event_field_with_its_types_and_words() {
    let schema = output_of(&mut memtide_command("schema")).parse().unwrap();
    assert_still_offered("events.txt", &fields::in_schema(&schema));
}

/// A leaking service in a container with a memory limit, which gives every metric a sample.
struct LeakingContainer {
    memtide: Memtide,
    port: u16,
    _service: Process,
    _cgroups: [Cgroup; 2],
}

impl LeakingContainer {
    /// Returns when the leak has opened, and a second process has exited.
    fn watch() -> Self {
        let (parent, port) = (Cgroup::new(Hierarchy::Memory), free_port());
        let cgroup = parent.child(&format!("docker-{:064x}.scope", port));
        cgroup.limit_memory(4 << 30);
        let [mut leaking, mut short] = [(); 2].map(|()| service(&[]));
        [&leaking, &short].iter().for_each(|process| cgroup.add(process.pid()));
        let flags = format!("{JUDGE} --heap on --profile syscalls --label team=shop");
        let mut memtide =
            Memtide::watch(&format!("--cgroup {} {flags} --listen {port}", cgroup.path()));
        tell(&mut leaking, "leak");
        tell(&mut short, "calls");
        memtide.next_report();
        short.finish();
        memtide.wait_for("an exit", |event| event.is("exit"));
        memtide.wait_for("a leak", |event| event.opens("heap"));
        Self { memtide, port, _service: leaking, _cgroups: [cgroup, parent] }
    }

    /// Gathers lines after each report, until it has all the released ones or has given up. A
    /// figure such as the time to the limit need not be in every report.
    #[track_caller]
    fn assert_gives(&mut self, file: &str, read: impl Fn(&mut Self) -> BTreeSet<String>) {
        const MAX_REPORTS: usize = 20;
        let (wanted, mut given) = (released(file), BTreeSet::new());
        for _ in 0..MAX_REPORTS {
            self.memtide.next_report();
            given.extend(read(self));
            if given.is_superset(&wanted) {
                break;
            }
        }
        assert_still_offered(file, &given);
    }
}

/// The schema cannot show that a field which may be null still gets a value.
#[test]
fn a_live_run_gives_a_value_to_every_field_that_had_one() {
    LeakingContainer::watch().assert_gives("live-events.txt", |container| {
        let fields = fields::in_events(container.memtide.events());
        let lines = fields.iter().flat_map(|(path, types)| {
            types.iter().filter(|&&name| name != "null").map(move |name| format!("{path} {name}"))
        });
        lines.collect()
    });
}

/// For each metric that has a sample: its type, its labels' names, and the words of `kind`.
fn metrics_in(page: &str) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for sample in page.lines().filter(|line| !line.starts_with('#')) {
        let (name, rest) = sample.split_once(['{', ' ']).unwrap();
        let declaration = format!("# TYPE {name} ");
        let kind = page.lines().find_map(|line| line.strip_prefix(&declaration));
        lines.insert(format!("{name} {}", kind.unwrap_or("untyped")));
        for (label, value) in rest.split("\",").filter_map(|pair| pair.split_once("=\"")) {
            lines.insert(format!("{name} label {label}"));
            let word = value.split('"').next().filter(|_| label == "kind");
            lines.extend(word.map(|word| format!("{name} label {label} = {word}")));
        }
    }
    lines
}

#[test]
fn a_live_page_has_every_released_metric_and_every_route_answers() {
    let mut container = LeakingContainer::watch();
    container.assert_gives("metrics.txt", |container| {
        metrics_in(&request(container.port, "GET /metrics").expect("/metrics does not answer").1)
    });
    assert_each_holds("routes.txt", |line| match request(container.port, line) {
        Some((200, _)) => Ok(()),
        answer => Err(format!("{answer:?}")),
    });
}
