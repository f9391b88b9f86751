//! The records that cross the ring buffer. Each begins with a [`Header`].

use crate::Comm;

/// The values of [`Header::kind`], with the record that each announces.
pub mod record_kind {
    /// `Identity`: a new child of a followed process.
    pub const FORKED: u32 = 0;
    /// `Identity`: a running process came within a target.
    pub const JOINED: u32 = 1;
    /// `Identity`: it changed its cgroup or its targets.
    pub const MOVED: u32 = 2;
    /// `Identity`.
    pub const EXECUTED: u32 = 3;
    /// `Header`: it left its last target, and runs on.
    pub const LEFT: u32 = 4;
    /// `Ending`.
    pub const EXITED: u32 = 5;
    /// `Ending`: it was chosen as the OOM victim.
    pub const OOM_VICTIM: u32 = 6;
    /// `CodeMapping`.
    pub const MAPPED_CODE: u32 = 7;
    /// `Sample`, like all up to `IN_SYSCALL`.
    pub const BLOCK: u32 = 8;
    pub const FAULT: u32 = 9;
    pub const MAPPED_ANONYMOUS: u32 = 10;
    pub const MAPPED_FILE: u32 = 11;
    pub const UNMAPPED: u32 = 12;
    pub const REMAPPED: u32 = 13;
    pub const ON_CPU: u32 = 14;
    /// `address` is its number, with bit 32 set in the 32-bit table. `length` is its weight.
    pub const IN_SYSCALL: u32 = 15;
    /// `Call`.
    pub const CALL: u32 = 16;
    /// `Payload`.
    pub const PAYLOAD: u32 = 17;
    /// `Payload`, with the name of a new object's class.
    pub const OBJECT: u32 = 18;
    /// `Sample`, from a watchpoint. `length` is the value, and `old_length` the watchpoint's id.
    pub const WRITTEN: u32 = 19;
    /// `Sample`: the stack of the `TRACED` record that has the same thread and time.
    pub const TRACED_STACK: u32 = 20;
    /// `TracedCall`.
    pub const TRACED: u32 = 21;
    /// `Sample`: an object in Go's heap. `old_address` is its span, and `old_length` a `SpanState`.
    pub const MANAGED_OBJECT: u32 = 22;
}

/// A stack is copied in chunks of this size, from the one that holds the stack pointer.
pub const STACK_CHUNK_BYTES: u64 = 1024;

crate::layout! {
    pub struct Header {
        pub kind: u32,
        /// memtide's own number for the process. Unlike a PID, it is not reused.
        pub process: u32,
        /// Counts its `exec` calls, so that addresses of two programs are never confused.
        pub image: u32,
        /// In an `Identity`, the PID in memtide's namespace. From a thread, its id in the root one.
        pub pid: u32,
        /// `CLOCK_MONOTONIC`.
        pub time_ns: u64,
    }

    pub struct Identity {
        pub header: Header,
        pub targets: u64,
        pub start_boottime_ns: u64,
        pub comm: Comm,
        /// For a fork, the parent's number.
        pub parent: u32,
        pub unused: u32,
    }

    /// What a process has used since it began.
    pub struct Usage {
        pub minor_faults: u64,
        pub major_faults: u64,
        /// Sampled at timer ticks: good only for dividing `runtime_ns`.
        pub user_ns: u64,
        pub system_ns: u64,
        pub runtime_ns: u64,
    }

    pub struct Ending {
        pub header: Header,
        pub comm: Comm,
        pub usage: Usage,
        /// File, anonymous, swapped and shared pages, in the kernel's order.
        pub resident_pages: [u64; 4],
        /// Zero if the address space was already gone, and then `resident_pages` is unknown.
        pub virtual_pages: u64,
        /// Zero if unknown.
        pub peak_pages: u64,
        /// As `wait` would give it.
        pub wait_status: u64,
    }

    /// Executable pages of a file. It names the file, since the process may end before `/proc` is read.
    pub struct CodeMapping {
        pub header: Header,
        pub address: u64,
        pub length: u64,
        /// In the file, or `FIRST_SEGMENT`.
        pub offset: u64,
        pub inode: u64,
        pub file_bytes: u64,
    }

    /// Followed by a `ScriptStack` if it `has_script`, and then by `stack_bytes` of the thread's stack.
    pub struct Sample {
        pub header: Header,
        pub address: u64,
        pub length: u64,
        /// What `mremap` moved from.
        pub old_address: u64,
        pub old_length: u64,
        pub ip: u64,
        pub sp: u64,
        pub bp: u64,
        /// A return address that a return probe has replaced, and where on the stack it belongs.
        pub hidden_return: u64,
        pub hidden_slot: u64,
        pub stack_bytes: u64,
        pub has_script: u64,
        /// The `request_fingerprint` of the asyncio task that runs, or 0.
        pub request: u64,
    }
}

impl CodeMapping {
    /// The offset of a program's first segment of code, which `exec` does not note.
    pub const FIRST_SEGMENT: u64 = u64::MAX;
}
