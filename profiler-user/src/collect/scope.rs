//! Tells the probes where the targets are, and which processes are in them already.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::Collector;
use crate::model::ids::{Pid, TargetSet};
use crate::model::plan::Adoption;

/// A cgroup or a child can appear between a look at the host and telling the probes, so look
/// again until nothing is new. After the first pass, the probes take in the rest themselves.
const MAX_PASSES: usize = 4;

pub fn set(Collector { kernel, targets, settings, .. }: &Collector) -> Result<()> {
    // To wake for each short process is most of what it costs. That is worth it only where a new
    // process gets probes at once, or where an exit may end the run.
    kernel.let_life_wait(!settings.has_unbudgeted_probes() && !targets.are_finite())?;
    let mut told = None;
    for _ in 0..MAX_PASSES {
        let scope = targets.scope();
        if told.as_ref() == Some(&scope) {
            break;
        }
        kernel.set_scope(&scope)?;
        told = Some(scope);
    }
    Ok(())
}

pub fn adopt_members(collector: &mut Collector) -> Result<()> {
    let mut offered = BTreeSet::new();
    for _ in 0..MAX_PASSES {
        let followed: HashMap<Pid, TargetSet> =
            collector.roster.live.values().map(|it| (it.member.pid, it.member.targets)).collect();
        let is_new = |(pid, targets): &(Pid, TargetSet)| {
            followed.get(pid).is_none_or(|has| targets.0 & !has.0 != 0) && offered.insert(*pid)
        };
        let members = collector.targets.members().into_iter().filter(is_new);
        let mut new: Vec<_> = members.map(|(pid, targets)| (pid, Adoption::Add(targets))).collect();
        if new.is_empty() {
            break;
        }
        new.sort_by_key(|&(pid, _)| pid);
        collector.kernel.adopt(&new)?;
        collector.take_records();
    }
    Ok(())
}
