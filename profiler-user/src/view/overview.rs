//! The findings of a digest as text: a headline, a paragraph for each, and caveats. All of it is
//! safe on a terminal.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::digest::{self, CallTotal, Digest, Finding, ProcessId, SiteTotal};
use super::fleet::{self, grouped};
use super::words::{self, escaped};
use super::{text, units};
use crate::event::{ClearReason, Oom, Process, Source, Verdict};

const FRAMES_SHOWN: usize = 8;

/// One finding, or the same finding in several processes.
#[derive(Serialize)]
pub struct Paragraph {
    /// Such as `LEAK` or `OOM`.
    pub label: &'static str,
    pub severe: bool,
    pub title: String,
    /// A leak's type, route and holder, for a screen with no room for sentences.
    #[serde(skip)]
    pub subtitle: Option<String>,
    pub sentences: Vec<String>,
    /// A stack, or a list of sites.
    pub evidence: Vec<String>,
}

/// The answer to "is it leaking?".
pub fn headline(digest: &Digest) -> String {
    let leaks = digest.findings.leaks();
    let unresolved = digest.findings.unresolved();
    let leakers = unresolved.iter().map(|finding| &finding.id).collect::<BTreeSet<_>>().len();
    let found = units::counted(grouped(unresolved).len() as u64, "leak");
    let ranked = digest.processes.ranked();
    let growing = ranked.iter().find(|(_, history)| history.verdict() == Verdict::Growing);
    let verdict = match growing {
        _ if leakers > 1 => format!("Found {found}, in {leakers} processes."),
        _ if leakers == 1 => format!("Found {found}."),
        _ if !leaks.is_empty() => {
            "No lasting leak: what piled up was released, or levelled off.".into()
        }
        _ if !digest.judged => match digest.window_seconds().map(units::span) {
            Some(window) => format!(
                "Too short to judge: no process was watched for a whole window ({window}). \
                 Watch for longer, or lower --window."
            ),
            None => "Too short to judge: no process was watched for a whole window.".into(),
        },
        Some((id, history)) => {
            format!(
                "No leak was named, but {} was still growing.",
                who(digest, id, &history.process)
            )
        }
        None => match ranked.iter().filter(|(_, history)| history.grew_unjudged()).count() as u64 {
            0 => "No leak was found.".into(),
            count => format!(
                "No leak was named, but {} grew for less than a window, too short to judge.",
                units::counted(count, "process")
            ),
        },
    };
    match digest.findings.ooms.len() as u64 {
        0 => verdict,
        kills => {
            let victims = units::counted(kills, "process");
            format!("The kernel killed {victims} for want of memory. {verdict}")
        }
    }
}

/// The host's name, or how many there are.
pub fn hosts(digest: &Digest) -> String {
    match digest.hosts.first() {
        Some(host) if digest.hosts.len() == 1 => escaped(host).into(),
        _ => units::counted(digest.hosts.len() as u64, "host"),
    }
}

pub fn who(digest: &Digest, id: &ProcessId, process: &Process) -> String {
    match digest.hosts.len() {
        ..=1 => words::process(process),
        _ => format!("{} on {}", words::process(process), escaped(&id.host)),
    }
}

/// The time of day, with the date if the events span more than one.
fn when(digest: &Digest, time: Timestamp) -> String {
    let day = |time| units::local(time, "%F");
    let one_day = digest.period.is_some_and(|period| day(period.from) == day(period.to));
    units::local(time, if one_day { "%T" } else { "%F %T" })
}

/// Kills, then leaks, then cgroups that are filling up. `only` narrows them to one process.
pub fn findings(digest: &Digest, only: Option<&ProcessId>) -> Vec<Paragraph> {
    let wanted = |id: &ProcessId| only.is_none_or(|only| only == id);
    let kills = digest.findings.ooms.iter().filter(|(_, id, _)| wanted(id));
    let kills = kills.map(|(time, id, oom)| kill(digest, *time, id, oom));
    let leaks = grouped(digest.findings.leaks().into_iter().filter(|finding| wanted(&finding.id)));
    let leaks = leaks.iter().map(|group| leak(digest, group));
    kills.chain(leaks).chain(limits(digest).filter(|_| only.is_none())).collect()
}

fn leak(digest: &Digest, group: &[&Finding]) -> Paragraph {
    let (finding, leak) = (group[0], &group[0].leak);
    let rate = text::leak_rate(leak).map(|rate| format!(", {rate}")).unwrap_or_default();
    let place = leak.location.as_ref().map(|location| format!(" in {}", escaped(location)));
    let opened = match finding.opened {
        Some(time) => format!("Seen at {}", when(digest, time)),
        None => "Seen earlier".into(),
    };
    let outcome = match (finding.cleared, finding.reason()) {
        (Some((time, _)), Some(reason)) => {
            format!("At {} {}", when(digest, time), words::reason(reason).1)
        }
        (Some((time, _)), None) => format!("Cleared at {}", when(digest, time)),
        (None, _) => "Still open at the end".into(),
    };
    let mut sentences = vec![
        escaped(&leak.message).into(),
        format!("{opened}, with confidence {:.2}. {outcome}.", leak.confidence),
    ];
    if finding.is_unresolved() {
        sentences.extend(text::outlook(leak));
    }
    let mut others: BTreeMap<_, _> = group.iter().map(|f| (&f.id, &f.leak.process)).collect();
    if group.len() > others.len() {
        sentences.push(format!("It was found {} times in all.", group.len()));
    }
    others.remove(&finding.id);
    if !others.is_empty() {
        let names = others.iter().take(3).map(|(id, process)| who(digest, id, process));
        let more = (others.len() > 3).then(|| format!("and {} more", others.len() - 3));
        sentences
            .push(format!("Also seen in {}.", names.chain(more).collect::<Vec<_>>().join(", ")));
    }
    sentences.extend(fleet::spread(digest, group));
    let (who, kind) = (who(digest, &finding.id, &leak.process), words::kind(leak.kind));
    let parts = [("type", &leak.type_name), ("route", &leak.route), ("holder", &leak.holder)];
    let part = |&(name, value): &(_, &Option<String>)| {
        Some(format!("{name} {}", escaped(value.as_ref()?)))
    };
    let parts: Vec<_> = parts.iter().filter_map(part).collect();
    Paragraph {
        label: match finding.reason() {
            Some(ClearReason::Released) => "RELEASED",
            Some(ClearReason::Bounded) => "BOUNDED",
            _ => "LEAK",
        },
        severe: finding.is_unresolved(),
        title: format!("{who}: {kind} leak{}{rate}", place.unwrap_or_default()),
        subtitle: Some(parts.join(", ")).filter(|it| !it.is_empty()),
        sentences,
        evidence: text::evidence(leak, FRAMES_SHOWN),
    }
}

fn kill(digest: &Digest, time: Timestamp, id: &ProcessId, oom: &Oom) -> Paragraph {
    let size = oom.rss_bytes.map(|rss| format!(", with {} resident", units::bytes(rss)));
    let (who, when) = (who(digest, id, &oom.process), when(digest, time));
    Paragraph {
        label: "OOM",
        severe: true,
        title: format!("{who}: killed at {when}{}", size.unwrap_or_default()),
        subtitle: None,
        sentences: Vec::new(),
        evidence: oom.sites.iter().take(FRAMES_SHOWN).map(text::suspect).collect(),
    }
}

fn limits(digest: &Digest) -> impl Iterator<Item = Paragraph> {
    let growing = digest.cgroups.values().filter(|(_, cgroup)| cgroup.verdict == Verdict::Growing);
    growing.filter_map(|(time, cgroup)| {
        let (limit, left) =
            (units::bytes(cgroup.limit_bytes?), units::span(cgroup.seconds_to_limit?));
        let (name, when) = (text::cgroup_name(cgroup), when(digest, *time));
        Some(Paragraph {
            label: "LIMIT",
            severe: false,
            title: format!("{name}: at {when} it was {left} from its limit of {limit}"),
            subtitle: None,
            sentences: Vec::new(),
            evidence: Vec::new(),
        })
    })
}

/// `add_entry (cache.c:41) retains 31.0 MiB in 126,976 blocks`.
pub fn site(site: &SiteTotal) -> String {
    let verb = match (site.source, &site.stack) {
        (Source::Fault, _) => "first touched",
        _ if site.as_of.is_some() => "retained",
        (_, Some(_)) => "retains",
        (_, None) => "retain",
    };
    let size = text::estimate(site.live_bytes, Some(site.estimated));
    let pieces = words::pieces(site.source, site.live_count);
    let growth = site.growth_bytes_per_sec.filter(|growth| growth.abs() >= 1.0);
    let growth = growth.map(|growth| format!(", {}", units::byte_rate(growth))).unwrap_or_default();
    let when =
        site.as_of.map(|time| format!(", when last probed at {}", units::local(time, "%F %T")));
    format!(
        "{} {verb} {size} in {pieces}{growth}{}",
        escaped(site.location()),
        when.unwrap_or_default()
    )
}

/// `1,204 calls, 3 failed`, and what the table sets apart.
pub fn call_totals(digest: &Digest) -> String {
    let total = |of: fn(&CallTotal) -> u64| digest::sum(digest.calls.values().map(of));
    let (routine, idle_ns) = (total(|it| it.routine_errors), total(|it| it.idle_ns));
    let parts = [
        Some(units::counted(total(|it| it.count), "call")),
        Some(format!("{} failed", units::count(total(CallTotal::failures)))),
        (routine > 0).then(|| units::counted(routine, "routine error")),
        (idle_ns > 0).then(|| format!("{} idle", units::latency(idle_ns))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Notices and losses: the reasons to trust the rest less.
pub fn caveats(digest: &Digest) -> Vec<String> {
    let notices = digest.notices.values().map(|total| {
        let who = total.first.process.as_ref().map(|who| format!("{}: ", words::process(who)));
        let more = (total.count > 1).then(|| format!(" (and {} more like it)", total.count - 1));
        let message = escaped(&total.first.message);
        format!("{}{message}{}", who.unwrap_or_default(), more.unwrap_or_default())
    });
    let mut caveats: Vec<String> = notices.collect();
    let losses = &digest.losses;
    caveats.extend(words::losses(losses.lost_samples, losses.map_overflows, losses.dropped_events));
    if digest.has_estimated_calls {
        caveats.push("some syscall counts are estimates, which may leave out rare calls".into());
    }
    if let missing @ 1.. = losses.missing_events {
        caveats.push(format!("{} missing from the recording", units::counted(missing, "event")));
    }
    if let unlisted @ 1.. = digest.processes.unlisted {
        let processes = units::counted(unlisted, "small process");
        caveats.push(format!("{processes} left out of the tables of memory and sites"));
    }
    if digest.processes.folded_sites > 0 {
        caveats.push(
            "there are too many stacks to keep, so the smallest are among the other sites".into(),
        );
    }
    if let unlisted @ 1.. = digest.findings.unlisted {
        caveats.push(format!("{} left out", units::counted(unlisted, "further finding")));
    }
    caveats
}
