use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use jiff::Timestamp;
use socket2::SockRef;
use tempfile::TempDir;

use super::delivery::Connection;
use super::*;
use crate::event::{Body, Event, Stamper};
use crate::recording::store::Retention;

const PATIENT: Duration = Duration::from_secs(60);

fn settings(destinations: &[Destination]) -> OutputSettings {
    OutputSettings {
        destinations: destinations.to_vec(),
        text: None,
        queue_bytes: DEFAULT_QUEUE_BYTES as usize,
        journal_events: JournalEvents::All,
        retention: Retention { age: PATIENT, findings_age: PATIENT, thins: false, bytes: 1 << 30 },
        tls: TlsFiles::default(),
        listen: None,
        interval: PATIENT,
        window: PATIENT,
    }
}

fn lines(count: usize, bytes: usize) -> Vec<Arc<Line>> {
    let mut stamper = Stamper::new("h".into(), "r".into());
    let notice = Notice { message: "x".repeat(bytes), ..Notice::default() };
    let stamp = |_| stamper.stamp(Body::Notice(notice.clone()), Timestamp::now());
    (0..count).flat_map(stamp).map(Arc::new).collect()
}

fn seq(line: &str) -> u64 {
    serde_json::from_str::<Event>(line).unwrap().seq
}

#[test]
fn a_round_of_reports_on_ten_thousand_processes_reaches_a_file_whole() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("events");
    let outputs = Outputs::open(&settings(&[Destination::File(path.clone())])).unwrap();
    let line = lines(1, 2500).remove(0);
    (0..20_000).for_each(|_| outputs.send(line.clone()));
    assert_eq!(outputs.take_dropped(), 0);
    outputs.finish(PATIENT);
    assert!(fs::read(path).unwrap() == line.json.repeat(20_000));
}

#[test]
fn a_reload_that_fails_changes_nothing_and_one_that_works_loses_nothing() {
    let folder = TempDir::new().unwrap();
    let [old, new, bad] = ["old", "new", "no/such"].map(|name| folder.path().join(name));
    let to = |path: &std::path::Path| settings(&[Destination::File(path.into())]);
    let mut outputs = Outputs::open(&to(&old)).unwrap();
    let lines = lines(3, 1);
    outputs.send(lines[0].clone());
    assert!(outputs.reconfigure(&to(&bad)).is_err());
    outputs.send(lines[1].clone());
    outputs.reconfigure(&to(&new)).unwrap();
    outputs.send(lines[2].clone());
    outputs.finish(PATIENT);
    let read = |path| fs::read_to_string(path).unwrap().lines().map(seq).collect::<Vec<_>>();
    assert_eq!((read(old), read(new)), (vec![0, 1], vec![2]));
}

#[test]
fn lines_that_the_collectors_host_never_acknowledged_are_not_counted_as_delivered() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&listener).set_recv_buffer_size(4096).unwrap();
    let channel = channel::Channel::plain(&listener.local_addr().unwrap().to_string());
    let mut tcp = tcp::Tcp::new(channel.unwrap());
    let collector = listener.accept().unwrap().0;
    let lines: Vec<Json> = lines(256, 800).iter().map(|line| line.json[..].into()).collect();

    let mut delivered = 0;
    for _ in 0..20 {
        delivered += tcp.deliver(&lines[delivered..]).unwrap();
    }
    drop(collector);
    while let Ok(count) = tcp.deliver(&lines[delivered..]) {
        delivered += count;
    }
    // The kernel doubles the buffer that was asked for.
    assert!(delivered * lines[0].len() <= 8192, "{delivered} lines");
}

#[test]
fn a_collector_that_starts_late_gets_everything_and_both_changes_are_told() {
    let collector = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
    let collector = collector.unwrap();
    collector.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = collector.local_addr().unwrap().as_socket().unwrap();
    let mut outputs = Outputs::open(&settings(&[Destination::Tcp(address.to_string())])).unwrap();
    lines(1000, 500).into_iter().for_each(|line| outputs.send(line));
    let mut next_notice = || {
        let start = Instant::now();
        while start.elapsed() < PATIENT {
            match outputs.take_notices().pop() {
                Some(notice) => return notice.code,
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        panic!("no notice came")
    };
    assert_eq!(next_notice(), "output_failed");

    collector.listen(1).unwrap();
    let received = BufReader::new(collector.accept().unwrap().0).lines();
    assert!(received.take(1000).map(|line| seq(&line.unwrap())).eq(0..1000));
    assert_eq!(next_notice(), "output_recovered");
}

/// Gives these answers in turn, each to a request on a new connection. Returns when each came.
fn otlp_receiver(answers: &'static [(&str, &[u8])]) -> (Destination, JoinHandle<Vec<Instant>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = move |(head, body): &(&str, &[u8])| {
        let mut client = BufReader::new(listener.accept().unwrap().0);
        let headers = client.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        let length =
            headers.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).last();
        client.read_exact(&mut vec![0; length.unwrap()]).unwrap();
        let came = Instant::now();
        let head = format!(
            "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        client.get_mut().write_all(&[head.as_bytes(), body].concat()).unwrap();
        came
    };
    let receiver = thread::spawn(move || answers.iter().map(answer).collect());
    (Destination::Otlp { address, is_secure: false }, receiver)
}

#[test]
fn retry_after_is_waited_for_even_at_exit() {
    let (destination, receiver) =
        otlp_receiver(&[("429 Busy\r\nretry-after: 1", b""), ("200 OK", b"")]);
    let outputs = Outputs::open(&settings(&[destination])).unwrap();
    outputs.send(lines(1, 1).remove(0));
    outputs.finish(PATIENT);
    let came = receiver.join().unwrap();
    assert!(came[1] - came[0] >= Duration::from_secs(1));
}

#[test]
fn a_partial_success_is_counted_told_and_not_sent_again() {
    const PARTIAL: (&str, &[u8]) =
        ("200 OK\r\ncontent-type: application/x-protobuf", b"\x0a\x07\x08\x02\x12\x03old");
    let (Destination::Otlp { address, .. }, _) = otlp_receiver(&[PARTIAL]) else { unreachable!() };
    let mut exporter = otlp::Exporter::new(&address, false, &TlsFiles::default()).unwrap();
    let five: Vec<Json> = lines(5, 1).iter().map(|line| line.json[..].into()).collect();
    let rejected: delivery::Rejected = exporter.deliver(&five).unwrap_err().downcast().unwrap();
    assert_eq!((rejected.sent, rejected.lost, &*rejected.reason), (5, 2, "old"));

    let mut outputs = Outputs::open(&settings(&[otlp_receiver(&[PARTIAL]).0])).unwrap();
    outputs.send(lines(1, 1).remove(0));
    let deadline = Instant::now() + PATIENT;
    let notice = loop {
        assert!(Instant::now() < deadline, "no notice came");
        match outputs.take_notices().pop() {
            Some(notice) => break notice,
            None => thread::sleep(Duration::from_millis(5)),
        }
    };
    assert_eq!((&*notice.code, outputs.take_dropped()), ("output_rejected", 1));
    outputs.outputs[0].close(PATIENT);
    assert_eq!(outputs.outputs[0].delivery.join(), 0);
}
