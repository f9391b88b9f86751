//! What an inspection must not do to its target, or let out of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{panic, thread};

use memtide_tests::*;

use super::{conclude, inspect};

const ACCEPT4: u32 = 288;

fn puma(flags: &str) -> App {
    App::puma(&root().join("tests/workloads/routes/shop.rb"), flags)
}

#[test]
#[ignore = "part of --full"]
fn twenty_runs_on_a_busy_worker_fail_no_request_and_never_stop_it() {
    let app = puma("--workers=1 --threads=4:4");
    let (worker, is_over) = (app.workers()[0], AtomicBool::new(false));
    let runs = || {
        let ends = (0..20).map(|_| {
            Outcome::of(&mut memtide_command(&format!("inspect --pid {worker} --duration 300ms")))
        });
        let ends = panic::catch_unwind(|| ends.collect::<Vec<_>>());
        is_over.store(true, Ordering::Relaxed);
        ends
    };
    let (ends, answered) = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                assert!(
                    !proc::status(worker, "State").starts_with(['T', 't'])
                        && proc::status(worker, "TracerPid") == "0"
                );
                thread::sleep(Duration::from_millis(2));
            }
        });
        Client::crowd(
            || Client::keeping_alive(app.port),
            &["/objects", "/churn", "/leak"],
            Duration::from_millis(20),
            runs,
        )
    });
    assert!(answered["/leak"] > 100 && app.workers() == [worker]);
    for end in ends.expect("a run did not end") {
        assert!(end.status.success(), "{}", end.stderr);
        let strings = checked_events(&end.stdout)
            .of("census")
            .into_iter()
            .find(|it| it["type_name"] == "String");
        assert!(strings.unwrap().int("count") > 1000);
    }
}

#[test]
fn an_idle_forked_worker_keeps_its_pages_shared_and_its_size() {
    let app = App::starman(&root().join("tests/workloads/routes/shop.pl"));
    wait_until("it has both workers", || app.workers().len() == 2);
    let worker = app.workers()[0];
    proc::wait_until_in_syscall(worker, ACCEPT4);
    let sizes = || {
        ["Private_Dirty", "Shared_Dirty", "Anonymous", "Swap"]
            .map(|name| proc::bytes(worker, "smaps_rollup", name))
    };
    let before = sizes();
    let events = conclude(inspect(worker, ""));
    assert!(events.of("census").total("bytes") > 1 << 20 && before[1] > 1 << 20);
    assert_eq!(sizes(), before);
}

#[test]
fn only_names_leave_the_target_and_its_children_are_not_probed() {
    let app = puma("--workers=1");
    let memtide = inspect(app.master.pid(), "");
    assert!(proc::breakpoints(app.master.pid()) > 0 && proc::breakpoints(app.workers()[0]) == 0);
    assert_eq!(conclude(memtide).of("census").pids(), [app.master.pid()].into());

    let code = "import sys; print('ready', flush=True); input(); \
        kept = {'hunter two': ['hunter two' * 3000 + str(n) for n in range(300)]}; globals()['hunter two'] = [[]] * 9999; \
        print('done', flush=True); input()";
    let mut script = Process::ready(
        std::process::Command::new(Language::Python.debian().program).args(["-c", code]),
    );
    let memtide = inspect(script.pid(), "");
    script.order("go");
    let printed = format!("{:?}", conclude(memtide));
    assert!(printed.contains("kept") && !printed.contains("hunter"));
}

#[test]
fn a_process_that_is_missing_or_ends_meanwhile_is_an_error() {
    let missing = Outcome::of(&mut memtide_command("inspect --pid 4194303"));
    assert!(
        missing.status.code() == Some(1) && missing.stderr.contains("no such process"),
        "{missing:?}"
    );
    let mut target = Process::ready(&mut workload("lists.c"));
    let mut memtide = inspect(target.pid(), "");
    target.finish();
    let outcome = memtide.wait();
    assert!(
        outcome.status.code() == Some(1) && outcome.stderr.contains("before it could be inspected"),
        "{outcome:?}"
    );
}

#[test]
fn a_heap_of_stray_pointers_that_is_unmapped_as_it_is_read_crashes_nothing() {
    let script = root().join("tests/workloads/holders/noise.py");
    let target = Process::ready(&mut Language::Python.debian().command(&script, root()));
    for _ in 0..3 {
        let mut memtide = inspect(target.pid(), "--interval 200ms");
        memtide.next_report();
        assert!(conclude(memtide).of("census").iter().any(|it| it["type_name"] == "function"));
    }
}
