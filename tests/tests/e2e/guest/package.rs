//! The Debian package, under a real systemd.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use super::*;

const CONFIG: &str = "/etc/memtide/memtide.toml";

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
    let unit = "[Service]\nUser=nobody\nPrivateTmp=yes\nExecStart=/home/shop/service leak\n";
    fs::write("/etc/systemd/system/shop.service", unit).unwrap();
    let config = fs::read_to_string(CONFIG).unwrap().replace("\"1m\"", "\"2s\"");
    let config = config.replace("\"15m\"", "\"8s\"").replace("# \"/var/log", "\"/var/log");
    let table = "[[target]]\nunit = 'shop'\nheap = 'on'\nlabels.team = 'web'\n";
    fs::write(CONFIG, config + table).unwrap();
    // The unit is not running yet, as at boot.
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

    sh("systemctl stop shop memtide");
    assert_eq!([property("memtide", "Result"), property("memtide", "NRestarts")], ["success", "0"]);
    assert!(sh("grep -c remember_visitor /var/log/memtide/events.jsonl") != "0");
    let as_adm = "setpriv --reuid=65534 --regid=adm --clear-groups";
    let report = sh(&format!("{as_adm} /usr/bin/memtide report /var/lib/memtide/events.db"));
    assert!(report.contains("remember_visitor"), "{report}");

    sh("dpkg --purge memtide");
    for path in ["/etc/memtide", "/usr/bin/memtide", "/var/lib/memtide", "/var/log/memtide"] {
        assert!(!Path::new(path).exists(), "{path} is left");
    }
}
