//! What a call is said to work on, which calls are selected, and the limits.

use std::collections::BTreeSet;

use memtide_tests::*;

use super::{finish, with};
use crate::support::*;

const SECRET: &str = "hunterxtwo";

struct Scene {
    target: Process,
    memtide: Memtide,
    folder: TempDir,
    /// Where its first connection leads.
    peer: String,
}

fn trace(what: &str) -> Scene {
    let folder = scratch();
    let mut target = Process::ready(workload("trace/subjects.c").current_dir(&folder));
    let peer = format!("127.0.0.1:{}", target.ask("port")["port"]);
    let memtide = watch(&target, &format!("{COUNT} --trace {what}"));
    Scene { target, memtide, folder, peer }
}

/// Each call as its name, the fields of its subject and its errno.
fn described(events: &[Value]) -> BTreeSet<String> {
    let fields = ["syscall", "path", "peer", "local_address", "relative_to", "new_path", "errno"];
    let describe = |call: &Value| {
        fields.iter().filter_map(|field| call[field].as_str()).collect::<Vec<_>>().join(" ")
    };
    events.of("call").iter().map(describe).collect()
}

#[track_caller]
fn assert_has(events: &[Value], expected: &[String]) {
    let calls = described(events);
    expected.iter().for_each(|call| assert!(calls.contains(call), "{call:?} is not in {calls:#?}"));
    assert!(!events.iter().any(|event| event.to_string().contains(SECRET)));
}

#[test]
fn a_file_is_named_however_the_call_refers_to_it_and_nothing_else_is_told() {
    let Scene { mut target, memtide, folder, .. } = trace("%file,%desc");
    target.order("files");
    let (events, top) = (finish(target, memtide), folder.path().display());
    assert_has(
        &events,
        &[
            format!("write {top}/early"),
            format!("newfstatat {top}/early"),
            format!("chdir data {top}"),
            format!("openat .. {top}/data"),
            format!("openat first {top}"),
            format!("close {top}/first"),
            format!("renameat first {top} {top}/data/second"),
            format!("access \u{fffd}\x1b[2J\n=<b>\u{202e} {top}/data ENOENT"),
            "unlink EFAULT".into(),
            "execve /bin/true".into(),
            "read pipe".into(),
        ],
    );
    assert_eq!(with(&events, "syscall", "wait4"), [] as [Value; 0]);
}

#[test]
fn a_socket_is_named_by_its_peer_or_else_its_own_address() {
    let Scene { mut target, memtide, folder, peer } = trace("%network,write,close");
    let (v6, top) = (target.ask("sockets")["v6"], folder.path().display());
    assert_has(
        &finish(target, memtide),
        &[
            format!("write {peer}"),
            format!("listen [::1]:{v6}"),
            format!("connect [::1]:{v6}"),
            format!("write [::1]:{v6}"),
            format!("close [::1]:{v6}"),
            format!("bind shop.sock {top}"),
            format!("connect shop.sock {top}"),
            "write shop.sock".into(),
            "close shop.sock".into(),
        ],
    );
}

#[test]
fn a_descriptor_that_is_reused_during_a_call_keeps_what_it_had() {
    let Scene { mut target, memtide, peer, .. } = trace("recvfrom");
    target.order("reuse");
    assert_eq!(described(&finish(target, memtide)), [format!("recvfrom {peer}")].into());
}

#[test]
fn a_connect_that_fails_later_or_is_given_up_has_failed_at_its_line() {
    let Scene { mut target, memtide, .. } = trace("errors");
    let port = target.ask("connects")["port"];
    let events = finish(target, memtide);
    let expected = ["ECANCELED", "ECONNREFUSED"].map(|it| format!("connect 127.0.0.1:{port} {it}"));
    assert_eq!(described(&events), expected.into());
    assert!(events.of("call").iter().all(|it| it.is_at("connect_to") && it["count"] == 1));
    assert!(with(&events, "errno", "ECONNREFUSED").total("total_ns") > 500_000_000);
}

#[test]
fn only_waits_that_the_work_costs_are_slow_and_the_rest_are_idle() {
    let Scene { mut target, memtide, peer, .. } = trace("slow=90ms,errors");
    target.order("waits");
    let events = finish(target, memtide);
    assert_has(&events, &[format!("read {peer} EAGAIN")]);
    assert!(
        with(&events, "peer", &peer)
            .iter()
            .all(|it| it.is_at("wait_for_answer") && it["routine"] == true)
    );
    let locks = with(&events, "syscall", "futex");
    assert!(
        locks.iter().any(|it| it.is_at("wait_for_lock"))
            && locks.iter().all(|it| it["errno"].is_null())
    );

    let calls: Vec<Value> = events.iter().flat_map(|it| it.list("calls")).cloned().collect();
    for name in ["epoll_wait", "accept", "recvfrom", "poll", "clock_nanosleep"] {
        assert_eq!(with(&events, "syscall", name), [] as [Value; 0]);
        let own: Vec<Value> = calls.iter().filter(|it| it["name"] == name).cloned().collect();
        assert!(
            own.total("idle_ns") > 90_000_000 && own.total("idle_ns") == own.total("total_ns"),
            "{own:?}"
        );
    }
}

#[test]
#[ignore = "part of --full"]
fn a_million_missing_paths_are_all_counted_in_few_events_and_little_memory() {
    const PATHS: i64 = 1_000_000;
    let Scene { mut target, mut memtide, .. } = trace("errors");
    let before = memtide.next_report().of("health")[0].int("rss_bytes");
    target.order(&format!("flood {PATHS}"));
    let events = finish(target, memtide);
    let calls = with(&events, "syscall", "access");
    assert_eq!((calls.total("count"), events.count("access ENOENT")), (PATHS, PATHS));
    assert!(calls.iter().any(|it| it["path"] == "/proc/self/missing-0" && it.is_at("flood")));
    assert!(calls.iter().all(|it| it["other"] == it["path"].is_null() && it["errno"] == "ENOENT"));
    for report in events.split(|event| event.is("health")) {
        assert!(report.of("call").len() <= 202);
    }
    let peak = events.of("health").iter().map(|it| it.int("rss_bytes")).max().unwrap();
    assert!(peak - before < 64 << 20, "it grew from {before} to {peak}");
}

#[test]
fn nothing_is_traced_unasked() {
    let folder = scratch();
    let mut target = Process::ready(workload("trace/subjects.c").current_dir(&folder));
    let memtide = watch(&target, COUNT);
    target.order("files");
    let events = finish(target, memtide);
    assert!(events.count("access ENOENT") > 0 && events.of("call").is_empty());
}

/// The verifier passes over the code of a flag that is off.
#[test]
fn it_works_beside_every_other_probe() {
    let mut target = puppet();
    let flags = "--trace errors,slow=1s,getppid --requests --profile cpu,syscalls --heap on";
    let memtide = watch(&target, &format!("--interval 200ms {flags}"));
    target.order("mark 100");
    let events = finish(target, memtide);
    assert_eq!(with(&events, "syscall", MARK).total("count"), 100);
    assert_eq!(events.of("notice"), [] as [Value; 0]);
}
