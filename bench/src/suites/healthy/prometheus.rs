//! Prometheus, which scrapes itself and answers a dashboard's queries.

use std::fs;
use std::process::Command;

use jiff::Timestamp;
use memtide_tests::{Client, Process, free_port, require, scratch, wait_until};

use super::server::{Server, workload};
use super::traffic;

/// The first are asked most.
const QUERIES: &[&str] = &[
    "up",
    "go_memstats_heap_inuse_bytes",
    "rate(process_cpu_seconds_total[1m])",
    "sum by (handler) (rate(prometheus_http_requests_total[1m]))",
    "max_over_time(go_goroutines[5m])",
    "histogram_quantile(0.9, sum by (le) (rate(prometheus_http_response_size_bytes_bucket[1m])))",
    "topk(5, {__name__=~'go_memstats_.*_bytes'})",
];
const LONGEST_RANGE_MINUTES: u64 = 15;
const STEPS_PER_RANGE: u64 = 60;

pub fn start() -> Server {
    let (port, folder) = (free_port(), scratch());
    let config = fs::read_to_string(workload("prometheus.yml")).unwrap();
    let config = config.replace("OWN_PORT", &port.to_string());
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();

    let mut command = Command::new(require::program("prometheus"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let process = Process::spawn(command.current_dir(folder.path()));
    let client = Client::keeping_alive(port);
    wait_until("prometheus has scraped itself", || {
        assert!(process.status().is_none(), "{}", process.account());
        let answer = client.try_get("/api/v1/query?query=scrape_samples_scraped");
        answer.is_ok_and(|answer| String::from_utf8_lossy(&answer).contains("\"value\""))
    });
    Server::new(process.pid(), (process, folder), move |random| {
        client.get(&path(random));
    })
}

/// A third of the queries are over a range.
fn path(random: u64) -> String {
    let query = QUERIES[traffic::key(random, QUERIES.len() as u64) as usize];
    let query: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
    if !random.is_multiple_of(3) {
        return format!("/api/v1/query?query={query}");
    }
    let seconds = 60 * (1 + random / 3 % LONGEST_RANGE_MINUTES);
    let end = Timestamp::now().as_second() as u64;
    let (start, step) = (end - seconds, seconds / STEPS_PER_RANGE);
    format!("/api/v1/query_range?query={query}&start={start}&end={end}&step={step}")
}
