//! `tls://`, with rsyslog at the far end.

use super::collectors::rsyslog;
use super::*;
use crate::support::shell;

/// A folder with the authorities `ca` and `other`, and what `ca` has signed: `server`, for
/// 127.0.0.1, and `client`. Each has a `.pem` and a `.key`.
pub fn certificates() -> TempDir {
    let script = r#"
        make() { name=$1; shift
                 openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                     -subj /CN=$name -out $name.pem -keyout $name.key "$@"; }
        make ca; make other
        for name in server client; do
            make $name -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
        done"#;
    require::program("openssl");
    let folder = scratch();
    output_of(shell(script).current_dir(folder.path()));
    folder
}

const CLIENT: &str = "--tls-ca ca.pem --tls-cert client.pem --tls-key client.key";

fn collector(folder: &Path, port: u16) -> Process {
    require::file("/usr/lib/x86_64-linux-gnu/rsyslog/lmnsd_gtls.so", "rsyslog-gnutls");
    let (port, place) = (port.to_string(), folder.to_str().unwrap());
    let changes = [("0.0.0.0", "127.0.0.1"), ("6514", &port), ("/etc/rsyslog.d/tls", place)];
    rsyslog(folder, free_port(), &shipped("recipes/rsyslog-tls.conf", &changes))
}

fn watch(target: &Process, folder: &Path, flags: &str) -> Memtide {
    let flags =
        format!("watch --pid {} --interval 200ms --heap off --output - {flags}", target.pid());
    Memtide::start(memtide_command(&flags).current_dir(folder))
}

#[test]
fn rsyslog_gets_every_line_with_both_sides_verified() {
    let (folder, port, service) = (certificates(), free_port(), service(&["workers"]));
    let mut memtide =
        watch(&service, folder.path(), &format!("--output tls://127.0.0.1:{port} {CLIENT}"));
    // What waits by then is more than one write takes.
    memtide.wait_until("a backlog", |events| events.len() > 500);
    let _collector = collector(folder.path(), port);
    memtide.wait_for("its start", |event| is_notice(event, "output_recovered", "tls://"));
    let sent = memtide.stop();
    let received = || events_at(folder.path().join("memtide.jsonl"));
    wait_until("rsyslog has every line", || received().len() >= sent.len());
    let mut received = received();
    received.sort_by_key(|event| event.int("seq"));
    assert!(received == sent);
}

#[test]
fn a_refused_certificate_is_explained_and_no_line_is_taken_for_delivered() {
    let (folder, port, service) = (certificates(), free_port(), service(&[]));
    let _collector = collector(folder.path(), port);
    wait_until("rsyslog listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    for (host, flags, cause) in [
        ("127.0.0.1", "--tls-ca other.pem", "no trusted authority signed its certificate"),
        ("localhost", CLIENT, "not valid for name \"localhost\""),
    ] {
        let mut memtide =
            watch(&service, folder.path(), &format!("--output tls://{host}:{port} {flags}"));
        let notice = memtide.wait_for("a notice", |event| is_notice(event, "output_failed", ""));
        assert!(notice.text("message").contains(cause), "{notice}");
        let left = format!("{} events did not reach", memtide.stop().len());
        assert!(memtide.process.stderr().contains(&left), "{}", memtide.process.account());
    }
}

#[test]
fn a_bad_file_or_address_exits_2_at_once() {
    let (folder, service, port) = (certificates(), service(&[]), free_port());
    for scheme in ["tls", "otlps"] {
        for (host, flags, cause) in [
            ("127.0.0.1", "--tls-ca none.pem", "cannot read none.pem"),
            ("127.0.0.1", "--tls-ca ca.key", "ca.key has no certificate"),
            ("127.0.0.1", "--tls-cert client.pem", "give both"),
            (
                "127.0.0.1",
                "--tls-cert client.pem --tls-key client.pem",
                "has no unencrypted private key",
            ),
            ("127.0.0.1", "--tls-cert client.pem --tls-key other.key", "does not fit client.pem"),
            ("a^b", "", "is not a"),
        ] {
            let command =
                format!("watch --pid {} --output {scheme}://{host}:{port} {flags}", service.pid());
            let outcome = Outcome::of(memtide_command(&command).current_dir(folder.path()));
            assert!(
                outcome.status.code() == Some(2) && outcome.stderr.contains(cause),
                "{outcome:?}"
            );
        }
    }
}
