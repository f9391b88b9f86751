//! Reads the control ring, which only tells of what can call for heap probes to be detached.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use profiler_common::{self as raw, signal_kind};

use super::decode;
use super::object::Object;
use crate::model::ids::{Moment, ProcessId};

#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub process: ProcessId,
    pub time: Moment,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    BudgetSpent,
    /// The thread that the probes are tied to has ended.
    AnchorLost,
    /// This child has inherited the breakpoints.
    ChildForked(ProcessId),
    /// It has called `exec` or ended, and its breakpoints went with its memory.
    ChildLeft(ProcessId),
}

pub struct Signals(RingBuf<MapData>);

impl Signals {
    pub(super) fn open(object: &Object) -> Result<Self> {
        let map = object.ebpf().take_map("SIGNALS").context("there is no control ring")?;
        Ok(Self(RingBuf::try_from(map)?))
    }

    /// `None` if none is waiting.
    pub fn take(&mut self) -> Option<Signal> {
        let raw::Signal { kind, process, child, time_ns, .. } = decode::prefix(&self.0.next()?)?;
        let cause = match kind {
            signal_kind::BUDGET_SPENT => Cause::BudgetSpent,
            signal_kind::ANCHOR_LOST => Cause::AnchorLost,
            signal_kind::CHILD_FORKED => Cause::ChildForked(ProcessId(child)),
            _ => Cause::ChildLeft(ProcessId(child)),
        };
        Some(Signal { process: ProcessId(process), time: Moment(time_ns), cause })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
