//! Opens files that a target controls, without blocking on them or leaving the target's root.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

use crate::model::ids::Pid;

const LOOK_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The very file that is mapped, even in a container, and even if it was deleted or replaced.
pub fn open_mapped(thread: Pid, Range { start, end }: &Range<u64>) -> io::Result<File> {
    open_path(Path::new(&format!("/proc/{thread}/map_files/{start:x}-{end:x}")))
}

pub fn open_path(path: &Path) -> io::Result<File> {
    regular(&open(path, LOOK_ONLY, Mode::empty())?)
}

/// Opening a FIFO would block, and opening a device can act on it, so look before opening.
fn regular(looked_at: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(fstat(looked_at)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    // Without this flag, a lease on the file would hold memtide for 45 seconds.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(open(format!("/proc/self/fd/{}", looked_at.as_raw_fd()), flags, Mode::empty())?.into())
}

/// A process's root folder.
pub struct Root(OwnedFd);

impl Root {
    pub fn of(thread: Pid) -> io::Result<Self> {
        Self::at(Path::new(&format!("/proc/{thread}/root")))
    }

    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self(open(folder, LOOK_ONLY, Mode::empty())?))
    }

    /// `/proc` gives the paths of a process in a chroot as memtide would name them.
    pub fn path_within(&self, path: &str) -> String {
        let own = std::fs::read_link(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        let within = own.ok().and_then(|own| Path::new(path).strip_prefix(own).ok());
        within.map_or_else(|| path.to_owned(), |within| format!("/{}", within.display()))
    }

    /// Neither `..` nor a symlink leads out of the root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        regular(&self.look_at(path)?)
    }

    /// The names in a folder.
    pub fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let folder = self.look_at(path)?;
        let entries = std::fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn look_at(&self, path: &Path) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(openat2(&self.0, path, LOOK_ONLY, Mode::empty(), resolve)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_gives_only_its_own_regular_files() {
        let top = tempfile::tempdir().unwrap();
        let inside = top.path().join("root");
        std::fs::create_dir(&inside).unwrap();
        std::fs::write(top.path().join("secret"), "").unwrap();
        std::fs::write(inside.join("plain"), "").unwrap();
        std::os::unix::fs::symlink(top.path().join("secret"), inside.join("link")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, inside.join("fifo"), Mode::RWXU).unwrap();

        let root = Root::at(&inside).unwrap();
        assert!(root.open(Path::new("/plain")).is_ok());
        for path in ["/link", "../secret", "/fifo"] {
            assert!(root.open(Path::new(path)).is_err(), "{path}");
        }
    }
}
