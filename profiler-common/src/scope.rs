//! How the daemon tells the probes which processes to follow.
//!
//! A set of targets is a mask with one bit for each. A process is followed while its mask is not 0.

pub const COMM_BYTES: usize = 16;
pub type Comm = [u8; COMM_BYTES];

/// `NAME_MAX`, and the closing NUL.
pub const CGROUP_NAME_BYTES: usize = 256;

/// The values of [`Seed::role`].
pub mod role {
    pub const FOLLOWED: u32 = 0;
    /// Followed from its next `exec`: the child of `memtide run`.
    pub const DORMANT: u32 = 1;
    /// Never followed, nor are its children: memtide itself.
    pub const IGNORED: u32 = 2;
}

crate::layout! {
    /// A change to the targets of a process that already runs.
    pub struct Seed {
        pub clear: u64,
        pub set: u64,
        pub role: u32,
        pub unused: u32,
    }

    pub struct CgroupKey {
        /// The inode of its folder.
        pub id: u64,
        /// The first column of `/proc/PID/cgroup`.
        pub hierarchy: u64,
    }

    /// A cgroup that is within a target, or on the way down to one.
    pub struct CgroupNode {
        pub targets: u64,
        /// Its place on the way, which [`CgroupStep`] refers to. Zero if it is not on one.
        pub step: u64,
    }

    /// A folder on the way down to a target. It lets the probes know a cgroup that is made again.
    pub struct CgroupStep {
        pub parent_step: u64,
        pub name: [u8; CGROUP_NAME_BYTES],
    }
}

/// A count of all processes would wrap, and give a new one the number of one that still runs. This
/// has the PID, which takes 22 bits, and enough of a count to tell it from that PID's last holders.
#[inline(always)]
pub fn process_number(pid: u32, admissions: u64) -> u32 {
    pid << 10 | admissions as u32 & 0x3ff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn living_processes_never_share_a_number_however_many_came_before() {
        let pids = [1, 2, 4097, (1 << 22) - 1];
        let counts = [0, 1, 1023, 1 << 32, u64::MAX];
        for (pid, count) in pids.into_iter().flat_map(|pid| counts.map(|count| (pid, count))) {
            let number = process_number(pid, count);
            assert_ne!(number, 0);
            assert_ne!(number, process_number(pid, count.wrapping_add(1)));
            let others = pids.into_iter().filter(|&other| other != pid);
            assert!(
                others.flat_map(|it| counts.map(|n| process_number(it, n))).all(|it| it != number)
            );
        }
    }
}
