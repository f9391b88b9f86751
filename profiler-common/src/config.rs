//! What the daemon fixes before the probes load. The verifier treats all of it as constants.

crate::layout! {
    pub struct Config {
        /// The inode of memtide's PID namespace.
        pub pid_namespace: u32,
        /// Zero leaves only the calls that change the address space.
        pub count_syscalls: u32,
        pub time_syscalls: u32,
        /// Non-zero if syscalls are counted only while the `SyscallGate` is open.
        pub gate_syscalls: u32,
        pub profile_syscalls: u32,
        pub follow_requests: u32,
        /// Non-zero makes the hot probes return at once, to measure the hooks alone.
        pub empty_probes: u32,
        pub ring_bytes: u32,
        /// The slots in the array of threads, and in each half of that of tallies: a power of two.
        pub slots: u32,
        /// Non-zero if the kernel runs return probes from a syscall of its own.
        pub has_uretprobe_syscall: u32,
        pub trace: TraceConfig,
        pub offsets: Offsets,
    }

    /// What `--trace` asks for. Zero is off.
    pub struct TraceConfig {
        pub is_on: u32,
        pub errors: u32,
        /// Whether any rule `is_traced`.
        pub names: u32,
        pub slow_us: u32,
        /// The mean time between one process's records, and between its stacks.
        pub call_spacing_ns: u32,
        pub stack_spacing_ns: u32,
    }

    /// What `--syscalls auto` counts just now.
    pub struct SyscallGate {
        /// How many calls each one that is seen stands for.
        pub weight: u64,
        /// With a weight above one, when the slice ends. The daemon may be late to end it.
        pub until_ns: u64,
    }

    /// Where the running kernel keeps each field, named for its struct and path.
    pub struct Offsets {
        pub task_pid: u32,
        pub task_tgid: u32,
        pub task_flags: u32,
        pub task_comm: u32,
        pub task_status: u32,
        pub task_fsbase: u32,
        pub task_mm: u32,
        pub task_signal: u32,
        pub task_leader: u32,
        pub task_thread_pid: u32,
        pub task_cgroups: u32,
        pub task_start_boottime: u32,
        pub task_exit_code: u32,
        pub task_min_flt: u32,
        pub task_maj_flt: u32,
        pub task_utime: u32,
        pub task_stime: u32,
        pub task_runtime: u32,
        /// Zero in a kernel that does not account for I/O.
        pub task_read_bytes: u32,
        pub task_write_bytes: u32,
        pub task_files: u32,
        pub files_table: u32,
        pub table_size: u32,
        pub table_files: u32,
        pub file_inode: u32,
        pub file_private: u32,
        pub inode_mode: u32,
        pub inode_number: u32,
        pub inode_size: u32,
        pub socket_type: u32,
        pub task_fs: u32,
        pub fs_root: u32,
        pub fs_pwd: u32,
        pub file_path: u32,
        pub dentry_parent: u32,
        pub dentry_name: u32,
        pub dentry_inode: u32,
        pub vfsmount_root: u32,
        pub mount_vfsmount: u32,
        pub mount_parent: u32,
        pub mount_point: u32,
        pub inode_device: u32,
        pub socket_sock: u32,
        pub sock_family: u32,
        pub sock_state: u32,
        pub sock_error: u32,
        pub sock_backlog: u32,
        pub sock_peer_port: u32,
        pub sock_own_port: u32,
        pub sock_peer_v4: u32,
        pub sock_own_v4: u32,
        /// Zero in a kernel without IPv6.
        pub sock_peer_v6: u32,
        pub sock_own_v6: u32,
        /// Zero in a kernel that has Unix sockets in a module.
        pub unix_peer: u32,
        pub unix_address: u32,
        pub unix_address_length: u32,
        pub unix_address_name: u32,
        pub signal_live: u32,
        pub signal_flags: u32,
        pub signal_exit_code: u32,
        pub signal_maxrss: u32,
        pub signal_min_flt: u32,
        pub signal_maj_flt: u32,
        pub signal_utime: u32,
        pub signal_stime: u32,
        pub signal_runtime: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        pub upid_size: u32,
        pub upid_nr: u32,
        pub upid_ns: u32,
        pub namespace_inum: u32,
        pub mm_brk: u32,
        pub mm_start_code: u32,
        pub mm_end_code: u32,
        pub mm_exe_file: u32,
        pub mm_start_stack: u32,
        pub mm_env_end: u32,
        pub mm_total_vm: u32,
        pub mm_hiwater_rss: u32,
        /// The first resident-size counter, and the distance to the next.
        pub mm_rss: u32,
        pub mm_rss_stride: u32,
        pub css_set_default: u32,
        pub cgroup_parent: u32,
        pub cgroup_kn: u32,
        pub cgroup_root: u32,
        pub root_hierarchy: u32,
        pub kernfs_id: u32,
        pub kernfs_name: u32,
    }
}

/// What the probes could not do. Each is an index into the map of losses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Loss {
    /// A stack found no room in the ring.
    Stack,
    /// A record of a mapping or of a process's life found no room in the ring.
    Record,
    /// A record for `--requests` found none.
    Traffic,
    ProcessMap,
    ThreadMap,
    TallyMap,
    BlockMap,
    CgroupMap,
}

pub const LOSS_KINDS: usize = Loss::CgroupMap as usize + 1;
