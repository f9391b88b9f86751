//! Whether the kernel's return probes could kill a target. Distributions backport both the faults and
//! their fixes, so the kernel is tried, and its version is not asked.

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use super::x86_64::URETPROBE_SYSCALL;
use crate::model::plan::ReturnProbes;

/// One that the syscall itself never gives.
const FILTERS_ERRNO: i32 = libc::EXDEV;

/// `has_syscall` says whether the kernel runs return probes from a syscall of their own.
pub fn examine(has_syscall: bool) -> ReturnProbes {
    match has_syscall {
        false => ReturnProbes::BreakShadowStacks,
        true if passes_seccomp() => ReturnProbes::Safe,
        true => ReturnProbes::TripSeccomp,
    }
}

fn passes_seccomp() -> bool {
    // SAFETY: the child makes only system calls, and ends without returning.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => call_under_a_filter(),
        Ok(ForkResult::Parent { child }) => {
            waitpid(child, None) == Ok(WaitStatus::Exited(child, 0))
        }
        Err(_) => false,
    }
}

/// Exits with 0 if the kernel ran the call in spite of the filter.
fn call_under_a_filter() -> ! {
    extern "C" fn leave(_: libc::c_int) {
        // SAFETY: `_exit` may be called from a signal handler.
        unsafe { libc::_exit(0) }
    }
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, URETPROBE_SYSCALL, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | FILTERS_ERRNO as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the calls, and the others take only numbers.
    unsafe {
        // The kernel answers this call with SIGILL when it comes from outside its own trampoline.
        libc::signal(libc::SIGILL, leave as *const () as libc::sighandler_t);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let has_passed = libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) == 0
            && (libc::syscall(URETPROBE_SYSCALL.into()) != -1
                || *libc::__errno_location() != FILTERS_ERRNO);
        libc::_exit((!has_passed).into())
    }
}
