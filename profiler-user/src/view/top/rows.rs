//! The rows of the main table: which there are, their figures, and their order.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use super::board::Board;
use super::state::State;
use crate::event::{Memory, Urgency, Verdict};
use crate::view::digest::{History, ProcessId};
use crate::view::words::{self, escaped};

/// How long a process stays on a live screen after it has ended.
const LINGER_SECONDS: f64 = 5.0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowId {
    Process(ProcessId),
    /// A host, and a path.
    Cgroup(String, String),
}

/// In rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Ended,
    Unknown,
    Stable,
    Shrinking,
    Growing,
    Leak(Option<Urgency>),
    Killed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Field {
    Pid,
    Name,
    Virtual,
    Resident,
    Shared,
    Growth,
    #[default]
    Verdict,
    Calls,
    Errors,
    Cpu,
}

pub struct Row<'a> {
    pub id: RowId,
    pub name: String,
    pub status: Status,
    /// One, or all of a cgroup's.
    pub members: Vec<(&'a ProcessId, &'a History)>,
}

impl Field {
    const ALL: [Self; 10] = {
        use Field::*;
        [Pid, Name, Virtual, Resident, Shared, Growth, Verdict, Calls, Errors, Cpu]
    };

    pub fn shifted(self, by: isize) -> Self {
        Self::ALL[(self as isize + by).rem_euclid(Self::ALL.len() as isize) as usize]
    }
}

impl Row<'_> {
    /// Summed over the members. A cgroup's `Pid` is how many they are.
    pub fn figure(&self, field: Field, board: &Board) -> Option<f64> {
        let figure = |(id, history): &(&ProcessId, &History)| {
            let size = |size: fn(&Memory) -> Option<u64>| Some(size(history.memory()?)? as f64);
            let (activity, now) = (board.activity(id), board.now(id, history));
            let rates = || board.counts_syscalls().then(|| activity.rates(None, now));
            match field {
                Field::Pid if matches!(self.id, RowId::Cgroup(..)) => Some(1.0),
                Field::Pid => Some(id.pid.into()),
                Field::Name | Field::Verdict => None,
                Field::Virtual => size(|memory| memory.virtual_bytes),
                Field::Resident => size(|memory| memory.rss_bytes),
                Field::Shared => {
                    size(|memory| Some(memory.file_bytes?.saturating_add(memory.shmem_bytes?)))
                }
                Field::Growth => history.memory()?.growth_bytes_per_sec,
                Field::Calls => rates().map(|(calls, _)| calls),
                Field::Errors => rates().map(|(_, errors)| errors),
                Field::Cpu => activity.cpu_percent(now),
            }
        };
        self.members.iter().filter_map(figure).reduce(|sum, figure| sum + figure)
    }
}

pub fn rows<'a>(board: &'a Board, state: &State) -> Vec<Row<'a>> {
    let findings = &board.digest.findings;
    // The most urgent of a process's leaks comes last, and stays.
    let leaking: BTreeMap<_, _> =
        findings.unresolved().iter().rev().map(|it| (&it.id, it.leak.urgency)).collect();
    let killed: BTreeSet<&ProcessId> = findings.ooms.iter().map(|(_, id, _)| id).collect();
    let row = |(id, history): (&'a ProcessId, &'a History)| {
        let status = match history.verdict() {
            _ if killed.contains(id) => Status::Killed,
            _ if leaking.contains_key(id) => Status::Leak(leaking[id]),
            _ if history.exit.is_some() => Status::Ended,
            Verdict::Unknown => Status::Unknown,
            Verdict::Stable => Status::Stable,
            Verdict::Shrinking => Status::Shrinking,
            Verdict::Growing => Status::Growing,
        };
        let name = history.process.comm.clone() + &words::container(&history.process);
        let name = placed(board, &id.host, &name);
        Row { id: RowId::Process(id.clone()), name, status, members: vec![(id, history)] }
    };
    let filter = state.filter.to_lowercase();
    let wanted = |row: &Row| {
        let (id, history) = row.members[0];
        let gone = board.seconds_since_exit(id, history).is_some_and(|past| past > LINGER_SECONDS);
        let texts = [&*row.name, &id.pid.to_string(), cgroup_of(history)].map(str::to_lowercase);
        !(board.live && gone && row.status == Status::Ended)
            && state.within.as_ref().is_none_or(|cgroup| *cgroup == cgroup_id(id, history))
            && texts.iter().any(|text| text.contains(&filter))
    };
    let mut rows: Vec<Row> = board.digest.processes.all().map(row).filter(wanted).collect();
    if state.shows_cgroups() {
        rows = by_cgroup(board, rows);
    }
    sorted(rows, board, state)
}

fn placed(board: &Board, host: &str, name: &str) -> String {
    match board.digest.hosts.len() {
        ..=1 => escaped(name).into(),
        _ => format!("{}@{}", escaped(name), escaped(host)),
    }
}

fn cgroup_of(history: &History) -> &str {
    history.process.cgroup.as_deref().unwrap_or("?")
}

fn cgroup_id(id: &ProcessId, history: &History) -> RowId {
    RowId::Cgroup(id.host.clone(), cgroup_of(history).into())
}

fn by_cgroup<'a>(board: &Board, processes: Vec<Row<'a>>) -> Vec<Row<'a>> {
    let mut groups: BTreeMap<RowId, Row> = BTreeMap::new();
    for Row { status, members, .. } in processes {
        let (process, history) = members[0];
        let group = groups.entry(cgroup_id(process, history)).or_insert_with_key(|id| {
            let container = history.process.names().path();
            let name =
                placed(board, &process.host, container.as_deref().unwrap_or(cgroup_of(history)));
            Row { id: id.clone(), name, status, members: Vec::new() }
        });
        group.status = group.status.max(status);
        group.members.extend(members);
    }
    // A process that has ended holds no memory, so it counts only if all members have ended.
    let living = |(_, history): &(&ProcessId, &History)| history.exit.is_none();
    for group in groups.values_mut().filter(|group| group.members.iter().any(living)) {
        group.members.retain(living);
    }
    groups.into_values().collect()
}

/// Names and PIDs rise, and figures fall. Ties go to the one that grows faster, then the larger.
fn sorted<'a>(rows: Vec<Row<'a>>, board: &Board, state: &State) -> Vec<Row<'a>> {
    let figures = |row: &Row| {
        // The growth of a stable process is noise, and would shuffle the rows.
        let tie = if row.status == Status::Stable { Field::Resident } else { Field::Growth };
        [state.sort, tie, Field::Resident].map(|field| row.figure(field, board).unwrap_or(f64::MIN))
    };
    let mut keyed: Vec<_> = rows.into_iter().map(|row| (figures(&row), row)).collect();
    keyed.sort_by(|(figures_a, a), (figures_b, b)| {
        let first = match state.sort {
            Field::Name => a.name.cmp(&b.name),
            Field::Pid if !state.shows_cgroups() => figures_a[0].total_cmp(&figures_b[0]),
            Field::Verdict => b.status.cmp(&a.status),
            _ => Ordering::Equal,
        };
        figures_b.iter().zip(figures_a).fold(first, |order, (b, a)| order.then(b.total_cmp(a)))
    });
    if state.reversed {
        keyed.reverse();
    }
    keyed.into_iter().map(|(_, row)| row).collect()
}
