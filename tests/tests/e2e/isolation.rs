//! What one target does costs no other its reports, its evidence or its budget.

use std::ptr::null_mut;

use memtide_tests::*;

use crate::support::*;

/// More than the kernel's ring and the daemon's queue hold together.
const FLOOD: &str = "flood 200000";

fn neighbour() -> Process {
    Process::ready(&mut workload("neighbour.c"))
}

fn watch_both(first: &Process, second: &Process, flags: &str) -> Memtide {
    Memtide::watch(&format!("--pid {},{} {JUDGE} {flags}", first.pid(), second.pid()))
}

/// Stops memtide's main thread alone, as a report that takes for ever would.
struct StalledLoop(libc::pid_t);

impl StalledLoop {
    fn new(memtide: &Memtide) -> Self {
        let pid = memtide.process.pid();
        let stalled = Self(pid as libc::pid_t);
        // While it waits for work, it holds no lock that another of its threads needs.
        loop {
            stalled.ask(libc::PTRACE_SEIZE);
            stalled.ask(libc::PTRACE_INTERRUPT);
            // SAFETY: the call takes no pointer that it writes to.
            unsafe { libc::waitpid(stalled.0, null_mut(), libc::__WALL) };
            if proc::read(pid, "syscall").starts_with(&format!("{} ", libc::SYS_epoll_wait)) {
                return stalled;
            }
            stalled.ask(libc::PTRACE_DETACH);
            proc::wait_until_in_syscall(pid, libc::SYS_epoll_wait as u32);
        }
    }

    fn ask(&self, request: libc::c_uint) {
        // SAFETY: none of these requests takes a pointer.
        let result = unsafe { libc::ptrace(request, self.0, null_mut::<u8>(), null_mut::<u8>()) };
        assert!(result == 0 || std::thread::panicking(), "{}", std::io::Error::last_os_error());
    }
}

impl Drop for StalledLoop {
    fn drop(&mut self) {
        self.ask(libc::PTRACE_DETACH);
    }
}

#[test]
fn a_spent_budget_detaches_though_records_flood_in_and_the_loop_is_stalled() {
    let (mut target, mut noisy) = (neighbour(), neighbour());
    // A quiet process never spends this budget, and a storm does, also with a small share of a CPU.
    // The window leaves time for the flood.
    let flags = format!(
        "--pid {},{} --interval 1s --window 10s --budget 10 --host-budget 80",
        target.pid(),
        noisy.pid()
    );
    let mut memtide = Memtide::watch(&flags);
    memtide.wait_for("probes in both", |event| event["probed_processes"] == 2);

    let stalled = StalledLoop::new(&memtide);
    noisy.order(FLOOD);
    assert!(proc::breakpoints(target.pid()) > 0, "its probes left before the storm");
    target.order("storm");
    wait_until("its code is as it was", || proc::breakpoints(target.pid()) == 0);
    drop(stalled);
    memtide.wait_for("the flood to be told", |event| event["code"] == "samples_lost");
}

#[test]
fn vast_reservations_delay_no_report_and_hide_no_leak() {
    let (target, mut vast) = (Process::ready(&mut workload("leak.c")), neighbour());
    let mut memtide = watch_both(&target, &vast, "--heap on");
    vast.order("reserve 2000");
    let is_named =
        |events: &[Value], pid| events.opened().about(pid).iter().any(|it| it.is_at("add_entry"));
    memtide.wait_until("both leaks", |events| {
        is_named(events, target.pid()) && is_named(events, vast.pid())
    });
    memtide.observe(WINDOW);

    let events = memtide.stop();
    assert_eq!(events.opened().len(), 2);
    // A verdict needs a reading in each quarter of a window.
    let longest =
        events.about(target.pid()).of("memory").iter().map(|it| it.int("interval_ns")).max();
    assert!(longest < Some((WINDOW * 1e9 / 2.0) as i64), "no report for {longest:?} ns");
}

#[test]
fn a_lost_record_is_a_gap_for_its_own_process_alone() {
    let (target, mut noisy) = (Process::ready(workload("leak.c").arg("mapping")), neighbour());
    let mut memtide = watch_both(&target, &noisy, "--heap on");
    let leak = memtide.wait_for("the leak", |event| event.opens("mapping"));
    let held = |memtide: &mut Memtide| {
        memtide.next_report();
        memtide
            .wait_for("its site", |it| it.is("site") && it["site"] == leak["site"])
            .int("live_bytes")
    };
    let before = held(&mut memtide);

    memtide.process.signal(Signal::STOP);
    noisy.order("flood 60000");
    memtide.process.signal(Signal::CONT);
    memtide.wait_for("the loss to be told", |event| event["code"] == "samples_lost");
    assert!(held(&mut memtide) > before, "its mappings were forgotten");
    memtide.observe(WINDOW);
    assert_eq!(memtide.stop().of("leak").about(target.pid()), [leak]);
}
