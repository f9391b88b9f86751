//! Who a followed process is, and the one way by which anything about it reaches the detector.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::outbox::Outbox;
use crate::model::ids::{Image, Moment, Pid, ProcessId, TargetSet};
use crate::model::observation::{Coverage, Description, Observation};
use crate::model::plan::{Order, Subject};
use crate::model::process::Process;
use crate::model::record::Identity;
use crate::model::settings::{Exclusions, Policy, Settings};
use crate::targets::{Place, Targets};

pub struct Member {
    pub id: ProcessId,
    pub pid: Pid,
    /// A thread that is alive, through which its memory is read and its probes are attached.
    pub thread: Pid,
    pub image: Image,
    pub image_began: Moment,
    pub targets: TargetSet,
    pub policy: Arc<Policy>,
    /// How events name it.
    pub about: Process,
    /// False while its place is only that of its parent, which may have moved unseen and ended.
    is_placed: bool,
    /// Whether it was forked, and runs its parent's program.
    pub is_worker: bool,
    pub program: Option<String>,
    pub build_id: Option<String>,
    pub window: Duration,
    exclusions: Arc<Exclusions>,
    /// What the detector was last told.
    description: Option<Rc<Description>>,
    coverage: Coverage,
}

impl Member {
    pub fn new(
        id: ProcessId,
        image: Image,
        identity: Identity,
        since: Moment,
        settings: &Settings,
    ) -> Self {
        let Identity { pid, comm, targets, start_boottime_ns } = identity;
        let process_key = format!("{pid}-{start_boottime_ns}");
        let mut member = Self {
            id,
            pid,
            thread: pid,
            image,
            image_began: since,
            targets,
            policy: settings.policy.clone(),
            about: Process { pid: pid.0, comm, process_key, ..Process::default() },
            is_placed: false,
            is_worker: false,
            program: None,
            build_id: None,
            window: settings.window,
            exclusions: settings.exclusions.clone(),
            description: None,
            coverage: Coverage::default(),
        };
        member.retarget(targets, settings);
        member
    }

    pub fn retarget(&mut self, targets: TargetSet, settings: &Settings) {
        let first = settings.targets.get(targets.0.trailing_zeros() as usize);
        let first = first.filter(|_| settings.alone.is_none_or(|pid| pid == self.pid));
        self.policy = first.map_or(&settings.policy, |target| &target.policy).clone();
        (self.targets, self.window) = (targets, settings.window);
        self.exclusions = settings.exclusions.clone();
        self.about.labels.clone_from(&self.policy.labels);
    }

    pub fn place(&self) -> Place {
        let Process { cgroup, unit, container, .. } = self.about.clone();
        Place { cgroup, unit, container, names: self.about.names() }
    }

    pub fn set_place(&mut self, Place { cgroup, unit, container, names }: Place) {
        self.about.set_names(names);
        (self.about.cgroup, self.about.unit, self.about.container) = (cgroup, unit, container);
    }

    /// Keeps the place that it had if it has ended.
    pub fn read_place(&mut self, targets: &Targets) {
        let place = targets.place_of(self.pid, self.targets);
        self.is_placed = place.is_some();
        place.into_iter().for_each(|place| self.set_place(place));
    }

    /// Fills in what could not be known of its place when it came.
    pub fn complete_place(&mut self, targets: &Targets) {
        if !self.is_placed {
            self.read_place(targets);
        } else if self.about.container.is_some() && self.about.names().is_empty() {
            self.set_place(targets.named(self.place()));
        }
    }

    pub fn begin_image(&mut self, image: Image, now: Moment) {
        (self.image, self.image_began, self.thread) = (image, now, self.pid);
        (self.coverage, self.is_worker, self.program, self.build_id) = Default::default();
    }

    /// It is then neither probed nor reported.
    pub fn is_excluded(&self) -> bool {
        self.exclusions.cover(&self.about)
    }

    pub fn subject(&self) -> Subject {
        Subject { process: self.id, pid: self.pid, thread: self.thread }
    }

    /// Sends observations, after any change in the description or the coverage that they rest on.
    pub fn observe(
        &mut self,
        coverage: Coverage,
        news: impl IntoIterator<Item = Observation>,
        out: &mut Outbox,
    ) {
        let (heap, window, is_worker) = (self.policy.heap, self.window, self.is_worker);
        let is_current = |it: &Description| {
            (&it.process, &it.program, &it.build_id, it.heap, it.window, it.is_worker)
                == (&self.about, &self.program, &self.build_id, heap, window, is_worker)
        };
        let described = (!self.description.as_deref().is_some_and(is_current)).then(|| {
            let (process, program) = (self.about.clone(), self.program.clone());
            let build_id = self.build_id.clone();
            let description =
                Rc::new(Description { process, heap, window, program, build_id, is_worker });
            Observation::Described(self.description.insert(description).clone())
        });
        let covered = (std::mem::replace(&mut self.coverage, coverage) != coverage)
            .then_some(Observation::Coverage(coverage));
        let all = described.into_iter().chain(covered).chain(news);
        out.observations.extend(all.map(|observation| (self.id, observation)));
    }

    pub fn order(&self, order: Option<Order>, out: &mut Outbox) {
        out.orders.extend(order.map(|order| (self.id, order)));
    }

    pub fn notice(&self, code: &str, message: impl Into<String>, out: &mut Outbox) {
        out.notice(Some(&self.about), code, message);
    }
}
