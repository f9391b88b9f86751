//! redis and memcached, as caches that fill to their limit and then evict.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use memtide_tests::{DEADLINE, Process, Redis, free_port, require, wait_until};

use super::server::Server;
use super::traffic;

const LIMIT_MEGABYTES: u32 = 32;
/// Their values come to more than ten times the limit.
const KEYS: u64 = 200_000;

pub fn redis() -> Server {
    let redis = Redis::start();
    let mut connection = Connection::to(redis.port);
    let limit = format!("CONFIG SET maxmemory {LIMIT_MEGABYTES}mb maxmemory-policy allkeys-lru");
    assert_eq!(connection.ask(&limit), "+OK");
    Server::new(redis.pid(), redis, move |random| {
        let key = traffic::key(random, KEYS);
        if connection.ask(&format!("GET page:{key}")) == "$-1" {
            let set = format!("SET page:{key} {} EX {}", value(key), seconds_to_live(key));
            assert_eq!(connection.ask(&set), "+OK");
        } else {
            assert_eq!(connection.line(), value(key));
        }
    })
}

pub fn memcached() -> Server {
    let (port, mut command) = (free_port(), Command::new(require::program("memcached")));
    command.args(["-u", "root", "-l", "127.0.0.1", "-p", &port.to_string()]);
    let process = Process::spawn(command.args(["-m", &LIMIT_MEGABYTES.to_string()]));
    wait_until("memcached listens", || {
        assert!(process.status().is_none(), "{}", process.account());
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let mut connection = Connection::to(port);
    Server::new(process.pid(), process, move |random| {
        let key = traffic::key(random, KEYS);
        let (value, seconds) = (value(key), seconds_to_live(key));
        if connection.ask(&format!("get page:{key}")) == "END" {
            let set = format!("set page:{key} 0 {seconds} {}\r\n{value}", value.len());
            assert_eq!(connection.ask(&set), "STORED");
        } else {
            assert_eq!([connection.line(), connection.line()], [value, "END".to_owned()]);
        }
    })
}

fn value(key: u64) -> String {
    "x".repeat(100 + (key * 37 % 4000) as usize)
}

/// Some keys expire, and the rest stay until they are evicted.
fn seconds_to_live(key: u64) -> u64 {
    if key.is_multiple_of(4) { 60 } else { 86_400 }
}

/// Both servers speak in lines.
struct Connection(BufReader<TcpStream>);

impl Connection {
    fn to(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Returns the first line of the answer.
    fn ask(&mut self, command: &str) -> String {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes()).unwrap();
        self.line()
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the server closed the connection");
        line.trim_end().to_owned()
    }
}
