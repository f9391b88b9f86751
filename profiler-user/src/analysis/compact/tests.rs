use super::*;
use crate::event::{Health, Memory};
use crate::view::samples;

const WINDOW: Duration = Duration::from_mins(15);

#[derive(Default)]
struct Log {
    compactor: Compactor,
    minute: u64,
    sent: Vec<Body>,
}

impl Log {
    fn now(&self) -> Moment {
        Moment(self.minute * 60_000_000_000)
    }

    fn report(&mut self, bodies: impl IntoIterator<Item = Body>) {
        self.minute += 1;
        for body in bodies.into_iter().chain([Body::Health(Health::default())]) {
            self.sent.extend(self.compactor.take(body, self.now(), WINDOW));
        }
    }

    fn count(&self, type_name: &str) -> usize {
        self.sent.iter().filter(|body| body.type_name() == type_name).count()
    }

    fn calls(&self) -> u64 {
        let calls = |body: &Body| match body {
            Body::Syscalls(syscalls) => syscalls.calls.iter().map(|call| call.count).sum(),
            Body::Exits(exits) => exits.syscalls.iter().map(|call| call.count).sum(),
            _ => 0,
        };
        self.sent.iter().map(calls).sum()
    }
}

fn active(pid: u32, rss: u64) -> [Body; 2] {
    let memory = Memory { verdict: Verdict::Stable, ..samples::memory(pid, rss) };
    [Body::Memory(memory), Body::Syscalls(samples::syscalls(pid, "read", 100, 1))]
}

fn exit(pid: u32) -> Body {
    Body::Exit(Exit { process: samples::process(pid), exit_code: Some(1), ..Exit::default() })
}

#[test]
fn a_steady_process_is_reported_once_a_window_and_loses_no_count() {
    let mut log = Log::default();
    (0..60).for_each(|minute| log.report(active(7, (100 << 20) + minute * 4096)));
    assert_eq!([log.count("memory"), log.count("syscalls"), log.count("health")], [4, 4, 60]);
    log.report(active(7, 110 << 20));
    log.report(active(7, 120 << 20));
    assert_eq!(log.count("memory"), 6);
    log.sent.extend(log.compactor.flush(log.now()));
    assert_eq!(log.calls(), 6200);
}

#[test]
fn a_finding_passes_at_once_and_brings_the_latest_sites() {
    let mut log = Log::default();
    let site = |bytes| Body::Site(samples::site(7, "add", bytes));
    (1..=5).for_each(|bytes| log.report(active(7, 1 << 20).into_iter().chain([site(bytes)])));
    log.sent.clear();
    log.report([Body::Leak(samples::leak(7, "add"))]);
    assert_eq!(log.sent[0].type_name(), "leak");
    assert!(log.count("site") == 1 && log.sent.contains(&site(5)));
}

#[test]
fn short_lived_processes_are_summed_unless_a_finding_names_them() {
    let mut log = Log::default();
    log.report([]);
    for minute in 0..20 {
        // Each is seen alive by one report.
        let ending = (minute > 0).then(|| exit(100 + minute - 1));
        log.report(active(100 + minute, 1 << 20).into_iter().chain(ending));
    }
    log.report([Body::Leak(samples::leak(119, "add")), exit(119)]);
    log.sent.extend(log.compactor.flush(log.now()));
    assert_eq!([log.count("exits"), log.count("exit"), log.count("memory")], [2, 1, 1]);
    let failed = |body: &Body| if let Body::Exits(exits) = body { exits.failed } else { 0 };
    assert_eq!((log.sent.iter().map(failed).sum::<u64>(), log.calls()), (19, 2000));
    assert!(log.compactor.held.is_empty());
}
