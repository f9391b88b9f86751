//! Reads the kernel's own structs, at the offsets that the daemon found in its BTF.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_probe_read_kernel};
use profiler_common::{Comm, Ending, Meter, Usage};

use crate::config::config;
use crate::x86_64::Current;

const PF_KTHREAD: u32 = 0x0020_0000;
const SIGNAL_GROUP_EXIT: u32 = 0x4;
const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;
const SOCK_STREAM: u16 = 1;
const MAX_PID_NAMESPACE_DEPTH: u32 = 32;

/// A field of a kernel struct, or zero if it cannot be read. The helper writes those zeros itself,
/// and a test of its result would double the paths that the verifier of Linux 6.1 follows.
#[inline(always)]
pub fn field<T>(object: u64, offset: u32) -> T {
    let (mut value, address) = (MaybeUninit::<T>::uninit(), object + u64::from(offset));
    // SAFETY: the helper checks the address and fills `value`. Every `T` here is plain integers.
    unsafe {
        bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const _,
        );
        value.assume_init()
    }
}

/// A `task_struct`: one thread.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments and cannot fail.
        Self(unsafe { bpf_get_current_task() })
    }

    /// The thread's id in the root namespace.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        field(self.0, config!(offsets.task_pid))
    }

    /// The process's id in the root namespace.
    #[inline(always)]
    pub fn tgid(self) -> u32 {
        field(self.0, config!(offsets.task_tgid))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field(self.0, config!(offsets.task_leader)))
    }

    #[inline(always)]
    pub fn comm(self) -> Comm {
        field(self.0, config!(offsets.task_comm))
    }

    #[inline(always)]
    pub fn start_boottime_ns(self) -> u64 {
        field(self.0, config!(offsets.task_start_boottime))
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        field::<u32>(self.0, config!(offsets.task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn memory(self) -> Memory {
        Memory(field(self.0, config!(offsets.task_mm)))
    }

    /// Its `cgroup` in the v2 hierarchy.
    #[inline(always)]
    pub fn default_cgroup(self) -> u64 {
        field(field(self.0, config!(offsets.task_cgroups)), config!(offsets.css_set_default))
    }

    #[inline(always)]
    fn signal(self) -> u64 {
        field(self.0, config!(offsets.task_signal))
    }

    /// Whether any thread of its process has yet to exit.
    #[inline(always)]
    pub fn process_is_alive(self) -> bool {
        field::<u32>(self.signal(), config!(offsets.signal_live)) != 0
    }

    #[inline(always)]
    pub fn wait_status(self) -> u32 {
        let signal = self.signal();
        match field::<u32>(signal, config!(offsets.signal_flags)) & SIGNAL_GROUP_EXIT {
            0 => field(self.0, config!(offsets.task_exit_code)),
            _ => field(signal, config!(offsets.signal_exit_code)),
        }
    }

    /// The peak that `getrusage` reports, which `exec` does not reset.
    #[inline(always)]
    pub fn lifetime_peak_pages(self) -> u64 {
        field(self.signal(), config!(offsets.signal_maxrss))
    }

    /// The thread's id in memtide's PID namespace, or 0 if it is outside it.
    #[inline(never)]
    pub fn visible_id(self) -> u32 {
        let pid: u64 = field(self.0, config!(offsets.task_thread_pid));
        let deepest: u32 = field(pid, config!(offsets.pid_level));
        let mut upid = pid + u64::from(config!(offsets.pid_numbers));
        for level in 0..MAX_PID_NAMESPACE_DEPTH {
            if level > deepest {
                break;
            }
            let namespace = field(upid, config!(offsets.upid_ns));
            if field::<u32>(namespace, config!(offsets.namespace_inum)) == config!(pid_namespace) {
                return field(upid, config!(offsets.upid_nr));
            }
            upid += u64::from(config!(offsets.upid_size));
        }
        0
    }

    #[inline(always)]
    pub fn usage(self) -> Usage {
        Usage {
            minor_faults: field(self.0, config!(offsets.task_min_flt)),
            major_faults: field(self.0, config!(offsets.task_maj_flt)),
            user_ns: field(self.0, config!(offsets.task_utime)),
            system_ns: field(self.0, config!(offsets.task_stime)),
            runtime_ns: field(self.0, config!(offsets.task_runtime)),
        }
    }

    #[inline(always)]
    pub fn meter(self, meter: &mut Meter) {
        let optional = |offset| if offset == 0 { 0 } else { field(self.0, offset) };
        meter.minor_faults = field(self.0, config!(offsets.task_min_flt));
        meter.major_faults = field(self.0, config!(offsets.task_maj_flt));
        meter.disk_read_bytes = optional(config!(offsets.task_read_bytes));
        meter.disk_written_bytes = optional(config!(offsets.task_write_bytes));
    }

    /// What the threads of its process that are already gone had used.
    #[inline(always)]
    pub fn usage_of_past_threads(self) -> Usage {
        let signal = self.signal();
        Usage {
            minor_faults: field(signal, config!(offsets.signal_min_flt)),
            major_faults: field(signal, config!(offsets.signal_maj_flt)),
            user_ns: field(signal, config!(offsets.signal_utime)),
            system_ns: field(signal, config!(offsets.signal_stime)),
            runtime_ns: field(signal, config!(offsets.signal_runtime)),
        }
    }
}

/// The inode number of the running thread's stream socket that a descriptor is for, or 0.
#[inline(never)]
pub fn stream_socket(descriptor: u64) -> u64 {
    let file = Current::get().file(descriptor);
    let inode = field(file, config!(offsets.file_inode));
    let socket = field(file, config!(offsets.file_private));
    let is_stream = field::<u16>(inode, config!(offsets.inode_mode)) & S_IFMT == S_IFSOCK
        && field::<u16>(socket, config!(offsets.socket_type)) == SOCK_STREAM;
    if is_stream { field(inode, config!(offsets.inode_number)) } else { 0 }
}

/// The inode number and the size of a `file`.
#[inline(always)]
pub fn identify(file: u64) -> (u64, u64) {
    let inode = field(file, config!(offsets.file_inode));
    (field(inode, config!(offsets.inode_number)), field(inode, config!(offsets.inode_size)))
}

/// An `mm_struct`. Null for a thread that has dropped its address space: then all reads give 0.
#[derive(Clone, Copy)]
pub struct Memory(pub u64);

impl Memory {
    pub const FILE: u32 = 0;
    pub const ANONYMOUS: u32 = 1;
    pub const SHARED: u32 = 3;

    #[inline(always)]
    pub fn brk(self) -> u64 {
        field(self.0, config!(offsets.mm_brk))
    }

    /// The program's `file`, and where its code begins and ends.
    #[inline(always)]
    pub fn program(self) -> (u64, u64, u64) {
        (
            field(self.0, config!(offsets.mm_exe_file)),
            field(self.0, config!(offsets.mm_start_code)),
            field(self.0, config!(offsets.mm_end_code)),
        )
    }

    #[inline(always)]
    pub fn main_stack_top(self) -> u64 {
        field(self.0, config!(offsets.mm_start_stack))
    }

    #[inline(always)]
    pub fn environment_end(self) -> u64 {
        field(self.0, config!(offsets.mm_env_end))
    }

    #[inline(always)]
    pub fn virtual_pages(self) -> u64 {
        field(self.0, config!(offsets.mm_total_vm))
    }

    /// CPUs add to this counter in batches, so it lags, and can be below zero.
    #[inline(always)]
    pub fn pages(self, counter: u32) -> u64 {
        let offset = config!(offsets.mm_rss) + counter * config!(offsets.mm_rss_stride);
        let pages: i64 = field(self.0, offset);
        (pages & !(pages >> 63)) as u64
    }

    #[inline(always)]
    pub fn describe(self, ending: &mut Ending) {
        for (counter, pages) in (0..).zip(&mut ending.resident_pages) {
            *pages = self.pages(counter);
        }
        let resident = [Self::FILE, Self::ANONYMOUS, Self::SHARED];
        let resident: u64 = resident.map(|at| ending.resident_pages[at as usize]).iter().sum();
        ending.virtual_pages = self.virtual_pages();
        ending.peak_pages = resident.max(field(self.0, config!(offsets.mm_hiwater_rss)));
    }
}
