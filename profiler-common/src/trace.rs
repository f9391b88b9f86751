//! What the probes know of each syscall, and what they tell of a traced one.

use crate::{Header, UNKNOWN_SYSCALL};

/// The 64-bit table, and then the 32-bit one.
pub const SYSCALL_RULES: u32 = 2 * (UNKNOWN_SYSCALL + 1);
/// Room for a `sockaddr_un`.
pub const ADDRESS_BYTES: usize = 112;
/// For each of a call's paths, and for each folder that one is relative to.
pub const PATH_BYTES: usize = 1024;

/// Where a syscall has a descriptor or an address. Smaller values are the indexes of arguments.
pub mod source {
    pub const NONE: u8 = 8;
    /// In an array of `pollfd`.
    pub const POLLED: u8 = 9;
    /// In an `fd_set`.
    pub const SELECTED: u8 = 10;
    /// In a `msghdr`.
    pub const MESSAGE: u8 = 11;
}

/// When a syscall that blocks is waiting for work. The values of [`SyscallRule::waits`].
pub mod waits {
    pub const NEVER: u8 = 0;
    pub const ALWAYS: u8 = 1;
    /// If it reads a client's connection, a terminal or a source of events.
    pub const READING: u8 = 2;
    /// Unless it watches just a connection that the process made.
    pub const POLLING: u8 = 3;
    /// Unless the futex is a lock.
    pub const FUTEX: u8 = 4;
}

/// What a syscall does that needs care. The values of [`SyscallRule::effect`].
pub mod effect {
    pub const NONE: u8 = 0;
    pub const CLOSES: u8 = 1;
    pub const CHANGES_FOLDER: u8 = 2;
    pub const EXECUTES: u8 = 3;
    pub const CONNECTS: u8 = 4;
    pub const BINDS: u8 = 5;
}

/// What a traced call works on. The values of [`TracedCall::subject`].
pub mod subject {
    pub const UNKNOWN: u32 = 0;
    /// A path among its arguments, or a descriptor's file.
    pub const PATH: u32 = 1;
    pub const PIPE: u32 = 2;
    pub const PEER: u32 = 3;
    /// A socket's own address.
    pub const LOCAL: u32 = 4;
}

/// How a list of names that leads up from a file ends: its last byte.
pub mod names_end {
    pub const AT_ROOT: u8 = 1;
    /// The file is in no folder, as an eventfd.
    pub const NAMELESS: u8 = 2;
    pub const CUT: u8 = 3;
}

crate::layout! {
    pub struct SyscallRule {
        /// A bit for each errno that programs expect of it.
        pub routine_errnos: [u64; 2],
        /// Non-zero if `--trace` names it.
        pub is_traced: u8,
        pub waits: u8,
        pub effect: u8,
        /// These five hold a `source`. With a path, the descriptor is its folder's.
        pub descriptor: u8,
        pub path: u8,
        pub second_folder: u8,
        pub second_path: u8,
        pub address: u8,
    }

    /// Followed by four texts: a path or a `sockaddr`, the names that lead up from its folder, and
    /// the same for a second path. Each name ends with a zero.
    pub struct TracedCall {
        /// Its time is when the call returned, and is that of the sample with its stack.
        pub header: Header,
        /// An index into the rules.
        pub rule: u32,
        pub subject: u32,
        pub result: u64,
        /// Zero if its start was not seen.
        pub elapsed_ns: u64,
        pub is_idle: u64,
        pub text_bytes: [u16; 4],
    }
}

#[inline(always)]
pub fn rule_index(syscall: u32, is_32_bit: bool) -> u32 {
    syscall.min(UNKNOWN_SYSCALL) + u32::from(is_32_bit) * (UNKNOWN_SYSCALL + 1)
}

/// The syscall's number, and whether it is in the 32-bit table.
#[inline(always)]
pub fn rule_syscall(index: u32) -> (u32, bool) {
    (index & UNKNOWN_SYSCALL, index > UNKNOWN_SYSCALL)
}

/// Zero for a call that succeeded, and for one that the kernel will restart or turn into `EINTR`.
#[inline(always)]
pub fn errno_of(result: u64) -> u64 {
    match result.wrapping_neg() {
        512..=516 | 4096.. => 0,
        errno => errno,
    }
}
