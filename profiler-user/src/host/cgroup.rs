//! The host's cgroup hierarchies, v1, v2 or both.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::process::{self, field};
use crate::model::ids::Pid;
use crate::model::reading::CgroupMemory;

/// v1 shows "no limit" as the largest number of whole pages.
const V1_NO_LIMIT: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    /// The first column of `/proc/PID/cgroup`: 0 for v2.
    pub id: u32,
    pub mount: PathBuf,
    /// The cgroup that is mounted there. Not `/` in some containers.
    pub top: PathBuf,
    pub has_memory: bool,
    /// Whether systemd keeps its units in it.
    pub has_units: bool,
}

/// A process's cgroup in each hierarchy, as id, controllers and path.
pub fn memberships(pid: Pid) -> Option<Vec<(u32, String, String)>> {
    let membership = |line: &str| {
        let (id, rest) = line.split_once(':')?;
        let (controllers, path) = rest.split_once(':')?;
        let path = path.strip_suffix(" (deleted)").unwrap_or(path);
        Some((id.parse().ok()?, controllers.to_owned(), path.to_owned()))
    };
    Some(process::read(pid, "cgroup").ok()?.lines().filter_map(membership).collect())
}

/// Makes this thread name cgroups as the first process does. From a container's own cgroup
/// namespace, its neighbours' paths begin with `/..`, and lead to no folder.
pub fn enter_first_namespace() {
    let entered = fs::File::open("/proc/1/ns/cgroup").and_then(|first| {
        Ok(move_into_link_name_space(first.as_fd(), Some(LinkNameSpaceType::ControlGroup))?)
    });
    // The packaged unit forbids the call, and has no need of it.
    if let Err(error) = entered {
        tracing::debug!("staying in this cgroup namespace: {error}");
    }
}

/// The mounted hierarchies: the memory controller's first, then those with units, v2 before v1.
pub fn hierarchies() -> Vec<Hierarchy> {
    let own = Pid(std::process::id());
    let known = memberships(own).unwrap_or_default();
    let mounts = process::read(own, "mountinfo").unwrap_or_default();
    let mounts = mounts.lines().filter_map(|line| procfs::process::MountInfo::from_line(line).ok());
    let hierarchy = |mount: procfs::process::MountInfo| {
        let has = |option: &str| match option.split_once('=') {
            Some((name, value)) => mount.super_options.get(name) == Some(&Some(value.to_owned())),
            None => mount.super_options.contains_key(option),
        };
        let (id, has_memory) = match mount.fs_type.as_str() {
            "cgroup2" => {
                let controllers =
                    fs::read_to_string(mount.mount_point.join("cgroup.controllers")).ok()?;
                (0, controllers.split_whitespace().any(|name| name == "memory"))
            }
            "cgroup" => {
                (known.iter().find(|(_, names, _)| names.split(',').all(has))?.0, has("memory"))
            }
            _ => return None,
        };
        let has_units = id == 0 || has("name=systemd");
        Some(Hierarchy {
            id,
            has_memory,
            has_units,
            top: mount.root.into(),
            mount: mount.mount_point,
        })
    };
    let mut found: Vec<Hierarchy> = mounts.filter_map(hierarchy).collect();
    found.sort_by_key(|found| {
        (!found.has_memory, !found.has_units, found.id, found.top.components().count())
    });
    found.dedup_by_key(|found| found.id);
    found
}

impl Hierarchy {
    /// The folder of a cgroup that is named as `/proc/PID/cgroup` would name it.
    pub fn folder(&self, cgroup: &Path) -> Option<PathBuf> {
        Some(self.mount.join(cgroup.strip_prefix(&self.top).ok()?))
    }

    pub fn cgroup(&self, folder: &Path) -> Option<PathBuf> {
        Some(self.top.join(folder.strip_prefix(&self.mount).ok()?).components().collect())
    }

    /// `None` if the memory controller does not account for this folder.
    pub fn memory(&self, folder: &Path) -> Option<CgroupMemory> {
        let number = |folder: &Path, name| {
            fs::read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok()
        };
        let stat = fs::read_to_string(folder.join("memory.stat")).ok()?;
        let figure = |name| field(&stat, name)?.parse::<u64>().ok();
        let sum =
            |names: &[&'static str]| names.iter().filter_map(|name| figure(name)).sum::<u64>();
        if self.id == 0 {
            let ancestors =
                folder.ancestors().take_while(|ancestor| ancestor.starts_with(&self.mount));
            let kernel = sum(&["kernel", "sock"]).saturating_sub(sum(&["slab_reclaimable"]));
            Some(CgroupMemory {
                usage: number(folder, "memory.current")?,
                unreclaimable: sum(&["anon", "shmem"]) + kernel,
                limit: ancestors.filter_map(|ancestor| number(ancestor, "memory.max")).min(),
            })
        } else {
            // v1 does not tell the kernel's reclaimable memory from the rest, so none is counted.
            Some(CgroupMemory {
                usage: number(folder, "memory.usage_in_bytes")?,
                unreclaimable: sum(&["total_rss", "total_shmem"]),
                limit: figure("hierarchical_memory_limit").filter(|&limit| limit < V1_NO_LIMIT),
            })
        }
    }
}

/// A folder and all the cgroups below it, parents first.
pub fn subtree(top: &Path) -> Vec<PathBuf> {
    let mut folders = vec![top.to_owned()];
    let mut next = 0;
    while let Some(folder) = folders.get(next) {
        // Most cgroups have none below them, and their count of links says so without a listing.
        let is_leaf = fs::metadata(folder).is_ok_and(|it| it.nlink() == 2);
        let listing = (!is_leaf).then(|| fs::read_dir(folder).ok()).flatten();
        let entries = listing.into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(children.map(|entry| entry.path()));
        next += 1;
    }
    folders
}

/// The processes directly in a cgroup. Those outside memtide's PID namespace are left out.
pub fn processes(folder: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid != 0).map(Pid).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v2_takes_the_tightest_limit_above_and_leaves_out_the_page_cache() {
        let mount = tempfile::tempdir().unwrap();
        let service = mount.path().join("slice/service");
        fs::create_dir_all(&service).unwrap();
        let stat = "anon 1000\nfile 9000\nkernel 300\nkernel_stack 50\nsock 5\nshmem 20\nslab_reclaimable 200\n";
        for (name, text) in
            [("memory.stat", stat), ("memory.current", "10305\n"), ("memory.max", "max\n")]
        {
            fs::write(service.join(name), text).unwrap();
        }
        fs::write(mount.path().join("slice/memory.max"), "65536\n").unwrap();

        let (mount, top) = (mount.path().to_owned(), "/".into());
        let hierarchy = Hierarchy { id: 0, mount, top, has_memory: true, has_units: true };
        let expected = CgroupMemory { usage: 10_305, unreclaimable: 1125, limit: Some(65_536) };
        assert_eq!(hierarchy.memory(&service), Some(expected));
    }
}
