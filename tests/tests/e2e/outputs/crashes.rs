//! What is left after SIGKILL.

use std::fs::File;
use std::io::Write;
use std::thread;
use std::time::Duration;

use super::*;

/// The kernel's ids of the programs, maps and links that a process holds.
fn bpf_objects(pid: u32) -> Vec<(String, String)> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let text: String = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    let ids = text.lines().filter_map(|line| line.split_once("_id:"));
    let ids = ids.filter(|(kind, _)| ["prog", "map", "link"].contains(kind));
    ids.map(|(kind, id)| (kind.into(), id.trim().into())).collect()
}

fn exists((kind, id): &(String, String)) -> bool {
    let mut show = Command::new(require::program("bpftool"));
    show.args([kind, "show", "id", id]).output().unwrap().status.success()
}

#[test]
fn sigkill_leaves_no_probe_behind() {
    let mut service = service(&["leak"]);
    let mut memtide = Memtide::watch(&format!("--pid {} --heap on", service.pid()));
    let mut objects = bpf_objects(memtide.process.pid());
    assert!(objects.iter().any(|object| object.0 == "prog" && exists(object)));
    assert!(proc::breakpoints(service.pid()) > 0);

    memtide.process.signal(Signal::KILL);
    memtide.process.wait();
    wait_until("its programs, maps and links are gone", || {
        objects.retain(exists);
        objects.is_empty()
    });
    assert_eq!(proc::breakpoints(service.pid()), 0);
    tell(&mut service, "calls");
}

#[test]
fn after_sigkill_at_any_moment_the_store_is_whole_and_the_file_goes_on_at_a_fresh_line() {
    let (folder, service) = (scratch(), service(&["workers"]));
    let (file, store) = (folder.path().join("events.jsonl"), folder.path().join("events.db"));
    let outputs = format!("--output {} --output sqlite://{}", file.display(), store.display());
    let watch = format!("watch --pid {} --interval 10ms --heap off {outputs}", service.pid());
    let length = || fs::metadata(&file).map_or(0, |file| file.len());

    let rounds = if full() { 40 } else { 6 };
    for round in 0..rounds {
        let before = length();
        let mut memtide = Process::spawn(&mut memtide_command(&watch));
        // The first round kills it while it creates the store, the others while it writes.
        wait_until("it writes", || if round == 0 { store.exists() } else { length() > before });
        thread::sleep(Duration::from_micros(round * 61_803 % 200_000));
        memtide.signal(Signal::KILL);
        memtide.wait();
        assert_eq!(query(&store, "PRAGMA integrity_check"), "ok\n");
    }
    // A kill seldom lands inside a write, so make sure of one cut line.
    File::options().append(true).open(&file).unwrap().write_all(b"{\"schema\":1,\"ti").unwrap();
    let last = output_of(&mut memtide_command(&format!("{watch} --duration 100ms --output -")));

    let text = fs::read_to_string(&file).unwrap();
    assert!(text.ends_with(&format!("\"ti\n{last}")));
    let cut = text.lines().filter(|line| line.parse::<Value>().is_err()).count();
    assert!(cut as u64 <= rounds + 1 && !text.contains("\n\n"));
    let gaps = "SELECT run FROM events GROUP BY run HAVING count(*) != max(seq) + 1";
    assert_eq!(query(&store, gaps), "");
    assert!(query(&store, "SELECT json FROM events").ends_with(&last));
}
