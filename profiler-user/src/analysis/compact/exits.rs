//! Sums short-lived processes by service and program.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::event::{Body, Exit, Exits, Process, SyscallCount};
use crate::model::ids::{Moment, nanos};

const MAX_PROGRAMS: usize = 256;
/// This many fit in a line.
const MAX_SYSCALLS: usize = 60;

#[derive(Default)]
pub struct ExitLog {
    /// By name, unit and container.
    programs: BTreeMap<(String, Option<String>, Option<String>), Exits>,
    since: Option<Moment>,
}

impl ExitLog {
    pub fn add(&mut self, exit: &Exit, reports: &[Body], now: Moment) {
        let Process { comm, unit, container, labels, .. } = exit.process.clone();
        let (mut key, mut labels, mut names) =
            ((comm, unit, container), labels, exit.process.names());
        if self.programs.len() >= MAX_PROGRAMS && !self.programs.contains_key(&key) {
            key = ("(other)".into(), None, None);
            (labels, names) = Default::default();
        }
        let sums = self.programs.entry(key).or_insert_with_key(|key| {
            let (comm, unit, container) = key.clone();
            Exits { comm, unit, container, names, labels, ..Exits::default() }
        });
        self.since.get_or_insert(now);
        sums.count += 1;
        sums.failed += u64::from(exit.exit_code.is_some_and(|code| code != 0));
        sums.signalled += u64::from(exit.signal.is_some());
        sums.peak_rss_bytes = sums.peak_rss_bytes.max(exit.peak_rss_bytes);
        let add =
            |sum: Option<u64>, more: Option<u64>| sum.into_iter().chain(more).reduce(|a, b| a + b);
        for report in reports {
            match report {
                Body::Memory(memory) => {
                    sums.cpu_user_ns = add(sums.cpu_user_ns, memory.cpu_user_ns);
                    sums.cpu_system_ns = add(sums.cpu_system_ns, memory.cpu_system_ns);
                }
                Body::Syscalls(syscalls) => syscalls
                    .calls
                    .iter()
                    .for_each(|it| count(&mut sums.syscalls, &it.name, it.count, it.errors)),
                _ => {}
            }
        }
    }

    /// Nothing unless the first exit `is_due`.
    pub fn take(&mut self, now: Moment, is_due: impl Fn(Moment) -> bool) -> Vec<Body> {
        let Some(since) = self.since.take_if(|since| is_due(*since)) else { return Vec::new() };
        let report = |mut sums: Exits| {
            sums.syscalls.sort_by_key(|call| Reverse(call.count));
            for rare in sums.syscalls.split_off(MAX_SYSCALLS.min(sums.syscalls.len())) {
                count(&mut sums.syscalls, "other", rare.count, rare.errors);
            }
            Body::Exits(Exits { interval_ns: nanos(now - since), ..sums })
        };
        std::mem::take(&mut self.programs).into_values().map(report).collect()
    }
}

fn count(sums: &mut Vec<SyscallCount>, name: &str, count: u64, errors: u64) {
    match sums.iter_mut().find(|sum| sum.name == name) {
        Some(sum) => (sum.count, sum.errors) = (sum.count + count, sum.errors + errors),
        None => sums.push(SyscallCount { name: name.into(), count, errors }),
    }
}
