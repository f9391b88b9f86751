//! How a process is named, in events and in the detector's input.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::container::ContainerNames;

/// The process that an event is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    /// The process id, as memtide's PID namespace sees it.
    pub pid: u32,
    /// The process's name.
    pub comm: String,
    /// Tells apart the processes that have had one PID on a host.
    pub process_key: String,
    /// Its cgroup: in the hierarchy that the target named, else in the memory controller's.
    pub cgroup: Option<String>,
    /// Its systemd unit.
    pub unit: Option<String>,
    /// Its container's id.
    pub container: Option<String>,
    // These four are `ContainerNames`. To flatten that here would copy each event as it is read.
    /// Its Kubernetes pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// That pod's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its container's name: in the pod, or in Docker or Podman.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    /// Its container's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The labels that the configuration gives its target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
}

impl Process {
    pub fn names(&self) -> ContainerNames {
        ContainerNames {
            pod: self.pod.clone(),
            namespace: self.namespace.clone(),
            container_name: self.container_name.clone(),
            image: self.image.clone(),
        }
    }

    pub fn set_names(
        &mut self,
        ContainerNames { pod, namespace, container_name, image }: ContainerNames,
    ) {
        (self.pod, self.namespace) = (pod, namespace);
        (self.container_name, self.image) = (container_name, image);
    }

    /// Its unit, unless that is a scope, which is named anew for each login or container.
    pub fn lasting_unit(&self) -> Option<&String> {
        self.unit.as_ref().filter(|unit| !unit.ends_with(".scope"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    pub name: String,
    pub value: String,
}
