//! Facts about the host, and about memtide's rights on it.

use std::fs;

use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::process::kibibytes;
use crate::model::observation::Headroom;

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// All of the host's, whichever of them memtide may use.
pub fn online_cpus() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u32
}

pub fn headroom() -> Option<Headroom> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let size = |name| kibibytes(&meminfo, name);
    Some(Headroom { limit_bytes: size("MemTotal")?, free_bytes: size("MemAvailable")? })
}

/// The capabilities that probes need and memtide lacks.
pub fn missing_capabilities() -> Vec<&'static str> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [("CAP_BPF", CapabilitySet::BPF), ("CAP_PERFMON", CapabilitySet::PERFMON)];
    let lacks = |capability| !held.intersects(capability | CapabilitySet::SYS_ADMIN);
    needed.into_iter().filter(|&(_, capability)| lacks(capability)).map(|(name, _)| name).collect()
}

/// Root in a user namespace holds every capability, and none of them counts for eBPF.
pub fn in_user_namespace() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map");
    map.is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// In this mode of lockdown, probes may not read the kernel's memory.
pub fn is_locked_down() -> bool {
    fs::read_to_string("/sys/kernel/security/lockdown")
        .is_ok_and(|modes| modes.contains("[confidentiality]"))
}

/// Whether `/proc` numbers processes as memtide's own PID namespace does.
pub fn proc_is_ours() -> bool {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    status.lines().any(|line| line.starts_with("NSpid:") && line.split_whitespace().count() == 2)
}

/// Each probed process takes descriptors for its links and its files.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// After one large block is freed, glibc would keep up to 64 MiB free in each thread's heap.
pub fn limit_heap_slack() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls have no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
    }
}

/// For the end of work that is done once. Lets go of freed heap, and of the program's pages: those
/// that are still used come back from the page cache, and the rest do not. A debugger's
/// breakpoints go with them.
pub fn release_setup() {
    trim_heap();
    unsafe extern "C" {
        // The linker sets these around the headers and the code. Nothing between them is written to.
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let whole_pages = (end.addr() - start.addr()) / page_size() * page_size();
    // SAFETY: the pages are unchanged copies of a file's, and are read from it again.
    unsafe { libc::madvise(start.cast_mut().cast(), whole_pages, libc::MADV_DONTNEED) };
}

/// Returns freed heap to the kernel. Reading the kernel's BTF leaves tens of megabytes of it.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
