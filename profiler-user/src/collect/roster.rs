//! The followed processes, as the records of their lives bring them and take them away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::member::Member;
use super::outbox::Outbox;
use super::process::{Followed, Stage};
use crate::host::process;
use crate::model::ids::{Moment, ProcessId};
use crate::model::reading::Usage;
use crate::model::record::{Happening, Identity, Record};
use crate::model::settings::Settings;
use crate::targets::Targets;

/// Most children call `exec` or end sooner than this, and probing them would be wasted.
const INFANCY: Duration = Duration::from_millis(50);

/// Each is boxed, since a tree whose keys only rise leaves half of its room empty.
type Processes = BTreeMap<ProcessId, Box<Followed>>;

#[derive(Default)]
pub struct Roster {
    pub live: Processes,
    /// They have ended or left, and their last counts are still in the kernel.
    pub ended: Processes,
    /// They have been read for the last time, and wait only for the names in their stacks.
    pub closing: Processes,
    /// The live ones whose probes may need adjusting. That is asked after each record, and on a
    /// large host nearly all processes have none.
    awake: BTreeSet<ProcessId>,
}

impl Roster {
    pub fn get_mut(&mut self, id: ProcessId) -> Option<&mut Followed> {
        let found = self.live.get_mut(&id).or(self.ended.get_mut(&id));
        found.or(self.closing.get_mut(&id)).map(Box::as_mut)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Followed> {
        [&mut self.live, &mut self.ended, &mut self.closing]
            .into_iter()
            .flat_map(Processes::values_mut)
            .map(Box::as_mut)
    }

    pub fn wake(&mut self, id: ProcessId) {
        self.awake.insert(id);
    }

    pub fn wake_all(&mut self) {
        self.awake.extend(self.live.keys());
    }

    pub fn awake(&self) -> impl Iterator<Item = &Followed> {
        self.awake.iter().filter_map(|id| self.live.get(id)).map(Box::as_ref)
    }

    /// Shows each that is awake, and lets it sleep unless `stays` says otherwise.
    pub fn keep_awake(&mut self, mut stays: impl FnMut(&mut Followed) -> bool) {
        self.awake.retain(|id| self.live.get_mut(id).is_some_and(|it| stays(it)));
    }

    /// Applies a record of a process's life, and gives back any other.
    pub fn take_record(
        &mut self,
        record: Record,
        settings: &Settings,
        targets: &Targets,
        out: &mut Outbox,
    ) -> Option<Record> {
        let Record { process: id, image, time, .. } = record;
        self.wake(id);
        let new_member = |identity| Member::new(id, image, identity, time, settings);
        match record.what {
            Happening::Forked { identity, parent } => {
                self.admit_child(new_member(identity), parent, settings, targets)
            }
            Happening::Joined(identity) | Happening::Moved(identity) => {
                self.place(new_member(identity), settings, targets, out)
            }
            Happening::Executed(identity) => {
                let Identity { comm, .. } = identity.clone();
                if !self.live.contains_key(&id) {
                    self.place(new_member(identity), settings, targets, out);
                }
                let followed = self.live.get_mut(&id)?;
                followed.begin_image(image, time, out);
                followed.member.about.comm = comm;
            }
            Happening::Left => self.retire(id, Stage::Left, out),
            Happening::Exited(ending) => self.retire(id, Stage::Exited(ending), out),
            _ => return Some(record),
        }
        None
    }

    /// A child is where its parent is. It may well be gone before `/proc` could say so.
    fn admit_child(
        &mut self,
        mut child: Member,
        parent: ProcessId,
        settings: &Settings,
        targets: &Targets,
    ) {
        match self.live.get(&parent) {
            Some(parent) => child.set_place(parent.member.place()),
            None => child.read_place(targets),
        }
        child.is_worker = true;
        let stage = Stage::Newborn { until: child.image_began + INFANCY };
        let mut followed = Followed::new(child, stage, Some(Usage::default()));
        let inherited = self.live.get(&parent).and_then(|parent| parent.sampler.as_ref());
        followed.sampler =
            inherited.filter(|_| settings.trace.is_on()).map(|it| Box::new(it.for_child()));
        self.live.insert(followed.member.id, Box::new(followed));
    }

    /// Notes where a running process now is, and takes it in if it is new.
    fn place(
        &mut self,
        mut seen: Member,
        settings: &Settings,
        targets: &Targets,
        out: &mut Outbox,
    ) {
        let Member { id, pid, image, image_began: time, targets: set, .. } = seen;
        // One that left and came back before its last report simply goes on.
        if let Some(mut returned) = self.ended.remove(&id).or(self.closing.remove(&id)) {
            returned.stage = Stage::Running;
            self.live.insert(id, returned);
        }
        let followed = self.live.entry(id).or_insert_with(|| {
            seen.thread = process::live_thread(pid).unwrap_or(pid);
            Box::new(Followed::new(seen, Stage::Running, process::stat(pid).map(|stat| stat.usage)))
        });
        if followed.member.image != image {
            followed.begin_image(image, time, out);
        }
        followed.member.retarget(set, settings);
        followed.member.read_place(targets);
    }

    pub fn retire(&mut self, id: ProcessId, stage: Stage, out: &mut Outbox) {
        let Some(mut followed) = self.live.remove(&id) else { return };
        followed.stage = stage;
        if let Some(comm) = followed.ending().and_then(|ending| ending.comm.clone()) {
            followed.member.about.comm = comm;
        }
        let order = match followed.stage {
            Stage::Exited(_) => followed.heap.release_after_exit(),
            _ => followed.heap.release(),
        };
        followed.member.order(order, out);
        self.ended.insert(id, followed);
    }

    /// Those whose last report can go out at `now`.
    pub fn take_closed(&mut self, now: Moment) -> Vec<Followed> {
        let closed = self.closing.extract_if(.., |_, followed| !followed.awaits_names(now));
        closed.map(|(_, followed)| *followed).collect()
    }
}
