//! What `/proc` says of a process: the truth that memtide's reports are held to.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

#[track_caller]
pub fn read(pid: u32, file: &str) -> String {
    let path = format!("/proc/{pid}/{file}");
    let bytes = fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A field of `/proc/PID/status`.
#[track_caller]
pub fn status(pid: u32, name: &str) -> String {
    field(pid, "status", name)
}

/// A field in kB of `status` or `smaps_rollup`, in bytes.
#[track_caller]
pub fn bytes(pid: u32, file: &str, name: &str) -> i64 {
    1024 * field(pid, file, name).trim_end_matches(" kB").parse::<i64>().unwrap()
}

/// Its children, zombies included.
pub fn children(pid: u32) -> Vec<u32> {
    let parent = pid.to_string();
    let is_child = |child: &u32| {
        let stat = fs::read(format!("/proc/{child}/stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        stat.rsplit(") ").next().and_then(|rest| rest.split(' ').nth(1)) == Some(&parent)
    };
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect()
}

#[track_caller]
pub fn descriptors(pid: u32) -> fs::ReadDir {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap()
}

/// Waits until its main thread is blocked in the syscall with this number.
#[track_caller]
pub fn wait_until_in_syscall(pid: u32, number: u32) {
    let prefix = format!("{number} ");
    crate::wait_until("it blocks in a syscall", || read(pid, "syscall").starts_with(&prefix));
}

/// How many bytes of its code differ from their files, which is how many uprobes it has.
pub fn breakpoints(pid: u32) -> usize {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let changed_bytes = |line: &str| {
        let [range, "r-xp", offset, _, inode, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-').filter(|_| inode != "0")?;
        let (start, end) = (hex(start), hex(end));
        let file = File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}")).unwrap();
        let mut running = vec![0; (end - start) as usize];
        let mut stored = running.clone();
        memory.read_exact_at(&mut running, start).unwrap();
        file.read_at(&mut stored, hex(offset)).unwrap();
        Some(running.iter().zip(&stored).filter(|(running, stored)| running != stored).count())
    };
    read(pid, "maps").lines().filter_map(changed_bytes).sum()
}

#[track_caller]
fn field(pid: u32, file: &str, name: &str) -> String {
    let text = read(pid, file);
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("no {name} in /proc/{pid}/{file}")).trim().to_owned()
}
