//! Sums a process's traced calls between two reports, in bounded memory and with exact totals.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use crate::event::{Frame, Traced};
use crate::model::frame::NamedStack;
use crate::model::ids::{Moment, SiteId};
use crate::model::syscalls;
use crate::model::trace::{Outcome, Subject, Times, TracedCall};
use crate::model::traffic::{RouteId, ThreadId};

/// Past this, calls are summed by their outcome alone.
const MAX_GROUPS: usize = 200;
/// In memory, for one group and for all. A line that floods leaves room for the others.
const MAX_GROUP_SUBJECTS: usize = 200;
const MAX_SUBJECTS: usize = 2000;
/// In a report. Each group may add one event for the rest of its subjects.
const MAX_LISTED: usize = 200;
/// A `connect` that does not block leaves its stack here until it fails, if it ever does.
const MAX_WAITING_STACKS: usize = 8192;
const MAX_QUEUED: usize = 50_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    outcome: Outcome,
    site: Option<SiteId>,
    route: Option<RouteId>,
}

#[derive(Default)]
struct Sums {
    subjects: BTreeMap<Subject, Times>,
    other: Times,
}

#[derive(Default)]
pub struct TraceLog {
    /// The time that the sums cover.
    pub interval_ns: u64,
    stacks: BTreeMap<(Moment, ThreadId), SiteId>,
    groups: BTreeMap<Group, Sums>,
    subjects: usize,
    /// The calls that are reported singly, while they wait for the names in their stacks.
    pub queue: VecDeque<TracedCall>,
}

impl TraceLog {
    pub fn note_stack(&mut self, thread: ThreadId, time: Moment, site: SiteId) {
        self.stacks.insert((time, thread), site);
        if self.stacks.len() > MAX_WAITING_STACKS {
            self.stacks.pop_first();
        }
    }

    pub fn take_stack(&mut self, call: &TracedCall) -> Option<SiteId> {
        self.stacks.remove(&(call.ended, call.thread))
    }

    pub fn enqueue(&mut self, call: TracedCall) {
        if self.queue.len() < MAX_QUEUED {
            self.queue.push_back(call);
        } else {
            self.add_unlisted(call.outcome, call.times);
        }
    }

    pub fn add(&mut self, call: TracedCall, route: Option<RouteId>) {
        let group = Group { outcome: call.outcome, site: call.site, route };
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&group) {
            return self.add_unlisted(group.outcome, call.times);
        }
        let sums = self.groups.entry(group).or_default();
        let count = sums.subjects.len();
        let has_room = count == 0 || (count < MAX_GROUP_SUBJECTS && self.subjects < MAX_SUBJECTS);
        match sums.subjects.get_mut(&call.subject) {
            Some(times) => *times += call.times,
            None if has_room => {
                sums.subjects.insert(call.subject, call.times);
                self.subjects += 1;
            }
            None => sums.other += call.times,
        }
    }

    pub fn add_unlisted(&mut self, outcome: Outcome, times: Times) {
        self.groups.entry(Group { outcome, site: None, route: None }).or_default().other += times;
    }

    /// Those that need names.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        let summed = self.groups.keys().filter_map(|group| group.site);
        summed.chain(self.queue.iter().filter_map(|call| call.site))
    }

    pub fn waiting_sites(&self) -> impl Iterator<Item = SiteId> {
        self.stacks.values().copied()
    }

    /// Leaves the process for the caller to fill in.
    pub fn report(
        &mut self,
        stack_of: impl Fn(SiteId) -> Option<Rc<NamedStack>>,
        name_of: impl Fn(RouteId) -> Option<(String, String)>,
    ) -> Vec<Traced> {
        let (groups, mut sums): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.groups).into_iter().unzip();
        let interval_ns = std::mem::take(&mut self.interval_ns);
        self.subjects = 0;
        // Each group's heaviest subject comes before any group's second.
        let mut ranked = Vec::new();
        for (index, sums) in sums.iter_mut().enumerate() {
            let mut subjects: Vec<_> = std::mem::take(&mut sums.subjects).into_iter().collect();
            subjects.sort_by_key(|(_, times)| Reverse((times.count, times.total_ns)));
            ranked.extend(subjects.into_iter().enumerate().map(|(rank, it)| (rank, index, it)));
        }
        ranked.sort_by_key(|&(rank, ..)| rank);
        for (_, index, (_, times)) in ranked.drain(MAX_LISTED.min(ranked.len())..) {
            sums[index].other += times;
        }
        let listed =
            ranked.into_iter().map(|(_, index, (subject, times))| (index, Some(subject), times));
        let others = sums.iter().enumerate().map(|(index, sums)| (index, None, sums.other));
        let event = |(index, subject, times): (usize, Option<Subject>, Times)| {
            let Group { outcome, site, route } = &groups[index];
            let (method, route) = route.and_then(&name_of).unzip();
            let stack = site.and_then(&stack_of);
            Traced {
                interval_ns,
                method,
                route,
                ..describe(outcome, subject, times, stack.as_deref())
            }
        };
        listed.chain(others).filter(|(.., times)| times.count > 0).map(event).collect()
    }
}

/// `None` where a process was gone before its files, or the script's innermost lines, could be read.
pub fn location(stack: &NamedStack) -> Option<String> {
    let mut inner = stack.frames.iter().take_while(|frame| frame.describe() != stack.location);
    let is_hidden = inner.any(|frame| frame.language.is_some() && frame.file.is_none());
    Some(stack.location.clone()).filter(|it| !is_hidden && !it.is_empty() && !it.starts_with("0x"))
}

pub fn describe(
    (syscall, errno): &Outcome,
    subject: Option<Subject>,
    times: Times,
    stack: Option<&NamedStack>,
) -> Traced {
    let timed = |ns| (times.total_ns > 0).then_some(ns);
    Traced {
        syscall: syscall.to_string(),
        errno: errno.as_deref().map(String::from),
        routine: errno.as_ref().is_some_and(|errno| syscalls::is_routine(syscall, errno)),
        other: subject.is_none(),
        subject: subject.unwrap_or_default(),
        count: times.count,
        total_ns: timed(times.total_ns),
        idle_ns: timed(times.idle_ns),
        max_ns: timed(times.max_ns),
        location: stack.and_then(location),
        stack: stack.map(Frame::list).unwrap_or_default(),
        truncated: stack.is_some_and(|stack| stack.truncated),
        ..Traced::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missing(site: u64, path: String) -> TracedCall {
        TracedCall {
            thread: ThreadId(1),
            ended: Moment(0),
            outcome: ("openat".into(), Some("ENOENT".into())),
            result: None,
            times: Times { count: 1, total_ns: 3, idle_ns: 0, max_ns: 3 },
            subject: Subject { path: Some(path), ..Subject::default() },
            site: Some(SiteId(site)),
        }
    }

    #[test]
    fn a_script_line_that_could_not_be_read_is_not_replaced_by_its_caller() {
        use crate::model::frame::{Blame, Frame, Language, Purpose};
        let unread = Frame { language: Some(Language::Python), ..Frame::default() };
        let caller = Frame { file: Some("shop.py".into()), line: Some(9), ..unread.clone() };
        let located = |frames: &[&Frame]| {
            location(&NamedStack {
                frames: frames.iter().copied().cloned().collect(),
                truncated: false,
                location: caller.describe(),
                allocated_at: None,
                called_from: None,
                blame: Blame {
                    culprit: crate::model::ids::CulpritId(0),
                    purpose: Purpose::Plain,
                    is_script: true,
                },
            })
        };
        assert_eq!(
            [located(&[&caller, &unread]), located(&[&unread, &caller])],
            [Some("shop.py:9".into()), None]
        );
    }

    #[test]
    fn a_line_that_floods_hides_no_other_and_no_call_is_lost() {
        let mut log = TraceLog::default();
        (0..50_000).for_each(|number| log.add(missing(number % 20, format!("/{number}")), None));
        log.add(missing(99, "/etc/shop.conf".into()), None);
        (0..5000).for_each(|site| log.add(missing(100 + site, "/".into()), None));
        assert!(log.subjects <= MAX_SUBJECTS + MAX_GROUPS);

        let events = log.report(|_| None, |_| None);
        assert!(events.len() <= MAX_LISTED + MAX_GROUPS + 1);
        assert!(events.iter().any(|it| it.subject.path.as_deref() == Some("/etc/shop.conf")));
        assert_eq!(events.iter().map(|it| it.count).sum::<u64>(), 55_001);
        assert_eq!(events.iter().filter_map(|it| it.total_ns).sum::<u64>(), 3 * 55_001);
        assert_eq!(log.report(|_| None, |_| None), []);
    }
}
