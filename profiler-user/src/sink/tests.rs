use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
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
    let mut tcp = tcp::Tcp::connect(&listener.local_addr().unwrap().to_string()).unwrap();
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
