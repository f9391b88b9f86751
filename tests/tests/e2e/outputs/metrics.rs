//! `--listen`, with Debian's Prometheus.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

/// The status and the body, or `None` if no one answers.
pub fn request(port: u16, first_line: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.write_all(format!("{first_line} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}

/// With the shipped alert rules.
pub struct Prometheus {
    _process: Process,
    _folder: TempDir,
    api: u16,
}

impl Prometheus {
    pub fn scraping(port: u16) -> Self {
        let config = format!(
            "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\n\
             rule_files: ['{}/packaging/alerts.yml']\n\
             scrape_configs: [{{ job_name: memtide, static_configs: [targets: ['127.0.0.1:{port}']] }}]",
            root().display()
        );
        let (folder, api) = (scratch(), free_port());
        fs::write(folder.path().join("prometheus.yml"), config).unwrap();
        let mut command = Command::new(require::program("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{api}")).current_dir(folder.path());
        Self { _process: Process::spawn(&mut command), _folder: folder, api }
    }

    /// The first sample of the answer.
    pub fn ask(&self, query: &str) -> Option<Value> {
        let query: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (_, body) = request(self.api, &format!("GET /api/v1/query?query={query}"))?;
        body.parse::<Value>().ok()?["data"]["result"].get(0).cloned()
    }
}

fn promtool(arguments: &str) -> Command {
    let mut command = Command::new(require::program("promtool"));
    command.args(arguments.split(' ')).current_dir(root());
    command
}

#[test]
fn prometheus_scrapes_exact_counts_and_raises_the_leak_alert() {
    let (mut service, port) = (service(&[]), free_port());
    let flags = r#"--interval 200ms --window 3s --heap on --label team=a"b\c"#;
    let mut memtide = Memtide::watch(&format!("--pid {} {flags} --listen {port}", service.pid()));
    ["calls", "leak"].iter().for_each(|order| tell(&mut service, order));

    let prometheus = Prometheus::scraping(port);
    let ask = |query: &str| prometheus.ask(query);
    memtide.wait_for("a leak", |event| event.opens("heap"));
    wait_until("the alert is pending", || ask("ALERTS{alertname='MemoryLeak'}").is_some());

    let calls = ask("memtide_syscalls_total{syscall='getppid'}").unwrap();
    assert_eq!(calls["value"][1], "1000");
    assert_eq!(calls["metric"]["comm"], "service");
    assert_eq!(calls["metric"]["label_team"], r#"a"b\c"#);

    let (_, page) = request(port, "GET /metrics").unwrap();
    let mut lint = Process::spawn(&mut promtool("check metrics"));
    lint.send(&page);
    lint.finish();
    let docs = fs::read_to_string(root().join("docs/metrics.md")).unwrap();
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(docs.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
    let rules = shipped("alerts.yml", &[]);
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("memtide_")) {
        assert!(page.contains(&format!("# TYPE {name} ")), "a rule uses {name}");
    }
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    output_of(&mut promtool("check rules packaging/alerts.yml"));
    output_of(&mut promtool("test rules tests/fixtures/alerts-test.yml"));
}

#[test]
fn a_bare_port_serves_loopback_only_and_idle_clients_do_not_lock_it() {
    let (service, port) = (service(&[]), free_port());
    let memtide = Memtide::watch(&format!("--pid {} --listen {port}", service.pid()));
    let sockets = proc::read(memtide.process.pid(), "net/tcp");
    assert!(sockets.contains(&format!(" 0100007F:{port:04X} 00000000:0000 0A ")), "{sockets}");

    let _idle = [(); 50].map(|()| TcpStream::connect(("127.0.0.1", port)).unwrap());
    wait_until("it is healthy", || request(port, "GET /healthz") == Some((200, "ok\n".into())));
    let status = |first_line| request(port, first_line).unwrap().0;
    let asked = ["GET /metrics?a=b", "GET /", "POST /metrics", "\u{1}"];
    assert_eq!(asked.map(status), [200, 404, 405, 400]);
}
