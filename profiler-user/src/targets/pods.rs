//! Finds the cgroups of the Kubernetes pods that a target means.

use std::collections::BTreeMap;

use super::cgroups::{self, CgroupTarget};
use crate::host::cgroup::Hierarchy;
use crate::host::containers::Containers;
use crate::model::container::{ContainerNames, pod_uid};
use crate::model::settings::PodGlobs;

/// Each running container's names, with its pod's cgroup. The probes follow that as a whole, so
/// they see a restarted container from its first instruction.
pub struct Pods(Vec<(ContainerNames, CgroupTarget)>);

impl Pods {
    pub fn running(hierarchies: &[Hierarchy], containers: &Containers) -> Self {
        let with_pod = |(id, own): (String, CgroupTarget)| {
            let names = containers.names(&id, &own.path().to_string_lossy());
            let is_pods = |it: &CgroupTarget| {
                it.folder.file_name().and_then(|name| pod_uid(name.to_str()?)).is_some()
            };
            (names, own.parent().filter(is_pods).unwrap_or(own))
        };
        Self(cgroups::containers(hierarchies).into_iter().map(with_pod).collect())
    }

    /// In the order of their folders.
    pub fn matching(&self, globs: &PodGlobs) -> Vec<CgroupTarget> {
        let wanted = self.0.iter().filter(|(names, _)| globs.cover(names));
        let by_folder: BTreeMap<_, _> = wanted.map(|(_, pod)| (&pod.folder, pod)).collect();
        by_folder.into_values().cloned().collect()
    }
}
