//! Finds the fields that the probes read, in the running kernel's own description of itself.

use anyhow::{Context, Result, anyhow};
use btf_rs::{Btf, Struct, Type};
use profiler_common::Offsets;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

pub fn read() -> Result<Offsets> {
    // Given the file, the parser would make a system call for each name.
    let bytes = std::fs::read(BTF_PATH).with_context(|| format!("cannot read {BTF_PATH}"))?;
    let btf = Btf::from_bytes(&bytes).with_context(|| format!("cannot parse {BTF_PATH}"))?;
    let at = |path: &str| offset(&btf, path);
    let size = |name: &str| structure(&btf, name).map(|found| found.size() as u32);
    // Up to Linux 6.1 the resident-size counters were plain atomics.
    let (mm_rss, mm_rss_stride) = match at("mm_struct.rss_stat.count") {
        Ok(first) => (first, size_of::<i64>() as u32),
        Err(_) => {
            (at("mm_struct.rss_stat")? + at("percpu_counter.count")?, size("percpu_counter")?)
        }
    };
    Ok(Offsets {
        task_pid: at("task_struct.pid")?,
        task_tgid: at("task_struct.tgid")?,
        task_flags: at("task_struct.flags")?,
        task_comm: at("task_struct.comm")?,
        task_status: at("task_struct.thread_info.status")?,
        task_fsbase: at("task_struct.thread.fsbase")?,
        task_mm: at("task_struct.mm")?,
        task_signal: at("task_struct.signal")?,
        task_leader: at("task_struct.group_leader")?,
        task_thread_pid: at("task_struct.thread_pid")?,
        task_cgroups: at("task_struct.cgroups")?,
        task_start_boottime: at("task_struct.start_boottime")?,
        task_exit_code: at("task_struct.exit_code")?,
        task_min_flt: at("task_struct.min_flt")?,
        task_maj_flt: at("task_struct.maj_flt")?,
        task_utime: at("task_struct.utime")?,
        task_stime: at("task_struct.stime")?,
        task_runtime: at("task_struct.se.sum_exec_runtime")?,
        task_read_bytes: at("task_struct.ioac.read_bytes").unwrap_or(0),
        task_write_bytes: at("task_struct.ioac.write_bytes").unwrap_or(0),
        task_files: at("task_struct.files")?,
        files_table: at("files_struct.fdt")?,
        table_size: at("fdtable.max_fds")?,
        table_files: at("fdtable.fd")?,
        file_inode: at("file.f_inode")?,
        file_private: at("file.private_data")?,
        inode_mode: at("inode.i_mode")?,
        inode_number: at("inode.i_ino")?,
        inode_size: at("inode.i_size")?,
        socket_type: at("socket.type")?,
        task_fs: at("task_struct.fs")?,
        fs_root: at("fs_struct.root")?,
        fs_pwd: at("fs_struct.pwd")?,
        file_path: at("file.f_path")?,
        dentry_parent: at("dentry.d_parent")?,
        dentry_name: at("dentry.d_name")? + at("qstr.name")?,
        dentry_inode: at("dentry.d_inode")?,
        vfsmount_root: at("vfsmount.mnt_root")?,
        mount_vfsmount: at("mount.mnt")?,
        mount_parent: at("mount.mnt_parent")?,
        mount_point: at("mount.mnt_mountpoint")?,
        inode_device: at("inode.i_rdev")?,
        socket_sock: at("socket.sk")?,
        sock_family: at("sock_common.skc_family")?,
        sock_state: at("sock_common.skc_state")?,
        sock_error: at("sock.sk_err")?,
        sock_backlog: at("sock.sk_max_ack_backlog")?,
        sock_peer_port: at("sock_common.skc_dport")?,
        sock_own_port: at("sock_common.skc_num")?,
        sock_peer_v4: at("sock_common.skc_daddr")?,
        sock_own_v4: at("sock_common.skc_rcv_saddr")?,
        sock_peer_v6: at("sock_common.skc_v6_daddr").unwrap_or(0),
        sock_own_v6: at("sock_common.skc_v6_rcv_saddr").unwrap_or(0),
        unix_peer: at("unix_sock.peer").unwrap_or(0),
        unix_address: at("unix_sock.addr").unwrap_or(0),
        unix_address_length: at("unix_address.len").unwrap_or(0),
        unix_address_name: at("unix_address.name").unwrap_or(0),
        signal_live: at("signal_struct.live")?,
        signal_flags: at("signal_struct.flags")?,
        signal_exit_code: at("signal_struct.group_exit_code")?,
        signal_maxrss: at("signal_struct.maxrss")?,
        signal_min_flt: at("signal_struct.min_flt")?,
        signal_maj_flt: at("signal_struct.maj_flt")?,
        signal_utime: at("signal_struct.utime")?,
        signal_stime: at("signal_struct.stime")?,
        signal_runtime: at("signal_struct.sum_sched_runtime")?,
        pid_level: at("pid.level")?,
        pid_numbers: at("pid.numbers")?,
        upid_size: size("upid")?,
        upid_nr: at("upid.nr")?,
        upid_ns: at("upid.ns")?,
        namespace_inum: at("pid_namespace.ns.inum")?,
        mm_brk: at("mm_struct.brk")?,
        mm_start_code: at("mm_struct.start_code")?,
        mm_end_code: at("mm_struct.end_code")?,
        mm_exe_file: at("mm_struct.exe_file")?,
        mm_start_stack: at("mm_struct.start_stack")?,
        mm_env_end: at("mm_struct.env_end")?,
        mm_total_vm: at("mm_struct.total_vm")?,
        mm_hiwater_rss: at("mm_struct.hiwater_rss")?,
        mm_rss,
        mm_rss_stride,
        css_set_default: at("css_set.dfl_cgrp")?,
        cgroup_parent: at("cgroup.self.parent")?,
        cgroup_kn: at("cgroup.kn")?,
        cgroup_root: at("cgroup.root")?,
        root_hierarchy: at("cgroup_root.hierarchy_id")?,
        kernfs_id: at("kernfs_node.id")?,
        kernfs_name: at("kernfs_node.name")?,
    })
}

/// The offset of a path such as `task_struct.se.sum_exec_runtime`.
fn offset(btf: &Btf, path: &str) -> Result<u32> {
    let mut names = path.split('.');
    let mut within = Some(structure(btf, names.next().unwrap_or_default())?);
    let mut total = 0;
    for name in names {
        let found = within.and_then(|within| member(btf, &within, name));
        let (offset, inner) = found.ok_or_else(|| anyhow!("this kernel has no field {path}"))?;
        (total, within) = (total + offset, inner);
    }
    Ok(total)
}

fn structure(btf: &Btf, name: &str) -> Result<Struct> {
    let types = btf.resolve_types_by_name(name).unwrap_or_default();
    types.into_iter().find_map(as_struct).ok_or_else(|| anyhow!("this kernel has no struct {name}"))
}

/// A member's offset, and its type if that has members too. Looks inside unnamed members.
fn member(btf: &Btf, within: &Struct, name: &str) -> Option<(u32, Option<Struct>)> {
    within.members.iter().find_map(|candidate| {
        let offset = candidate.bit_offset() / 8;
        let inner = || btf.resolve_chained_type(candidate).ok().and_then(as_struct);
        match btf.resolve_name(candidate).unwrap_or_default().as_str() {
            "" => member(btf, &inner()?, name).map(|(more, inner)| (offset + more, inner)),
            found => (found == name).then(|| (offset, inner())),
        }
    })
}

fn as_struct(found: Type) -> Option<Struct> {
    match found {
        Type::Struct(found) | Type::Union(found) => Some(found),
        _ => None,
    }
}
