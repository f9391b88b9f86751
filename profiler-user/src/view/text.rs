//! One event at a time, as `memtide watch` prints it on a terminal.

use super::calls;
use super::units::{self, or_unknown};
use super::words::{self, escaped};
use crate::event::{
    Body, Cgroup, Event, Health, Leak, LeakState, Memory, Oom, Site, SiteSummary, Source, Start,
    Syscalls, Verdict,
};
use crate::model::syscalls::is_routine;

/// A site that is smaller than this, or grows more slowly, is noise on a screen that scrolls.
const SITE_BYTES: u64 = 64 << 10;
const SITE_BYTES_PER_SEC: f64 = 1024.0;
const CALLS_SHOWN: usize = 3;
const SITES_SHOWN: usize = 3;
const FRAMES_SHOWN: usize = 12;

/// Whole lines, each with its newline. Empty for an event that tells a reader nothing.
pub fn render(event: &Event) -> String {
    let time = units::clock(event.time);
    let who = event.body.process().map_or_else(|| "memtide".into(), words::process);
    let line = |who: &str, label: &str, text: String| {
        format!("{}\n", format!("{time} {who:<20} {label:<8} {text}").trim_end())
    };
    let plain = |text: String| line(&who, event.body.type_name(), text);
    match &event.body {
        Body::Start(body) => plain(start(body)),
        Body::Memory(body) => memory(body).map(plain).unwrap_or_default(),
        Body::Syscalls(body) => syscalls(body).map(plain).unwrap_or_default(),
        Body::Call(body) => plain(calls::summed(body)),
        Body::Site(body) => site(body).map(plain).unwrap_or_default(),
        Body::Route(body) => plain(route(body)),
        // The `route` event has the sums, and `report --view requests` has the details.
        Body::Request(_) => String::new(),
        // `inspect` prints these as tables.
        Body::Census(_) | Body::Holder(_) => String::new(),
        Body::Gc(body) => {
            let time = body.total_ns.map(|ns| format!(" in {}", units::latency(ns)));
            plain(units::counted(body.count, "collection") + &time.unwrap_or_default())
        }
        Body::Profile(body) => profile(body).map(plain).unwrap_or_default(),
        Body::Health(body) => losses(body).map(plain).unwrap_or_default(),
        Body::Cgroup(body) => line(&cgroup_name(body), "cgroup", cgroup(body)),
        Body::Leak(body) if body.state == LeakState::Open => {
            boxed(&line(&who, "LEAK", leak_title(body)), &leak(body))
        }
        Body::Leak(body) => line(&who, "cleared", cleared(body)),
        Body::Oom(body) => {
            let sites: Vec<String> = body.sites.iter().take(SITES_SHOWN).map(suspect).collect();
            boxed(&line(&who, "OOM", oom(body)), &sites)
        }
        Body::Exit(body) => {
            let peak = body.peak_rss_bytes.map(|peak| format!(", peak rss {}", units::bytes(peak)));
            plain(words::ending(body) + &peak.unwrap_or_default())
        }
        Body::Exits(body) => {
            let (count, failed) =
                (units::counted(body.count, "process"), body.failed.saturating_add(body.signalled));
            line(&escaped(&body.comm), "exits", format!("{count} ended soon, {failed} badly"))
        }
        Body::Notice(body) => plain(escaped(&body.message).into()),
    }
}

fn route(route: &crate::event::Route) -> String {
    let facts = [
        Some(units::counted(route.count, "request")),
        route.p99_ns.map(|ns| format!("p99 {}", units::latency(ns))),
        route
            .retained_bytes
            .filter(|&it| it > 0)
            .map(|it| format!("retains ~{}", units::bytes(it))),
        route.fds_left_open.filter(|&it| it > 0).map(|it| format!("{it} left open")),
    ];
    let facts: Vec<String> = facts.into_iter().flatten().collect();
    format!("{} {}: {}", escaped(&route.method), escaped(&route.route), facts.join(", "))
}

/// A stack with only a few samples may be chance.
fn profile(profile: &crate::event::Profile) -> Option<String> {
    const LEAST_SAMPLES: u64 = 5;
    let location = profile.location.as_ref().filter(|_| profile.samples >= LEAST_SAMPLES)?;
    let cost = match (&profile.syscall, profile.estimated_ns, profile.estimated_calls) {
        (Some(syscall), _, Some(calls)) => {
            format!("~{} × {}", units::count(calls), escaped(syscall))
        }
        (_, ns, _) => format!("~{} of CPU", units::latency(ns?)),
    };
    Some(format!("{cost} at {}", escaped(location)))
}

/// Sets a finding apart from the lines that scroll past.
fn boxed(title: &str, lines: &[String]) -> String {
    let body: String = lines.iter().map(|line| format!("       ┃ {line}\n")).collect();
    format!("\n{title}{body}\n")
}

fn start(Start { settings, .. }: &Start) -> String {
    format!(
        "{}: reports every {}, verdicts over {}, heap {}",
        escaped(&settings.targets.join(", ")),
        units::span(settings.interval_ns as f64 / 1e9),
        units::span(settings.window_ns as f64 / 1e9),
        escaped(&settings.heap),
    )
}

fn memory(memory: &Memory) -> Option<String> {
    let rss = units::bytes(memory.rss_bytes?);
    let mut text = format!("{rss:>8} {}", trend(memory.growth_bytes_per_sec, memory.verdict));
    if let Some(live) = memory.heap_live_bytes {
        text += &format!(" heap {}", estimate(live, memory.tracking.estimated));
    }
    if let Some(swap) = memory.swap_bytes.filter(|swap| *swap > 0) {
        text += &format!(" swap {}", units::bytes(swap));
    }
    Some(text)
}

fn trend(bytes_per_sec: Option<f64>, verdict: Verdict) -> String {
    let verdict = if verdict == Verdict::Unknown { "" } else { words::verdict(verdict) };
    format!("{:>11}  {verdict:<9}", or_unknown(bytes_per_sec, units::byte_rate))
}

/// A size, marked with `~` if it is scaled up from samples.
pub(super) fn estimate(bytes: u64, estimated: Option<bool>) -> String {
    format!("{}{}", if estimated == Some(true) { "~" } else { "" }, units::bytes(bytes))
}

/// Later parts hold only the rarer calls.
fn syscalls(syscalls: &Syscalls) -> Option<String> {
    if syscalls.part > 1 || syscalls.calls.is_empty() {
        return None;
    }
    let calls = &syscalls.calls;
    let total: f64 = calls.iter().map(|call| call.rate_per_sec).sum();
    let busiest = calls.iter().take(CALLS_SHOWN);
    let busiest: Vec<String> = busiest
        .map(|call| format!("{} {}", escaped(&call.name), units::rate(call.rate_per_sec)))
        .collect();
    let mark = if syscalls.estimated == Some(true) { "~" } else { "" };
    let mut text =
        format!("{:>8}  {}", format!("{mark}{}", units::rate(total)), busiest.join(", "));
    let errnos = calls.iter().flat_map(|call| call.errnos.iter().map(move |errno| (call, errno)));
    let errnos = errnos.filter(|(call, errno)| !is_routine(&call.name, &errno.name));
    if let Some((call, errno)) = errnos.max_by_key(|(_, errno)| errno.count) {
        let (count, errno) = (units::count(errno.count), escaped(&errno.name));
        text += &format!("; {count} {errno} from {}", escaped(&call.name));
    }
    Some(text)
}

/// Page faults are left out: the code that faults most is seldom the code that leaks.
fn site(site: &Site) -> Option<String> {
    let growth = site.growth_bytes_per_sec.filter(|growth| *growth >= SITE_BYTES_PER_SEC)?;
    (site.source != Source::Fault && site.site.is_some() && site.live_bytes >= SITE_BYTES).then(
        || {
            format!(
                "{:>9}{:>11}  {}, {}",
                estimate(site.live_bytes, site.tracking.estimated) + " ",
                units::byte_rate(growth),
                escaped(site.location.as_deref().unwrap_or("unnamed code")),
                words::pieces(site.source, site.live_count),
            )
        },
    )
}

pub(super) fn cgroup_name(cgroup: &Cgroup) -> String {
    let last = words::file_name(&cgroup.cgroup);
    let name = cgroup.names.path().or_else(|| cgroup.unit.clone());
    escaped(name.as_deref().unwrap_or(if last.is_empty() { "/" } else { last })).into()
}

fn cgroup(cgroup: &Cgroup) -> String {
    let mut text = format!(
        "{:>8} {} {}",
        or_unknown(cgroup.unreclaimable_bytes, units::bytes),
        trend(cgroup.growth_bytes_per_sec, cgroup.verdict),
        units::counted(cgroup.processes, "process"),
    );
    if let Some(limit) = cgroup.limit_bytes {
        text += &format!(", limit {}", units::bytes(limit));
    }
    if let Some(seconds) = cgroup.seconds_to_limit {
        text += &format!(" reached in {}", units::span(seconds));
    }
    text
}

/// `+1.2 MiB/s`, or `+3.0 files/s` for descriptors.
pub(super) fn leak_rate(leak: &Leak) -> Option<String> {
    let files = || leak.growth_fds_per_sec.map(|rate| format!("{rate:+.1} files/s"));
    leak.growth_bytes_per_sec.map(units::byte_rate).or_else(files)
}

fn leak_title(leak: &Leak) -> String {
    let rate = leak_rate(leak).map(|rate| format!(" {rate}")).unwrap_or_default();
    format!("{}{rate}, confidence {:.2}", words::kind(leak.kind), leak.confidence)
}

fn leak(leak: &Leak) -> Vec<String> {
    let mut lines = vec![escaped(&leak.message).into()];
    lines.extend(evidence(leak, FRAMES_SHOWN));
    lines.extend(outlook(leak));
    lines
}

/// How much has leaked, when that matters, and what to do.
pub(super) fn outlook(leak: &Leak) -> Vec<String> {
    let size = leak.leaked_bytes.zip(leak.unreclaimable_bytes).map(|(leaked, size)| {
        let limit = leak.limit_bytes.zip(leak.seconds_to_limit).map(|(limit, left)| {
            format!(", which reaches the limit of {} in {}", units::bytes(limit), units::span(left))
        });
        format!(
            "It has added {} to a process of {}{}.",
            units::bytes(leaked),
            units::bytes(size),
            limit.unwrap_or_default()
        )
    });
    size.into_iter().chain(leak.next_step.as_deref().map(|step| escaped(step).into())).collect()
}

/// A leak's stack, or else its suspects.
pub(super) fn evidence(leak: &Leak, frames: usize) -> Vec<String> {
    let mut lines: Vec<_> =
        leak.route.iter().map(|route| format!("route {}", escaped(route))).collect();
    if let Some(stack) = &leak.stack {
        lines.extend(words::stack(stack, leak.location.as_deref(), leak.truncated, frames));
    }
    let suspects = leak.suspects.iter().take(SITES_SHOWN);
    lines.extend(suspects.map(|site| format!("suspect: {}", suspect(site))));
    lines
}

pub(super) fn suspect(site: &SiteSummary) -> String {
    let verb = if site.source == Source::Fault { "touched" } else { "retains" };
    let growth = site.growth_bytes_per_sec.map(|rate| format!(" ({})", units::byte_rate(rate)));
    let location = escaped(site.location.as_deref().unwrap_or("unnamed code"));
    format!("{location} {verb} {}{}", units::bytes(site.live_bytes), growth.unwrap_or_default())
}

fn cleared(leak: &Leak) -> String {
    let place = leak.location.as_ref().map(|location| format!(" in {}", escaped(location)));
    let reason = leak.reason.map_or("no reason given", |reason| words::reason(reason).1);
    format!("{} leak{}: {reason}", words::kind(leak.kind), place.unwrap_or_default())
}

fn oom(oom: &Oom) -> String {
    let size = oom.rss_bytes.map(|rss| format!(" at {} resident", units::bytes(rss)));
    format!("killed by the kernel for want of memory{}", size.unwrap_or_default())
}

pub(super) fn losses(health: &Health) -> Option<String> {
    let losses = words::losses(health.lost_samples, health.map_overflows, health.dropped_events);
    (!losses.is_empty()).then(|| losses.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples::{self, Script};

    fn rendered(body: Body) -> String {
        let event = Script::default().at(0, body).events.remove(0);
        render(&event).replace(&units::clock(event.time), "HH:MM:SS")
    }

    #[test]
    fn a_leak_stands_apart_and_points_at_its_frame() {
        let expected = "
HH:MM:SS app[7]               LEAK     heap +1.0 MiB/s, confidence 0.90
       ┃ add keeps 1.0 MiB a second.
       ┃ → add (app.c:10)
       ┃   main (app.c:11)

";
        assert_eq!(rendered(Body::Leak(samples::leak(7, "add"))), expected);
    }

    #[test]
    fn sizes_and_rates_line_up_across_kinds_of_event() {
        assert_eq!(
            rendered(Body::Memory(samples::memory(7, 48 << 20))),
            "HH:MM:SS app[7]               memory   48.0 MiB  +1.0 MiB/s  growing   heap 24.0 MiB\n"
        );
        assert_eq!(
            rendered(Body::Site(samples::site(7, "add", 24 << 20))),
            "HH:MM:SS app[7]               site     24.0 MiB  +1.0 MiB/s  add (app.c:10), 98,304 blocks\n"
        );
    }

    #[test]
    fn health_speaks_only_of_losses() {
        assert_eq!(rendered(Body::Health(Health::default())), "");
        let lossy = Health { lost_samples: 1200, ..Health::default() };
        assert!(rendered(Body::Health(lossy)).ends_with("health   1,200 samples lost\n"));
    }

    #[test]
    fn no_text_of_any_event_reaches_the_terminal_as_an_escape() {
        for event in samples::hostile("\x1b[2J\u{9b}\r") {
            let text = render(&event);
            assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
            assert!(text.contains(r"\u{1b}[2J") || text.is_empty(), "{text:?}");
        }
    }
}
