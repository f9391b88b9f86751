//! `--listen`: Prometheus metrics and a health check.

mod page;
mod server;
mod state;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::OutputSettings;
use crate::event::Body;
use crate::model::failure::Failure;
use server::{Response, Server};
use state::State;

/// What a busy host may add to the time between `health` events.
const HEALTH_SLACK: Duration = Duration::from_secs(5);

/// It counts even with no server, so that a server added by a reload knows of open leaks.
#[derive(Default)]
pub struct Metrics {
    state: Arc<Mutex<State>>,
    server: Option<(SocketAddr, Server)>,
}

impl Metrics {
    /// After an error, nothing has changed.
    pub fn reconfigure(&mut self, settings: &OutputSettings) -> Result<(), Failure> {
        let old = self.server.as_ref().map(|&(address, _)| address);
        if old != settings.listen {
            // The new address may overlap the old, as 0.0.0.0 does with 127.0.0.1.
            self.server = None;
            match settings.listen.map(|address| self.serve(address)).transpose() {
                Ok(server) => self.server = server,
                Err(failure) => {
                    self.server = old.and_then(|address| self.serve(address).ok());
                    return Err(failure);
                }
            }
        }
        let mut state = lock(&self.state);
        (state.interval, state.window) = (settings.interval, settings.window);
        Ok(())
    }

    pub fn record(&self, body: &Body) {
        lock(&self.state).record(body, Instant::now());
    }

    fn serve(&self, address: SocketAddr) -> Result<(SocketAddr, Server), Failure> {
        let state = self.state.clone();
        let handler = Arc::new(move |path: &str| respond(&mut lock(&state), path, Instant::now()));
        let server = Server::start(address, handler).map_err(|error| {
            Failure::new(format!("cannot listen on {address}: {error}"))
                .hint("give --listen a free port, on an address of this host")
        })?;
        Ok((address, server))
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn respond(state: &mut State, path: &str, now: Instant) -> Response {
    let unwell = "503 Service Unavailable";
    let (status, body) = match (path, state.last_heartbeat.map(|last| now - last)) {
        ("/metrics", _) => {
            let page = state.page.take().unwrap_or_else(|| page::render(state).into());
            ("200 OK", state.page.insert(page).clone())
        }
        ("/healthz", None) => (unwell, "starting\n".into()),
        ("/healthz", Some(silence)) if silence > state.interval * 3 + HEALTH_SLACK => {
            (unwell, format!("no report for {} s\n", silence.as_secs()).into())
        }
        ("/healthz", Some(_)) => ("200 OK", "ok\n".into()),
        _ => ("404 Not Found", "try /metrics or /healthz\n".into()),
    };
    Response { status, body }
}
