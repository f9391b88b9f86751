//! The tables of `--view routes` and `--view requests`.

use std::cmp::Reverse;

use crate::event::{Backend, Cost, Request};
use crate::view::digest::{Digest, RouteKey, RouteTotal};
use crate::view::table::{Cell, Columns, Table};
use crate::view::tables::{host_title, share};
use crate::view::words::escaped;
use crate::view::{calls, units};

fn cpu_ns(cost: &Cost) -> Option<u64> {
    Some(cost.cpu_user_ns?.saturating_add(cost.cpu_system_ns?))
}

fn service(key: &RouteKey) -> Cell {
    let short_id = key.container.as_ref().map(|id| id.chars().take(12).collect());
    let container = key.names.path().or(short_id);
    let place = container.or_else(|| key.unit.clone()).map(|place: String| format!(" ({place})"));
    Cell::text(key.comm.clone() + &place.unwrap_or_default())
}

/// The share of its requests that its costs and backends are from, unless that is all.
fn attributed(total: &RouteTotal) -> Cell {
    if total.attributed < total.count { share(total.attributed, total.count) } else { Cell::Null }
}

/// Those that hold most come first, and then those that take most time.
pub fn routes(digest: &Digest, limit: usize) -> Table {
    let mut rows: Vec<_> = digest.requests.routes.iter().collect();
    rows.sort_by_key(|(_, it)| {
        Reverse((it.retained_bytes().map(|bytes| bytes >> 20), it.total_ns))
    });
    let each = |total: &RouteTotal, sum: Option<u64>| sum?.checked_div(total.attributed);
    Columns::<(&RouteKey, &RouteTotal)>::new()
        .add("", "service", |(key, _)| service(key))
        .add("method", "method", |(key, _)| Cell::text(&key.method))
        .add("route", "route", |(key, _)| Cell::text(&key.route))
        .add("count", "requests", |(_, it)| Cell::Count(it.count))
        .add("errors", "5xx", |(_, it)| Cell::Count(it.errors))
        .add("aborted", "", |(_, it)| Cell::Count(it.aborted))
        .add("attributed", "", |(_, it)| Cell::Count(it.attributed))
        .add("", "attributed", |(_, it)| attributed(it))
        .add("total_ns", "", |(_, it)| Cell::Nanos(it.total_ns))
        .add("p50_ns", "p50", |(_, it)| Cell::maybe(it.percentile(0.5), Cell::Nanos))
        .add("p99_ns", "p99", |(_, it)| Cell::maybe(it.percentile(0.99), Cell::Nanos))
        .add("mean_cpu_ns", "CPU each", |(_, it)| {
            Cell::maybe(each(it, cpu_ns(&it.cost)), Cell::Nanos)
        })
        .add("malloc_bytes", "", |(_, it)| Cell::maybe(it.cost.malloc_bytes, Cell::Bytes))
        .add("sent_bytes", "", |(_, it)| Cell::Bytes(it.sent_bytes))
        .add("retained_bytes", "retains", |(_, it)| {
            Cell::maybe(it.retained_bytes(), Cell::AboutBytes)
        })
        .add("rss_delta_bytes", "", |(_, it)| Cell::ByteChange(it.rss_delta_bytes))
        .add("fds_left_open", "left open", |(_, it)| Cell::maybe(it.fds_left_open(), Cell::Count))
        .add("comm", "", |(key, _)| Cell::text(&key.comm))
        .add("unit", "", |(key, _)| Cell::maybe(key.unit.as_ref(), Cell::text))
        .add("container", "", |(key, _)| Cell::maybe(key.container.as_ref(), Cell::text))
        .container_keys(|(key, _)| key.names.clone())
        .table(&rows, limit)
}

pub fn backends(digest: &Digest, limit: usize) -> Table {
    type Row<'a> = ((&'a RouteKey, &'a RouteTotal), &'a (String, String), &'a Backend);
    let routes = digest.requests.routes.iter();
    let mut rows: Vec<Row> = routes
        .flat_map(|(route, it)| it.backends.iter().map(move |(key, sums)| ((route, it), key, sums)))
        .collect();
    rows.sort_by_key(|(.., sums)| Reverse(sums.total_ns));
    Columns::<Row>::new()
        .add("", "service", |((key, _), ..)| service(key))
        .add("method", "method", |((key, _), ..)| Cell::text(&key.method))
        .add("route", "route", |((key, _), ..)| Cell::text(&key.route))
        .add("", "attributed", |((_, total), ..)| attributed(total))
        .add("count", "calls", |(.., it)| Cell::Count(it.count))
        .add("total_ns", "time", |(.., it)| Cell::Nanos(it.total_ns))
        .add("hits", "hits", |(.., it)| Cell::maybe(it.hits, Cell::Count))
        .add("misses", "misses", |(.., it)| Cell::maybe(it.misses, Cell::Count))
        .add("kind", "kind", |(_, (kind, _), _)| Cell::text(kind))
        .add("statement", "statement", |(_, (_, statement), _)| Cell::text(statement))
        .add("comm", "", |((key, _), ..)| Cell::text(&key.comm))
        .table(&rows, limit)
}

pub fn requests(digest: &Digest, limit: usize) -> Table {
    let growth = |it: &Request| it.rss_after_bytes.wrapping_sub(it.rss_before_bytes) as i64;
    Columns::<&(String, Request)>::new()
        .add("ended", "ended", |(_, it)| Cell::Time(it.ended))
        .add("host", host_title(digest), |(host, _)| Cell::text(host))
        .add("pid", "pid", |(_, it)| Cell::Id(it.process.pid.into()))
        .add("", "process", |(_, it)| Cell::text(&it.process.comm))
        .add("method", "", |(_, it)| Cell::text(&it.method))
        .add("route", "", |(_, it)| Cell::text(&it.route))
        .add("", "request", |(_, it)| Cell::text(format!("{} {}", it.method, it.route)))
        .add("status", "status", |(_, it)| Cell::maybe(it.status, |status| Cell::Id(status.into())))
        .add("duration_ns", "time", |(_, it)| Cell::Nanos(it.duration_ns))
        .add("cpu_ns", "CPU", |(_, it)| Cell::maybe(cpu_ns(&it.cost), Cell::Nanos))
        .add("malloc_bytes", "allocated", |(_, it)| Cell::maybe(it.cost.malloc_bytes, Cell::Bytes))
        .add("rss_delta_bytes", "resident", move |(_, it)| Cell::ByteChange(growth(it)))
        .add("sent_bytes", "sent", |(_, it)| Cell::Bytes(it.sent_bytes))
        .add("", "slowest call", |(_, it)| {
            Cell::maybe(it.slowest_calls.iter().flatten().next().map(calls::of_request), Cell::Text)
        })
        .add("details", "", |(_, it)| Cell::Lines(details(it)))
        .table(&digest.requests.heaviest(), limit)
}

fn details(request: &Request) -> Vec<String> {
    let (cost, [bytes, time]) = (&request.cost, [units::bytes, units::latency]);
    let sizes = [
        request.rss_before_bytes,
        request.rss_after_bytes,
        request.virtual_before_bytes,
        request.virtual_after_bytes,
    ]
    .map(bytes);
    let mut lines = vec![
        format!(
            "received {}, sent {}{}",
            bytes(request.received_bytes),
            bytes(request.sent_bytes),
            if request.aborted { ", aborted" } else { "" }
        ),
        format!("resident {} to {}, virtual {} to {}", sizes[0], sizes[1], sizes[2], sizes[3]),
    ];
    let figures = [
        ("user CPU", cost.cpu_user_ns, time),
        ("system CPU", cost.cpu_system_ns, time),
        ("connecting", cost.connect_ns, time),
        ("reading", cost.read_ns, time),
        ("writing", cost.write_ns, time),
        ("minor faults", cost.minor_faults, units::count),
        ("major faults", cost.major_faults, units::count),
        ("context switches", cost.context_switches, units::count),
        ("read from disk", cost.disk_read_bytes, bytes),
        ("written to disk", cost.disk_written_bytes, bytes),
    ];
    lines.extend(figures.iter().filter_map(|(name, value, show)| {
        Some(format!("{name} {}", show(value.filter(|&it| it > 0)?)))
    }));
    let collected = request.gc.filter(|gc| gc.count > 0);
    lines.extend(collected.map(|gc| {
        format!(
            "{} in {}",
            units::counted(gc.count, "collection"),
            units::or_unknown(gc.total_ns, time)
        )
    }));
    lines.extend(request.slowest_calls.iter().flatten().map(calls::of_request));
    let calls = |count, ns, what: &str| match ns {
        0 => format!("{} × {what}, not timed", units::count(count)),
        _ => format!("{} × {what} in {}", units::count(count), time(ns)),
    };
    lines.extend(
        request
            .backends
            .iter()
            .flatten()
            .map(|it| calls(it.count, it.total_ns, &format!("{} {}", it.kind, it.statement))),
    );
    lines
        .extend(request.syscalls.iter().flatten().map(|it| calls(it.count, it.total_ns, &it.name)));
    lines.extend(
        request
            .objects
            .iter()
            .flatten()
            .map(|it| format!("{} × new {}", units::count(it.count), it.type_name)),
    );
    match &request.files {
        Some(files) => {
            lines.push(format!(
                "files: {} opened, {} closed, {} left open, {} of code",
                files.opened, files.closed, files.left_open, files.modules_loaded
            ));
            lines.extend(files.left_open_paths.iter().map(|path| format!("left open {path}")));
            lines.extend(files.module_paths.iter().map(|path| format!("loaded {path}")));
        }
        None => {
            lines.push("its thread had other requests in hand, so its cost is not known".to_owned())
        }
    }
    lines.iter().map(|line| escaped(line).into_owned()).collect()
}
