//! A whole host under `--all` and the packaged configuration, in a PID namespace of our own.

use std::collections::BTreeMap;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use memtide_tests::*;

use crate::support::*;

/// Stands in for journald. It is bound in the namespace's own `/run`.
struct Journal(UnixDatagram);

impl Journal {
    fn open(namespace: &PidNamespace) -> Self {
        let script = "for top in /run /var/lib; do mount -t tmpfs none $top; done
                      mkdir -p /run/systemd/journal /var/lib/memtide";
        let socket = namespace.within(|| {
            output_of(&mut shell(script));
            UnixDatagram::bind("/run/systemd/journal/socket").unwrap()
        });
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    /// The fields of the next entry. Each is a name, a length and a value.
    fn entry(&self) -> Option<BTreeMap<String, String>> {
        let mut buffer = vec![0; 1 << 16];
        let length = self.0.recv(&mut buffer).ok()?;
        let (mut rest, mut fields) = (&buffer[..length], BTreeMap::new());
        while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
            let (length, after) = rest[end + 1..].split_first_chunk().unwrap();
            let (value, after) = after.split_at(u64::from_le_bytes(*length) as usize);
            let [name, value] = [&rest[..end], value].map(|it| str::from_utf8(it).unwrap().into());
            fields.insert(name, value);
            rest = &after[1..];
        }
        Some(fields)
    }
}

fn with(mut command: Command, argument: &str) -> Command {
    command.arg(argument);
    command
}

fn script(language: Language, way: &str) -> Command {
    with(crate::scripts::command(&language.debian()), way)
}

#[test]
fn the_journal_names_the_lines_of_eight_leaking_services_among_fifty_healthy_processes() {
    let script_line = |language| crate::scripts::place(language, "leaks strings");
    let leaking = [
        (with(workload("leak.c"), "heap"), leak_location()),
        (with(workload("leak.c"), "strdup"), "copy_name (leak.c:".into()),
        (with(workload("patterns.c"), "cache-beside-leak"), "lose_entry (patterns.c:".into()),
        (workload("teardown.cpp"), "remember (teardown.cpp:".into()),
        (workload("journal.rs"), "append_record (journal.rs:".into()),
        (script(Language::Python, "strings"), script_line(Language::Python)),
        (script(Language::Ruby, "strings"), script_line(Language::Ruby)),
        (script(Language::Perl, "strings"), script_line(Language::Perl)),
    ];
    let healthy = (0..50).map(|index| match index % 10 {
        0 | 1 => workload("cache.c"),
        2 => with(workload("growth.c"), "sawtooth"),
        3 => with(workload("growth.c"), "start-up"),
        _ => workload("puppet.c"),
    });
    let healthy: Vec<Command> = healthy.collect();
    let folder = scratch();
    let config = folder.path().join("memtide.toml");
    fs::write(&config, crate::outputs::shipped("memtide.toml", &[("\"15m\"", "\"1m\"")])).unwrap();

    let namespace = PidNamespace::create();
    let journal = Journal::open(&namespace);
    let start = |mut command: Command| namespace.within(|| Process::ready(&mut command));
    let _healthy: Vec<Process> = healthy.into_iter().map(start).collect();
    let leaking = leaking.map(|(command, line)| (start(command), line));
    let lines: BTreeMap<u32, &String> =
        leaking.iter().map(|(process, line)| (namespace.pid_of(process), line)).collect();
    let memtide =
        namespace.within(|| Process::spawn(memtide_command("watch --config").arg(&config)));
    // No verdict comes before a window has passed, and this one is as short as the interval allows.
    thread::sleep(Duration::from_mins(1));

    let mut named = Vec::new();
    wait_until("the journal names every line", || {
        assert!(memtide.status().is_none(), "{}", memtide.account());
        while let Some(entry) = journal.entry() {
            let event = StreamCheck::lone_line(entry["MESSAGE"].as_bytes());
            if !event.is("leak") {
                continue;
            }
            let line = lines.get(&(event.int("pid") as u32));
            let line = line.unwrap_or_else(|| panic!("a healthy process is accused: {event}"));
            if let Some(location) = entry.get("MEMTIDE_LOCATION") {
                assert!(location.contains(*line), "expected {line}: {event}");
                named.push(event);
            }
        }
        named.pids().len() == lines.len()
    });
}

#[test]
fn a_service_has_its_own_forecast_and_an_excluded_one_is_never_probed() {
    let (slice, namespace) = (Cgroup::new(Hierarchy::Unified), PidNamespace::create());
    let units = ["shop.service", "vault-1.service"].map(|name| slice.child(name));
    let start = |command: &mut Command| namespace.within(|| Process::ready(command));
    let (mut first, mut second) = (workload("leak.c"), workload("leak.c"));
    let (shop, vault) = (start(units[0].enter(&mut first)), start(units[1].enter(&mut second)));
    let by_name = start(&mut workload("journal.rs"));
    let flags = format!("--all {JUDGE} --exclude-unit vault-* --exclude-comm journal");
    let mut memtide = namespace.within(|| Memtide::watch(&flags));

    let leak = memtide.wait_for("a leak", |event| event.opens("heap"));
    assert!(leak["pid"] == namespace.pid_of(&shop) && leak["unit"] == "shop.service", "{leak}");
    let totals = memtide.wait_for("the service's totals", |event| {
        event.is("cgroup") && event["unit"] == "shop.service"
    });
    assert!(totals["verdict"] == "growing" && totals["processes"] == 1, "{totals}");
    assert_within(20.0, "its growth", totals.float("growth_bytes_per_sec"), MIB);

    memtide.observe(WINDOW);
    let events = memtide.stop();
    assert!(!events.iter().any(|event| event["unit"] == "vault-1.service"));
    for excluded in [&vault, &by_name] {
        assert_eq!(events.about(namespace.pid_of(excluded)), [] as [Value; 0]);
        assert!(!proc::read(excluded.pid(), "maps").contains("[uprobes"));
    }
}

#[test]
fn a_leak_tells_how_much_how_soon_and_what_to_do() {
    const LIMIT: f64 = 1024.0 * MIB;
    let cgroup = Cgroup::new(Hierarchy::Memory);
    cgroup.limit_memory(LIMIT as u64);
    let mut command = workload("leak.c");
    let target = Process::ready(cgroup.enter(&mut command));
    let leak = first_leak(&mut judge(&target), "heap");

    assert_eq!(leak["program"], command.get_program().to_str().unwrap());
    assert!(leak["limit_bytes"] == LIMIT as u64 && leak["urgency"] == "high", "{leak}");
    assert_within(25.0, "the time left", leak.float("seconds_to_limit"), LIMIT / MIB);
    assert_within(25.0, "what has leaked", leak.float("leaked_bytes"), WINDOW * MIB);
    assert!(leak.float("unreclaimable_bytes") >= 0.75 * WINDOW * MIB, "{leak}");
    assert!(leak.float("explained_share") > 0.75, "{leak}");
    assert!(leak.list("evidence").contains(&"old_blocks_stay".into()), "{leak}");
    assert!(
        leak["holder"] == "leaked" && leak.text("next_step").contains(&leak_location()),
        "{leak}"
    );
}
