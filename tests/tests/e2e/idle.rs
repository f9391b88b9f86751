//! The work that the daemon spares itself on a quiet host, and that nothing is lost by it.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use memtide_tests::*;

use crate::support::*;

/// How often the thread that reads the ring has gone to sleep.
fn naps(memtide: &Memtide) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", memtide.process.pid())).unwrap();
    let mut threads = threads.map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap());
    let reader = threads.find(|&it| proc::status(it, "Name") == "memtide-ring").unwrap();
    proc::status(reader, "voluntary_ctxt_switches").parse().unwrap()
}

#[test]
fn short_processes_wake_the_daemon_only_if_they_would_get_probes_and_are_all_reported() {
    const CHILDREN: u64 = 300;
    let naps_with = |heap| {
        let namespace = PidNamespace::create();
        let mut parent = namespace.within(puppet);
        let flags = format!("--all --heap {heap} --interval 1s");
        let mut memtide = namespace.within(|| Memtide::watch(&flags));
        let before = naps(&memtide);
        (0..CHILDREN).for_each(|_| parent.order("short-children 1"));
        let naps = naps(&memtide) - before;
        let events = memtide.stop();
        assert_eq!(events.of("exit").len() as u64, CHILDREN);
        assert_eq!(events.count("getppid") as u64, CHILDREN);
        naps
    };
    let [auto, on] = ["auto", "on"].map(naps_with);
    assert!(auto < CHILDREN / 4 && on > CHILDREN / 2, "{auto} and {on} naps");
}

#[test]
fn a_compact_log_shows_that_a_sleeping_process_has_lost_pages() {
    const SCRIPT: &str = "import mmap, sys
file = open(sys.argv[1], 'r+b')
pages = mmap.mmap(file.fileno(), 0)
pages[::4096]
print('ready', flush=True)
sys.stdin.read()";
    let folder = scratch();
    let path = folder.path().join("mapped");
    fs::write(&path, vec![1; 64 << 20]).unwrap();
    let target = Process::ready(Command::new("python3").args(["-c", SCRIPT]).arg(&path));
    let mut memtide = watch(&target, "--compact --window 4s --interval 200ms");
    let before = memtide.wait_for("its size", |event| event.is("memory")).float("rss_bytes");
    fs::write(&path, []).unwrap();
    memtide.wait_for("a smaller size", |event| {
        event.is("memory") && event.float("rss_bytes") < before - 60.0 * MIB
    });
}

#[test]
fn systemds_watchdog_is_fed_between_rounds() {
    let (target, folder) = (puppet(), scratch());
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let flags = format!("watch --pid {} --window 15m --interval 30s", target.pid());
    let mut memtide = Memtide::start(memtide_command(&flags).env("NOTIFY_SOCKET", &path));
    let (mut message, mut feeds) = ([0; 64], 0);
    wait_until("it is fed a second time", || {
        let length = systemd.recv(&mut message).unwrap_or(0);
        feeds += usize::from(message[..length].starts_with(b"WATCHDOG=1"));
        feeds == 2
    });
    assert_eq!(memtide.events().of("health").len(), 0);
}
