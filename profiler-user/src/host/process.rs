//! One process, through `/proc`. A read that fails means that it has just ended.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use procfs::FromRead;

use crate::model::ids::{Address, Pid};
use crate::model::reading::{Sharing, Sizes, Usage, Vitals};

const PF_KTHREAD: u32 = 0x0020_0000;

/// A file under `/proc/PID`. A name in it can hold any bytes.
pub fn read(pid: Pid, name: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(2048);
    // Through `take`, which does not first ask the file for a size that it does not have.
    File::open(format!("/proc/{pid}/{name}"))?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The value on the line that begins with `name`, in a file of such lines.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([':', ' '])).map(str::trim)
}

pub fn kibibytes(text: &str, name: &str) -> Option<u64> {
    Some(field(text, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

/// `/proc/PID/stat`, the cheapest reading there is. While it stays the same, so do the sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub comm: String,
    pub parent: Pid,
    pub is_kernel_thread: bool,
    pub usage: Usage,
    threads: u64,
    address_space: u64,
    resident_pages: u64,
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let stat = procfs::process::Stat::from_read(read(pid, "stat").ok()?.as_bytes()).ok()?;
    let tick_ns = 1_000_000_000 / procfs::ticks_per_second();
    Some(Stat {
        comm: stat.comm,
        parent: Pid(stat.ppid as u32),
        is_kernel_thread: stat.flags & PF_KTHREAD != 0,
        usage: Usage {
            minor_faults: stat.minflt,
            major_faults: stat.majflt,
            user_ns: stat.utime * tick_ns,
            system_ns: stat.stime * tick_ns,
        },
        threads: stat.num_threads as u64,
        address_space: stat.vsize,
        resident_pages: stat.rss,
    })
}

impl Stat {
    /// False when its main thread has ended, and `/proc/PID` no longer shows its memory.
    pub fn shows_memory(&self) -> bool {
        self.address_space > 0
    }
}

/// `thread` is any thread of the process that is alive.
pub fn vitals(thread: Pid, stat: &Stat) -> Option<Vitals> {
    let status = read(thread, "status").ok()?;
    let size = |name| kibibytes(&status, name);
    let sizes = Sizes {
        anon: size("RssAnon")?,
        file: size("RssFile")?,
        shmem: size("RssShmem")?,
        swap: size("VmSwap")?,
        address_space: size("VmSize")?,
    };
    let (usage, threads) = (stat.usage, stat.threads);
    Some(Vitals {
        sizes,
        peak_resident: size("VmHWM")?,
        usage,
        threads,
        open_fds: open_fds(thread),
    })
}

pub fn open_fds(thread: Pid) -> Option<u64> {
    let folder = format!("/proc/{thread}/fd");
    // From Linux 6.2 the folder's size is the count, which spares listing it.
    match fs::metadata(&folder).ok()?.size() {
        0 => Some(fs::read_dir(folder).ok()?.count() as u64),
        count => Some(count),
    }
}

/// The kernel's count of a process's reads and writes.
#[derive(Clone, Copy)]
pub struct IoCalls {
    count: u64,
    childrens_faults: u64,
}

pub fn io_calls(pid: Pid) -> Option<IoCalls> {
    let io = procfs::process::Io::from_read(read(pid, "io").ok()?.as_bytes()).ok()?;
    let stat = procfs::process::Stat::from_read(read(pid, "stat").ok()?.as_bytes()).ok()?;
    Some(IoCalls { count: io.syscr + io.syscw, childrens_faults: stat.cminflt })
}

impl IoCalls {
    /// `None` if it has reaped a child meanwhile, since that adds the child's count to its own.
    pub fn since(self, before: Self) -> Option<u64> {
        let has_reaped = self.childrens_faults != before.childrens_faults;
        self.count.checked_sub(before.count).filter(|_| !has_reaped)
    }
}

/// Walks the process's page tables, at about 10 ms for each gigabyte.
pub fn sharing(thread: Pid) -> Option<Sharing> {
    let rollup = read(thread, "smaps_rollup").ok()?;
    let size = |name| kibibytes(&rollup, name);
    Some(Sharing {
        proportional: size("Pss")?,
        private: size("Private_Clean")? + size("Private_Dirty")?,
        lazily_freed: size("LazyFree")?,
    })
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid)
}

pub fn all() -> impl Iterator<Item = Pid> {
    numbered_entries("/proc")
}

/// The main thread, or if that has ended, the oldest that has not.
pub fn live_thread(pid: Pid) -> Option<Pid> {
    let alive = |thread: &Pid| stat(*thread).is_some_and(|stat| stat.shows_memory());
    Some(pid).filter(alive).or_else(|| numbered_entries(&format!("/proc/{pid}/task")).find(alive))
}

pub fn thread_ids(pid: Pid) -> Vec<Pid> {
    numbered_entries(&format!("/proc/{pid}/task")).collect()
}

/// How often a thread has left a CPU.
pub fn context_switches(pid: Pid, thread: Pid) -> u64 {
    let status = read(pid, &format!("task/{thread}/status")).unwrap_or_default();
    let count = |name| field(&status, name)?.parse::<u64>().ok();
    ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].into_iter().filter_map(count).sum()
}

pub struct Thread {
    pub id: Pid,
    /// `None` while it runs.
    pub stack_pointer: Option<Address>,
}

/// The main thread comes first. Asking where a thread waits does not stop it.
pub fn threads(pid: Pid) -> Vec<Thread> {
    let thread = |id| {
        let call = read(pid, &format!("task/{id}/syscall")).unwrap_or_default();
        let pointer = call
            .split_whitespace()
            .nth_back(1)
            .and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Thread { id, stack_pointer: pointer.map(Address) }
    };
    thread_ids(pid).into_iter().map(thread).collect()
}

/// The path of its executable, as it would name it.
pub fn program(thread: Pid) -> Option<String> {
    let path = fs::read_link(format!("/proc/{thread}/exe")).ok()?;
    Some(path.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
}

/// The process that a thread belongs to.
pub fn owner(thread: Pid) -> Option<Pid> {
    field(&read(thread, "status").ok()?, "Tgid")?.parse().ok().map(Pid)
}

pub fn has_shadow_stack(thread: Pid) -> bool {
    let status = read(thread, "status").unwrap_or_default();
    field(&status, "x86_Thread_features").is_some_and(|features| features.contains("shstk"))
}
