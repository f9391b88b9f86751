//! `memtide run` as a wrapper, and as a gate in CI.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use memtide_tests::*;

use crate::support::*;

fn run_script(flags: &str, script: &str) -> Outcome {
    require::root();
    Outcome::of(memtide_command(&format!("run {flags} -- sh -c")).arg(script))
}

/// As a shell would show it.
fn status(outcome: &Outcome) -> i32 {
    outcome.status.code().or(outcome.status.signal().map(|signal| 128 + signal)).unwrap()
}

#[test]
fn the_commands_status_is_passed_on() {
    for (script, expected) in [("true", 0), ("exit 42", 42), ("kill -KILL $$", 137)] {
        assert_eq!(status(&run_script("", script)), expected, "{script}");
    }
}

#[test]
fn streams_arguments_and_environment_are_the_commands_and_the_summary_is_on_standard_error() {
    let mut command = memtide_command("run -- sh -c");
    command.args([r#"read line; echo "$line $0 $1 $GREETING"; echo oops >&2"#, "--pid", "a  b"]);
    let mut memtide = Process::spawn(command.env("GREETING", "hello"));
    memtide.send("typed");
    let outcome = memtide.finish();
    assert_eq!(outcome.stdout, "typed --pid a  b hello\n");
    assert!(outcome.stderr.starts_with("oops\n"), "{outcome:?}");
    assert!(outcome.stderr.contains("memtide: watched 1 process"), "{outcome:?}");
}

#[test]
fn the_command_inherits_what_it_would_without_memtide() {
    let script = "ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -a; umask";
    assert_eq!(run_script("", script).stdout, output_of(Command::new("sh").args(["-c", script])));
}

#[test]
fn signals_reach_the_command() {
    let signals = [
        ("TERM", Signal::TERM),
        ("INT", Signal::INT),
        ("HUP", Signal::HUP),
        ("QUIT", Signal::QUIT),
        ("USR1", Signal::USR1),
        ("USR2", Signal::USR2),
    ];
    for (name, signal) in signals {
        let script = format!("trap 'exit 17' {name}; echo ready; read _; sleep 1000");
        let mut memtide = Memtide::run("--heap off", Command::new("sh").args(["-c", &script]));
        memtide.process.expect("ready");
        proc::wait_until_in_syscall(proc::children(memtide.process.pid())[0], 0);
        memtide.process.signal(signal);
        assert_eq!(status(&memtide.wait()), 17, "SIG{name}");
        assert_eq!(memtide.events().of("exit")[0]["exit_code"], 17);
    }
}

#[test]
fn the_commands_descendants_are_followed() {
    let puppet = Workload::new("puppet.c").build();
    let script = format!("{0} 3; {0} 5; true", puppet.display());
    let events = Memtide::run("", &shell(&script)).finish();
    let marks = |exit: &Value| events.about(exit.int("pid") as u32).count(MARK);
    let exits = events.of("exit");
    let puppets = exits.iter().filter(|exit| exit["comm"] == "puppet");
    assert_eq!((puppets.map(marks).collect::<Vec<_>>(), exits.len()), (vec![3, 5], 3));
}

#[test]
fn it_ends_with_the_command_though_a_descendant_lingers() {
    assert_eq!(status(&run_script("", "sleep 1000 & exit 5")), 5);
}

#[test]
fn user_gives_the_command_that_users_ids_and_no_privilege() {
    let outcome = run_script("--user nobody", "id; grep CapEff /proc/self/status");
    let id = output_of(Command::new("id").arg("nobody"));
    assert_eq!(outcome.stdout, format!("{id}CapEff:\t0000000000000000\n"), "{outcome:?}");
}

#[test]
fn its_own_failures_exit_125_to_127_as_env_does() {
    let folder = scratch();
    let (plain, witness) = (folder.path().join("plain"), folder.path().join("started"));
    fs::write(&plain, "").unwrap();
    let touch = format!("-- touch {}", witness.display());
    for (arguments, expected, cause) in [
        ("-- no-such-program".to_owned(), 127, "no-such-program"),
        (format!("-- {}", plain.display()), 126, "plain"),
        (format!("--user no-such-user {touch}"), 125, "no-such-user"),
        (format!("--output /no/such/folder/out {touch}"), 125, "/no/such/folder/out"),
    ] {
        let outcome = Outcome::of(&mut memtide_command(&format!("run {arguments}")));
        assert_eq!(status(&outcome), expected, "{arguments}: {outcome:?}");
        assert!(outcome.stderr.starts_with("error: ") && outcome.stderr.contains(cause));
        assert!(!witness.exists(), "{arguments} started the command");
    }
}

fn gate(flags: &str, command: &Command) -> Memtide {
    let mut memtide = Memtide::run(&format!("{JUDGE} --fail-on-leak {flags}"), command);
    memtide.process.expect("ready");
    memtide
}

fn verdict(mut memtide: Memtide) -> Outcome {
    memtide.process.close_stdin();
    memtide.wait()
}

fn wait_a_window(memtide: &mut Memtide) {
    memtide.wait_for("a verdict", |event| event.is("memory") && event["verdict"] != "unknown");
}

#[test]
fn the_gate_exits_3_on_a_leak_and_the_summary_names_it() {
    let mut memtide = gate("", &workload("leak.c"));
    first_leak(&mut memtide, "heap");
    let outcome = verdict(memtide);
    assert!(status(&outcome) == 3 && outcome.stderr.contains(&leak_location()), "{outcome:?}");
}

#[test]
fn without_the_gate_a_leak_is_named_and_the_status_is_the_commands() {
    let mut memtide = Memtide::run(JUDGE, &workload("leak.c"));
    first_leak(&mut memtide, "heap");
    let outcome = verdict(memtide);
    assert!(status(&outcome) == 0 && outcome.stderr.contains(&leak_location()), "{outcome:?}");
}

#[test]
fn the_gate_passes_a_command_that_frees_its_blocks_and_goes_on() {
    let mut memtide = gate("", &workload("leak.c"));
    first_leak(&mut memtide, "heap");
    memtide.process.send("release");
    memtide.wait_for("the release", |event| event["reason"] == "released");
    assert_eq!(status(&verdict(memtide)), 0);
}

fn script(interpreter: &str, name: &str) -> Command {
    let mut command = Command::new(require::program(interpreter));
    command.arg(root().join("tests/workloads/scripts").join(name));
    command
}

#[test]
fn the_gate_fails_a_command_that_frees_its_leak_only_as_it_exits() {
    for command in [workload("teardown.cpp"), script("/usr/bin/python3", "teardown.py")] {
        let mut memtide = gate("", &command);
        first_leak(&mut memtide, "heap");
        assert_eq!(status(&verdict(memtide)), 3, "{command:?}");
    }
}

#[test]
fn the_gate_passes_a_runtime_that_enlarges_its_own_heap() {
    let mut memtide = gate("", &script("node", "healthy.js"));
    memtide.observe(3.0 * WINDOW);
    // How long V8 takes to settle depends on the CPU time that it gets.
    memtide.wait_until("its heap has settled", |events| {
        let is_stable = events.of("memory").last().is_some_and(|it| it["verdict"] == "stable");
        is_stable && events.of("leak").last().is_none_or(|leak| leak["state"] == "cleared")
    });
    let events = memtide.events();
    assert!(!events.iter().any(|event| event.opens("mapping") || event.opens("heap")));
    let outcome = verdict(memtide);
    assert_eq!(status(&outcome), 0, "{outcome:?}");
}

#[test]
fn the_gate_passes_a_healthy_command() {
    // Under probes on a busy machine, a large cache can take a whole window to fill.
    let mut memtide = gate("", workload("cache.c").arg("512"));
    wait_a_window(&mut memtide);
    memtide.next_report();
    let outcome = verdict(memtide);
    assert_eq!(status(&outcome), 0, "{outcome:?}");
}

#[test]
fn the_gate_exits_4_when_the_run_is_too_short_to_judge() {
    assert_eq!(status(&run_script("--fail-on-leak", "true")), 4);
}

#[test]
fn the_gate_exits_4_when_the_run_is_too_lossy_to_judge() {
    let mut memtide = gate("--max-blocks 64", &workload("cache.c"));
    wait_a_window(&mut memtide);
    assert_eq!(status(&verdict(memtide)), 4);
}

#[test]
fn a_failing_command_keeps_its_status_under_the_gate() {
    assert_eq!(status(&run_script("--fail-on-leak", "exit 9")), 9);
}
