//! What the probes tell of a process that serves requests.

use crate::Header;

/// What a syscall does, as far as requests go. The values of [`Call::role`].
pub mod call_role {
    pub const OTHER: u32 = 0;
    pub const RECEIVE: u32 = 1;
    pub const SEND: u32 = 2;
    pub const ACCEPT: u32 = 3;
    pub const CONNECT: u32 = 4;
    pub const OPEN: u32 = 5;
    pub const CLOSE: u32 = 6;
    /// It will send no more.
    pub const SHUTDOWN: u32 = 7;
}

/// The values in the map of servers. A process with no entry is heard once it accepts a connection
/// or receives what looks like a request.
pub mod hearing {
    pub const HEARD: u32 = 1;
    /// It serves some other protocol, so only a request will do.
    pub const MUTED: u32 = 2;
}

pub const TAIL_BYTES: usize = 8;

/// This much of a path tells it from others, with its length.
pub const PATH_WORDS: usize = 8;

/// Stands for a request where a task and a connection are matched. It is never zero.
#[inline(always)]
pub fn request_fingerprint(method: [u8; 3], path: &[u64; PATH_WORDS], path_bytes: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let start =
        u64::from_le_bytes([method[0], method[1], method[2], 0, 0, 0, 0, 0]) | path_bytes << 32;
    path.iter().fold(start, |sum, word| (sum.rotate_left(29) ^ word).wrapping_mul(GOLDEN_RATIO)) | 1
}

crate::layout! {
    /// A thread's running totals.
    #[derive(Default)]
    pub struct Meter {
        pub cpu_ns: u64,
        /// The part of that in syscalls.
        pub system_ns: u64,
        pub minor_faults: u64,
        pub major_faults: u64,
        pub switches: u64,
        pub disk_read_bytes: u64,
        pub disk_written_bytes: u64,
        /// Counted only under heap probes.
        pub malloc_bytes: u64,
    }

    /// A syscall that has returned. `header.pid` is its thread.
    pub struct Call {
        pub header: Header,
        pub syscall: u32,
        pub role: u32,
        pub descriptor: u64,
        pub result: u64,
        pub elapsed_ns: u64,
        /// The inode of the stream socket that it used or accepted, or 0.
        pub socket: u64,
        /// Non-zero if an earlier record of this thread found no room.
        pub follows_loss: u64,
        pub meter: Meter,
        /// These four are filled in only with a socket. The last two are one more than the
        /// collector's totals, or 0 if those are unknown.
        pub resident_pages: u64,
        pub virtual_pages: u64,
        pub collections: u64,
        pub collecting_ns: u64,
    }

    /// One buffer of the `Call` that its thread reports next, followed by its first bytes.
    pub struct Payload {
        pub header: Header,
        pub length: u64,
        pub captured: u64,
        /// Its last bytes, or zeros, if not all was captured.
        pub tail: [u8; TAIL_BYTES],
    }
}
