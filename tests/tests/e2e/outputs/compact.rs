//! `--compact`.

use memtide_tests::*;

use crate::support::*;

#[test]
fn short_processes_are_summed_and_a_steady_one_is_seldom_reported_with_no_count_lost() {
    let script = "echo ready; while read order; do
        for turn in $(seq 50); do /bin/false || true; done; echo done; done";
    let (mut shell, mut steady) = (Process::ready(&mut shell(script)), puppet());
    let flags =
        format!("--pid {},{} --interval 3s --window 1h --compact", shell.pid(), steady.pid());
    let mut memtide = Memtide::watch(&flags);
    for _ in 0..2 {
        memtide.next_report();
        shell.order("go");
        steady.order("mark 1000");
    }
    memtide.next_report();
    let events = memtide.stop();

    let own = events.about(steady.pid());
    assert_eq!((own.count(MARK), own.of("syscalls").len() <= 2), (2000, true));
    assert!(own.of("memory").len() <= 2 && events.of("health").len() > 5);
    let summed: Vec<Value> =
        events.of("exits").into_iter().filter(|it| it["comm"] == "false").collect();
    assert_eq!((summed.len(), summed.total("count"), summed.total("failed")), (1, 100, 100));
    assert!(
        summed[0].list("syscalls").iter().any(|it| it["name"] == "execve" && it["count"] == 100)
    );
    assert_eq!(events.pids(), [shell.pid(), steady.pid()].into());
}
