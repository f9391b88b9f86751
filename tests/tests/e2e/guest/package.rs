//! The Debian package, under a real systemd.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::support::elf::Split;
use crate::support::leak_location;

const CONFIG: &str = "/etc/memtide/memtide.toml";
const SOCKET: &str = "/run/collector.sock";

/// Runs a script outside the checkout.
#[track_caller]
fn sh(script: &str) -> String {
    output_of(Command::new("sh").args(["-ec", script]).current_dir("/")).trim_end().to_owned()
}

fn property(unit: &str, name: &str) -> String {
    sh(&format!("systemctl show --value -p {name} {unit}"))
}

/// The first event that the journal finds by these fields.
#[track_caller]
fn journal(fields: &str) -> Value {
    let mut found = String::new();
    wait_until(&format!("the journal has {fields}"), || {
        // Under emulation, journalctl in a tight loop would starve the service.
        sleep(Duration::from_millis(500));
        found = sh(&format!("journalctl -q -o cat _SYSTEMD_UNIT=memtide.service {fields}"));
        !found.is_empty()
    });
    StreamCheck::lone_line(found.lines().next().unwrap().as_bytes())
}

struct JournalOnFailure;

impl Drop for JournalOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = Command::new("journalctl").args(["-n40", "-u", "memtide"]).status();
        }
    }
}

/// As Debian's PostgreSQL is laid out.
fn assert_a_template_is_found_by_the_unit_that_starts_it() {
    let starter = "[Unit]\nWants=base@main.service\n[Service]\nType=oneshot\nRemainAfterExit=on\nExecStart=true\n";
    fs::write("/etc/systemd/system/base.service", starter).unwrap();
    fs::write("/etc/systemd/system/base@.service", "[Service]\nExecStart=sleep 999\n").unwrap();
    sh("systemctl start base");
    let pid = property("base@main", "MainPID").parse().unwrap();
    let events = checked_events(&sh("memtide watch --unit base --duration 1s --format json"));
    assert_eq!(events.pids(), [pid].into());
    sh("systemctl stop base@main");
}

/// Its server is a folder, which the client reads as it would any other.
fn assert_debuginfod_names_a_stripped_program() {
    let split = Split::new();
    let served = format!("/srv/symbols/buildid/{}/debuginfo", split.build_id());
    sh(&format!(
        "install -D {} {served}; install {} /home/shop",
        split.debug_file.display(),
        split.program.display()
    ));
    let more = "[Service]\nEnvironment=DEBUGINFOD_URLS=file:///srv/symbols\n";
    sh(
        "mkdir /etc/systemd/system/memtide.service.d; sed -i 's/^all = true/&\\ndebuginfod = true/' /etc/memtide/memtide.toml",
    );
    fs::write("/etc/systemd/system/memtide.service.d/symbols.conf", more).unwrap();
    // It ends when its input does.
    let unit = "[Install]\nAlias=store.service\n[Service]\nExecStart=sh -c 'sleep 999 | /home/shop/leak'\n";
    fs::write("/etc/systemd/system/shop.service", unit).unwrap();
    sh("systemctl daemon-reload; systemctl restart memtide shop");
    journal(&format!("'MEMTIDE_LOCATION={}'", leak_location()));
}

#[test]
#[ignore = "needs a guest with systemd: cargo xtask vm"]
fn the_package_installs_starts_follows_a_unit_across_a_restart_and_purges() {
    require_guest();
    let _journal = JournalOnFailure;
    sh(r#"dpkg -i "$MEMTIDE_PACKAGE""#);
    assert_eq!(sh("systemd-analyze verify --man=no memtide.service 2>&1"), "");
    assert_eq!(sh("systemctl is-enabled memtide; systemctl is-active memtide"), "enabled\nactive");
    assert_eq!(journal("MEMTIDE_TYPE=start")["settings"]["targets"][0], "all");
    assert!(sh("zcat /usr/share/man/man1/memtide-watch.1.gz").contains("sample\\-bytes"));
    sh("bash -c '. /usr/share/bash-completion/completions/memtide; complete -p memtide'");

    // Another user's program, in a folder that only that user may read.
    let program = Workload::new("service.c").build();
    sh(&format!("install -d -m700 -o nobody /home/shop; install {} /home/shop", program.display()));
    let unit = "[Install]\nAlias=store.service\n[Service]\nUser=nobody\nPrivateTmp=yes\nExecStart=/home/shop/service leak\n";
    fs::write("/etc/systemd/system/shop.service", unit).unwrap();
    sh("systemctl enable -q shop");
    assert_a_template_is_found_by_the_unit_that_starts_it();
    // A collector that runs as another user, and lets nobody else write.
    let collector = UnixDatagram::bind(SOCKET).unwrap();
    sh(&format!("chown nobody {SOCKET}; chmod 600 {SOCKET}"));
    let config = fs::read_to_string(CONFIG).unwrap().replace("\"1m\"", "\"2s\"");
    let config = config.replace("\"15m\"", "\"8s\"").replace("# \"/var/log", "\"/var/log");
    let config = config.replace("# \"tcp://localhost:5140", &format!("\"unix://{SOCKET}"));
    let table = "[[target]]\nunit = 'store'\nheap = 'on'\nlabels.team = 'web'\n";
    fs::write(CONFIG, config + table).unwrap();
    // The unit is named by an alias, and is not running yet, as at boot.
    sh("systemctl reload memtide");
    journal("MEMTIDE_CODE=config_reloaded");
    sh("systemctl start shop");

    for _ in 0..2 {
        let pid = property("shop", "MainPID");
        let fields = "MEMTIDE_KIND=heap MEMTIDE_UNIT=shop.service MEMTIDE_LABEL_TEAM=web";
        // The guest's memory would last for less than an hour.
        let leak = journal(&format!("PRIORITY=3 MEMTIDE_URGENCY=high MEMTIDE_PID={pid} {fields}"));
        assert!(leak.is_at("remember_visitor") && leak.text("location").contains("service.c:"));
        sh("systemctl restart shop");
        assert_ne!(property("shop", "MainPID"), pid);
    }
    assert_eq!(sh("journalctl -q MEMTIDE_TYPE=memory MEMTIDE_TYPE=health"), "");
    assert_ne!(property("memtide", "WatchdogTimestampMonotonic"), "0");

    collector.set_nonblocking(true).unwrap();
    assert!(collector.recv(&mut [0; 8000]).is_ok(), "no event came to the socket");
    drop(collector);
    assert_debuginfod_names_a_stripped_program();

    sh("systemctl stop shop memtide");
    assert_eq!([property("memtide", "Result"), property("memtide", "NRestarts")], ["success", "0"]);
    assert!(sh("grep -c remember_visitor /var/log/memtide/events.jsonl") != "0");
    let as_adm = "setpriv --reuid=65534 --regid=adm --clear-groups";
    let report = sh(&format!("{as_adm} /usr/bin/memtide report /var/lib/memtide/events.db"));
    assert!(report.contains("remember_visitor"), "{report}");

    sh("dpkg --purge memtide");
    for path in [
        "/etc/memtide",
        "/var/cache/memtide",
        "/usr/bin/memtide",
        "/var/lib/memtide",
        "/var/log/memtide",
    ] {
        assert!(!Path::new(path).exists(), "{path} is left");
    }
}
