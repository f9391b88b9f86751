//! Traced calls, summed by what they did and where.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::event::{Frame, Subject, Traced};
use crate::model::trace::Times;
use crate::view::calls;

/// Past this, new subjects are summed under their line, and past twice this under their syscall.
const MAX_ROWS: usize = 5000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallKey {
    pub syscall: String,
    pub errno: Option<String>,
    /// `None` for the sum of those past a limit.
    pub subject: Option<Subject>,
    pub comm: String,
    pub location: Option<String>,
    /// The method and the route.
    pub route: Option<(String, String)>,
}

impl CallKey {
    pub fn shown_subject(&self) -> Option<String> {
        self.subject.as_ref().map_or(Some("(other)".into()), calls::subject)
    }
}

#[derive(Clone, Default)]
pub struct TracedTotal {
    pub times: Times,
    pub is_routine: bool,
    /// One of those that lead to its location.
    pub stack: Vec<Frame>,
}

pub type TracedRow<'a> = (&'a CallKey, &'a TracedTotal);

#[derive(Clone, Default)]
pub struct TracedCalls(BTreeMap<CallKey, TracedTotal>);

impl TracedCalls {
    pub fn observe(&mut self, call: &Traced) {
        let mut key = CallKey {
            syscall: call.syscall.clone(),
            errno: call.errno.clone(),
            subject: (!call.other).then(|| call.subject.clone()),
            comm: call.process.comm.clone(),
            location: call.location.clone(),
            route: call.method.clone().zip(call.route.clone()),
        };
        if self.0.len() >= MAX_ROWS && !self.0.contains_key(&key) {
            key.subject = None;
        }
        if self.0.len() >= 2 * MAX_ROWS && !self.0.contains_key(&key) {
            (key.comm, key.location, key.route) = Default::default();
        }
        let stack = if key.location.is_some() { &call.stack[..] } else { &[] };
        let new = || TracedTotal {
            is_routine: call.routine,
            stack: stack.to_vec(),
            ..TracedTotal::default()
        };
        let [total_ns, idle_ns, max_ns] =
            [call.total_ns, call.idle_ns, call.max_ns].map(|ns| ns.unwrap_or(0));
        self.0.entry(key).or_insert_with(new).times +=
            Times { count: call.count, total_ns, idle_ns, max_ns };
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The failures, the most frequent first, and then the others by the time that they cost.
    pub fn ranked(&self) -> [Vec<TracedRow<'_>>; 2] {
        let (mut failing, mut others): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|(key, total)| key.errno.is_some() && !total.is_routine);
        failing.sort_by_key(|(_, total)| Reverse(total.times.count));
        others.sort_by_key(|(_, total)| Reverse((total.times.work_ns(), total.times.count)));
        [failing, others]
    }
}
