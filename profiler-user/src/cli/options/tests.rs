use clap::Parser;

use super::config::TopLevel;
use super::*;

fn resolve(mode: Mode, flags: &str, file: &str) -> Result<Resolved, Failure> {
    let flags = TopLevel::parse_from(["memtide"].into_iter().chain(flags.split_whitespace()));
    flags.options.over(&Config::parse("a.toml", file)?, &flags.targets, mode)
}

fn watch(flags: &str, file: &str) -> Settings {
    resolve(Mode::Watch, flags, file).unwrap().settings
}

fn complaint(flags: &str, file: &str) -> String {
    let failure = resolve(Mode::Watch, flags, file).unwrap_err();
    assert!(failure.usage);
    format!("{failure} | {}", failure.hint.as_deref().unwrap_or_default())
}

#[test]
fn each_command_has_its_defaults() {
    for (mode, interval, window, heap, outputs) in [
        (Mode::Watch, 10, 300, HeapMode::Auto, 1),
        (Mode::Run, 1, 30, HeapMode::On, 0),
        (Mode::Top, 1, 30, HeapMode::Auto, 0),
    ] {
        let Resolved { settings, outputs: got } = resolve(mode, "", "pid = 1").unwrap();
        assert_eq!((settings.interval.as_secs(), settings.window.as_secs()), (interval, window));
        assert_eq!((settings.policy.heap, got.destinations.len()), (heap, outputs));
        assert_eq!(settings.targets.is_empty(), mode == Mode::Run);
    }
    assert_eq!(watch("--all --interval 1h", "").window, Duration::from_secs(3600));
}

#[test]
fn all_comes_last_and_has_heap_probes_unless_told_not_to() {
    let settings = watch("--all --pid 7,3 --unit a --pid 7 --unit a", "");
    let targets: Vec<_> =
        settings.targets.iter().map(|t| (t.selector.to_string(), t.policy.heap)).collect();
    let (auto, off) = (HeapMode::Auto, HeapMode::Off);
    assert_eq!(targets, [("pid 3,7".into(), auto), ("unit a".into(), auto), ("all".into(), auto)]);
    assert_eq!(watch("--all --heap off", "").targets[0].policy.heap, off);
}

#[test]
fn a_file_says_what_the_flags_say() {
    let file = "\u{feff}pid = [3, 7]\r\nall = true\r\ninterval = 2\r\nwindow = '5 min'\r\n\
                sample_bytes = '512k'\r\nbudget = 2.5\r\nmax-blocks = 1_000\r\ndebuginfod = false\r\n\
                [labels]\r\nteam = 'a=b'\r\n";
    let flags = "--pid 3,7 --all --interval 2s --window 300s --sample-bytes 524288 --budget 2.5% \
                 --max-blocks 1000 --label team=a=b";
    assert_eq!(watch("", file), watch(flags, ""));
}

#[test]
fn a_flag_wins_over_a_target_table_and_that_over_the_top_level() {
    let file = "top = 1\nbudget = 1\nheap = 'off'\nall = true\nlabels = { a = 'top', b = 'top' }\n\
                [[target]]\nunit = 'web'\ntop = 2\nbudget = 2\nlabels.b = 'own'\n";
    let settings = watch("--top 3", file);
    let own = &settings.targets[0].policy;
    assert_eq!((own.top, own.budget_percent, own.heap), (3, 2.0, HeapMode::Off));
    let labels: Vec<_> = own.labels.iter().map(|it| (&*it.name, &*it.value)).collect();
    assert_eq!(labels, [("a", "top"), ("b", "own")]);
    assert_eq!(settings.targets[1].policy.budget_percent, 1.0);
    assert_eq!(watch("--pid 1", file).targets.len(), 1);
}

#[test]
fn a_complaint_names_the_key_and_its_line() {
    for (file, expected) in [
        ("\nintervall = '1s'", "line 2: unknown key \"intervall\" | did you mean `interval`?"),
        ("\n\nwindow = 5m", "line 3: cannot read `window = 5m`"),
        ("window = 'soon'", "line 1: bad value for `window`: expected a time"),
        ("heap = true", "line 1: bad value for `heap`: expected one of auto, on, off"),
        ("all = 'yes'", "line 1: bad value for `all`: expected true or false"),
        ("top = [1, 2]", "line 1: bad value for `top`: expected one value"),
        ("top = -1", "line 1: bad value for `top`: -1 is not in 1..=10000"),
        ("output = [\n'-',\n'udp://a:1',\n]", "line 3: bad value for `output`"),
        ("[labels]\nok = 1\nNot-Ok = 2", "line 3: bad value for `labels`"),
        ("max-blocks = 1\nmax_blocks = 2", "line 2: bad value for `max_blocks`: it is given twice"),
        ("top = 1\ntop = 2", "line 2: cannot read `top = 2`"),
        ("\nwindow = '1s'", "line 2: the window (1s) is shorter than the interval (10s)"),
        ("\n[[target]]\nheap = 'on'", "line 2: `target` needs one of pid"),
        ("[[target]]\nall = true\nwindow = 60", "line 3: unknown key \"window\" | `window` is for"),
        ("config = 'b.toml'", "line 1: unknown key \"config\""),
    ] {
        let complaint = complaint("", file);
        assert!(complaint.starts_with(&format!("a.toml, {expected}")), "{complaint}");
    }
}

#[test]
fn there_must_be_a_target_and_at_most_sixty_four() {
    let units = |count| (0..count).map(|n| format!("--unit u{n} ")).collect::<String>();
    assert!(complaint("", "").starts_with("no target"));
    assert_eq!(watch(&units(64), "").targets.len(), 64);
    assert!(complaint(&units(65), "").starts_with("more than 64 targets"));
}
