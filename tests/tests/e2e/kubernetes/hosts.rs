//! `report` over the recordings of several hosts.

use std::fs;
use std::process::Command;

use memtide_tests::*;

use crate::support::{JUDGE, first_leak, watch};

#[test]
fn a_leak_is_shown_once_with_its_hosts_and_builds_though_its_line_has_moved() {
    let (folder, workloads) = (scratch(), root().join("tests/workloads"));
    let source = fs::read_to_string(workloads.join("leak.c")).unwrap();
    let builds = [("old", ""), ("new", "\n\n\n")].map(|(name, shift)| {
        let path = folder.path().join(name).join("leak.c");
        fs::create_dir(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("{shift}{source}")).unwrap();
        Workload::new(path).flags(&format!("-I{}", workloads.display()))
    });
    let hosts = [("a", &builds[0]), ("b", &builds[0]), ("c", &builds[1])];
    let recordings = hosts.map(|(host, build)| {
        let target = Process::ready(&mut build.command());
        let mut memtide = watch(&target, &format!("{JUDGE} --heap on --host-name {host}"));
        first_leak(&mut memtide, "heap");
        let lines: String = memtide.stop().iter().map(|event| format!("{event}\n")).collect();
        fs::write(folder.path().join(host), lines).unwrap();
        folder.path().join(host)
    });

    let report = output_of(memtide_command("report --view leaks").args(&recordings));
    assert!(report.starts_with("Found 1 leak, in 3 processes."), "{report}");
    assert!(report.contains("On 3 of 3 hosts: a, b, c."), "{report}");
    for (build, hosts) in builds.iter().zip(["a, b", "c"]) {
        let notes =
            output_of(Command::new(require::program("readelf")).arg("-n").arg(build.build()));
        let (id, line) =
            (notes.split_once("Build ID: ").unwrap().1, build.line_of("/* the leak */"));
        let expected = format!("In build {id:.12}, at add_entry (leak.c:{line}): {hosts}.");
        assert!(report.contains(&expected), "no {expected:?} in {report}");
    }
    let json: Value =
        output_of(memtide_command("report --format json").args(&recordings)).parse().unwrap();
    let [finding] = json.list("findings") else { panic!("{json:#}") };
    assert_eq!([finding.list("hosts").len(), finding.list("build_ids").len()], [3, 2]);
}
