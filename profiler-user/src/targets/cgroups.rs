//! Finds the cgroup that a path, a unit or a container means.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::place::{UNIT_SUFFIXES, container_id};
use crate::host::cgroup::{self, Hierarchy};
use crate::host::containers::Containers;
use crate::model::failure::Failure;
use crate::model::reading::CgroupMemory;

/// A target's cgroup. It is known by its path, so it may be removed and made again.
#[derive(Clone, Debug, PartialEq)]
pub struct CgroupTarget {
    pub hierarchy: Hierarchy,
    pub folder: PathBuf,
    /// The same cgroup under the memory controller, for a unit or container on a hybrid host.
    memory_cgroup: Option<(Hierarchy, PathBuf)>,
}

impl CgroupTarget {
    fn at(hierarchy: &Hierarchy, folder: PathBuf) -> Self {
        Self {
            hierarchy: hierarchy.clone(),
            folder: folder.components().collect(),
            memory_cgroup: None,
        }
    }

    fn with_memory_cgroup(self, hierarchies: &[Hierarchy]) -> Self {
        let memory = hierarchies.iter().find(|hierarchy| hierarchy.has_memory);
        let memory_cgroup =
            memory.and_then(|memory| Some((memory.clone(), memory.folder(&self.path())?)));
        Self { memory_cgroup, ..self }
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self::at(&self.hierarchy, self.folder.parent()?.to_owned()))
    }

    /// As `/proc/PID/cgroup` shows it.
    pub fn path(&self) -> PathBuf {
        self.hierarchy.cgroup(&self.folder).unwrap_or_else(|| self.folder.clone())
    }

    pub fn memory(&self) -> Option<CgroupMemory> {
        let memory_cgroup =
            || self.memory_cgroup.as_ref().and_then(|(hierarchy, folder)| hierarchy.memory(folder));
        self.hierarchy.memory(&self.folder).or_else(memory_cgroup)
    }
}

pub fn by_path(hierarchies: &[Hierarchy], path: &Path) -> Result<CgroupTarget, Failure> {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mounted = hierarchies.iter().filter(|hierarchy| real.starts_with(&hierarchy.mount));
    let mut candidates: Vec<_> =
        mounted.map(|hierarchy| CgroupTarget::at(hierarchy, real.clone())).collect();
    let named = Path::new("/").join(path);
    candidates
        .extend(hierarchies.iter().filter_map(|it| Some(CgroupTarget::at(it, it.folder(&named)?))));

    let exists = |target: &&CgroupTarget| {
        target.folder.canonicalize().is_ok_and(|real| real == target.folder && real.is_dir())
    };
    candidates.iter().find(exists).cloned().ok_or_else(|| {
        let neighbours =
            candidates.iter().filter_map(|target| target.folder.parent()?.read_dir().ok());
        let neighbours =
            neighbours.flatten().flatten().map(|entry| entry.path()).filter(|it| it.is_dir());
        let hint = match closest(path, neighbours) {
            Some(name) => format!("did you mean {}?", path.with_file_name(name).display()),
            None => {
                "give its folder under /sys/fs/cgroup, or its path in /proc/PID/cgroup".to_owned()
            }
        };
        Failure::new(format!("cannot watch cgroup {}: no such cgroup", path.display())).hint(hint)
    })
}

pub fn by_unit(hierarchies: &[Hierarchy], name: &str) -> Result<CgroupTarget, Failure> {
    let has_suffix = UNIT_SUFFIXES.iter().chain(&[".slice"]).any(|suffix| name.ends_with(suffix));
    let unit = if has_suffix { name.to_owned() } else { format!("{name}.service") };
    let with_units = || hierarchies.iter().filter(|hierarchy| hierarchy.has_units);
    let known = cgroup_of(&unit);
    let name = known.as_deref().and_then(Path::file_name).unwrap_or(unit.as_ref());
    // The first is the nearest to the top: the host's own, not one inside a container.
    let running = with_units().find_map(|hierarchy| {
        let folder = cgroup::subtree(&hierarchy.mount).into_iter().find(|it| it.ends_with(name))?;
        Some(CgroupTarget::at(hierarchy, folder))
    });
    let stopped = || {
        let hierarchy = with_units().next()?;
        Some(CgroupTarget::at(hierarchy, hierarchy.folder(known.as_ref()?)?))
    };
    running.or_else(stopped).map(|target| target.with_memory_cgroup(hierarchies)).ok_or_else(|| {
        let hint =
            match closest(Path::new(&unit), with_units().flat_map(|it| cgroup::subtree(&it.mount)))
            {
                Some(name) => format!("did you mean {name}?"),
                None => "`systemctl list-units` shows the units of this host".to_owned(),
            };
        Failure::new(format!("cannot watch unit {unit}: no such unit")).hint(hint)
    })
}

/// Asks systemd where a unit's processes run, or will. It knows the unit that an alias stands for.
fn cgroup_of(unit: &str) -> Option<PathBuf> {
    let [id, slice, kind] = show(unit)?;
    // Such as `postgresql`, which only starts the instances of its template. They share a slice.
    let instance = || show(&format!("{}@any.service", id.strip_suffix(".service")?));
    match (kind == "oneshot").then(instance).flatten() {
        Some([_, shared, _]) if shared != slice => Some(slice_path(&shared)),
        _ => Some(slice_path(&slice).join(id)),
    }
}

/// The name, the slice and the type of a unit that systemd can load.
fn show(unit: &str) -> Option<[String; 3]> {
    let arguments = ["show", "--property=LoadState,Id,Slice,Type", "--", unit];
    let shown =
        String::from_utf8(Command::new("systemctl").args(arguments).output().ok()?.stdout).ok()?;
    let value = |name| shown.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    (value("LoadState=") == "loaded")
        .then(|| ["Id=", "Slice=", "Type="].map(|it| value(it).to_owned()))
}

/// systemd nests `a-b.slice` in `a.slice`.
fn slice_path(slice: &str) -> PathBuf {
    let parents = slice.match_indices('-').map(|(at, _)| format!("{}.slice", &slice[..at]));
    let names = parents.chain([slice.to_owned()]).filter(|_| slice != "-.slice");
    Path::new("/").join(names.collect::<PathBuf>())
}

/// Each running container's id and cgroup, in the first hierarchy that has it.
pub fn containers(hierarchies: &[Hierarchy]) -> BTreeMap<String, CgroupTarget> {
    let mut found = BTreeMap::new();
    for hierarchy in hierarchies {
        for folder in cgroup::subtree(&hierarchy.mount) {
            if let Some(id) = folder.file_name().and_then(|name| container_id(name.to_str()?)) {
                found
                    .entry(id.to_owned())
                    .or_insert_with(|| CgroupTarget::at(hierarchy, folder.clone()));
            }
        }
    }
    found
}

/// As in Docker, a whole name wins over the start of an id.
pub fn by_container(
    hierarchies: &[Hierarchy],
    known: &Containers,
    given: &str,
) -> Result<CgroupTarget, Failure> {
    let prefix = given.to_ascii_lowercase();
    let (named, mut others): (Vec<_>, Vec<_>) =
        containers(hierarchies).into_iter().partition(|(id, target)| {
            let names = known.names(id, &target.path().to_string_lossy());
            names.pod.is_none() && names.container_name.as_deref() == Some(given)
        });
    others.retain(|(id, _)| id.starts_with(&prefix));
    let found = if named.is_empty() { others } else { named };
    match &found[..] {
        [(_, target)] => Ok(target.clone().with_memory_cgroup(hierarchies)),
        [] => Err(Failure::new(format!(
            "cannot watch container {given}: no such container is running"
        ))
        .hint(
            "give its id or name as `docker ps` or `podman ps` shows it; in Kubernetes, use --pod",
        )),
        [(first, _), (second, _), ..] => {
            let message =
                format!("container {given} is ambiguous: {} containers match it", found.len());
            Err(Failure::usage(message)
                .hint(format!("give more of the id, such as {first} or {second}")))
        }
    }
}

fn closest(wanted: &Path, folders: impl Iterator<Item = PathBuf>) -> Option<String> {
    const MAX_EDITS: usize = 2;
    let wanted = wanted.file_name()?.to_string_lossy();
    let names = folders.filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned()));
    let scored = names.map(|name| (strsim::damerau_levenshtein(&wanted, &name), name));
    scored
        .filter(|(edits, name)| *edits <= MAX_EDITS && !name.contains(char::is_control))
        .min()
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_lies_in_the_slices_that_its_name_begins_with() {
        assert_eq!(slice_path("system.slice"), Path::new("/system.slice"));
        assert_eq!(slice_path("system-getty.slice"), Path::new("/system.slice/system-getty.slice"));
        assert_eq!(slice_path("-.slice"), Path::new("/"));
    }
}
