//! What this folder knows about x86-64.

use std::arch::naked_asm;
use std::borrow::Cow;
use std::collections::BTreeSet;

use profiler_common::UNKNOWN_SYSCALL;

/// `uretprobe` and `uprobe`, which the kernel's own trampolines call.
const UPROBE_SYSCALLS: [u32; 2] = [335, 336];

/// `None` for a call that the target did not make itself.
pub fn syscall_name(number: u32, is_32_bit: bool) -> Option<Cow<'static, str>> {
    let name = match number {
        UNKNOWN_SYSCALL => Some("unknown"),
        _ if is_32_bit => syscalls::x86::Sysno::new(number as usize).map(|call| call.name()),
        _ if UPROBE_SYSCALLS.contains(&number) => return None,
        _ => syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name()),
    };
    Some(name.map_or_else(|| format!("syscall_{number}").into(), Cow::Borrowed))
}

/// Of both tables.
pub fn syscall_names() -> BTreeSet<&'static str> {
    let own = syscalls::x86_64::Sysno::iter().map(|call| call.name());
    own.chain(syscalls::x86::Sysno::iter().map(|call| call.name())).collect()
}

/// Two old calls take their arguments in a struct.
pub fn has_usual_arguments(name: &str, is_32_bit: bool) -> bool {
    !(is_32_bit && matches!(name, "mmap" | "select"))
}

pub fn errno_name(errno: u16) -> Cow<'static, str> {
    let name = syscalls::Errno::new(errno.into()).name();
    name.map_or_else(|| format!("errno_{errno}").into(), Cow::Borrowed)
}

/// Functions to time uprobes on. The kernel emulates the first instruction of two of them.
pub const DECOYS: [extern "C" fn(); 3] = [emulated, stepped, with_return_probe];

// SAFETY: this and the next two keep to the C calling convention.
#[unsafe(naked)]
extern "C" fn emulated() {
    naked_asm!("push rbp", "pop rbp", "ret")
}

#[unsafe(naked)]
extern "C" fn stepped() {
    naked_asm!("mov eax, edi", "ret")
}

#[unsafe(naked)]
extern "C" fn with_return_probe() {
    naked_asm!("push rbx", "pop rbx", "ret")
}

pub const URETPROBE_SYSCALL: u32 = 335;
