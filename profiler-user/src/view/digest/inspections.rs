//! The last inspection of each process.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::ProcessId;
use crate::event::{Body, Census, Event, Holder, Process};

const MAX_PROCESSES: usize = 100;
const MAX_ROWS: usize = 1000;

#[derive(Clone, Default)]
pub struct Inspections(BTreeMap<ProcessId, Inspection>);

/// Its events share a time.
#[derive(Clone, Default)]
struct Inspection {
    time: Timestamp,
    census: Vec<Census>,
    holders: Vec<Holder>,
}

impl Inspections {
    pub fn observe(&mut self, event: &Event, process: &Process) {
        let id = ProcessId::new(event, process);
        if self.0.len() >= MAX_PROCESSES && !self.0.contains_key(&id) {
            return;
        }
        let inspection = self.0.entry(id).or_default();
        if inspection.time < event.time {
            *inspection = Inspection { time: event.time, ..Inspection::default() };
        }
        match &event.body {
            _ if inspection.time > event.time => {}
            Body::Census(census) if inspection.census.len() < MAX_ROWS => {
                inspection.census.push(census.clone())
            }
            Body::Holder(holder) if inspection.holders.len() < MAX_ROWS => {
                inspection.holders.push(holder.clone())
            }
            _ => {}
        }
    }

    pub fn census(&self) -> impl Iterator<Item = &Census> {
        self.0.values().flat_map(|inspection| &inspection.census)
    }

    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.0.values().flat_map(|inspection| &inspection.holders)
    }
}
