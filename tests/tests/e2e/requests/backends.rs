//! Calls to real databases and caches, and the secrets in them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use memtide_tests::*;

use super::{route, script, stop_after};
use crate::support::*;

const SECRET: &str = "hunterxtwo";

/// By route and statement: count, hits and misses.
type Calls = BTreeMap<(&'static str, String), [i64; 3]>;

/// Five requests write three times each, and ten read twice each.
fn calls(kind: &str, port: u16) -> Calls {
    let app = App::gunicorn(
        &script("backends.py"),
        &format!("--env=BACKEND={kind} --env=BACKEND_PORT={port}"),
    );
    wait_until("the backend answers", || Client::closing(app.port).try_get("/setup/1?a").is_ok());
    let folder = scratch();
    let store = folder.path().join("events.db");
    let flags = format!(
        "--interval 200ms --heap on --requests --verbose --output - --output sqlite://{}",
        store.display()
    );
    let mut memtide = watch(&app.master, &flags);
    for target in [["/write/3"; 5], ["/read/2"; 5], ["/read/2"; 5]].concat() {
        let (mut connection, mut answer) =
            (TcpStream::connect(("127.0.0.1", app.port)).unwrap(), String::new());
        let head = format!(
            "POST {target}?{SECRET} HTTP/1.0\r\nCookie: {SECRET}\r\nContent-Length: {}",
            SECRET.len()
        );
        connection.write_all(format!("{head}\r\n\r\n{SECRET}").as_bytes()).unwrap();
        connection.read_to_string(&mut answer).unwrap();
        assert!(
            answer.contains(" 200 ") && answer.ends_with(SECRET),
            "{answer}\n{}",
            app.master.account()
        );
    }
    memtide.next_report();
    let log = memtide.process.stderr();
    let events = stop_after(memtide, 15);
    let stored = String::from_utf8_lossy(&fs::read(store).unwrap()).into_owned();
    for output in [format!("{events:?}"), log, stored] {
        assert!(!output.to_lowercase().contains(SECRET) && !output.contains("127.0.0.1"));
    }

    let mut calls = Calls::new();
    for name in ["/write/:id", "/read/:id"] {
        for backend in route(&events, name).iter().flat_map(|report| report.list("backends")) {
            assert!(backend["kind"] == kind && backend.int("total_ns") > 0, "{backend}");
            let sums = calls.entry((name, backend.text("statement").to_owned())).or_default();
            let more =
                ["count", "hits", "misses"].map(|field| backend[field].as_i64().unwrap_or(0));
            *sums = [0, 1, 2].map(|index| sums[index] + more[index]);
        }
    }
    calls
}

fn assert_statements_match(kind: &str, port: u16) {
    let expected = [
        (("/write/:id", "INSERT INTO notes VALUES (?)".to_owned()), [15, 0, 0]),
        (("/read/:id", "SELECT id FROM notes WHERE body = ? AND id IN (?)".to_owned()), [20, 0, 0]),
    ];
    assert_eq!(calls(kind, port), expected.into());
}

fn assert_commands_match(kind: &str, port: u16, [set, get]: [&str; 2]) {
    let expected = [
        (("/write/:id", set.to_owned()), [15, 0, 0]),
        (("/read/:id", get.to_owned()), [60, 40, 20]),
    ];
    assert_eq!(calls(kind, port), expected.into());
}

#[test]
fn mariadb() {
    let (port, folder) = (free_port(), scratch());
    fs::create_dir(folder.path().join("mysql")).unwrap();
    let mut server = Command::new(require::program("mariadbd"));
    server.args([
        "--no-defaults",
        "--user=root",
        "--skip-grant-tables",
        "--skip-innodb",
        "--default-storage-engine=MyISAM",
    ]);
    server.args([
        "--bind-address=127.0.0.1",
        &format!("--port={port}"),
        "--socket=socket",
        "--datadir",
    ]);
    let _server = Process::spawn(server.arg(folder.path()));
    assert_statements_match("mysql", port);
}

#[test]
fn postgresql() {
    assert_statements_match("postgresql", Postgres::start().port);
}

#[test]
fn redis() {
    let server = Redis::start();
    assert_commands_match("redis", server.port, ["SET", "GET"]);
}

#[test]
fn memcached() {
    let (port, mut server) = (free_port(), Command::new(require::program("memcached")));
    let _server =
        Process::spawn(server.args(["-u", "root", "-l", "127.0.0.1", "-p", &port.to_string()]));
    assert_commands_match("memcached", port, ["set", "get"]);
}
