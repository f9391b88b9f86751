//! Leaks and OOM kills.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::ProcessId;
use crate::event::{ClearReason, Event, Leak, LeakState, Oom};

const MAX_FINDINGS: usize = 4096;

/// A leak, from its `open` and `cleared` events. A recording may have only one of the two.
#[derive(Clone)]
pub struct Finding {
    pub id: ProcessId,
    /// The `open` event if there is one: it has the rate while the leak ran.
    pub leak: Leak,
    pub opened: Option<Timestamp>,
    pub cleared: Option<(Timestamp, Option<ClearReason>)>,
}

impl Finding {
    pub fn reason(&self) -> Option<ClearReason> {
        self.cleared.and_then(|(_, reason)| reason)
    }

    /// Whether the memory was never seen to be released or to level off, and no other finding
    /// superseded it.
    pub fn is_unresolved(&self) -> bool {
        !matches!(
            self.reason(),
            Some(ClearReason::Released | ClearReason::Bounded | ClearReason::Superseded)
        )
    }
}

#[derive(Clone, Default)]
pub struct Findings {
    /// By run and `leak_id`.
    leaks: BTreeMap<(String, String), Finding>,
    pub ooms: Vec<(Timestamp, ProcessId, Oom)>,
    /// Leaks and kills that there was no room to keep.
    pub unlisted: u64,
}

impl Findings {
    pub fn leak(&mut self, event: &Event, leak: &Leak) {
        let key = (event.run.clone(), leak.leak_id.clone());
        if self.leaks.len() >= MAX_FINDINGS && !self.leaks.contains_key(&key) {
            if leak.state == LeakState::Cleared {
                return;
            }
            self.unlisted += 1;
            // Evict a resolved finding, so that an unresolved one is not lost from the verdict.
            let spent = self.leaks.iter().find(|(_, finding)| !finding.is_unresolved());
            let Some(spent) = spent.map(|(key, _)| key.clone()) else { return };
            self.leaks.remove(&spent);
        }
        let finding = self.leaks.entry(key).or_insert_with(|| Finding {
            id: ProcessId::new(event, &leak.process),
            leak: leak.clone(),
            opened: None,
            cleared: None,
        });
        match leak.state {
            LeakState::Open => (finding.leak, finding.opened) = (leak.clone(), Some(event.time)),
            LeakState::Cleared => finding.cleared = Some((event.time, leak.reason)),
        }
    }

    /// The first release took what a process frees as it exits for `released`.
    pub fn exit(&mut self, id: &ProcessId, time: Timestamp, interval: SignedDuration) {
        let own =
            self.leaks.values_mut().filter(|finding| finding.id.pid == id.pid && finding.id == *id);
        for (cleared, reason) in own.filter_map(|finding| finding.cleared.as_mut()) {
            if *reason == Some(ClearReason::Released) && time.duration_since(*cleared) <= interval {
                *reason = Some(ClearReason::Exited);
            }
        }
    }

    pub fn oom(&mut self, event: &Event, oom: &Oom) {
        if self.ooms.len() >= MAX_FINDINGS {
            self.unlisted += 1;
            return;
        }
        let place = self.ooms.partition_point(|(time, ..)| *time <= event.time);
        self.ooms.insert(place, (event.time, ProcessId::new(event, &oom.process), oom.clone()));
    }

    pub fn unresolved(&self) -> Vec<&Finding> {
        self.leaks().into_iter().filter(|finding| finding.is_unresolved()).collect()
    }

    /// Open leaks, then other unresolved ones, each by urgency and then by rate. A superseded
    /// leak is left out, since its successor covers it.
    pub fn leaks(&self) -> Vec<&Finding> {
        let told = |finding: &&Finding| finding.reason() != Some(ClearReason::Superseded);
        let mut leaks: Vec<&Finding> = self.leaks.values().filter(told).collect();
        let rate = |finding: &Finding| finding.leak.growth_bytes_per_sec.unwrap_or(0.0);
        let rank = |finding: &Finding| {
            (finding.is_unresolved(), finding.cleared.is_none(), finding.leak.urgency)
        };
        leaks.sort_by(|a, b| rank(b).cmp(&rank(a)).then(rate(b).total_cmp(&rate(a))));
        leaks
    }
}
