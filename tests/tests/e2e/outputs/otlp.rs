//! `otlp://` and `otlps://`, with Rotel, an OpenTelemetry collector, at the far end.

use std::collections::BTreeSet;

use super::metrics::request;
use super::tls::certificates;
use super::*;
use crate::support::shell;

/// It appends each record that it decodes to `records` in the folder.
fn rotel(folder: &Path, port: u16) -> Process {
    let script = format!(
        "exec \"$0\" start --otlp-http-endpoint 127.0.0.1:{port} --otlp-grpc-endpoint 127.0.0.1:0 \
         --exporter blackhole --disable-batching --debug-log logs --debug-log-verbosity detailed >>records"
    );
    Process::spawn(shell(&script).arg(require::tool("rotel/rotel/rotel-agent")).current_dir(folder))
}

fn records(folder: &Path) -> String {
    fs::read_to_string(folder.join("records")).unwrap_or_default()
}

fn received(folder: &Path) -> BTreeSet<i64> {
    let seq =
        |line: &str| line.split_once("-> memtide.seq: Int(")?.1.strip_suffix(')')?.parse().ok();
    records(folder).lines().filter_map(seq).collect()
}

fn restart(collector: &mut Process, memtide: &mut Memtide, folder: &Path, port: u16) {
    collector.signal(Signal::TERM);
    collector.wait();
    memtide.wait_for("a notice", |event| is_notice(event, "output_failed", "otlp"));
    *collector = rotel(folder, port);
    memtide.wait_for("its return", |event| is_notice(event, "output_recovered", "otlp"));
}

#[test]
fn a_collector_gets_every_event_through_its_restart() {
    let (folder, port, service) = (scratch(), free_port(), service(&["leak"]));
    let mut collector = rotel(folder.path(), port);
    wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let flags =
        "--interval 200ms --window 3s --heap on --label team=web --output - --output otlp://";
    let mut command = memtide_command(&format!("watch --pid {} {flags}", service.pid()));
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
    command.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    let mut memtide =
        Memtide::start(command.env("OTEL_RESOURCE_ATTRIBUTES", "k8s.node.name=a%20b"));
    let leak = memtide.wait_for("a leak", |event| event.opens("heap"));
    restart(&mut collector, &mut memtide, folder.path(), port);
    let sent = memtide.stop();
    wait_until("it has every event", || received(folder.path()).into_iter().eq(seqs(&sent)));
    assert_eq!(sent.total("dropped_events"), 0);

    let records = records(folder.path());
    let resource =
        records.split("ResourceLog #").find(|it| it.contains("EventName: memtide.leak")).unwrap();
    for expected in [
        format!("-> process.pid: Int({})", service.pid()),
        format!("-> host.name: Str({})", leak.text("host")),
        format!("-> memtide.location: Str({})", leak.text("location")),
        format!("message:Str({})", leak.text("message")),
        format!(
            "\nTimestamp: {}",
            leak.text("time").parse::<jiff::Timestamp>().unwrap().as_nanosecond()
        ),
        "-> service.name: Str(memtide)".into(),
        "-> k8s.node.name: Str(a b)".into(),
        "-> memtide.label.team: Str(web)".into(),
    ] {
        assert!(resource.contains(&expected), "no {expected} in {resource}");
    }
}

const SECRET: &str = "c2VjcmV0IHRva2Vu";

/// As an ingress would: it ends TLS, checks the token and limits the size. While the folder has a
/// file `429` or `400`, that is its answer.
fn gateway(folder: &Path, port: u16, upstream: u16) -> Nginx {
    let folder = folder.display();
    let site = format!(
        "listen 127.0.0.1:{port} ssl; ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.key;
         ssl_client_certificate {folder}/ca.pem; ssl_verify_client on;
         client_max_body_size 16k; client_body_buffer_size 32k; default_type text/plain;
         location = /otlp/v1/logs {{
             if ($http_authorization != 'Bearer {SECRET}') {{ return 401; }}
             if (-f {folder}/429) {{ add_header Retry-After 1 always; return 429; }}
             if (-f {folder}/400) {{ return 400 'no room for $http_authorization'; }}
             proxy_pass http://127.0.0.1:{upstream}/v1/logs; proxy_http_version 1.1;
         }}"
    );
    Nginx::serving(&site, 1, None)
}

/// A collector behind the gateway, and a command that sends to it.
fn behind_gateway(folder: &Path, target: &Process, upstream: u16) -> (Process, Nginx, Command) {
    let port = free_port();
    let (collector, gateway) = (rotel(folder, upstream), gateway(folder, port, upstream));
    wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", upstream)).is_ok());
    let mut command = memtide_command(&format!(
        "-v watch --pid {} --interval 200ms --heap off --output otlps://127.0.0.1:{port}/otlp",
        target.pid()
    ));
    for (name, value) in [
        ("HEADERS", &*format!("Authorization=Bearer%20{SECRET}")),
        ("CERTIFICATE", "ca.pem"),
        ("CLIENT_CERTIFICATE", "client.pem"),
        ("LOGS_CLIENT_KEY", "client.key"),
    ] {
        command.env(format!("OTEL_EXPORTER_OTLP_{name}"), value);
    }
    command.current_dir(folder);
    (collector, gateway, command)
}

#[test]
fn nothing_is_lost_to_a_429_a_502_or_a_413() {
    let (folder, port, service) = (certificates(), free_port(), service(&["workers"]));
    let (mut collector, gateway, mut command) = behind_gateway(folder.path(), &service, port);
    let mut memtide = Memtide::start(command.arg("--output=-"));
    wait_until("an event has come", || !received(folder.path()).is_empty());
    fs::write(folder.path().join("429"), "").unwrap();
    memtide.wait_for("a notice", |event| is_notice(event, "output_failed", "HTTP 429"));
    fs::remove_file(folder.path().join("429")).unwrap();
    memtide.wait_for("its return", |event| is_notice(event, "output_recovered", "otlps://"));
    restart(&mut collector, &mut memtide, folder.path(), port);
    let sent = memtide.stop();
    wait_until("it has every event", || received(folder.path()).into_iter().eq(seqs(&sent)));
    assert_eq!(sent.total("dropped_events"), 0);
    assert!(gateway.master.stderr().contains("too large body"), "no request met the limit");
}

#[test]
fn what_overflows_during_a_429_or_is_rejected_is_counted_and_no_secret_is_logged() {
    let (folder, service, metrics) = (certificates(), service(&["workers"]), free_port());
    let folder = folder.path();
    let (_collector, _gateway, mut command) = behind_gateway(folder, &service, free_port());
    fs::write(folder.join("429"), "").unwrap();
    // With so small a queue a second output would drop events too, so the metrics give the count.
    let mut memtide =
        Process::spawn(command.args(["--queue-bytes=16k", &format!("--listen={metrics}")]));
    let metric = |name: &str| -> Option<usize> {
        let (_, page) = request(metrics, "GET /metrics")?;
        page.lines().find(|line| line.starts_with(name))?.rsplit(' ').next()?.parse().ok()
    };
    wait_until("the queue overflows", || metric("memtide_dropped_events_total") > Some(0));
    fs::rename(folder.join("429"), folder.join("400")).unwrap();
    wait_until("it is rejected", || memtide.stderr().contains("400 Bad Request: no room for ***"));
    fs::remove_file(folder.join("400")).unwrap();

    // Without the workers a report fits in the queue, so the drops end.
    for worker in proc::children(service.pid()) {
        output_of(&mut shell(&format!("kill {worker}")));
    }
    wait_until("the workers' end is reported", || metric("memtide_exits_total") == Some(20));
    wait_until("every gap is counted", || {
        let received = received(folder);
        let gaps = received.last().map(|&last| last as usize + 1 - received.len());
        gaps.is_some() && gaps == metric("memtide_dropped_events_total")
    });
    memtide.signal(Signal::TERM);
    assert!(!(memtide.wait().stderr + &records(folder)).contains(SECRET));
}
