//! All that the probes know about x86-64.

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_task_pt_regs};
use profiler_common::call_role;

use crate::config::config;
use crate::task::{Task, field};
use crate::walk;

pub const PAGE_BYTES: u64 = 4096;
pub const WORD_BYTES: u64 = 8;
const TS_COMPAT: u32 = 2;
const PF_EXITING: u32 = 4;

/// The running thread. The verifier knows its type, so that a field is one load and no call.
#[derive(Clone, Copy)]
pub struct Current(*mut u8);

impl Current {
    #[inline(always)]
    pub fn get() -> Self {
        // SAFETY: the helper takes no arguments and cannot fail.
        Self(unsafe { bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    fn load(self, offset: u32) -> u32 {
        // SAFETY: the verifier checks that the offset is a field of `task_struct`.
        unsafe { self.0.add(offset as usize).cast::<u32>().read_volatile() }
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.load(config!(offsets.task_pid))
    }

    #[inline(always)]
    pub fn tgid(self) -> u32 {
        self.load(config!(offsets.task_tgid))
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.load(config!(offsets.task_flags)) & PF_EXITING != 0
    }

    /// True also for `int 0x80` in a 64-bit program.
    #[inline(always)]
    pub fn in_32_bit_syscall(self) -> bool {
        self.load(config!(offsets.task_status)) & TS_COMPAT != 0
    }

    /// The `file` that a descriptor is for, or 0.
    #[inline(always)]
    pub fn file(self, descriptor: u64) -> u64 {
        // SAFETY: the verifier checks that each offset is a field of the struct that it leads into.
        let follow = |object: *mut u8, offset: u32| unsafe {
            object.add(offset as usize).cast::<*mut u8>().read_volatile()
        };
        let table =
            follow(follow(self.0, config!(offsets.task_files)), config!(offsets.files_table));
        let descriptor = descriptor as u32;
        if descriptor >= Self(table).load(config!(offsets.table_size)) {
            return 0;
        }
        let files = follow(table, config!(offsets.table_files)) as u64;
        field(files + u64::from(descriptor) * WORD_BYTES, 0)
    }

    /// Its registers as they were when it entered the kernel.
    #[inline(always)]
    pub fn user_registers(self) -> Registers {
        // SAFETY: the argument is the current task, as the verifier requires.
        Registers(unsafe { bpf_task_pt_regs(self.0.cast()) } as *const pt_regs)
    }
}

/// A pthread's control block, which lies just above its stack.
#[inline(always)]
pub fn thread_pointer(task: Task) -> u64 {
    field(task.0, config!(offsets.task_fsbase))
}

#[derive(Clone, Copy)]
pub struct Registers(pub *const pt_regs);

macro_rules! registers {
    ($($name:ident = $field:ident),*) => {$(
        #[inline(always)]
        pub fn $name(self) -> u64 {
            // SAFETY: the verifier checks the load. Volatile keeps its offset a constant.
            unsafe { (&raw const (*self.0).$field).read_volatile() }
        }
    )*};
}

impl Registers {
    registers!(ip = rip, sp = rsp, bp = rbp, result = rax, syscall = orig_rax);
    registers!(bx = rbx, cx = rcx, dx = rdx, si = rsi, di = rdi, r8 = r8, r9 = r9, r10 = r10);
    registers!(r14 = r14, r15 = r15);

    /// The register at an index into `pt_regs`.
    #[inline(always)]
    pub fn at(self, index: u8) -> u64 {
        field(self.0 as u64, u32::from(index) * WORD_BYTES as u32)
    }

    /// Of a syscall, or of a function at its first byte.
    #[inline(always)]
    pub fn first_argument(self) -> u64 {
        self.di()
    }

    /// The descriptor and the offset that a 64-bit `mmap` was given.
    #[inline(always)]
    pub fn mapped_file(self) -> (u64, u64) {
        (self.r8(), self.r9())
    }

    /// One of the six arguments of a syscall.
    #[inline(always)]
    pub fn syscall_argument(self, index: u8, is_32_bit: bool) -> u64 {
        let pick = |[a, b, c, d]: [u64; 4], e, f| match index {
            0 => a,
            1 => b,
            2 => c,
            3 => d,
            4 => e,
            _ => f,
        };
        match is_32_bit {
            true => pick(self.syscall_arguments(true), self.di(), self.bp()) as u32 as u64,
            false => pick(self.syscall_arguments(false), self.r8(), self.r9()),
        }
    }

    /// The first four arguments of a syscall.
    #[inline(always)]
    pub fn syscall_arguments(self, is_32_bit: bool) -> [u64; 4] {
        if is_32_bit {
            [self.bx(), self.cx(), self.dx(), self.si()].map(|word| u64::from(word as u32))
        } else {
            [self.di(), self.si(), self.dx(), self.r10()]
        }
    }
}

/// The syscalls that the probes treat apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Special {
    None,
    Fork,
    Mmap,
    Munmap,
    Mremap,
    Brk,
}

#[inline(always)]
pub fn classify(syscall: u32, is_32_bit: bool) -> Special {
    match (is_32_bit, syscall) {
        (false, 56..=58 | 435) | (true, 2 | 120 | 190 | 435) => Special::Fork,
        (false, 9) | (true, 192) => Special::Mmap,
        (false, 11) | (true, 91) => Special::Munmap,
        (false, 25) | (true, 163) => Special::Mremap,
        (false, 12) | (true, 45) => Special::Brk,
        _ => Special::None,
    }
}

/// Where the bytes of a syscall are.
#[derive(Clone, Copy)]
pub enum Buffers {
    None,
    One(u64),
    /// An array of `iovec`.
    Vectors(u64),
    Path(u64),
}

/// A 64-bit syscall's role in a request, the descriptor that it works on, and its bytes.
#[inline(always)]
pub fn transfer(syscall: u32, registers: Registers) -> (u32, u64, Buffers) {
    const MSG_PEEK: u64 = 2;
    const SHUT_RD: u64 = 0;
    const MESSAGE_VECTORS: u32 = 16;
    let [first, second, third, fourth] = registers.syscall_arguments(false);
    let in_message = || Buffers::Vectors(walk::read(second, MESSAGE_VECTORS));
    let (role, buffers) = match syscall {
        0 => (call_role::RECEIVE, Buffers::One(second)),
        19 => (call_role::RECEIVE, Buffers::Vectors(second)),
        45 if fourth & MSG_PEEK == 0 => (call_role::RECEIVE, Buffers::One(second)),
        47 if third & MSG_PEEK == 0 => (call_role::RECEIVE, in_message()),
        1 | 44 => (call_role::SEND, Buffers::One(second)),
        20 => (call_role::SEND, Buffers::Vectors(second)),
        46 => (call_role::SEND, in_message()),
        // sendfile, and splice.
        40 => (call_role::SEND, Buffers::None),
        275 => return (call_role::SEND, third, Buffers::None),
        43 | 288 => (call_role::ACCEPT, Buffers::None),
        42 => (call_role::CONNECT, Buffers::None),
        2 | 85 => (call_role::OPEN, Buffers::Path(first)),
        257 | 437 => (call_role::OPEN, Buffers::Path(second)),
        // socket.
        41 => (call_role::OPEN, Buffers::None),
        3 => (call_role::CLOSE, Buffers::None),
        48 if second as u32 as u64 != SHUT_RD => (call_role::SHUTDOWN, Buffers::None),
        _ => (call_role::OTHER, Buffers::None),
    };
    (role, first, buffers)
}

#[inline(always)]
pub fn is_close(syscall: u64) -> bool {
    syscall == 3
}

/// `select` and `pselect6`.
#[inline(always)]
pub fn is_select(syscall: u64) -> bool {
    matches!(syscall, 23 | 270)
}

#[inline(always)]
pub fn rt_sigreturn(is_32_bit: bool) -> u32 {
    if is_32_bit { 173 } else { 15 }
}

/// A return probe sends the return to the first byte of a page that the kernel maps for it.
#[inline(always)]
pub fn may_be_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(PAGE_BYTES)
}

/// `uretprobe` and `uprobe`.
#[inline(always)]
pub fn is_uprobe_syscall(syscall: u64) -> bool {
    matches!(syscall, 335 | 336)
}
