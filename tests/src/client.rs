//! An HTTP client for servers on loopback.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{panic, thread};

use ureq::Agent;

use crate::DEADLINE;

const CLIENTS: usize = 4;

pub struct Client {
    agent: Agent,
    port: u16,
    connection: &'static str,
}

impl Client {
    pub fn keeping_alive(port: u16) -> Self {
        let config = Agent::config_builder().proxy(None).timeout_global(Some(DEADLINE));
        Self { agent: config.build().into(), port, connection: "keep-alive" }
    }

    pub fn closing(port: u16) -> Self {
        Self { connection: "close", ..Self::keeping_alive(port) }
    }

    /// A status from 400 is an error.
    pub fn try_get(&self, path: &str) -> Result<Vec<u8>, ureq::Error> {
        let request = self.agent.get(format!("http://127.0.0.1:{}{path}", self.port));
        request.header("Connection", self.connection).call()?.body_mut().read_to_vec()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Vec<u8> {
        self.try_get(path).unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    /// While `meanwhile` runs, several clients ask for `ROUTE/NUMBER` of each route in turn, with a
    /// pause after each. Returns its value, and how often each route was answered.
    pub fn crowd<T>(
        connect: impl Fn() -> Self + Sync,
        routes: &[&'static str],
        pause: Duration,
        meanwhile: impl FnOnce() -> T,
    ) -> (T, BTreeMap<&'static str, i64>) {
        Self::crowd_of(CLIENTS, connect, routes, pause, meanwhile)
    }

    pub fn crowd_of<T>(
        clients: usize,
        connect: impl Fn() -> Self + Sync,
        routes: &[&'static str],
        pause: Duration,
        meanwhile: impl FnOnce() -> T,
    ) -> (T, BTreeMap<&'static str, i64>) {
        let is_over = AtomicBool::new(false);
        let ask = |first: usize| {
            let (client, turns) = (connect(), routes.iter().cycle().enumerate().skip(first));
            let get = |(number, &route): (usize, &&'static str)| {
                client.get(&format!("{route}/{number}"));
                thread::sleep(pause);
                route
            };
            turns.take_while(|_| !is_over.load(Ordering::Relaxed)).map(get).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let clients: Vec<_> =
                (0..clients).map(|first| scope.spawn(move || ask(first))).collect();
            let value = panic::catch_unwind(panic::AssertUnwindSafe(meanwhile));
            is_over.store(true, Ordering::Relaxed);
            let mut counts = BTreeMap::new();
            for route in
                clients.into_iter().flat_map(|client| client.join().expect("a request failed"))
            {
                *counts.entry(route).or_default() += 1;
            }
            (value.unwrap_or_else(|failure| panic::resume_unwind(failure)), counts)
        })
    }
}
