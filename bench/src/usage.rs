//! What a process uses, by the kernel's account rather than its own.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use memtide_tests::proc;

pub const MB: f64 = 1e6;

/// Over its living threads.
pub fn cpu_seconds(pid: u32) -> f64 {
    let on_cpu = |schedstat: String| schedstat.split(' ').next()?.parse::<f64>().ok();
    files(pid, "task", "/schedstat").filter_map(on_cpu).sum::<f64>() / 1e9
}

/// With the threads that have ended, to the nearest tick.
pub fn process_cpu_seconds(pid: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = proc::read(pid, "stat");
    let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// That of its thread with this name.
pub fn thread_cpu_seconds(pid: u32, name: &str) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(|it| it.path());
    let on_cpu = |thread: PathBuf| {
        fs::read_to_string(thread.join("comm")).ok().filter(|comm| comm.trim_end() == name)?;
        fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    threads.filter_map(on_cpu).sum::<f64>() / 1e9
}

pub fn resident_bytes(pid: u32) -> f64 {
    proc::bytes(pid, "status", "VmRSS") as f64
}

pub fn descriptors(pid: u32) -> usize {
    files(pid, "fdinfo", "").count()
}

/// How many of the kernel's hooks it holds.
pub fn links(pid: u32) -> usize {
    files(pid, "fdinfo", "").filter(|info| info.contains("link_type:")).count()
}

/// The memory of the eBPF maps that it holds, each counted once.
pub fn map_bytes(pid: u32) -> f64 {
    let id_and_size = |info: String| {
        let field =
            |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        Some((field("map_id:")?, field("memlock:")?))
    };
    let maps: HashMap<u64, u64> = files(pid, "fdinfo", "").filter_map(id_and_size).collect();
    maps.values().sum::<u64>() as f64
}

/// The text of `/proc/PID/FOLDER/*SUFFIX`, without the entries that vanish meanwhile.
fn files(pid: u32, folder: &str, suffix: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().flatten();
    entries.filter_map(move |entry| {
        fs::read_to_string(format!("{}{suffix}", entry.path().display())).ok()
    })
}
