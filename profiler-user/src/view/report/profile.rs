//! The tables of `--view profile`. As in all tables, users rely on the keys, which must not change.

use std::cmp::Reverse;

use super::Section;
use crate::view::digest::{FunctionShare, Measure, Samples};
use crate::view::table::{Cell, Columns};
use crate::view::tables::share;
use crate::view::units;

pub fn title(source: Measure) -> &'static str {
    match source {
        Measure::Cpu => "CPU time",
        Measure::Syscalls => "Syscalls made",
        Measure::Blocked => "Time blocked in traced calls, without waits for work",
    }
}

/// By function, and then by line.
pub fn sections(samples: &Samples, source: Measure, limit: usize) -> [Section; 2] {
    let (keys, unit, heading, cell): (_, _, _, fn(u64) -> Cell) = match source {
        Measure::Cpu => (["cpu_functions", "cpu_lines"], "estimated_ns", "time", Cell::Nanos),
        _ => (["syscall_functions", "syscall_lines"], "estimated_calls", "calls", Cell::Count),
    };
    let whole = samples.weight();
    let mut functions: Vec<_> = samples.functions().into_iter().collect();
    functions.sort_by_key(|(_, it)| Reverse((it.own, it.total)));
    let functions = Columns::<(String, FunctionShare)>::new()
        .add("self_percent", "self", |(_, it)| share(it.own, whole))
        .add("total_percent", "total", |(_, it)| share(it.total, whole))
        .add(unit, heading, |(_, it)| cell(it.own))
        .add("function", "function", |(name, _)| Cell::text(name))
        .table(&functions, limit);

    let mut lines: Vec<_> = samples.lines.iter().collect();
    lines.sort_by_key(|(_, weight)| Reverse(**weight));
    let lines = Columns::<(&(String, Option<String>), &u64)>::new()
        .add("share_percent", "share", |(_, weight)| share(**weight, whole))
        .add(unit, heading, |(_, weight)| cell(**weight))
        .add("syscall", "syscall", |((_, syscall), _)| Cell::maybe(syscall.as_ref(), Cell::text))
        .add("location", "location", |((location, _), _)| Cell::text(location))
        .table(&lines, limit);

    let (title, count) = (title(source), units::counted(samples.count, "sample"));
    [
        Section {
            key: keys[0],
            title: format!("{title} by function, from {count}"),
            table: functions,
        },
        Section { key: keys[1], title: format!("{title} by line"), table: lines },
    ]
}
