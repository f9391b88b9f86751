//! Which events a reader wants.

use jiff::Timestamp;

use super::parse::Envelope;
use crate::event::{Body, ContainerNames, Event};
use crate::model::settings::PodGlobs;

/// An empty list selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub pids: Vec<u32>,
    pub comms: Vec<String>,
    pub pods: Vec<PodGlobs>,
    pub hosts: Vec<String>,
    /// Ids, or their first characters.
    pub runs: Vec<String>,
}

impl Selection {
    /// Whether an event is only background: the settings in force, or a leak that may still be open.
    pub fn is_earlier(&self, time: Timestamp) -> bool {
        self.since.is_some_and(|since| time < since)
    }

    pub fn names_processes(&self) -> bool {
        !self.pids.is_empty() || !self.comms.is_empty() || !self.pods.is_empty()
    }

    pub(super) fn may_want(&self, envelope: &Envelope) -> bool {
        self.until.is_none_or(|until| envelope.time <= until)
            && (!self.is_earlier(envelope.time) || matches!(&*envelope.type_name, "start" | "leak"))
            && admits(&self.hosts, |host| *host == envelope.host)
            && admits(&self.runs, |run| envelope.run.starts_with(run))
    }

    pub(super) fn wants(&self, event: &Event) -> bool {
        match (&event.body, event.body.process()) {
            (_, Some(process)) => {
                admits(&self.pids, |pid| *pid == process.pid)
                    && self.wants_name(&process.comm)
                    && admits(&self.pods, |globs| globs.cover(&process.names()))
            }
            (Body::Cgroup(cgroup), None) => {
                self.pids.is_empty() && self.comms.is_empty() && self.wants_pod(&cgroup.names)
            }
            (Body::Exits(exits), None) => {
                self.pids.is_empty() && self.wants_name(&exits.comm) && self.wants_pod(&exits.names)
            }
            (_, None) => true,
        }
    }

    fn wants_pod(&self, names: &ContainerNames) -> bool {
        admits(&self.pods, |globs| globs.cover(names))
    }

    /// The kernel keeps the first 15 bytes of a name.
    fn wants_name(&self, comm: &str) -> bool {
        admits(&self.comms, |name| name == comm || (comm.len() == 15 && name.starts_with(comm)))
    }
}

fn admits<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}
