//! Which processes `--pid`, `--comm` and `--all` cover, through forks, execs and exits.

use std::collections::BTreeSet;

use memtide_tests::*;

use crate::support::*;

#[test]
fn a_pid_covers_its_threads_and_no_bystander() {
    let (mut target, mut bystander) = (puppet(), puppet());
    let mut memtide = watch(&target, COUNT);
    bystander.order("mark 1000");
    target.order("mark-in-8-threads 5000");
    let events = memtide.stop();
    assert_eq!(events.pids(), [target.pid()].into());
    assert_eq!(events.count(MARK), 40_000);
    assert!(events.of("exit").is_empty(), "a thread's end was taken for the process's");
}

#[test]
fn a_pid_covers_its_present_and_future_descendants() {
    let mut family = puppet();
    family.ask("fork");
    let grandchild = family.ask("fork")["pid"] as u32;
    let mut memtide = watch(&family, COUNT);
    family.order("mark 3");
    let newborn = family.ask("fork")["pid"] as u32;
    family.order("mark 5");
    let events = memtide.stop();
    assert_eq!([grandchild, newborn].map(|pid| events.about(pid).count(MARK)), [3, 5]);
    assert_eq!(events.pids().len(), 4);
}

#[test]
fn a_pid_does_not_cover_its_parent() {
    let mut family = puppet();
    let child = family.ask("fork")["pid"] as u32;
    let mut memtide = Memtide::watch(&format!("--pid {child} {COUNT}"));
    family.order("exit 0");
    family.order("mark 5");
    assert_eq!(memtide.finish().pids(), [child].into());
}

#[test]
fn targets_are_a_union_and_an_overlap_counts_once() {
    let cgroup = Cgroup::new(Hierarchy::Unified);
    let mut targets = [puppet(), puppet(), puppet(), puppet()];
    let [a, b, c, d] = targets.each_ref().map(Process::pid);
    cgroup.add(c);
    cgroup.add(d);
    let flags = format!("--pid {a},{b} --pid {c} --pid {a} --cgroup {} {COUNT}", cgroup.path());
    let mut memtide = Memtide::watch(&flags);
    targets.iter_mut().for_each(|target| target.order("mark 7"));
    let events = memtide.stop();
    assert_eq!([a, b, c, d].map(|pid| events.about(pid).count(MARK)), [7; 4]);
}

#[test]
fn watch_ends_by_itself_only_when_the_last_descendant_has_gone() {
    let mut family = puppet();
    let mut memtide = watch(&family, COUNT);
    family.send("fork-and-leave");
    memtide.wait_for("the parent's exit", |event| event.is_about("exit", family.pid()));
    memtide.next_report();
    family.send("mark 9\nexit 42");
    let events = memtide.finish();
    assert_eq!(events.count(MARK), 9);
    let codes: Vec<i64> = events.of("exit").iter().map(|exit| exit.int("exit_code")).collect();
    assert_eq!(codes, [0, 42]);
}

#[test]
fn a_fatal_signal_is_named_and_the_last_counts_are_kept() {
    let mut target = puppet();
    let mut memtide = watch(&target, "--interval 1m --window 1m");
    target.order("mark 4");
    let peak = proc::bytes(target.pid(), "status", "VmHWM");
    target.signal(Signal::KILL);
    let events = memtide.finish();
    let [exit] = &events.of("exit")[..] else { panic!("not one exit") };
    assert!(exit["signal"] == "SIGKILL" && exit["exit_code"].is_null(), "{exit}");
    // The kernel's counters lag by some pages for each CPU.
    assert!((exit.float("peak_rss_bytes") - peak as f64).abs() < MIB, "{peak}: {exit}");
    assert_eq!(events.count(MARK), 4);
}

fn assert_followed_across(order: &str, answer: &str, execs: i64) {
    let mut target = puppet();
    let mut memtide = watch(&target, COUNT);
    target.order("mark 2");
    target.send(order);
    target.expect(answer);
    let memory = memtide.latest("memory", target.pid());
    assert!(memory.int("rss_bytes") > 0, "{memory}");
    target.send("mark 3\nexit 7");
    let events = memtide.finish();

    assert_eq!(events.pids(), [target.pid()].into());
    assert_eq!([events.count(MARK), events.count("execve")], [5, execs]);
    let [exit] = &events.of("exit")[..] else { panic!("not one exit") };
    assert_eq!(exit["exit_code"], 7);
    let keys: BTreeSet<&str> = events.iter().filter_map(|it| it["process_key"].as_str()).collect();
    assert_eq!(keys.len(), 1);
}

#[test]
fn a_process_is_followed_across_exec() {
    assert_followed_across("exec", "ready", 1);
}

#[test]
fn a_process_is_followed_across_exec_from_a_thread() {
    assert_followed_across("exec-from-a-thread", "ready", 1);
}

#[test]
fn a_process_is_followed_after_its_main_thread_ends() {
    assert_followed_across("end-the-main-thread", "done", 0);
}

fn puppet_in(namespace: &PidNamespace) -> Process {
    let mut command = workload("puppet.c");
    namespace.within(|| Process::ready(&mut command))
}

#[test]
fn a_reused_pid_is_not_taken_for_the_target() {
    let namespace = PidNamespace::create();
    let (target, keeper) = (puppet_in(&namespace), puppet_in(&namespace));
    let (pid, kept) = (namespace.pid_of(&target), namespace.pid_of(&keeper));
    let mut memtide = namespace.within(|| Memtide::watch(&format!("--pid {pid},{kept} {COUNT}")));
    // memtide must not get the chance to notice the gap.
    memtide.process.signal(Signal::STOP);
    drop(target);
    namespace.next_pid(pid);
    let mut stranger = puppet_in(&namespace);
    assert_eq!(namespace.pid_of(&stranger), pid);
    stranger.order("name stranger");
    stranger.order("mark 5");
    memtide.process.signal(Signal::CONT);
    memtide.next_report();

    let events = memtide.stop();
    assert_eq!([events.count(MARK), events.of("exit").len() as i64], [0, 1]);
    assert!(events.iter().all(|event| event["comm"] != "stranger"));
}

#[test]
fn two_targets_that_had_one_pid_are_told_apart() {
    let namespace = PidNamespace::create();
    let mut parent = puppet_in(&namespace);
    let flags = format!("--pid {} --interval 1m --window 1m", namespace.pid_of(&parent));
    let mut memtide = namespace.within(|| Memtide::watch(&flags));
    for marks in [3, 5] {
        namespace.next_pid(500);
        assert_eq!(parent.ask("fork")["pid"], 500);
        parent.order(&format!("mark {marks}"));
        parent.order(&format!("exit {marks}"));
    }
    let events = memtide.stop().about(500);
    let exits = events.of("exit");
    assert_eq!(exits.len(), 2);
    for exit in exits {
        let mut own = events.clone();
        own.retain(|event| event["process_key"] == exit["process_key"]);
        assert_eq!(own.count(MARK), exit.int("exit_code"));
    }
}

#[test]
fn all_covers_its_own_pid_namespace_with_that_namespaces_pids_and_leaves_itself_out() {
    let namespace = PidNamespace::create();
    let (mut present, mut outsider) = (puppet_in(&namespace), puppet());
    let mut memtide = namespace.within(|| Memtide::watch("--all --interval 200ms"));
    let mut later = puppet_in(&namespace);
    present.order("mark 3");
    later.order("mark 5");
    outsider.order("mark 100");
    memtide.next_report();
    let events = memtide.stop();

    let [present, later] = [&present, &later].map(|process| namespace.pid_of(process));
    assert_eq!(events.pids(), [1, present, later].into());
    assert_eq!([present, later].map(|pid| events.about(pid).count(MARK)), [3, 5]);
    assert_eq!(events[0]["settings"]["heap"], "auto");
}

#[test]
fn comm_covers_present_and_later_processes_of_that_name_and_their_descendants() {
    let namespace = PidNamespace::create();
    let (mut present, mut other) = (puppet_in(&namespace), puppet_in(&namespace));
    let mut outsider = puppet();
    other.order("name puppeteer");
    let mut memtide = namespace.within(|| Memtide::watch(&format!("--comm puppet {COUNT}")));

    let mut command = workload("puppet.c");
    let mut later = namespace.within(|| Process::ready(command.arg("11")));
    let child = later.ask("fork")["pid"] as u32;
    later.order("name worker");
    later.order("mark 5");
    present.order("mark 3");
    other.order("mark 100");
    outsider.order("mark 100");
    let events = memtide.stop();

    let covered = [namespace.pid_of(&present), namespace.pid_of(&later), child];
    assert_eq!(events.pids(), covered.into());
    assert_eq!(covered.map(|pid| events.about(pid).count(MARK)), [3, 11, 5]);
}

#[test]
fn comm_covers_a_process_that_takes_the_name_later() {
    let namespace = PidNamespace::create();
    let mut target = puppet_in(&namespace);
    let mut memtide = namespace.within(|| Memtide::watch(&format!("--comm renamed {COUNT}")));
    target.order("name renamed");
    memtide.wait_for("a report on it", |event| event["comm"] == "renamed");
    target.order("mark 3");
    assert_eq!(memtide.stop().count(MARK), 3);
}

#[test]
fn from_inside_a_pid_namespace_a_leak_is_named() {
    let (namespace, mut command) = (PidNamespace::create(), workload("leak.c"));
    let target = namespace.within(|| Process::ready(&mut command));
    let pid = namespace.pid_of(&target);
    let memtide = namespace.within(|| Memtide::watch(&format!("--pid {pid} {JUDGE} --heap on")));
    assert_eq!(assert_only_leak_is_at(memtide, "add_entry")["pid"], pid);
}

#[test]
fn a_target_in_an_inner_pid_namespace_is_reported_with_memtides_pids() {
    let namespace = PidNamespace::create();
    let mut target = puppet_in(&namespace);
    let mut memtide = watch(&target, COUNT);
    target.ask("fork");
    target.order("mark 3");
    let child = proc::children(target.pid())[0];
    assert_eq!(memtide.stop().about(child).count(MARK), 3);
}
