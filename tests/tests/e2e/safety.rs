//! Targets finish with unchanged output while probed, and outlive memtide.
//! C++ that throws from `new` is among the tests of each allocator.

use std::process::Command;

use memtide_tests::*;

use crate::support::*;

fn control_flow(trick: &str) -> Command {
    let mut command = workload("control_flow.c");
    command.arg(trick);
    command
}

fn output_alone(command: &mut Command, rounds: usize) -> String {
    let mut process = Process::spawn(command);
    (0..rounds).for_each(|_| process.send("again"));
    process.finish().stdout
}

/// The counts show that it really was probed, and that its control flow did not break the probes.
fn assert_unharmed(trick: &str) {
    let expected = output_alone(&mut control_flow(trick), 1);
    for kind in ["perf", "multi", "session"] {
        let mut target = Process::ready(&mut control_flow(trick));
        let mut memtide = watch(&target, &format!("{EXACT} --experiment-uprobes {kind}"));
        let allocations = target.ask("again")["allocations"];
        assert_eq!(target.finish().stdout, expected, "with {kind}");
        let events = memtide.finish();
        assert_eq!(events.total("free_count"), allocations, "with {kind}");
        assert!(events.total("malloc_count") >= allocations, "with {kind}");
    }
}

#[test]
fn coroutines_that_switch_stacks_are_unharmed() {
    assert_unharmed("swapcontext");
}

#[test]
fn an_allocator_that_switches_fibers_in_a_call_is_unharmed() {
    let program = Workload::new("fibers.c").flags("-fno-builtin");
    for kind in ["perf", "multi", "session"] {
        let mut target = Process::ready(&mut program.command());
        let mut memtide = watch(&target, &format!("{EXACT} --experiment-uprobes {kind}"));
        assert!(target.ask("again")["allocations"] >= 2000, "with {kind}");
        target.finish();
        // A call in one fiber may look like a part of the other's, so the counts are not exact.
        assert!(memtide.finish().total("free_count") >= 1000, "with {kind}");
    }
}

#[test]
fn an_allocator_whose_lock_may_switch_fibers_is_left_alone_with_a_notice() {
    let program = Workload::new("fibers.c").flags("-DIN_LOCKS -Wl,--no-as-needed -ljemalloc");
    let mut target = Process::ready(&mut program.command());
    let mut memtide = watch(&target, EXACT);
    assert!(target.ask("again")["allocations"] >= 2000);
    let notice = memtide.wait_for("a notice", |event| event["code"] == "probe_failed");
    assert!(notice.text("message").contains("fibers replaces pthread_mutex_lock"), "{notice}");
    assert_eq!(proc::breakpoints(target.pid()), 0);
}

#[test]
fn handlers_on_a_signal_stack_are_unharmed() {
    assert_unharmed("signal-stack");
}

#[test]
fn a_daemon_that_is_suspended_takes_its_probes_off_and_puts_them_back() {
    let target = Process::ready(&mut control_flow("plain"));
    let mut memtide = watch(&target, EXACT);
    assert!(proc::breakpoints(target.pid()) > 0);
    memtide.process.signal(Signal::TSTP);
    wait_until("it has stopped", || proc::status(memtide.process.pid(), "State").starts_with('T'));
    assert_eq!(proc::breakpoints(target.pid()), 0);
    memtide.process.signal(Signal::CONT);
    wait_until("its probes are back", || proc::breakpoints(target.pid()) > 0);
    memtide.stop();
}

#[test]
fn longjmp_out_of_a_probed_call_is_unharmed() {
    assert_unharmed("longjmp");
}

#[test]
fn a_seccomp_allow_list_that_kills_is_not_tripped() {
    assert_unharmed("seccomp");
}

#[test]
fn a_process_whose_main_thread_has_exited_is_unharmed() {
    assert_unharmed("no-main-thread");
}

#[test]
fn go_is_unharmed() {
    let expected = output_alone(&mut workload("go/stacks.go"), 3);
    let mut memtide = Memtide::run("--sample-bytes 1", &workload("go/stacks.go"));
    (0..3).for_each(|_| memtide.process.send("again"));
    memtide.finish();
    assert_eq!(memtide.wait().stdout, expected);
}

#[test]
fn a_target_survives_sigkill_of_memtide_in_mid_call_and_keeps_no_probe() {
    const ROUNDS: usize = 100;
    let expected = output_alone(&mut control_flow("plain"), ROUNDS);
    for kind in ["perf", "multi", "session"] {
        let mut target = Process::ready(&mut control_flow("plain"));
        let mut memtide = watch(&target, &format!("{EXACT} --experiment-uprobes {kind}"));
        assert!(proc::breakpoints(target.pid()) > 0);
        (0..ROUNDS).for_each(|_| target.send("again"));
        target.line();
        memtide.process.signal(Signal::KILL);
        memtide.process.wait();
        wait_until("its code is as it was", || proc::breakpoints(target.pid()) == 0);
        assert_eq!(target.finish().stdout, expected, "with {kind}");
    }
}

#[test]
fn a_command_survives_sigkill_of_the_memtide_that_started_it() {
    let mut memtide = Memtide::run("--sample-bytes 1", &control_flow("plain"));
    memtide.process.expect("ready");
    let command = proc::children(memtide.process.pid())[0];
    assert_eq!(proc::status(command, "TracerPid"), "0");
    memtide.process.signal(Signal::KILL);
    memtide.process.wait();
    memtide.process.send("again");
    let expected = output_alone(&mut control_flow("plain"), 1);
    wait_until("it has answered", || memtide.process.wait().stdout == expected);
}
