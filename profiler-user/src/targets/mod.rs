//! Which processes the user means: those that run now, and the rules for those to come.

mod cgroups;
mod place;
mod pods;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

pub use cgroups::CgroupTarget;
pub use place::Place;
use pods::Pods;

use crate::host::cgroup::{self, Hierarchy};
use crate::host::containers::Containers;
use crate::host::{process, system};
use crate::model::failure::Failure;
use crate::model::ids::{Moment, Pid, TargetSet};
use crate::model::observation::Headroom;
use crate::model::plan::{Scope, ScopeCgroup, ScopeStep};
use crate::model::reading::CgroupMemory;
use crate::model::settings::Selector;

/// A new pod is followed at most this long after its first container has started.
const POD_SCAN_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
enum Resolved {
    Pids(Vec<Pid>),
    Cgroup(CgroupTarget),
    Pods(Vec<CgroupTarget>),
    Comm(String),
    All,
}

impl Resolved {
    /// `None` for a target that covers processes and their descendants, wherever those run.
    fn cgroups(&self) -> Option<&[CgroupTarget]> {
        match self {
            Self::Cgroup(target) => Some(std::slice::from_ref(target)),
            Self::Pods(targets) => Some(targets),
            Self::Pids(_) | Self::Comm(_) | Self::All => None,
        }
    }
}

#[derive(Clone)]
pub struct Targets {
    hierarchies: Vec<Hierarchy>,
    list: Vec<(Selector, Resolved)>,
    containers: Rc<Containers>,
    pods_scanned_at: Moment,
}

impl Targets {
    /// A target that `previous` has too is kept as it is: its process or cgroup may be gone for now.
    pub fn resolve<'a>(
        selectors: impl Iterator<Item = &'a Selector>,
        previous: Option<&Self>,
    ) -> Result<Self, Failure> {
        let hierarchies = cgroup::hierarchies();
        let containers = previous.map(|it| it.containers.clone()).unwrap_or_default();
        let resolve = |selector: &Selector| {
            if let Some(known) =
                previous.and_then(|it| it.list.iter().find(|(known, _)| known == selector))
            {
                return Ok(known.clone());
            }
            let resolved = match selector {
                Selector::Pids(pids) => Resolved::Pids(
                    pids.iter().map(|&pid| check(Pid(pid))).collect::<Result<_, _>>()?,
                ),
                Selector::Cgroup(path) => Resolved::Cgroup(cgroups::by_path(&hierarchies, path)?),
                Selector::Unit(name) => Resolved::Cgroup(cgroups::by_unit(&hierarchies, name)?),
                Selector::Container(id) => {
                    Resolved::Cgroup(cgroups::by_container(&hierarchies, &containers, id)?)
                }
                Selector::Pods(globs) => {
                    let pods = Pods::running(&hierarchies, &containers).matching(globs);
                    if pods.is_empty() {
                        tracing::warn!("no {selector} runs on this host yet");
                    }
                    Resolved::Pods(pods)
                }
                Selector::Comm(name) => Resolved::Comm(name.clone()),
                Selector::All => Resolved::All,
            };
            Ok((selector.clone(), resolved))
        };
        let list = selectors.map(resolve).collect::<Result<_, Failure>>()?;
        Ok(Self { hierarchies, list, containers, pods_scanned_at: Moment::now() })
    }

    /// `None` if no target is of pods.
    pub fn next_pod_scan(&self) -> Option<Moment> {
        let has_pods = self.list.iter().any(|(_, it)| matches!(it, Resolved::Pods(_)));
        has_pods.then(|| self.pods_scanned_at + POD_SCAN_INTERVAL)
    }

    /// Looks for pods if that is due. Gives the new targets if any has come or gone.
    pub fn with_changed_pods(&mut self, now: Moment) -> Option<Self> {
        self.next_pod_scan().filter(|&due| now >= due)?;
        self.pods_scanned_at = now;
        let (pods, mut current) =
            (Pods::running(&self.hierarchies, &self.containers), self.clone());
        for (selector, resolved) in &mut current.list {
            if let Selector::Pods(globs) = selector {
                *resolved = Resolved::Pods(pods.matching(globs));
            }
        }
        (current.list != self.list).then_some(current)
    }

    fn indexed(&self) -> impl Iterator<Item = (TargetSet, &Resolved)> {
        self.list
            .iter()
            .enumerate()
            .map(|(index, (_, resolved))| (TargetSet::only(index), resolved))
    }

    /// With each one's index among the targets.
    pub fn cgroups(&self) -> impl Iterator<Item = (usize, &CgroupTarget)> {
        self.list.iter().enumerate().filter_map(|(index, (_, resolved))| match resolved {
            Resolved::Cgroup(target) => Some((index, target)),
            _ => None,
        })
    }

    /// Whether no new process can join a target once the present ones are gone.
    pub fn are_finite(&self) -> bool {
        self.list.iter().all(|(_, resolved)| matches!(resolved, Resolved::Pids(_)))
    }

    /// The same targets as `set` of `previous`, as far as they still exist.
    pub fn translate(&self, previous: &Self, set: TargetSet) -> TargetSet {
        let mut translated = TargetSet::default();
        for (index, (selector, _)) in self.list.iter().enumerate() {
            if previous
                .list
                .iter()
                .position(|(old, _)| old == selector)
                .is_some_and(|old| set.contains(old))
            {
                translated |= TargetSet::only(index);
            }
        }
        translated
    }

    pub fn scope(&self) -> Scope {
        let mut scope = Scope::default();
        let mut cgroups = BTreeMap::new();
        for (target, resolved) in self.indexed() {
            match resolved {
                Resolved::Pids(_) => {}
                Resolved::All => scope.everyone |= target,
                Resolved::Comm(name) => scope.comms.push((name.clone(), target)),
                Resolved::Cgroup(_) | Resolved::Pods(_) => {
                    for cgroup in resolved.cgroups().unwrap_or_default() {
                        add_cgroup(&mut scope.steps, &mut cgroups, cgroup, target);
                    }
                }
            }
        }
        Scope { cgroups: cgroups.into_values().collect(), ..scope }
    }

    /// The processes that the targets cover now.
    pub fn members(&self) -> HashMap<Pid, TargetSet> {
        let mut members = HashMap::<Pid, TargetSet>::new();
        let by_tree = self.list.iter().any(|(_, resolved)| resolved.cgroups().is_none());
        let running = process::all()
            .take_while(|_| by_tree)
            .filter_map(|pid| Some((pid, process::stat(pid)?)));
        let running: Vec<_> = running.filter(|(_, stat)| !stat.is_kernel_thread).collect();
        let mut children = HashMap::<Pid, Vec<Pid>>::new();
        running.iter().for_each(|(pid, stat)| children.entry(stat.parent).or_default().push(*pid));

        for (index, (_, resolved)) in self.list.iter().enumerate() {
            let mut pending: Vec<Pid> = match resolved {
                Resolved::Pids(pids) => pids.clone(),
                Resolved::Comm(name) => {
                    running.iter().filter(|(_, it)| it.comm == *name).map(|it| it.0).collect()
                }
                Resolved::All => running.iter().map(|(pid, _)| *pid).collect(),
                Resolved::Cgroup(_) | Resolved::Pods(_) => {
                    (resolved.cgroups().into_iter().flatten())
                        .flat_map(|it| cgroup::subtree(&it.folder))
                        .flat_map(|it| cgroup::processes(&it))
                        .collect()
                }
            };
            while let Some(pid) = pending.pop() {
                let targets = members.entry(pid).or_default();
                if !targets.contains(index) && resolved.cgroups().is_none() {
                    pending.extend(children.get(&pid).into_iter().flatten());
                }
                *targets |= TargetSet::only(index);
            }
        }
        members
    }

    /// `--all`, and the targets of pods.
    pub fn of_many_services(&self) -> TargetSet {
        let wide = self.indexed().filter(|(_, it)| matches!(it, Resolved::All | Resolved::Pods(_)));
        TargetSet(wide.fold(0, |all, (target, _)| all | target.0))
    }

    /// For a cgroup as `place_of` names it, for a process that no cgroup target covers.
    pub fn memory_of(&self, cgroup: &str) -> Option<CgroupMemory> {
        let hierarchy = self.hierarchies.first()?;
        hierarchy.memory(&hierarchy.folder(Path::new(cgroup))?)
    }

    /// The limit that a process would meet first.
    pub fn headroom(&self, thread: Pid) -> Option<Headroom> {
        let own = || {
            let id = self.hierarchies.first()?.id;
            let (.., path) = cgroup::memberships(thread)?.into_iter().find(|it| it.0 == id)?;
            let CgroupMemory { unreclaimable, limit, .. } = self.memory_of(&path)?;
            Some(Headroom { limit_bytes: limit?, free_bytes: limit?.saturating_sub(unreclaimable) })
        };
        own().into_iter().chain(system::headroom()).min_by_key(|headroom| headroom.free_bytes)
    }

    /// Where a process of these targets runs. If it has already ended, where its target is.
    pub fn place_of(&self, pid: Pid, targets: TargetSet) -> Option<Place> {
        let named =
            self.cgroups().find(|&(index, _)| targets.contains(index)).map(|(_, target)| target);
        let wanted = named
            .map(|target| &target.hierarchy)
            .or(self.hierarchies.first())
            .map_or(0, |it| it.id);
        // v1 shows a process that is ending in its top cgroup, so ask only while it is alive.
        let paths = process::live_thread(pid).and_then(|thread| {
            cgroup::memberships(thread)
                .filter(|_| process::stat(thread).is_some_and(|it| it.shows_memory()))
        });
        let Some(paths) = paths else { return named.map(|target| self.place_of_cgroup(target)) };
        let (_, _, path) = paths.iter().find(|(id, ..)| *id == wanted)?;
        Some(self.named(Place::new(path, paths.iter().rev().map(|(_, _, path)| path.as_str()))))
    }

    pub fn place_of_cgroup(&self, target: &CgroupTarget) -> Place {
        self.named(Place::new(&target.path().to_string_lossy(), [].into_iter()))
    }

    /// With its container's names, as far as those are known by now.
    pub fn named(&self, place: Place) -> Place {
        place.named_by(&self.containers)
    }
}

/// The process that an id means, if it can be watched.
pub fn check(id: Pid) -> Result<Pid, Failure> {
    let refuse =
        |why: &str, hint: &str| Failure::new(format!("cannot watch pid {id}: {why}")).hint(hint);
    let (Some(pid), Some(stat)) = (process::owner(id), process::stat(id)) else {
        return Err(refuse(
            "no such process",
            "check it with `ps`; in a container, give the PID that memtide would see",
        ));
    };
    if stat.is_kernel_thread {
        return Err(refuse(
            "it is a kernel thread",
            "it has no user memory and makes no syscalls: name a user process",
        ));
    }
    if pid.0 == std::process::id() {
        return Err(refuse("it is memtide itself", "its own figures are in the `health` event"));
    }
    process::live_thread(pid)
        .ok_or_else(|| refuse("it has ended", "it is a zombie that waits for its parent"))?;
    Ok(pid)
}

/// Notes each folder from the top of the mount down to a target, and each cgroup within it.
fn add_cgroup(
    steps: &mut Vec<ScopeStep>,
    cgroups: &mut BTreeMap<(u32, u64), ScopeCgroup>,
    cgroup: &CgroupTarget,
    target: TargetSet,
) {
    let hierarchy = cgroup.hierarchy.id;
    let mut note = |folder: &Path, step: Option<usize>, targets: TargetSet| {
        let Ok(inode) = fs::metadata(folder).map(|metadata| metadata.ino()) else { return };
        let known = cgroups.entry((hierarchy, inode)).or_insert(ScopeCgroup {
            hierarchy,
            inode,
            step,
            targets,
        });
        known.step = known.step.or(step);
        known.targets |= targets;
    };
    let mut way: Vec<&Path> = cgroup
        .folder
        .ancestors()
        .take_while(|it| it.starts_with(&cgroup.hierarchy.mount))
        .collect();
    let mut parent = None;
    while let Some(folder) = way.pop() {
        let name = folder.file_name().unwrap_or_default().to_owned();
        let known = steps.iter().position(|step| {
            (step.hierarchy, step.parent, &step.name) == (hierarchy, parent, &name)
        });
        let step = known.unwrap_or_else(|| {
            steps.push(ScopeStep { hierarchy, parent, name, targets: TargetSet::default() });
            steps.len() - 1
        });
        note(folder, Some(step), TargetSet::default());
        if way.is_empty() {
            steps[step].targets |= target;
        }
        parent = Some(step);
    }
    cgroup::subtree(&cgroup.folder).iter().for_each(|folder| note(folder, None, target));
}
