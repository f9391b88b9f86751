//! Holds traced calls until it is known which request made them.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::model::ids::Moment;
use crate::model::trace::TracedCall;
use crate::model::traffic::{RouteId, ThreadId};

/// Past either, a call is reported with no route, so that a request which hangs hides nothing.
const MAX_HELD: usize = 4096;
const MAX_HOLD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct TracedCalls {
    held: VecDeque<TracedCall>,
    /// Those that wait no longer.
    pub settled: Vec<(TracedCall, Option<RouteId>)>,
}

impl TracedCalls {
    pub fn hold(&mut self, call: TracedCall) {
        self.held.push_back(call);
        let excess = self.held.len().saturating_sub(MAX_HELD);
        self.settled.extend(self.held.drain(..excess).map(|call| (call, None)));
    }

    pub fn claim(&mut self, thread: ThreadId, span: RangeInclusive<Moment>) -> Vec<TracedCall> {
        let is_own = |call: &TracedCall| call.thread == thread && span.contains(&call.ended);
        if !self.held.iter().any(is_own) {
            return Vec::new();
        }
        let (own, others): (Vec<_>, Vec<_>) = self.held.drain(..).partition(is_own);
        self.held = others.into();
        own
    }

    /// Lets go of those from before the `oldest` request in hand.
    pub fn release(&mut self, oldest: Option<Moment>, now: Moment) {
        let is_due = |call: &mut TracedCall| {
            oldest.is_none_or(|began| call.ended < began) || now - call.ended >= MAX_HOLD
        };
        while let Some(call) = self.held.pop_front_if(is_due) {
            self.settled.push((call, None));
        }
    }
}
