//! Made-up events for the views' tests.

use jiff::Timestamp;
use serde_json::Value;

use crate::event::*;

const MIB: f64 = 1_048_576.0;

/// Events of one run, in order.
#[derive(Default)]
pub struct Script {
    pub events: Vec<Event>,
}

impl Script {
    pub fn at(mut self, second: i64, body: Body) -> Self {
        let (host, run, seq) = ("web1".into(), "run1".into(), self.events.len() as u64);
        self.events.push(Event { schema: 1, time: time(second), host, run, seq, body });
        self
    }
}

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

pub fn process(pid: u32) -> Process {
    let (comm, process_key, cgroup) = ("app".into(), format!("{pid}-1"), Some("/app".into()));
    Process { pid, comm, process_key, cgroup, ..Process::default() }
}

/// The functions, innermost first, on lines 10, 11 and so on of `app.c`.
pub fn frames(functions: &[&str]) -> Vec<Frame> {
    let frame = |(line, function): (u32, &&str)| Frame {
        function: Some(function.to_string()),
        file: Some("/src/app.c".into()),
        line: Some(line),
        module: Some("/bin/app".into()),
        ..Frame::default()
    };
    (10..).zip(functions).map(frame).collect()
}

pub fn start() -> Start {
    let settings = StartSettings {
        targets: vec!["pid 7".into()],
        interval_ns: 1_000_000_000,
        window_ns: 30_000_000_000,
        sample_bytes: Some(8192),
        ..StartSettings::default()
    };
    Start { settings, ..Start::default() }
}

pub fn memory(pid: u32, rss: u64) -> Memory {
    Memory {
        process: process(pid),
        interval_ns: 1_000_000_000,
        rss_bytes: Some(rss),
        anon_bytes: Some(rss),
        heap_live_bytes: Some(rss / 2),
        growth_bytes_per_sec: Some(MIB),
        verdict: Verdict::Growing,
        ..Memory::default()
    }
}

pub fn site(pid: u32, function: &str, live_bytes: u64) -> Site {
    Site {
        process: process(pid),
        site: Some(format!("id-{function}")),
        live_bytes,
        live_count: live_bytes / 256,
        growth_bytes_per_sec: Some(MIB),
        location: Some(format!("{function} (app.c:10)")),
        stack: frames(&[function, "main"]),
        ..Site::default()
    }
}

pub fn leak(pid: u32, function: &str) -> Leak {
    let Site { process, site, location, stack, .. } = site(pid, function, 0);
    Leak {
        process,
        leak_id: format!("leak-{function}"),
        kind: LeakKind::Heap,
        confidence: 0.9,
        growth_bytes_per_sec: Some(MIB),
        message: format!("{function} keeps 1.0 MiB a second."),
        site,
        location,
        stack: Some(stack),
        ..Leak::default()
    }
}

pub fn cleared(pid: u32, function: &str, reason: ClearReason) -> Leak {
    Leak { state: LeakState::Cleared, reason: Some(reason), ..leak(pid, function) }
}

/// Calls of a microsecond each.
pub fn syscalls(pid: u32, name: &str, count: u64, errors: u64) -> Syscalls {
    let errno = ErrnoCount { name: "EIO".into(), count: errors };
    let call = Call {
        name: name.into(),
        count,
        errors,
        errnos: (errors > 0).then_some(errno).into_iter().collect(),
        rate_per_sec: count as f64,
        total_ns: Some(count * 1000),
        max_ns: Some(1000),
        buckets: vec![Bucket { le_ns: 1024, count }],
        ..Call::default()
    };
    let (process, interval_ns) = (process(pid), 1_000_000_000);
    Syscalls { process, interval_ns, part: 1, parts: 1, calls: vec![call], ..Syscalls::default() }
}

/// Opens of a missing file, of a microsecond each.
pub fn traced(pid: u32, path: &str, count: u64) -> Traced {
    Traced {
        process: process(pid),
        syscall: "openat".into(),
        errno: Some("ENOENT".into()),
        subject: Subject { path: Some(path.into()), ..Subject::default() },
        count,
        total_ns: Some(count * 1000),
        idle_ns: Some(0),
        max_ns: Some(1000),
        location: Some("load (app.c:10)".into()),
        stack: frames(&["load", "main"]),
        ..Traced::default()
    }
}

/// An event of each type that carries text, with `text` in front of every free-form string.
pub fn hostile(text: &str) -> Vec<Event> {
    let (mut process, location) = (process(7), Some("add".into()));
    let [pod, namespace, container_name, image] = ["p", "n", "c", "i"].map(|it| Some(it.into()));
    process.set_names(ContainerNames { pod, namespace, container_name, image });
    let suspects = vec![SiteSummary { location, ..SiteSummary::default() }];
    let backends = Some(vec![Backend::default()]);
    let script = Script::default()
        .at(0, Body::Start(start()))
        .at(1, Body::Memory(memory(7, 1 << 20)))
        .at(2, Body::Memory(memory(7, 2 << 20)))
        .at(2, Body::Syscalls(syscalls(7, "read", 9, 1)))
        .at(2, Body::Call(Traced { route: Some("/".into()), ..traced(7, "shop.conf", 9) }))
        .at(2, Body::Site(site(7, "add", 1 << 20)))
        .at(2, Body::Cgroup(Cgroup { limit_bytes: Some(1 << 30), ..Cgroup::default() }))
        .at(
            2,
            Body::Leak(Leak {
                route: Some("/".into()),
                suspects: suspects.clone(),
                ..leak(7, "add")
            }),
        )
        .at(2, Body::Gc(Gc { process: process.clone(), ..Gc::default() }))
        .at(
            2,
            Body::Profile(Profile {
                process: process.clone(),
                samples: 9,
                estimated_ns: Some(9),
                location: Some("add".into()),
                stack: frames(&["add", "main"]),
                ..Profile::default()
            }),
        )
        .at(
            2,
            Body::Route(Route {
                process: process.clone(),
                backends: backends.clone(),
                ..Route::default()
            }),
        )
        .at(
            2,
            Body::Request(Request {
                process: process.clone(),
                backends,
                slowest_calls: Some(vec![RequestCall::default()]),
                ..Request::default()
            }),
        )
        .at(2, Body::Census(Census { process: process.clone(), ..Census::default() }))
        .at(
            2,
            Body::Holder(Holder {
                process: process.clone(),
                type_name: Some("Item".into()),
                holders: vec![Held { bytes: 9, path: vec!["kept".into()], ..Held::default() }],
                ..Holder::default()
            }),
        )
        .at(
            3,
            Body::Exits(Exits {
                count: 9,
                syscalls: vec![SyscallCount::default()],
                ..Exits::default()
            }),
        )
        .at(3, Body::Notice(Notice { process: Some(process.clone()), ..Notice::default() }))
        .at(3, Body::Oom(Oom { process: process.clone(), rss_bytes: None, sites: suspects }))
        .at(3, Body::Leak(cleared(7, "add", ClearReason::Exited)))
        .at(3, Body::Exit(Exit { process, signal: Some("SIGKILL".into()), ..Exit::default() }));
    let poisoned = |event| {
        let mut value = serde_json::to_value(event).unwrap();
        prefix_strings(&mut value, text);
        serde_json::from_value(value).unwrap()
    };
    script.events.into_iter().map(poisoned).collect()
}

fn prefix_strings(value: &mut Value, text: &str) {
    const FIXED: [&str; 9] =
        ["type", "time", "ended", "verdict", "source", "state", "reason", "kind", "runtime"];
    match value {
        Value::String(string) => *string = format!("{text}{}", string.replace('/', "")),
        Value::Array(items) => items.iter_mut().for_each(|item| prefix_strings(item, text)),
        Value::Object(fields) => {
            let free = fields.iter_mut().filter(|(key, _)| !FIXED.contains(&key.as_str()));
            free.for_each(|(_, field)| prefix_strings(field, text));
        }
        _ => {}
    }
}
