//! The `bpf` calls that aya does not wrap: batches, and links with many uprobes.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::num::NonZeroI32;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::{fs, io, ptr};

use aya_obj::Function;
use aya_obj::generated::{
    HW_BREAKPOINT_W, PERF_EVENT_IOC_REFRESH, PERF_FLAG_FD_CLOEXEC, bpf_attach_type, bpf_cmd,
    bpf_prog_type, perf_event_attr, perf_type_id,
};
use bytemuck::Pod;

pub const ATTACH_UPROBE_MULTI: u32 = 48;
pub const ATTACH_UPROBE_SESSION: u32 = 57;
const BATCH_ENTRIES: usize = 512;

/// # Safety
/// `attributes` must be the start of `bpf_attr` for this command, with valid pointers in it.
unsafe fn bpf<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller's promise. The kernel takes the rest of `bpf_attr` to be zero.
    match unsafe {
        libc::syscall(libc::SYS_bpf, command, ptr::from_mut(attributes), size_of::<T>())
    } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for `bpf`, and the command must return a new descriptor.
unsafe fn bpf_open<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)?)) }
}

/// Two 32-bit fields of `bpf_attr` in one word.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn address<T: ?Sized>(value: *const T) -> u64 {
    value.cast::<u8>().expose_provenance() as u64
}

/// A map whose keys and values have the sizes of `K` and `V`.
#[derive(Clone)]
pub struct Table<K, V> {
    fd: Arc<OwnedFd>,
    types: PhantomData<(K, V)>,
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn open(fd: Arc<OwnedFd>) -> io::Result<Self> {
        let sizes = [("key_size", size_of::<K>()), ("value_size", size_of::<V>())];
        if sizes.iter().any(|&(name, size)| fd_figure(fd.as_fd(), name) != Some(size as u64)) {
            return Err(io::Error::other("the map's layout is not the daemon's"));
        }
        Ok(Self { fd, types: PhantomData })
    }

    pub fn fd(&self) -> &Arc<OwnedFd> {
        &self.fd
    }

    fn element(&self, command: bpf_cmd, key: &K, value: *const V) -> io::Result<i32> {
        let mut attributes = [self.fd.as_raw_fd() as u64, address(key), address(value)];
        // SAFETY: `open` checked the sizes, and callers pass a value that suits the command.
        unsafe { bpf(command, &mut attributes) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let mut value = V::zeroed();
        self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, &raw mut value).ok().map(|_| value)
    }

    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, value).map(drop)
    }

    /// Returns whether the key was there.
    pub fn remove(&self, key: &K) -> bool {
        self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, key, ptr::null()).is_ok()
    }

    /// Visits every entry of a map. One that stays for the whole scan is seen exactly once.
    pub fn scan(&self, visit: impl FnMut(&K, &V)) -> io::Result<()> {
        self.batches(bpf_cmd::BPF_MAP_LOOKUP_BATCH, 0..u32::MAX, visit)
    }

    /// Visits a part of an array.
    pub fn scan_part(&self, indices: Range<u32>, visit: impl FnMut(&K, &V)) -> io::Result<()> {
        self.batches(bpf_cmd::BPF_MAP_LOOKUP_BATCH, indices, visit)
    }

    pub fn drain(&self, visit: impl FnMut(&K, &V)) -> io::Result<()> {
        self.batches(bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_BATCH, 0..u32::MAX, visit)
    }

    fn batches(
        &self,
        command: bpf_cmd,
        part: Range<u32>,
        mut visit: impl FnMut(&K, &V),
    ) -> io::Result<()> {
        let mut keys = vec![K::zeroed(); BATCH_ENTRIES];
        let mut values = vec![V::zeroed(); BATCH_ENTRIES];
        // In an array, the cursor is the index before the next.
        let (mut cursor, mut left) = (u64::from(part.start.saturating_sub(1)), part.len());
        let mut resume_at = if part.start == 0 { 0 } else { address(&raw const cursor) };
        loop {
            let mut attributes = [
                resume_at,
                address(&raw mut cursor),
                address(keys.as_mut_ptr()),
                address(values.as_mut_ptr()),
                pair(BATCH_ENTRIES.min(left) as u32, self.fd.as_raw_fd() as u32),
            ];
            // SAFETY: both buffers hold as many entries as are asked for.
            let finished = match unsafe { bpf(command, &mut attributes) } {
                Err(error) if error.kind() == io::ErrorKind::NotFound => true,
                outcome => outcome.map(|_| false)?,
            };
            let count = attributes[4] as u32 as usize;
            keys.iter().zip(&values).take(count).for_each(|(key, value)| visit(key, value));
            left -= count;
            if finished || left == 0 {
                return Ok(());
            }
            resume_at = address(&raw const cursor);
        }
    }
}

/// A number from a descriptor's entry in `/proc/self/fdinfo`.
pub fn fd_figure(fd: BorrowedFd<'_>, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd())).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}

pub fn open_btf(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the command takes an id and no pointer.
    unsafe { bpf_open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut [u64::from(id)]) }
}

/// Loads a uprobe program for a kind of link that has to be named at load time.
pub fn load_uprobe(
    name: &str,
    function: &Function,
    btf: BorrowedFd<'_>,
    license: &CStr,
    attach_type: u32,
) -> io::Result<OwnedFd> {
    let (code, types) = (&function.instructions[..], function.func_info.func_info_bytes());
    let mut padded_name = [0u8; 16];
    padded_name[..15].iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
    let [name_start, name_end]: [u64; 2] = bytemuck::cast(padded_name);
    let mut attributes = [
        pair(bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32, code.len() as u32),
        address(code),
        address(license.as_ptr()),
        0, // log level and size
        0, // log buffer
        0, // kernel version and flags
        name_start,
        name_end,
        pair(0, attach_type),
        pair(btf.as_raw_fd() as u32, function.func_info_rec_size as u32),
        address(types.as_ptr()),
        function.func_info.len() as u64,
    ];
    // SAFETY: the code, its types and the licence outlive the call.
    unsafe { bpf_open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
}

pub struct UprobeLink<'a> {
    pub attach_type: u32,
    pub path: &'a CStr,
    /// Each one's offset in the file, that of its semaphore or 0, and its cookie.
    pub probes: &'a [[u64; 3]],
    pub on_return: bool,
    /// Zero would mean every process on the host.
    pub pid: NonZeroI32,
}

pub fn link_uprobes(program: BorrowedFd<'_>, link: &UprobeLink<'_>) -> io::Result<OwnedFd> {
    let [offsets, semaphores, cookies] =
        [0, 1, 2].map(|column| link.probes.iter().map(|probe| probe[column]).collect::<Vec<_>>());
    let mut attributes = [
        program.as_raw_fd() as u64,
        link.attach_type.into(),
        address(link.path.as_ptr()),
        address(offsets.as_ptr()),
        address(semaphores.as_ptr()),
        address(cookies.as_ptr()),
        pair(offsets.len() as u32, link.on_return.into()),
        u64::from(link.pid.get() as u32),
    ];
    // SAFETY: the path and the arrays outlive the call, and the arrays have one length.
    unsafe { bpf_open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// A disabled perf event for one thread's writes to four bytes. It ends with the thread's program.
pub fn open_watchpoint(thread: NonZeroI32, address: u64) -> io::Result<OwnedFd> {
    // SAFETY: it holds only integers.
    let mut event: perf_event_attr = unsafe { std::mem::zeroed() };
    (event.type_, event.size) =
        (perf_type_id::PERF_TYPE_BREAKPOINT as u32, size_of::<perf_event_attr>() as u32);
    (event.bp_type, event.__bindgen_anon_1.sample_period) = (HW_BREAKPOINT_W, 1);
    (event.__bindgen_anon_3.bp_addr, event.__bindgen_anon_4.bp_len) = (address, 4);
    event.set_disabled(1);
    event.set_exclude_kernel(1);
    event.set_exclude_hv(1);
    event.set_remove_on_exec(1);
    let (any_cpu, no_group, flags) = (-1, -1, libc::c_ulong::from(PERF_FLAG_FD_CLOEXEC));
    // SAFETY: the attributes outlive the call, which returns a new descriptor.
    unsafe {
        match libc::syscall(
            libc::SYS_perf_event_open,
            &raw const event,
            thread.get(),
            any_cpu,
            no_group,
            flags,
        ) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

pub fn link_perf_event(
    program: BorrowedFd<'_>,
    event: BorrowedFd<'_>,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let mut attributes = [
        pair(program.as_raw_fd() as u32, event.as_raw_fd() as u32),
        bpf_attach_type::BPF_PERF_EVENT as u64,
        cookie,
    ];
    // SAFETY: the command takes no pointer.
    unsafe { bpf_open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// Enables a perf event, which the kernel disables again after this many hits.
pub fn enable_for(event: BorrowedFd<'_>, hits: u32) -> io::Result<()> {
    let (request, hits) = (PERF_EVENT_IOC_REFRESH as libc::Ioctl, libc::c_ulong::from(hits));
    // SAFETY: the request takes a number.
    match unsafe { libc::ioctl(event.as_raw_fd(), request, hits) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
