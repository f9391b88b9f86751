//! Each mistake, and each host that cannot do the job, gets one clear message and the right status.
//! Missing kernel features are mocked in a mount namespace of the test's own.

use std::os::unix::process::CommandExt;
use std::process::Command;

use memtide_tests::*;

use crate::support::*;

/// One more than the kernel ever hands out.
const NO_PID: u32 = 4_194_304;

const HIDE_BTF: &str = "mount -t tmpfs none /sys/kernel/btf";
const LOCK_DOWN: &str = "mount -t tmpfs none /sys/kernel/security
                         echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown";

#[track_caller]
fn assert_refused(outcome: &Outcome, status: i32, words: &[&str]) {
    assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
    assert!(outcome.stdout.is_empty() && outcome.stderr.starts_with("error: "), "{outcome:?}");
    assert!(outcome.stderr.lines().count() <= 8, "more than one message: {outcome:?}");
    for word in words {
        assert!(outcome.stderr.contains(word), "{word:?} is not in {outcome:?}");
    }
}

fn outcome(arguments: &str) -> Outcome {
    require::root();
    Outcome::of(&mut memtide_command(arguments))
}

fn as_nobody(arguments: &str) -> Outcome {
    let folder = scratch();
    install(memtide_path(), folder.path().join("memtide"));
    let mut command = Command::new(folder.path().join("memtide"));
    Outcome::of(command.args(arguments.split(' ')).uid(NOBODY).gid(NOBODY))
}

/// Runs memtide after a script, in a PID namespace where 1 is a process of the test's own.
fn on_a_host_where(script: &str, arguments: &str) -> Outcome {
    PidNamespace::create().within(|| {
        output_of(&mut shell(script));
        outcome(arguments)
    })
}

#[test]
fn without_root_it_says_so() {
    let target = puppet();
    assert_refused(&as_nobody(&format!("watch --pid {}", target.pid())), 1, &["root", "hint:"]);
    assert_refused(&as_nobody("run -- echo started"), 125, &["root", "hint:"]);
    assert!(as_nobody("schema").status.success());
}

#[test]
fn root_without_capabilities_is_told_which_it_needs() {
    let target = puppet();
    let mut setpriv = Command::new(require::program("setpriv"));
    setpriv.arg("--bounding-set=-all").arg(memtide_path());
    let outcome = Outcome::of(setpriv.args(["watch", "--pid", &target.pid().to_string()]));
    assert_refused(&outcome, 1, &["CAP_", "hint:"]);
}

#[test]
fn without_btf_it_names_the_kernel_option() {
    let outcome = on_a_host_where(HIDE_BTF, "watch --pid 1");
    assert_refused(&outcome, 1, &["BTF", "CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn lockdown_for_confidentiality_is_named_and_for_integrity_is_no_obstacle() {
    assert_refused(&on_a_host_where(LOCK_DOWN, "watch --pid 1"), 1, &["lockdown", "hint:"]);
    let integrity = LOCK_DOWN.replace("integrity [confidentiality]", "[integrity] confidentiality");
    let outcome = on_a_host_where(&integrity, "watch --pid 1 --duration 100ms");
    assert!(outcome.status.success(), "{outcome:?}");
}

#[test]
fn a_limit_on_locked_memory_that_cannot_be_raised_is_no_obstacle() {
    let target = puppet();
    let mut command = shell(r#"ulimit -l 64; exec setpriv --bounding-set=-sys_resource "$@""#);
    command.arg("-").arg(memtide_path()).args(["watch", "--pid", &target.pid().to_string()]);
    Memtide::start(&mut command).stop();
}

#[test]
fn a_missing_pid_is_named() {
    let target = puppet();
    let outcome = outcome(&format!("watch --pid {},{NO_PID}", target.pid()));
    assert_refused(&outcome, 1, &[&NO_PID.to_string()]);
}

#[test]
fn a_kernel_thread_is_refused() {
    // Our own process, made to look like a kernel thread in /proc: PF_KTHREAD, and no memory.
    let disguise = r#"mount -t tmpfs none /mnt
        awk '{ $9 = 2129984; $23 = 0; $24 = 0; print }' /proc/1/stat > /mnt/stat
        sed -E '/^(Vm|Rss)/d; s/^Kthread:.*/Kthread:\t1/' /proc/1/status > /mnt/status
        mount --bind /mnt/stat /proc/1/stat
        mount --bind /mnt/status /proc/1/status"#;
    assert_refused(&on_a_host_where(disguise, "watch --pid 1"), 1, &["kernel thread"]);
}

#[test]
fn a_mistyped_cgroup_gets_the_nearest_name() {
    let slice = Cgroup::new(Hierarchy::Unified);
    let cgroup = slice.child("nginx.service");
    for right in [cgroup.name().to_owned(), cgroup.path()] {
        let wrong = right.replace("nginx", "ngnix");
        assert_refused(&outcome(&format!("watch --cgroup {wrong}")), 1, &[&wrong, cgroup.name()]);
    }
}

#[test]
fn a_folder_that_is_no_cgroup_is_refused() {
    let folder = scratch();
    let path = folder.path().to_str().unwrap();
    assert_refused(&outcome(&format!("watch --cgroup {path}")), 1, &[path]);
}

#[test]
fn an_unwritable_output_is_named() {
    let (target, folder) = (puppet(), scratch());
    for path in ["/no/such/folder/events", folder.path().to_str().unwrap()] {
        let outcome = outcome(&format!("watch --pid {} --output {path}", target.pid()));
        assert_refused(&outcome, 1, &[path]);
    }
}

#[test]
fn bad_usage_exits_2_and_names_the_flag() {
    let target = puppet();
    for (flags, word) in [
        ("--interval 10s --window 5s", "window"),
        ("--interval 0s", "interval"),
        ("--interval soon", "soon"),
        ("--heap maybe", "maybe"),
        ("--sample-bytes 0", "sample"),
        ("--budget 0", "budget"),
        ("--budget NaN", "budget"),
        ("--max-processes 0", "processes"),
        ("--pid 0", "pid"),
        ("--pid twelve", "twelve"),
        ("--output ftp://127.0.0.1", "ftp"),
        ("--no-such-flag", "no-such-flag"),
    ] {
        assert_refused(&outcome(&format!("watch --pid {} {flags}", target.pid())), 2, &[word]);
    }
    assert_refused(&outcome("watch"), 2, &["--pid"]);
}

#[test]
fn doctor_passes_this_host_and_names_a_processs_allocator() {
    let report = output_of(&mut memtide_command("doctor"));
    assert!(report.contains("BTF"), "{report}");
    let program = Workload::new("puppet.c").flags("-Wl,--no-as-needed -ljemalloc");
    let target = Process::ready(&mut program.command());
    let report = output_of(&mut memtide_command(&format!("doctor --pid {}", target.pid())));
    assert!(report.contains("jemalloc"), "{report}");
}

#[test]
fn doctor_exits_1_with_the_remedy_for_what_is_missing() {
    for (outcome, remedy) in [
        (as_nobody("doctor"), "root"),
        (on_a_host_where(HIDE_BTF, "doctor"), "CONFIG_DEBUG_INFO_BTF"),
        (on_a_host_where(LOCK_DOWN, "doctor"), "lockdown"),
        (outcome(&format!("doctor --pid {NO_PID}")), "4194304"),
    ] {
        assert_eq!(outcome.status.code(), Some(1), "{outcome:?}");
        assert!(outcome.stdout.contains(remedy) || outcome.stderr.contains(remedy), "{outcome:?}");
    }
}
