//! Every call of real programs, against what `strace -ff -yy` saw of the same run.

use std::fs;
use std::path::Path;
use std::process::Command;

use memtide_tests::*;

/// A line of strace's.
#[derive(Debug)]
struct Truth<'a> {
    line: &'a str,
    syscall: &'a str,
    arguments: &'a str,
    errno: &'a str,
}

fn parse(line: &str) -> Option<Truth<'_>> {
    let (call, result) = line.rsplit_once(" = ")?;
    let (syscall, arguments) = call.split_once('(')?;
    // It shows the result that the signal interrupted.
    let errno = result.strip_prefix("-1 ").filter(|_| syscall != "rt_sigreturn");
    let errno = errno.and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    // `exit` never returns.
    (result != "?").then_some(Truth { line, syscall, arguments, errno })
}

/// The first text in quotes, if the arguments begin with one.
fn quoted(arguments: &str) -> Option<&str> {
    Some(arguments.strip_prefix('"')?.split_once('"')?.0).filter(|text| !text.is_empty())
}

/// The fields that memtide should give, as far as strace tells.
fn subject<'a>(truth: &Truth<'a>) -> Vec<(&'static str, &'a str)> {
    let &Truth { syscall, arguments, .. } = truth;
    if let Some(path) = quoted(arguments) {
        // The first argument of these is no path that they work on.
        let is_other = ["getcwd", "getrandom", "symlink"].contains(&syscall);
        return if is_other { Vec::new() } else { vec![("path", path)] };
    }
    let Some((descriptor, rest)) = arguments.split_once('<') else { return Vec::new() };
    if descriptor != "AT_FDCWD" && descriptor.parse::<u32>().is_err() {
        return Vec::new();
    }
    let (file, rest) = rest.split_once(">, ").or(rest.split_once(">)")).unwrap_or((rest, ""));
    let takes_path = syscall.ends_with("at") || syscall.ends_with("at2") || syscall == "statx";
    match quoted(rest).filter(|_| takes_path) {
        Some(path) if path.starts_with('/') => vec![("path", path)],
        Some(path) => vec![("path", path), ("relative_to", file)],
        // A file with no name is gone by the time that its last `close` returns.
        None if syscall == "close"
            && (file.contains("deleted") || !file.starts_with(['/', 'T'])) =>
        {
            Vec::new()
        }
        None if syscall == "close" && file.starts_with("/proc/") => Vec::new(),
        None if file.starts_with('/') => vec![("path", file.split(['<', '>']).next().unwrap())],
        None if file.starts_with("pipe:") => vec![("path", "pipe")],
        None => match (file.strip_prefix("anon_inode:"), file.strip_prefix("TCP:[")) {
            (Some(name), _) => vec![("path", name)],
            (_, Some(ends)) => match ends.trim_end_matches(']').split_once("->") {
                Some((_, peer)) => vec![("peer", peer)],
                None if ends.contains(':') => vec![("local_address", ends.trim_end_matches(']'))],
                None => Vec::new(),
            },
            _ => Vec::new(),
        },
    }
}

/// Compares each process from its call of `first` on. Returns how many subjects agreed.
fn compare(events: &[Value], logs: &Path, first: impl Fn(&str) -> bool) -> usize {
    let mut subjects = 0;
    for file in fs::read_dir(logs).unwrap().map(|entry| entry.unwrap().path()) {
        let pid = file.extension().unwrap().to_str().unwrap().parse().unwrap();
        let (log, calls) = (fs::read_to_string(&file).unwrap(), events.of("call").about(pid));
        let truths: Vec<Truth> =
            log.lines().filter_map(parse).skip_while(|it| !first(it.syscall)).collect();
        let calls: Vec<&Value> = calls.iter().skip_while(|it| !first(it.text("syscall"))).collect();
        for (truth, call) in truths.iter().zip(&calls) {
            let outcome = [("syscall", truth.syscall), ("errno", truth.errno)];
            for (field, expected) in outcome.into_iter().chain(subject(truth)) {
                assert_eq!(call.text(field), expected, "{field} of {}\nin {call}", truth.line);
            }
            subjects += usize::from(!subject(truth).is_empty());
        }
        assert_eq!(calls.len(), truths.len(), "the calls of {pid}");
    }
    subjects
}

fn strace(logs: &TempDir) -> Command {
    let mut strace = Command::new(require::program("strace"));
    strace.args(["-ff", "-yy", "-o"]).arg(logs.path().join("log"));
    strace
}

fn trace(pid: u32) -> Memtide {
    Memtide::start(&mut memtide_command(&format!("trace --format json --pid {pid}")))
}

#[test]
fn git() {
    let (logs, work) = (scratch(), scratch());
    let script =
        "echo ready; read go; git init -q .; echo a >a; git add a; git status -s >/dev/null
        git -c user.name=test -c user.email=test@example.com commit -qm a; git log -p >/dev/null";
    require::program("git");
    let mut shell = Process::ready(strace(&logs).args(["sh", "-ec", script]).current_dir(&work));
    let pid = proc::children(shell.pid())[0];
    proc::wait_until_in_syscall(pid, 0);
    let mut memtide = trace(pid);
    shell.send("go");
    shell.finish();
    let events = memtide.finish();
    // The shell began before memtide did.
    fs::remove_file(logs.path().join(format!("log.{pid}"))).unwrap();
    assert!(compare(&events, logs.path(), |_| true) > 500);
}

#[test]
fn nginx() {
    let (logs, nginx) = (scratch(), Nginx::start(1, None));
    let worker = nginx.workers()[0];
    nginx.get();
    let mut memtide = trace(worker);
    let mut strace = Process::spawn(strace(&logs).args(["-p", &worker.to_string()]));
    wait_until("strace has attached", || strace.stderr().contains("attached"));
    for _ in 0..20 {
        nginx.get();
        assert!(Client::closing(nginx.port).try_get("/missing").is_err());
    }
    nginx.master.signal(Signal::QUIT);
    strace.wait();
    assert!(compare(&memtide.finish(), logs.path(), |name| name == "accept4") > 200);
}

#[test]
fn postgresql() {
    let (logs, postgres) = (scratch(), Postgres::start());
    let pid = postgres.postmaster.pid();
    let mut memtide = trace(pid);
    let mut strace = Process::spawn(strace(&logs).args(["-p", &pid.to_string()]));
    wait_until("strace has attached", || strace.stderr().contains("attached"));
    let work = [
        "CREATE TABLE orders AS SELECT generate_series(1, 20000)",
        "VACUUM FULL orders",
        "DROP TABLE orders",
    ];
    output_of(postgres.psql().args(work.map(|statement| format!("--command={statement}"))));
    drop(postgres);
    strace.wait();
    let events = memtide.finish();
    // Only the processes that began under both are compared.
    fs::remove_file(logs.path().join(format!("log.{pid}"))).unwrap();
    assert!(compare(&events, logs.path(), |_| true) > 500);
}
