//! How a process is named, in events and in the detector's input.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// The labels that the configuration gives its target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    pub name: String,
    pub value: String,
}
