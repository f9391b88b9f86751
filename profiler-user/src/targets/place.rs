//! Says where a process runs: its cgroup, unit and container.

use crate::host::containers::Containers;
use crate::model::container::ContainerNames;
use crate::model::text::clip;

/// The kinds of systemd unit that hold processes.
pub const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
const CONTAINER_ID_DIGITS: usize = 64;
const MAX_PATH_BYTES: usize = 600;
const MAX_UNIT_BYTES: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub cgroup: Option<String>,
    pub unit: Option<String>,
    pub container: Option<String>,
    pub names: ContainerNames,
}

impl Place {
    /// `others` are its paths in other hierarchies, which may be the only ones to name a unit.
    pub fn new<'a>(cgroup: &'a str, others: impl Iterator<Item = &'a str> + Clone) -> Self {
        let names = [cgroup].into_iter().chain(others).flat_map(|path| path.rsplit('/'));
        let is_unit = |name: &&str| UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        Self {
            cgroup: Some(clip(cgroup, MAX_PATH_BYTES)),
            unit: names.clone().find(is_unit).map(|unit| clip(unit, MAX_UNIT_BYTES)),
            container: names.clone().find_map(container_id).map(str::to_owned),
            names: ContainerNames::default(),
        }
    }

    pub fn named_by(self, containers: &Containers) -> Self {
        let known = self.container.as_ref().zip(self.cgroup.as_ref());
        Self {
            names: known.map(|(id, cgroup)| containers.names(id, cgroup)).unwrap_or_default(),
            ..self
        }
    }
}

/// The id in a cgroup's name, as Docker, containerd, CRI-O and Podman write it.
pub fn container_id(name: &str) -> Option<&str> {
    // The monitor of a Podman or CRI-O container has a cgroup with the same id.
    let words = name.split(['-', '.', ':']).filter(|_| !name.contains("conmon"));
    words.into_iter().find(|word| {
        word.len() == CONTAINER_ID_DIGITS && word.bytes().all(|b| b.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_unit_and_container_are_named() {
        let id = "0123456789abcdef".repeat(4);
        for name in
            [format!("docker-{id}.scope"), id.clone(), format!("pod.slice:cri-containerd:{id}")]
        {
            assert_eq!(container_id(&name), Some(id.as_str()));
        }
        assert_eq!(container_id(&format!("libpod-conmon-{id}.scope")), None);

        let place =
            Place::new("/", ["/user.slice/user@0.service/app.slice/web.service/sub"].into_iter());
        assert_eq!(
            (place.cgroup.unwrap(), place.unit.unwrap()),
            ("/".into(), "web.service".into())
        );
    }
}
