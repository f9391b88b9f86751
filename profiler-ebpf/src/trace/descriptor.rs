//! Tells what an open file is: its place in the tree, or a socket's address.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use profiler_common::{ADDRESS_BYTES, subject};

use crate::config::config;
use crate::process::Thread;
use crate::task::{Task, field};
use crate::x86_64::Current;

const S_IFMT: u16 = 0o170_000;
const S_IFIFO: u16 = 0o010_000;
const S_IFCHR: u16 = 0o020_000;
const S_IFSOCK: u16 = 0o140_000;
pub const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const MINOR_BITS: u32 = 20;

/// What a thread that is blocked on a file waits for.
pub mod awaited {
    pub const UNKNOWN: u32 = 0;
    /// A client, a person, or an event.
    pub const WORK: u32 = 1;
    /// A server that it has called.
    pub const ANSWER: u32 = 2;
}

/// A `path`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub mount: u64,
    pub dentry: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Described {
    pub subject: u32,
    pub awaited: u32,
    pub place: Place,
    /// The dentry's. It has another, or none, once it is freed.
    pub inode: u64,
    pub address: Address,
}

/// A `sockaddr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Address {
    internet: Internet,
    rest: [u8; ADDRESS_BYTES - size_of::<Internet>()],
    pub bytes: u32,
}

/// The start of a `sockaddr_in` or a `sockaddr_in6`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Internet {
    family: u16,
    port: u16,
    v4: u32,
    v6: [u64; 2],
}

/// Fills in the running thread's `described`. Exported for the verifier's sake.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn describe_file(file: u64) -> u32 {
    if let Some(thread) = Thread::find(Current::get().tid()) {
        thread.trace.described.file(file);
    }
    0
}

/// The `sock` of a socket's file.
#[inline(always)]
pub fn sock_of(file: u64) -> u64 {
    field(field(file, config!(offsets.file_private)), config!(offsets.socket_sock))
}

#[inline(always)]
pub fn root_folder() -> Place {
    field(field(Task::current().0, config!(offsets.task_fs)), config!(offsets.fs_root))
}

impl Described {
    #[inline(always)]
    pub fn working_folder(&mut self) {
        let folders = field(Task::current().0, config!(offsets.task_fs));
        self.set_place(field(folders, config!(offsets.fs_pwd)));
    }

    #[inline(always)]
    fn set_place(&mut self, place: Place) {
        (self.subject, self.place) = (subject::PATH, place);
        self.inode = field(place.dentry, config!(offsets.dentry_inode));
    }

    #[inline(always)]
    fn file(&mut self, file: u64) {
        (self.subject, self.awaited) = (subject::UNKNOWN, awaited::UNKNOWN);
        if file == 0 {
            return;
        }
        self.set_place(field(file, config!(offsets.file_path)));
        let is_nameless =
            || field::<u64>(self.place.dentry, config!(offsets.dentry_parent)) == self.place.dentry;
        match field::<u16>(self.inode, config!(offsets.inode_mode)) & S_IFMT {
            S_IFSOCK => self.socket(sock_of(file)),
            S_IFIFO if is_nameless() => self.subject = subject::PIPE,
            S_IFCHR if is_terminal(self.inode) => self.awaited = awaited::WORK,
            // An eventfd and its kin.
            0 => self.awaited = awaited::WORK,
            _ => {}
        }
    }

    #[inline(always)]
    fn socket(&mut self, sock: u64) {
        self.subject = subject::UNKNOWN;
        match field(sock, config!(offsets.sock_family)) {
            AF_INET | AF_INET6 => {
                let has_peer = self.address.internet.set(sock);
                self.address.bytes = size_of::<Internet>() as u32;
                // An accepted connection has a copy of its listener's backlog.
                let is_accepted = field::<u32>(sock, config!(offsets.sock_backlog)) != 0;
                self.subject = if has_peer { subject::PEER } else { subject::LOCAL };
                self.awaited =
                    if has_peer && !is_accepted { awaited::ANSWER } else { awaited::WORK };
            }
            AF_UNIX if config!(offsets.unix_address) != 0 => {
                let address_of = |sock| field::<u64>(sock, config!(offsets.unix_address));
                let (own, peers) =
                    (address_of(sock), address_of(field(sock, config!(offsets.unix_peer))));
                if peers != 0 {
                    (self.subject, self.awaited) = (subject::PEER, awaited::ANSWER);
                    self.address.set_unix(peers);
                } else if own != 0 {
                    (self.subject, self.awaited) = (subject::LOCAL, awaited::WORK);
                    self.address.set_unix(own);
                }
            }
            _ => {}
        }
    }
}

#[inline(always)]
fn is_terminal(inode: u64) -> bool {
    matches!(field::<u32>(inode, config!(offsets.inode_device)) >> MINOR_BITS, 4 | 5 | 136..=143)
}

impl Internet {
    /// The peer's if there is one, and else its own. Returns which.
    #[inline(always)]
    pub fn set(&mut self, sock: u64) -> bool {
        self.port = field(sock, config!(offsets.sock_peer_port));
        let has_peer = self.port != 0;
        let (mut v4, mut v6) = (config!(offsets.sock_peer_v4), config!(offsets.sock_peer_v6));
        if !has_peer {
            self.port = field::<u16>(sock, config!(offsets.sock_own_port)).to_be();
            (v4, v6) = (config!(offsets.sock_own_v4), config!(offsets.sock_own_v6));
        }
        self.family = field(sock, config!(offsets.sock_family));
        (self.v4, self.v6) = (field(sock, v4), field(sock, v6));
        has_peer
    }
}

impl Address {
    #[inline(always)]
    fn set_unix(&mut self, address: u64) {
        let bytes = field::<u32>(address, config!(offsets.unix_address_length));
        let bytes = core::hint::black_box(bytes).min(ADDRESS_BYTES as u32);
        let name = address + u64::from(config!(offsets.unix_address_name));
        // SAFETY: the helper checks the address, and the struct begins with that much room.
        unsafe { bpf_probe_read_kernel(core::ptr::from_mut(self).cast(), bytes, name as *const _) };
        self.bytes = bytes;
    }
}
