//! The metrics, in Prometheus's text format. Users rely on their names, so those must not change.

use std::fmt::Write;

use super::state::{Calls, Gauges, Service, ServiceKey, State, pairs};
use crate::event::{Cgroup, ContainerNames, Health, LeakKind};
use crate::model::text::escaped;

/// A name after `memtide_`, its help, and how to read it. Counters are those that end in `_total`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn number(value: Option<u64>) -> Option<f64> {
    value.map(|value| value as f64)
}

fn seconds(ns: Option<u64>) -> Option<f64> {
    number(ns).map(|ns| ns / 1e9)
}

/// Summed over a service's processes.
const PROCESS: [Metric<Gauges>; 9] = [
    ("processes", "Processes that are followed.", |_| Some(1.0)),
    ("growing_processes", "Processes whose verdict is growing.", |it| Some(it.growing.into())),
    ("rss_bytes", "Resident memory.", |it| number(it.rss_bytes)),
    ("anon_bytes", "Resident anonymous memory.", |it| number(it.anon_bytes)),
    ("swap_bytes", "Memory that is swapped out.", |it| number(it.swap_bytes)),
    ("heap_live_bytes", "Heap allocated while probed and not freed.", |it| {
        number(it.heap_live_bytes)
    }),
    ("open_fds", "Open files.", |it| number(it.open_fds)),
    ("growth_bytes_per_second", "Growth of memory over the window.", |it| it.growth_bytes_per_sec),
    ("leak_bytes_per_second", "Growth of the open leaks, as they opened.", |it| {
        Some(it.leaks.values().filter_map(|leak| leak.growth_bytes_per_sec).fold(0.0, |a, b| a + b))
    }),
];

const SERVICE: [Metric<Service>; 4] = [
    ("leak_time_to_limit_seconds", "When its most urgent leak would reach a limit.", |it| {
        it.processes.values().filter_map(Gauges::seconds_to_limit).reduce(f64::min)
    }),
    ("leaks_opened_total", "Leaks that have opened.", |it| Some(it.leaks_opened as f64)),
    ("oom_kills_total", "Processes killed for want of memory.", |it| Some(it.oom_kills as f64)),
    ("exits_total", "Processes that have ended.", |it| Some(it.exits as f64)),
];

const SYSCALL: [Metric<Calls>; 4] = [
    (
        "syscalls_total",
        "Syscalls made. Under --syscalls auto, a busy host gives estimates.",
        |it| Some(it.count as f64),
    ),
    ("syscall_errors_total", "Syscalls that failed.", |it| Some(it.errors as f64)),
    ("syscall_seconds_total", "Time spent in syscalls.", |it| seconds(it.total_ns)),
    ("syscall_idle_seconds_total", "The part of that spent waiting for work.", |it| {
        seconds(it.total_ns.and(Some(it.idle_ns)))
    }),
];

const CGROUP: [Metric<Cgroup>; 6] = [
    ("cgroup_processes", "Processes in or below the cgroup.", |it| Some(it.processes as f64)),
    ("cgroup_usage_bytes", "All memory charged to it.", |it| number(it.usage_bytes)),
    ("cgroup_unreclaimable_bytes", "Memory that the kernel cannot drop.", |it| {
        number(it.unreclaimable_bytes)
    }),
    ("cgroup_limit_bytes", "The tightest limit of it and its ancestors.", |it| {
        number(it.limit_bytes)
    }),
    ("cgroup_growth_bytes_per_second", "Growth of unreclaimable memory over the window.", |it| {
        it.growth_bytes_per_sec
    }),
    ("cgroup_time_to_limit_seconds", "When that growth would reach the limit.", |it| {
        it.seconds_to_limit
    }),
];

const DAEMON: [Metric<Health>; 7] = [
    ("self_rss_bytes", "memtide's resident memory.", |it| number(it.rss_bytes)),
    ("self_map_bytes", "Kernel memory in memtide's maps.", |it| number(it.map_bytes)),
    ("self_cpu_seconds_total", "memtide's CPU time.", |it| {
        Some(seconds(it.cpu_user_ns)? + seconds(it.cpu_system_ns)?)
    }),
    ("probe_cost_ratio", "Estimated cost of heap probes to all targets, in CPUs.", |it| {
        Some(it.probe_cost_percent / 100.0)
    }),
    ("lost_samples_total", "Records that the probes could not hand over.", |it| {
        Some(it.lost_samples as f64)
    }),
    ("map_overflows_total", "Entries that did not fit in a map.", |it| {
        Some(it.map_overflows as f64)
    }),
    ("dropped_events_total", "Events that outputs dropped.", |it| Some(it.dropped_events as f64)),
];

const LEAK_KINDS: [(LeakKind, &str); 6] = [
    (LeakKind::Heap, "heap"),
    (LeakKind::Mapping, "mapping"),
    (LeakKind::Fragmentation, "fragmentation"),
    (LeakKind::Descriptor, "descriptor"),
    (LeakKind::Goroutine, "goroutine"),
    (LeakKind::Unattributed, "unattributed"),
];

pub fn render(state: &State) -> String {
    let mut page = Page::default();
    let version = label("version", env!("CARGO_PKG_VERSION"));
    page.family("build_info", "memtide's version.", [(version, Some(1.0))]);
    for (name, help, read) in DAEMON {
        page.family(name, help, state.health.iter().map(|health| ("", read(health))));
    }

    let services: Vec<_> = state.services.iter().map(|(key, it)| (labels(key), it)).collect();
    for (name, help, read) in PROCESS {
        let sum = |it: &Service| it.processes.values().filter_map(read).reduce(|a, b| a + b);
        page.family(name, help, services.iter().map(|(labels, it)| (labels, sum(it))));
    }
    for (name, help, read) in SERVICE {
        page.family(name, help, services.iter().map(|(labels, it)| (labels, read(it))));
    }
    let open_leaks = services.iter().flat_map(|(labels, service)| {
        LEAK_KINDS.map(|(kind, name)| {
            let leaks = service.processes.values().flat_map(|gauges| gauges.leaks.values());
            let count = leaks.filter(|leak| leak.kind == kind).count();
            (labels.clone() + &label("kind", name), Some(count as f64))
        })
    });
    page.family("open_leaks", "Leaks that are open.", open_leaks);
    let findings =
        services.iter().zip(state.services.keys()).flat_map(|((labels, service), key)| {
            LEAK_KINDS.map(|(kind, name)| {
                (labels.clone() + &label("kind", name), Some(service.findings(key, kind) as f64))
            })
        });
    page.family("findings", "Distinct leaks, however many workers have them.", findings);
    for (name, help, read) in SYSCALL {
        let samples = services.iter().flat_map(|(labels, service)| {
            let calls = service.syscalls.iter();
            calls.map(move |(name, calls)| (labels.clone() + &label("syscall", name), read(calls)))
        });
        page.family(name, help, samples);
    }

    for (name, help, read) in CGROUP {
        let cgroups = state.cgroups.values();
        page.family(name, help, cgroups.map(|(it, _)| (cgroup_labels(it), read(it))));
    }
    page.0
}

#[derive(Default)]
struct Page(String);

impl Page {
    /// A value that is unknown has no sample.
    fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl AsRef<str>, Option<f64>)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP memtide_{name} {help}\n# TYPE memtide_{name} {kind}");
        for (labels, value) in samples {
            let _ = match (labels.as_ref().strip_suffix(','), value) {
                (Some(labels), Some(value)) => {
                    writeln!(self.0, "memtide_{name}{{{labels}}} {value}")
                }
                (None, Some(value)) => writeln!(self.0, "memtide_{name} {value}"),
                (_, None) => Ok(()),
            };
        }
    }
}

/// One label with its comma. To Prometheus, an empty label is no label.
fn label(name: &str, value: &str) -> String {
    // The format has an escape for a newline, and none for any other control character.
    let lines =
        value.split('\n').map(|line| escaped(line).replace('\\', r"\\").replace('"', "\\\""));
    let value = lines.collect::<Vec<_>>().join(r"\n");
    if value.is_empty() { value } else { format!("{name}=\"{value}\",") }
}

fn labels(key: &ServiceKey) -> String {
    let own = key.labels.iter().map(|(name, value)| label(&format!("label_{name}"), value));
    let fixed = [("comm", &key.comm), ("unit", &key.unit), ("container_id", &key.container)];
    let ContainerNames { pod, namespace, container_name, image } = &key.names;
    let names = [
        ("namespace", namespace),
        ("pod", pod),
        ("container_name", container_name),
        ("image", image),
    ];
    let known = names.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    fixed.into_iter().chain(known).map(|(name, value)| label(name, value)).chain(own).collect()
}

fn cgroup_labels(cgroup: &Cgroup) -> String {
    let key = ServiceKey {
        comm: String::new(),
        unit: cgroup.unit.clone().unwrap_or_default(),
        container: cgroup.container.clone().unwrap_or_default(),
        names: cgroup.names.clone(),
        labels: pairs(&cgroup.labels),
    };
    label("cgroup", &cgroup.cgroup) + &labels(&key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_has_no_control_or_direction_character() {
        assert_eq!(label("comm", "\"\n\r\x1b\u{202e}"), r#"comm="\"\n\\r\\u{1b}\\u{202e}","#);
    }
}
