use super::state::{MAX_SERVICES, MAX_SYSCALL_SERIES};
use super::*;
use crate::event::{
    Call, ClearReason, Exit, Health, Leak, LeakKind, LeakState, Memory, Process, Syscalls, Verdict,
};

const WINDOW: Duration = Duration::from_secs(60);

fn state() -> State {
    let mut state = State::default();
    (state.interval, state.window) = (Duration::from_secs(10), WINDOW);
    state
}

fn process(pid: u32, comm: &str) -> Process {
    Process { pid, comm: comm.into(), process_key: pid.to_string(), ..Process::default() }
}

fn memory(process: Process, rss_bytes: u64) -> Body {
    Body::Memory(Memory { process, rss_bytes: Some(rss_bytes), ..Memory::default() })
}

fn samples(state: &State, name: &str) -> Vec<String> {
    let page = page::render(state);
    let lines = page.lines().filter_map(|line| line.strip_prefix("memtide_")?.strip_prefix(name));
    lines.map(str::to_owned).collect()
}

fn sum(samples: &[String]) -> u64 {
    samples.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn a_service_sums_its_processes_through_renames_and_exits() {
    let (mut state, now) = (state(), Instant::now());
    for body in [
        memory(process(1, "web"), 100),
        memory(process(2, "web"), 20),
        memory(process(3, "web"), 3),
        memory(process(2, "a\"\\\n"), 40),
        Body::Exit(Exit { process: process(3, "web"), ..Exit::default() }),
    ] {
        state.record(&body, now);
    }
    assert_eq!(samples(&state, "rss_bytes"), [r#"{comm="a\"\\\n"} 40"#, r#"{comm="web"} 100"#]);
    assert!(samples(&state, "heap_live_bytes").is_empty(), "unknown is not zero");
}

#[test]
fn a_finding_waits_for_its_containers_restart_and_moves_to_the_new_series() {
    let start = |pid: u32, pod: &str| Process {
        container: Some(pid.to_string()),
        pod: Some(pod.into()),
        container_name: Some("app".into()),
        ..process(pid, "web")
    };
    let after = |minutes: u64, successor: Process| {
        let (mut state, now) = (state(), Instant::now());
        state.window = WINDOW * 15;
        let leak = Leak { process: start(1, "a"), kind: LeakKind::Heap, ..Leak::default() };
        let exited =
            Leak { state: LeakState::Cleared, reason: Some(ClearReason::Exited), ..leak.clone() };
        let exit = Exit { process: start(1, "a"), ..Exit::default() };
        [Body::Leak(leak), Body::Leak(exited), Body::Exit(exit)]
            .iter()
            .for_each(|it| state.record(it, now));
        let later = now + Duration::from_mins(minutes);
        [memory(successor, 1), Body::Health(Health::default())]
            .iter()
            .for_each(|it| state.record(it, later));
        samples(&state, "findings").into_iter().filter(|it| it.ends_with(" 1")).collect::<Vec<_>>()
    };
    let series = |id| {
        format!(r#"{{comm="web",container_id="{id}",pod="a",container_name="app",kind="heap"}} 1"#)
    };
    assert_eq!(after(5, start(2, "a")), [series(2)]);
    assert_eq!(after(5, start(2, "b")), [series(1)]);
    assert!(after(7, start(2, "b")).is_empty());
}

#[test]
fn a_leak_is_open_until_it_clears() {
    let (mut state, now) = (state(), Instant::now());
    let leak = Leak { process: process(1, "web"), kind: LeakKind::Heap, ..Leak::default() };
    state.record(&Body::Leak(leak.clone()), now);
    state.record(&memory(process(1, "web"), 1), now);
    assert_eq!(samples(&state, "open_leaks")[0], r#"{comm="web",kind="heap"} 1"#);
    state.record(&Body::Leak(Leak { state: LeakState::Cleared, ..leak }), now);
    assert_eq!(sum(&samples(&state, "open_leaks")), 0);
    assert_eq!(sum(&samples(&state, "leaks_opened_total")), 1);
}

#[test]
fn endless_names_make_a_bounded_page_with_the_right_sums() {
    let (mut state, now) = (state(), Instant::now());
    let call = |index| Call { name: format!("call{index}"), count: 1, ..Call::default() };
    for pid in 0..1000 {
        let (process, calls) = (process(pid, &format!("job{pid}")), (0..50).map(call).collect());
        state.record(&memory(process.clone(), 5), now);
        state.record(&Body::Syscalls(Syscalls { process, calls, ..Syscalls::default() }), now);
    }
    let (sizes, calls) = (samples(&state, "rss_bytes"), samples(&state, "syscalls_total"));
    assert_eq!((sizes.len(), sum(&sizes)), (MAX_SERVICES + 1, 5000));
    assert!(calls.len() <= MAX_SYSCALL_SERIES + MAX_SERVICES + 1);
    assert_eq!(sum(&calls), 50_000);

    let lasting = Memory {
        process: process(999, "job999"),
        rss_bytes: Some(5),
        verdict: Verdict::Stable,
        ..Memory::default()
    };
    state.record(&Body::Memory(lasting), now);
    assert!(samples(&state, "rss_bytes").contains(&r#"{comm="job999"} 5"#.into()));

    state.record(&Body::Health(Health::default()), now + WINDOW);
    assert_eq!(sum(&samples(&state, "rss_bytes")), 5000);
    state.record(&Body::Health(Health::default()), now + WINDOW * 60);
    assert!(state.services.is_empty());
}

#[test]
fn health_fails_before_the_first_report_and_when_reports_stop() {
    let (mut state, now) = (state(), Instant::now());
    let status = |state: &mut State, seconds| {
        &respond(state, "/healthz", now + Duration::from_secs(seconds)).status[..3]
    };
    assert_eq!(status(&mut state, 0), "503");
    state.record(&Body::Health(Health::default()), now);
    assert_eq!([status(&mut state, 35), status(&mut state, 36)], ["200", "503"]);
}

#[test]
fn workers_share_a_finding_that_outlasts_them_and_the_nearest_limit_counts() {
    let (mut state, now) = (state(), Instant::now());
    let leak = |pid: u32| Leak {
        process: process(pid, "web"),
        leak_id: pid.to_string(),
        finding_id: Some("same".into()),
        seconds_to_limit: Some(f64::from(100 * pid)),
        unreclaimable_bytes: Some(1),
        ..Leak::default()
    };
    [1, 2].into_iter().for_each(|pid| state.record(&Body::Leak(leak(pid)), now));
    let figures = |state: &State| ["open_leaks", "findings"].map(|it| sum(&samples(state, it)));
    assert_eq!(figures(&state), [2, 1]);
    assert_eq!(sum(&samples(&state, "leak_time_to_limit_seconds")), 100);
    for pid in [1, 2] {
        let (state_now, reason) = (LeakState::Cleared, Some(crate::event::ClearReason::Exited));
        state.record(&Body::Leak(Leak { state: state_now, reason, ..leak(pid) }), now);
    }
    assert_eq!(figures(&state), [0, 1]);
}
