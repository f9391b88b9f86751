//! A running server, and a client of it.

use std::any::Any;
use std::fs;
use std::path::{Path, PathBuf};

use memtide_tests::proc;

use super::traffic::Request;

pub struct Server {
    /// The process that its others descend from.
    pub pid: u32,
    pub request: Request,
    /// Stops it on drop, after the client has gone.
    _running: Box<dyn Any>,
}

impl Server {
    pub fn new(pid: u32, running: impl Any, request: impl FnMut(u64) + Send + 'static) -> Self {
        Self { pid, request: Box::new(request), _running: Box::new(running) }
    }

    /// The anonymous memory of it and its workers, with each shared page counted once.
    pub fn anonymous_bytes(&self) -> f64 {
        // A worker may end between the listing and the reading.
        let of_process = |pid: u32| {
            let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
            let field = rollup.lines().find_map(|line| line.strip_prefix("Pss_Anon:"))?;
            Some(1024.0 * field.trim().trim_end_matches(" kB").parse::<f64>().unwrap())
        };
        proc::children(self.pid).into_iter().chain([self.pid]).filter_map(of_process).sum()
    }
}

/// A file in `bench/workloads/healthy`.
pub fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads/healthy").join(name)
}
