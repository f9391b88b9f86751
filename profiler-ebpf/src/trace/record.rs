//! Builds the record of a traced call. It takes paths and addresses, and never the data moved.

use aya_ebpf::helpers::generated::{
    bpf_probe_read_kernel, bpf_probe_read_kernel_str, bpf_probe_read_user, bpf_probe_read_user_str,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::{
    ADDRESS_BYTES, PATH_BYTES, SyscallRule, TracedCall, effect, errno_of, names_end, source,
    subject,
};

use super::descriptor::{AF_UNIX, Described, Place, describe_file, root_folder};
use super::{RULES, arguments};
use crate::config::{config, element};
use crate::process::Thread;
use crate::ring;
use crate::task::{Task, field};
use crate::walk::{Step, Walk, read, repeat};
use crate::x86_64::Current;

const TEXT_BYTES: usize = 4 * PATH_BYTES;
/// `NAME_MAX`, and the closing zero.
const NAME_BYTES: usize = 256;
const MAX_DEPTH: u32 = 128;
const AT_FDCWD: i32 = -100;
const SLASH: u32 = b'/' as u32;
const UNREADABLE: u32 = 256;

#[repr(C)]
struct Record {
    call: TracedCall,
    /// The verifier knows only that a text begins within the first four parts.
    text: [u8; TEXT_BYTES + PATH_BYTES],
    used: u64,
}

/// Only the probe on `sys_exit` uses it, and the kernel does not run that twice at once on a CPU.
#[map]
static TRACE_RECORD: PerCpuArray<Record> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn record() -> Option<&'static mut Record> {
    // SAFETY: the value is this CPU's.
    TRACE_RECORD.get_ptr_mut(0).map(|record| unsafe { &mut *record })
}

#[inline(always)]
pub fn scratch() -> Option<&'static mut TracedCall> {
    record().map(|record| &mut record.call)
}

/// Completes the call in `scratch`, and sends it. Zero if there was no room. Like the functions
/// below, it is exported for the verifier's sake.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_with_subject() -> u32 {
    let Some((record, thread)) = record().zip(Thread::find(Current::get().tid())) else { return 0 };
    let Some(rule) = element(&RULES, record.call.rule) else { return 0 };
    (record.used, record.call.text_bytes, record.call.subject) = (0, [0; 4], subject::UNKNOWN);
    if rule.path != source::NONE {
        add_paths(record, rule, thread);
    } else if rule.address == source::NONE || !add_address(record, rule, thread) {
        if rule.effect != effect::CLOSES {
            describe_file(if rule.descriptor == source::NONE { 0 } else { thread.trace.file });
        }
        add_descriptor(record, &thread.trace.described);
    }
    let bytes =
        size_of::<TracedCall>() + core::hint::black_box(record.used as usize).min(TEXT_BYTES);
    ring::send_traced(core::ptr::from_mut(record), bytes).into()
}

#[inline(always)]
fn add_paths(record: &mut Record, rule: &SyscallRule, thread: &mut Thread) {
    let current = Current::get();
    let has_executed = rule.effect == effect::EXECUTES && errno_of(record.call.result) == 0;
    record.call.subject = subject::PATH;
    // `exec` leaves the program's path above the environment of its new stack.
    let (path, folder) = match has_executed {
        true => (Task::current().memory().environment_end(), source::NONE),
        false => (arguments::at(current, rule.path), rule.descriptor),
    };
    // A path that is null or empty stands for the descriptor.
    match add_user_text(0, path) {
        SLASH => {}
        UNREADABLE if path != 0 => record.call.subject = subject::UNKNOWN,
        first => {
            if rule.effect != effect::CHANGES_FOLDER {
                describe_folder(thread, folder, thread.trace.file);
            }
            if matches!(first, 0 | UNREADABLE) {
                (record.used, record.call.text_bytes) = (0, [0; 4]);
                return add_descriptor(record, &thread.trace.described);
            }
            add_names(1);
        }
    }
    if rule.second_path != source::NONE
        && add_user_text(2, arguments::at(current, rule.second_path)) != SLASH
    {
        let file = current.file(arguments::descriptor(rule.second_folder.into()));
        describe_folder(thread, rule.second_folder, file);
        add_names(3);
    }
}

#[inline(always)]
fn describe_folder(thread: &mut Thread, from: u8, file: u64) {
    if from == source::NONE || arguments::descriptor(from.into()) as i32 == AT_FDCWD {
        thread.trace.described.working_folder();
    } else {
        describe_file(file);
    }
}

/// False if the call has none.
#[inline(always)]
fn add_address(record: &mut Record, rule: &SyscallRule, thread: &mut Thread) -> bool {
    const MESSAGE_NAME_BYTES: u32 = 8;
    let current = Current::get();
    let (address, bytes) = match rule.address {
        source::MESSAGE => {
            let message = arguments::at(current, 1);
            (read(message, 0u32), read(message, MESSAGE_NAME_BYTES))
        }
        index => (arguments::at(current, index), arguments::at(current, index + 1) as u32),
    };
    let bytes = core::hint::black_box(bytes).min(ADDRESS_BYTES as u32);
    let to = record.text.as_mut_ptr().cast();
    // SAFETY: the helper checks the address, and the text has room.
    if address == 0 || unsafe { bpf_probe_read_user(to, bytes, address as *const _) } != 0 {
        return false;
    }
    (record.used, record.call.text_bytes[0]) = (bytes.into(), bytes as u16);
    record.call.subject = if rule.effect == effect::BINDS { subject::LOCAL } else { subject::PEER };
    if record.text[0] == AF_UNIX as u8 && !matches!(record.text[2], 0 | b'/') {
        thread.trace.described.working_folder();
        add_names(1);
    }
    true
}

#[inline(always)]
fn add_descriptor(record: &mut Record, described: &Described) {
    record.call.subject = described.subject;
    match described.subject {
        subject::PATH => drop(add_names(1)),
        subject::PEER | subject::LOCAL => {
            let (to, from) = (record.text.as_mut_ptr(), &raw const described.address);
            // SAFETY: both have that much room.
            unsafe { bpf_probe_read_kernel(to.cast(), ADDRESS_BYTES as u32, from.cast()) };
            let bytes = described.address.bytes;
            (record.used, record.call.text_bytes[0]) = (bytes.into(), bytes as u16);
        }
        _ => {}
    }
}

impl Record {
    #[inline(always)]
    fn end(&mut self) -> *mut u8 {
        // SAFETY: the offset is masked to the text's size.
        unsafe {
            self.text.as_mut_ptr().add(core::hint::black_box(self.used as usize) % TEXT_BYTES)
        }
    }

    #[inline(always)]
    fn add(&mut self, part: u32, bytes: i64) {
        let bytes = bytes & !(bytes >> 63);
        self.call.text_bytes[part as usize % 4] += bytes as u16;
        self.used += bytes as u64;
    }
}

/// Adds a string with its closing zero, and returns its first byte or `UNREADABLE`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_user_text(part: u32, address: u64) -> u32 {
    let Some(record) = record() else { return 0 };
    let to = record.end();
    // SAFETY: the helper checks the address, and the text has room.
    let (bytes, first) = unsafe {
        (bpf_probe_read_user_str(to.cast(), PATH_BYTES as u32, address as *const _), to.read())
    };
    record.add(part, bytes);
    if bytes < 0 { UNREADABLE } else { first.into() }
}

/// Adds the names that lead up from the running thread's `described`, as its process would see them.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_names(part: u32) -> u32 {
    let Some((record, thread)) = record().zip(Thread::find(Current::get().tid())) else { return 0 };
    let Described { subject, place, inode, .. } = thread.trace.described;
    if subject != subject::PATH
        || field::<u64>(place.dentry, config!(offsets.dentry_inode)) != inode
    {
        return 0;
    }
    let mut climb = Climb { record, place, root: root_folder(), part, end: names_end::CUT.into() };
    repeat(MAX_DEPTH, &mut climb);
    // SAFETY: the text has room.
    unsafe { climb.record.end().write(climb.end as u8) };
    climb.record.add(part, 1);
    0
}

struct Climb<'a> {
    record: &'a mut Record,
    place: Place,
    root: Place,
    part: u32,
    end: u32,
}

impl Walk for Climb<'_> {
    #[inline(always)]
    fn step(&mut self) -> Step {
        let Place { mount: vfsmount, dentry } = self.place;
        if self.place == self.root {
            self.end = names_end::AT_ROOT.into();
            return Step::Stop;
        }
        if dentry == field(vfsmount, config!(offsets.vfsmount_root)) {
            let within = u64::from(config!(offsets.mount_vfsmount));
            let mount = vfsmount.wrapping_sub(within);
            self.place = Place {
                mount: field::<u64>(mount, config!(offsets.mount_parent)).wrapping_add(within),
                dentry: field(mount, config!(offsets.mount_point)),
            };
            // A file from outside its root is named from the top.
            if self.place.mount == vfsmount {
                self.root = self.place;
            }
            return Step::Next;
        }
        if usize::from(self.record.call.text_bytes[self.part as usize % 4])
            >= PATH_BYTES - NAME_BYTES
        {
            return Step::Stop;
        }
        let name: u64 = field(dentry, config!(offsets.dentry_name));
        let to = self.record.end().cast();
        // SAFETY: the helper checks the address, and the text has room.
        let bytes = unsafe { bpf_probe_read_kernel_str(to, NAME_BYTES as u32, name as *const _) };
        self.record.add(self.part, bytes);
        self.place.dentry = field(dentry, config!(offsets.dentry_parent));
        if self.place.dentry == dentry {
            self.end = names_end::NAMELESS.into();
            return Step::Stop;
        }
        Step::Next
    }
}
