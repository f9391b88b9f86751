//! Other programs at the far end of a socket.

use std::io::Read;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::thread;

use super::*;

/// Runs the shipped recipe and `more`. The `$!all-json` that it writes shows what rsyslog parsed.
pub fn rsyslog(folder: &Path, port: u16, more: &str) -> Process {
    let (port, place) = (port.to_string(), folder.to_str().unwrap());
    let recipe = shipped("recipes/rsyslog.conf", &[("5140", &port), ("/var/log", place)]);
    fs::write(folder.join("rsyslog.conf"), recipe + more).unwrap();
    let mut command = Command::new(require::program("rsyslogd"));
    Process::spawn(command.args(["-n", "-iNONE", "-f"]).arg(folder.join("rsyslog.conf")))
}

#[test]
fn rsyslog_parses_every_line_and_gets_the_queued_ones_after_a_restart() {
    let (folder, port) = (scratch(), free_port());
    let received = || events_at(folder.path().join("memtide.jsonl"));
    let mut collector = rsyslog(folder.path(), port, "");
    let service = service(&["leak"]);
    let flags = "--interval 200ms --window 3s --heap on --output -";
    let mut memtide =
        Memtide::watch(&format!("--pid {} {flags} --output tcp://127.0.0.1:{port}", service.pid()));
    let leak = memtide.wait_for("a leak", |event| event.opens("heap")).int("seq");
    wait_until("rsyslog has the leak", || seqs(&received()).contains(&leak));

    collector.signal(Signal::TERM);
    collector.wait();
    let failed = memtide.wait_for("a notice", |event| is_notice(event, "output_failed", "tcp://"));
    let before_restart = seqs(&received());
    let while_down = seqs(&memtide.next_report());
    let _collector = rsyslog(folder.path(), port, "");
    memtide.wait_for("its return", |event| is_notice(event, "output_recovered", "tcp://"));
    let sent = memtide.stop();
    wait_until("rsyslog has the last line", || seqs(&received()).last() == seqs(&sent).last());

    let received = received();
    assert!(!folder.path().join("memtide-unparsed.log").exists());
    received.iter().for_each(|event| assert_eq!(*event, sent[event.int("seq") as usize]));
    // Only what rsyslog's socket held as it stopped may be missing.
    let may_be_lost = *before_restart.last().unwrap() + 1..failed.int("seq");
    let received = seqs(&received);
    assert!(seqs(&sent).iter().all(|seq| received.contains(seq) || may_be_lost.contains(seq)));
    assert!(while_down.iter().all(|seq| received.contains(seq)));
    assert_eq!(sent.total("dropped_events"), 0);
}

#[test]
fn unix_sockets_of_both_types_get_every_line() {
    let folder = scratch();
    let [stream, datagram] = ["stream", "datagram"].map(|name| folder.path().join(name));
    let listener = UnixListener::bind(&stream).unwrap();
    let lines = thread::spawn(move || {
        let mut text = String::new();
        listener.accept().unwrap().0.read_to_string(&mut text).unwrap();
        checked_events(&text)
    });
    let socket = UnixDatagram::bind(&datagram).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();

    let service = service(&[]);
    let outputs =
        format!("--output unix://{} --output unix://{}", stream.display(), datagram.display());
    let mut memtide = Memtide::watch(&format!("--pid {} --output - {outputs}", service.pid()));
    let sent = memtide.stop();
    assert_eq!(lines.join().unwrap(), sent);
    for event in sent {
        let mut line = [0; 8000];
        let length = socket.recv(&mut line).unwrap();
        assert_eq!(StreamCheck::lone_line(&line[..length]), event);
    }
}
