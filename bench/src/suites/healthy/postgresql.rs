//! PostgreSQL, and a pool of connections that read and update one table.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memtide_tests::{
    Outcome, Process, Signal, TempDir, free_port, output_of, require, scratch, wait_until,
};

use super::server::{Server, workload};
use super::traffic;

/// It refuses to run as root.
const NOBODY: u32 = 65534;
const CONNECTIONS: usize = 4;
/// Pools replace their connections now and then. This makes one last for about ten minutes.
const STATEMENTS_PER_CONNECTION: u64 = 4000;
/// As in `orders.sql`.
const ORDERS: u64 = 50_000;

struct Cluster {
    postmaster: Process,
    _folder: TempDir,
}

pub fn start() -> Server {
    let port = free_port();
    let cluster = Cluster::start(port);
    wait_until("PostgreSQL answers", || {
        assert!(cluster.postmaster.status().is_none(), "{}", cluster.postmaster.account());
        Outcome::of(psql(port).arg("--command=SELECT 1")).status.success()
    });
    output_of(psql(port).arg("--file").arg(workload("orders.sql")));

    let mut pool = [(); CONNECTIONS].map(|()| Process::spawn(&mut psql(port)));
    Server::new(cluster.postmaster.pid(), cluster, move |random| {
        let connection = &mut pool[(random >> 16) as usize % CONNECTIONS];
        if random % STATEMENTS_PER_CONNECTION == 0 {
            *connection = Process::spawn(&mut psql(port));
        }
        connection.order(&format!("{};\n\\echo done", statement(random)));
    })
}

fn statement(random: u64) -> String {
    let id = traffic::key(random, ORDERS);
    match random % 20 {
        0 => format!(
            "SELECT customer, sum(total) FROM orders WHERE id BETWEEN {id} AND {id} + 2000 \
             GROUP BY 1 ORDER BY 2"
        ),
        1..5 => format!("UPDATE orders SET total = (total + 1) % 997 WHERE id = {id}"),
        5..10 => format!("SELECT * FROM orders WHERE customer = {id} % 2000 ORDER BY total"),
        _ => format!("SELECT * FROM orders WHERE id = {id}"),
    }
}

fn psql(port: u16) -> Command {
    let mut psql = Command::new(program("psql"));
    psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--output=/dev/null"]);
    psql.args(["--username=postgres", "--host=127.0.0.1", &format!("--port={port}")]);
    psql
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir(require::file("/usr/lib/postgresql", "postgresql")).unwrap();
    versions.map(|version| version.unwrap().path()).max().unwrap().join("bin").join(name)
}

fn as_nobody(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(program(name));
    command.uid(NOBODY).current_dir(folder).args(["-D", "data"]);
    command
}

impl Cluster {
    fn start(port: u16) -> Self {
        let folder = scratch();
        chown(&folder, Some(NOBODY), None).unwrap();
        let mut initdb = as_nobody("initdb", folder.path());
        output_of(initdb.args(["--no-sync", "--username=postgres", "--no-locale"]));
        let mut postgres = as_nobody("postgres", folder.path());
        postgres.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        Self { postmaster: Process::spawn(&mut postgres), _folder: folder }
    }
}

impl Drop for Cluster {
    /// Killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.postmaster.signal(Signal::INT);
        self.postmaster.wait();
    }
}
