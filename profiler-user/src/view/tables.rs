//! The tables of a report. Their keys are the names in JSON and CSV, so they must not change.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::digest::{
    self, CallTotal, Curve, Digest, Finding, History, ProcessId, SiteTotal, TracedRow,
};
use super::table::{Cell, Columns, Table};
use super::words;
use crate::event::{Cgroup, ContainerNames, Exits, Memory, Oom, Subject};
use crate::model::syscalls::is_routine;

const TREND_WIDTH: usize = 12;

/// People are told the host only when there are several.
pub fn host_title(digest: &Digest) -> &'static str {
    if digest.hosts.len() > 1 { "host" } else { "" }
}

pub fn share(part: u64, whole: u64) -> Cell {
    Cell::maybe((whole > 0).then(|| part as f64 * 100.0 / whole as f64), Cell::Percent)
}

pub fn leaks(digest: &Digest, limit: usize) -> Table {
    let state = |f: &&Finding| Cell::text(if f.cleared.is_some() { "cleared" } else { "open" });
    Columns::<&Finding>::new()
        .add("host", host_title(digest), |f| Cell::text(&f.id.host))
        .add("pid", "pid", |f| Cell::Id(f.id.pid.into()))
        .add("comm", "process", |f| Cell::text(&f.leak.process.comm))
        .container(|f| f.leak.process.names())
        .add("leak_id", "", |f| Cell::text(&f.leak.leak_id))
        .add("kind", "kind", |f| Cell::text(words::kind(f.leak.kind)))
        .add("state", "state", state)
        .add("reason", "reason", |f| Cell::maybe(f.reason(), |r| Cell::text(words::reason(r).0)))
        .add("opened", "opened", |f| Cell::maybe(f.opened, Cell::Time))
        .add("cleared", "", |f| Cell::maybe(f.cleared, |(time, _)| Cell::Time(time)))
        .add("growth_bytes_per_sec", "growth", |f| {
            Cell::maybe(f.leak.growth_bytes_per_sec, Cell::ByteRate)
        })
        .add("growth_fds_per_sec", "files", |f| Cell::maybe(f.leak.growth_fds_per_sec, Cell::Rate))
        .add("confidence", "confidence", |f| Cell::Ratio(f.leak.confidence))
        .add("site", "", |f| Cell::maybe(f.leak.site.as_ref(), Cell::text))
        .add("location", "location", |f| Cell::maybe(f.leak.location.as_ref(), Cell::text))
        .add("route", "route", |f| Cell::maybe(f.leak.route.as_ref(), Cell::text))
        .add("message", "", |f| Cell::text(&f.leak.message))
        .add("stack", "", |f| Cell::maybe(f.leak.stack.clone(), Cell::Stack))
        .add("type_name", "type", |f| Cell::maybe(f.leak.type_name.as_ref(), Cell::text))
        .add("holder", "holder", |f| Cell::maybe(f.leak.holder.as_ref(), Cell::text))
        .container_keys(|f| f.leak.process.names())
        .table(&digest.findings.leaks(), limit)
}

pub fn ooms(digest: &Digest, limit: usize) -> Table {
    let largest = |oom: &Oom| oom.sites.first().and_then(|site| site.location.clone());
    Columns::<(Timestamp, ProcessId, Oom)>::new()
        .add("time", "time", |(time, ..)| Cell::Time(*time))
        .add("host", host_title(digest), |(_, id, _)| Cell::text(&id.host))
        .add("pid", "pid", |(_, id, _)| Cell::Id(id.pid.into()))
        .add("comm", "process", |(.., oom)| Cell::text(&oom.process.comm))
        .container(|(.., oom)| oom.process.names())
        .add("rss_bytes", "resident", |(.., oom)| Cell::maybe(oom.rss_bytes, Cell::Bytes))
        .add("location", "largest site", |(.., oom)| Cell::maybe(largest(oom), Cell::Text))
        .container_keys(|(.., oom)| oom.process.names())
        .table(&digest.findings.ooms, limit)
}

pub fn processes(digest: &Digest, limit: usize) -> Table {
    type Row<'a> = (&'a ProcessId, &'a History);
    fn size(field: fn(&Memory) -> Option<u64>) -> impl Fn(&Row) -> Cell {
        move |(_, h)| Cell::maybe(h.memory().and_then(field), Cell::Bytes)
    }
    let estimated = |h: &History| h.memory().and_then(|memory| memory.tracking.estimated);
    let heap = move |(_, h): &Row| {
        Cell::maybe(h.heap_live_bytes(), |live| Cell::bytes(live, estimated(h) == Some(true)))
    };
    let growth = |(_, h): &Row| h.memory().and_then(|memory| memory.growth_bytes_per_sec);
    let trend =
        |(_, h): &Row| Some(Curve::trend([&h.curve], TREND_WIDTH)).filter(|t| !t.is_empty());
    Columns::<Row>::new()
        .add("host", host_title(digest), |(id, _)| Cell::text(&id.host))
        .add("pid", "pid", |(id, _)| Cell::Id(id.pid.into()))
        .add("comm", "process", |(_, h)| Cell::text(&h.process.comm))
        .container(|(_, h)| h.process.names())
        .add("process_key", "", |(_, h)| Cell::text(&h.process.process_key))
        .add("cgroup", "", |(_, h)| Cell::maybe(h.process.cgroup.as_ref(), Cell::text))
        .add("first_seen", "", |(_, h)| Cell::Time(h.period.from))
        .add("last_seen", "", |(_, h)| Cell::Time(h.period.to))
        .add("rss_bytes", "resident", size(|memory| memory.rss_bytes))
        .add("rss_change_bytes", "change", |(_, h)| {
            Cell::maybe(h.change_bytes(), |c| Cell::ByteChange(c as i64))
        })
        .add("peak_rss_bytes", "peak", |(_, h)| Cell::maybe(h.peak_rss_bytes, Cell::Bytes))
        .add("swap_bytes", "", size(|memory| memory.swap_bytes))
        .add("virtual_bytes", "", size(|memory| memory.virtual_bytes))
        .add("heap_live_bytes", "live heap", heap)
        .add("estimated", "", move |(_, h)| Cell::maybe(estimated(h), Cell::Flag))
        .add("growth_bytes_per_sec", "growth", move |row| Cell::maybe(growth(row), Cell::ByteRate))
        .add("", "trend", move |row| Cell::maybe(trend(row), Cell::Trend))
        .add("verdict", "verdict", |(_, h)| Cell::text(words::verdict(h.verdict())))
        .add("cpu_ns", "", |(_, h)| Cell::maybe(h.cpu_ns, Cell::Nanos))
        .add("gc_count", "", |(_, h)| Cell::maybe(h.gc_count, Cell::Count))
        .add("gc_ns", "", |(_, h)| Cell::maybe(h.gc_ns, Cell::Nanos))
        .add("syscall_count", "", |(_, h)| Cell::Count(h.calls))
        .add("syscall_errors", "", |(_, h)| Cell::Count(h.errors))
        .add("exit_code", "", |(_, h)| {
            Cell::maybe(h.exit.as_ref().and_then(|e| e.exit_code), |c| Cell::Id(c.into()))
        })
        .add("signal", "signal", |(_, h)| {
            Cell::maybe(h.exit.as_ref().and_then(|e| e.signal.as_ref()), Cell::text)
        })
        .container_keys(|(_, h)| h.process.names())
        .table(&digest.processes.ranked(), limit)
}

pub fn short_lived(digest: &Digest, limit: usize) -> Table {
    let mut rows: Vec<_> = digest.short_lived.iter().collect();
    rows.sort_by_key(|(_, it)| Reverse(it.count));
    let cpu_ns = |it: &Exits| Some(it.cpu_user_ns?.saturating_add(it.cpu_system_ns?));
    Columns::<(&(String, Option<String>, ContainerNames), &Exits)>::new()
        .add("comm", "program", |((comm, ..), _)| Cell::text(comm))
        .add("unit", "unit", |((_, unit, _), _)| Cell::maybe(unit.as_ref(), Cell::text))
        .container(|((.., names), _)| names.clone())
        .add("count", "processes", |(_, it)| Cell::Count(it.count))
        .add("failed", "failed", |(_, it)| Cell::Count(it.failed))
        .add("signalled", "killed", |(_, it)| Cell::Count(it.signalled))
        .add("peak_rss_bytes", "peak", |(_, it)| Cell::maybe(it.peak_rss_bytes, Cell::Bytes))
        .add("cpu_ns", "CPU", |(_, it)| Cell::maybe(cpu_ns(it), Cell::Nanos))
        .container_keys(|((.., names), _)| names.clone())
        .table(&rows, limit)
}

pub fn cgroups(digest: &Digest, limit: usize) -> Table {
    let mut rows: Vec<(&str, &Cgroup)> =
        digest.cgroups.iter().map(|((host, _), (_, cgroup))| (host.as_str(), cgroup)).collect();
    rows.sort_by_key(|(_, c)| Reverse(c.growth_bytes_per_sec.unwrap_or(0.0) as i64));
    Columns::<(&str, &Cgroup)>::new()
        .add("host", host_title(digest), |(host, _)| Cell::text(*host))
        .add("cgroup", "", |(_, c)| Cell::text(&c.cgroup))
        .add("", "cgroup", |(_, c)| Cell::text(c.names.path().unwrap_or_else(|| c.cgroup.clone())))
        .add("processes", "processes", |(_, c)| Cell::Count(c.processes))
        .add("usage_bytes", "", |(_, c)| Cell::maybe(c.usage_bytes, Cell::Bytes))
        .add("unreclaimable_bytes", "unreclaimable", |(_, c)| {
            Cell::maybe(c.unreclaimable_bytes, Cell::Bytes)
        })
        .add("limit_bytes", "limit", |(_, c)| Cell::maybe(c.limit_bytes, Cell::Bytes))
        .add("growth_bytes_per_sec", "growth", |(_, c)| {
            Cell::maybe(c.growth_bytes_per_sec, Cell::ByteRate)
        })
        .add("verdict", "verdict", |(_, c)| Cell::text(words::verdict(c.verdict)))
        .add("seconds_to_limit", "full in", |(_, c)| Cell::maybe(c.seconds_to_limit, Cell::Seconds))
        .container_keys(|(_, c)| c.names.clone())
        .table(&rows, limit)
}

pub fn sites(sites: &[SiteTotal], limit: usize) -> Table {
    let total = digest::sum(sites.iter().map(|site| site.live_bytes));
    Columns::<SiteTotal>::new()
        .add("site", "", |s| Cell::maybe(s.stack.as_ref(), |stack| Cell::text(&stack.id)))
        .add("location", "location", |s| Cell::text(s.location()))
        .add("source", "source", |s| Cell::text(words::source(s.source)))
        .add("live_bytes", "size", |s| Cell::bytes(s.live_bytes, s.estimated))
        .add("share_percent", "share", |s| share(s.live_bytes, total))
        .add("live_count", "count", |s| Cell::Count(s.live_count))
        .add("growth_bytes_per_sec", "growth", |s| {
            Cell::maybe(s.growth_bytes_per_sec, Cell::ByteRate)
        })
        .add("estimated", "", |s| Cell::Flag(s.estimated))
        .add("processes", "processes", |s| Cell::Count(s.processes))
        .add("stack", "", |s| {
            Cell::maybe(s.stack.as_ref(), |stack| Cell::Stack(stack.frames.clone()))
        })
        .add("as_of", "as of", |s| Cell::maybe(s.as_of, Cell::Time))
        .table(sites, limit)
}

/// By the time that they cost. Waits for work and routine errors have columns of their own.
pub fn syscalls(digest: &Digest, limit: usize) -> Table {
    let mut rows: Vec<(&String, &CallTotal)> = digest.calls.iter().collect();
    rows.sort_by_key(|(_, call)| Reverse((call.work_ns(), call.count)));
    let all_ns = digest::sum(rows.iter().filter_map(|(_, call)| call.total_ns));
    let work_ns = digest::sum(rows.iter().filter_map(|(_, call)| call.work_ns()));
    let errnos = |(name, call): &(&String, &CallTotal), is_listed: fn(bool) -> bool| {
        let listed =
            call.errnos().into_iter().filter(|(errno, _)| is_listed(is_routine(name, errno)));
        let each: Vec<_> = listed.map(|(errno, count)| format!("{errno} {count}")).collect();
        Cell::maybe((!each.is_empty()).then(|| each.join(", ")), Cell::Text)
    };
    let latency = |call: &CallTotal, ns: Option<u64>| {
        Cell::maybe(ns.filter(|_| !call.is_mostly_idle()), Cell::Nanos)
    };
    Columns::<(&String, &CallTotal)>::new()
        .add("name", "", |(name, _)| Cell::text(*name))
        .add("time_percent", "", |(_, c)| Cell::maybe(c.total_ns, |ns| share(ns, all_ns)))
        .add("total_ns", "", |(_, c)| Cell::maybe(c.total_ns, Cell::Nanos))
        .add("mean_ns", "", |(_, c)| Cell::maybe(c.mean_ns(), Cell::Nanos))
        .add("p50_ns", "", |(_, c)| Cell::maybe(c.percentile(0.5), Cell::Nanos))
        .add("p99_ns", "", |(_, c)| Cell::maybe(c.percentile(0.99), Cell::Nanos))
        .add("max_ns", "", |(_, c)| Cell::maybe(c.max_ns, Cell::Nanos))
        .add("", "% time", |(_, c)| Cell::maybe(c.work_ns(), |ns| share(ns, work_ns)))
        .add("", "time", |(_, c)| Cell::maybe(c.work_ns(), Cell::Nanos))
        .add("", "idle", |(_, c)| Cell::maybe(Some(c.idle_ns).filter(|&ns| ns > 0), Cell::Nanos))
        .add("", "per call", |(_, c)| latency(c, c.mean_ns()))
        .add("", "p99", |(_, c)| latency(c, c.percentile(0.99)))
        .add("count", "calls", |(_, c)| Cell::Count(c.count))
        .add("errors", "", |(_, c)| Cell::Count(c.errors))
        .add("", "errors", |(_, c)| Cell::Count(c.failures()))
        .add("", "syscall", |(name, _)| Cell::text(*name))
        .add("errnos", "", |row| errnos(row, |_| true))
        .add("", "failed with", |row| errnos(row, |is_routine| !is_routine))
        .add("", "routine", |row| errnos(row, |is_routine| is_routine))
        .add("idle_ns", "", |(_, c)| Cell::maybe(c.total_ns, |_| Cell::Nanos(c.idle_ns)))
        .add("routine_errors", "", |(_, c)| Cell::Count(c.routine_errors))
        .table(&rows, limit)
}

pub const TRACED_TITLES: [&str; 2] =
    ["Calls that failed", "Other traced calls, by the time that they cost"];

pub fn traced(rows: &[TracedRow<'_>], limit: usize) -> Table {
    let text = |text: Option<&String>| Cell::maybe(text, Cell::text);
    let part = |field: fn(&Subject) -> &Option<String>| {
        move |(key, _): &TracedRow| text(key.subject.as_ref().and_then(|it| field(it).as_ref()))
    };
    let timed = |(_, total): &TracedRow, ns: u64| {
        Cell::maybe((total.times.total_ns > 0).then_some(ns), Cell::Nanos)
    };
    Columns::<TracedRow>::new()
        .add("count", "calls", |(_, it)| Cell::Count(it.times.count))
        .add("total_ns", "", |row| timed(row, row.1.times.total_ns))
        .add("", "time", |row| timed(row, row.1.times.work_ns()))
        .add("idle_ns", "", |row| timed(row, row.1.times.idle_ns))
        .add("", "idle", |(_, it)| {
            Cell::maybe(Some(it.times.idle_ns).filter(|&ns| ns > 0), Cell::Nanos)
        })
        .add("max_ns", "longest", |row| timed(row, row.1.times.max_ns))
        .add("comm", "process", |(key, _)| Cell::text(&key.comm))
        .add("syscall", "syscall", |(key, _)| Cell::text(&key.syscall))
        .add("errno", "errno", |(key, _)| text(key.errno.as_ref()))
        .add("routine", "", |(_, it)| Cell::Flag(it.is_routine))
        .add("", "subject", |(key, _)| Cell::maybe(key.shown_subject(), Cell::Text))
        .add("path", "", part(|it| &it.path))
        .add("relative_to", "", part(|it| &it.relative_to))
        .add("new_path", "", part(|it| &it.new_path))
        .add("peer", "", part(|it| &it.peer))
        .add("local_address", "", part(|it| &it.local_address))
        .add("other", "", |(key, _)| Cell::Flag(key.subject.is_none()))
        .add("location", "location", |(key, _)| text(key.location.as_ref()))
        .add("method", "", |(key, _)| text(key.route.as_ref().map(|(method, _)| method)))
        .add("route", "route", |(key, _)| text(key.route.as_ref().map(|(_, route)| route)))
        .add("stack", "", |(_, it)| Cell::Stack(it.stack.clone()))
        .table(rows, limit)
}
