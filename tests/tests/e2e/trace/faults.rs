//! A missing file, a refused connection and a slow answer, in each language.

use std::path::Path;
use std::process::Command;

use memtide_tests::*;

use super::{Backends, DELAY, FAULTS, MISSING, finish, script, with};
use crate::support::*;

const ROUNDS: i64 = 5;

/// Returns the events of each fault.
fn assert_faults(events: &[Value], backends: &Backends, source: &Path) -> [Vec<Value>; 3] {
    let [refusing, slow] = backends.peers();
    let mut waits = with(events, "peer", &slow);
    // On a loaded host, any other call on that connection may be slow too.
    waits.retain(|it| it.text("location").ends_with(&marked_line(source, "slow")));
    let mut refusals = with(events, "peer", &refusing);
    refusals.retain(|it| it["syscall"] == "connect");
    let faults = [with(events, "path", MISSING), refusals, waits];
    let expected = [("missing", "ENOENT"), ("refused", "ECONNREFUSED"), ("slow", "")];
    for (calls, (mark, errno)) in faults.iter().zip(expected) {
        assert_eq!(calls.total("count"), ROUNDS, "{mark}: {calls:?}");
        for call in calls {
            assert!(call.text("location").ends_with(&marked_line(source, mark)), "{call}");
            assert_eq!(call.text("errno"), errno, "{call}");
        }
    }
    assert!(faults[2].total("total_ns") >= ROUNDS * DELAY.as_nanos() as i64);
    assert_eq!(faults[2].total("idle_ns"), 0);
    faults
}

fn assert_faults_are_explained(command: &mut Command, source: &Path) {
    let backends = Backends::start();
    let mut target = backends.caller(command);
    let memtide = watch(&target, FAULTS);
    (0..ROUNDS).for_each(|_| target.order("go"));
    let events = finish(target, memtide);
    assert_faults(&events, &backends, source);
    assert!(events.of("call").iter().all(|it| it["routine"] == false));
}

fn in_language(language: Language) {
    let source = script(&format!("faults.{}", language.extension()));
    assert_faults_are_explained(&mut language.debian().command(&source, Path::new(".")), &source);
}

#[test]
fn c() {
    assert_faults_are_explained(&mut workload("trace/faults.c"), &script("faults.c"));
}

#[test]
fn python() {
    in_language(Language::Python);
}

#[test]
fn ruby() {
    in_language(Language::Ruby);
}

#[test]
fn perl() {
    in_language(Language::Perl);
}

#[test]
fn php() {
    in_language(Language::Php);
}

#[test]
fn each_has_its_route_and_the_request_lists_its_slowest_calls() {
    let (backends, source) = (Backends::start(), script("faults.py"));
    let app = App::gunicorn(&source, "");
    let mut memtide = watch(&app.master, &format!("{FAULTS} --requests"));
    let ([refusing, slow], client) = (backends.ports, Client::closing(app.port));
    for _ in 0..ROUNDS {
        client.get("/healthy");
        client.get(&format!("/checkout?{refusing},{slow}"));
    }
    memtide
        .wait_until("every request is counted", |it| it.of("route").total("count") == 2 * ROUNDS);
    let events = memtide.stop();
    for call in assert_faults(&events, &backends, &source).concat() {
        assert_eq!([call.text("method"), call.text("route")], ["GET", "/checkout"], "{call}");
    }
    let request = events.of("request").into_iter().rfind(|it| it["route"] == "/checkout").unwrap();
    let calls = request.list("slowest_calls");
    assert_eq!(
        [calls[0].text("syscall"), calls[0].text("peer")],
        ["recvfrom", &backends.peers()[1]]
    );
    assert!(calls[0].text("location").ends_with(&marked_line(&source, "slow")), "{request}");
    assert!(calls.iter().any(|it| it["path"] == MISSING && it["errno"] == "ENOENT"), "{request}");
}
