//! What is known of syscalls by their names, on any CPU.

/// The classes of `--trace`, which are strace's.
pub const CLASSES: [&str; 7] = ["all", "desc", "file", "memory", "network", "process", "signal"];

/// Where a call has what it works on, as indexes of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    None,
    Descriptor(u8),
    /// An array of `pollfd`.
    Polled,
    /// Sets of descriptors.
    Selected,
    Path(PathOperand),
    Paths(PathOperand, PathOperand),
    /// A socket, and then perhaps an address with its length.
    Address(u8),
    /// A socket, and then a `msghdr`.
    Message,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathOperand {
    /// The descriptor that it is relative to, if not the working folder.
    pub folder: Option<u8>,
    pub path: u8,
}

/// When a call that blocks is waiting for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    Never,
    Always,
    Reading,
    Polling,
    Futex,
}

const ON_PATH: &str = "access acct chdir chmod chown chroot creat execve getxattr lchown lgetxattr \
    listxattr llistxattr lremovexattr lsetxattr lstat lstat64 mkdir mknod open pivot_root readlink \
    removexattr rmdir setxattr stat stat64 statfs statfs64 swapoff swapon truncate truncate64 \
    umount2 unlink utime utimes";
const ON_PATH_IN_FOLDER: &str = "execveat faccessat faccessat2 fchmodat fchmodat2 fchownat \
    fstatat64 futimesat getxattrat listxattrat mkdirat mknodat mount_setattr name_to_handle_at \
    newfstatat open_tree openat openat2 readlinkat removexattrat setxattrat statx unlinkat utimensat";
const ON_DESCRIPTOR: &str = "close copy_file_range dup dup2 dup3 epoll_ctl epoll_pwait \
    epoll_pwait2 epoll_wait fadvise64 fallocate fchdir fchmod fchown fcntl fcntl64 fdatasync \
    fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstat64 fstatfs fsync ftruncate \
    getdents getdents64 inotify_rm_watch io_uring_enter io_uring_register ioctl lseek pread64 \
    preadv preadv2 pwrite64 pwritev pwritev2 read readahead readv sendfile setns splice \
    sync_file_range syncfs tee timerfd_gettime timerfd_settime vmsplice write writev";
const ON_SOCKET: &str = "accept accept4 getpeername getsockname getsockopt listen recvfrom \
    recvmmsg recvmsg sendmmsg setsockopt shutdown";
const MAKING_DESCRIPTORS: &str = "close_range creat epoll_create epoll_create1 eventfd eventfd2 \
    inotify_init inotify_init1 memfd_create open pidfd_open pipe pipe2 signalfd signalfd4 \
    timerfd_create";
const OF_MEMORY: &str = "brk get_mempolicy madvise mbind mincore mlock mlock2 mlockall mmap mmap2 \
    mprotect mremap msync munlock munlockall munmap pkey_mprotect set_mempolicy shmat shmdt";
const OF_PROCESSES: &str = "clone clone3 execve execveat fork kill pidfd_send_signal \
    rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill vfork wait4 waitid";
const OF_SIGNALS: &str = "kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask \
    rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack \
    signalfd signalfd4 tgkill tkill";
const ALWAYS_WAITING: &str = "accept accept4 clock_nanosleep epoll_pwait epoll_pwait2 epoll_wait \
    futex_wait futex_waitv io_getevents io_pgetevents io_uring_enter mq_timedreceive msgrcv \
    nanosleep pause restart_syscall rt_sigsuspend rt_sigtimedwait wait4 waitid";
/// For these, `EAGAIN` is a limit that has been reached.
const SHORT_OF_RESOURCES: &str = "clone clone3 execve fork io_setup mlock mlock2 mmap mremap vfork";

#[cfg(test)]
pub const LISTS: [&str; 10] = [
    ON_PATH,
    ON_PATH_IN_FOLDER,
    ON_DESCRIPTOR,
    ON_SOCKET,
    MAKING_DESCRIPTORS,
    OF_MEMORY,
    OF_PROCESSES,
    OF_SIGNALS,
    ALWAYS_WAITING,
    SHORT_OF_RESOURCES,
];

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

pub fn operands(name: &str) -> Operands {
    let plain = |path| PathOperand { folder: None, path };
    let within = |folder| PathOperand { folder: Some(folder), path: folder + 1 };
    match name {
        "rename" | "link" => Operands::Paths(plain(0), plain(1)),
        "renameat" | "renameat2" | "linkat" => Operands::Paths(within(0), within(2)),
        // The first argument of a symlink is the content of the new file.
        "symlink" | "inotify_add_watch" | "mount" => Operands::Path(plain(1)),
        "symlinkat" => Operands::Path(within(1)),
        "connect" | "bind" => Operands::Address(1),
        "sendto" => Operands::Address(4),
        "sendmsg" => Operands::Message,
        "poll" | "ppoll" => Operands::Polled,
        "select" | "pselect6" => Operands::Selected,
        "mmap" => Operands::Descriptor(4),
        _ if lists(ON_PATH, name) => Operands::Path(plain(0)),
        _ if lists(ON_PATH_IN_FOLDER, name) => Operands::Path(within(0)),
        _ if lists(ON_DESCRIPTOR, name) || lists(ON_SOCKET, name) => Operands::Descriptor(0),
        _ => Operands::None,
    }
}

pub fn waits(name: &str) -> Waits {
    match name {
        "read" | "readv" | "recvfrom" | "recvmsg" | "recvmmsg" => Waits::Reading,
        "poll" | "ppoll" | "select" | "pselect6" => Waits::Polling,
        "futex" => Waits::Futex,
        _ if lists(ALWAYS_WAITING, name) => Waits::Always,
        _ => Waits::Never,
    }
}

/// Whether healthy programs meet this error all the time, and take it for an answer.
pub fn is_routine(name: &str, errno: &str) -> bool {
    match errno {
        "EINTR" | "EINPROGRESS" | "EALREADY" | "EISCONN" | "ENOTTY" | "ESPIPE" | "ECHILD" => true,
        "EAGAIN" => !lists(SHORT_OF_RESOURCES, name),
        "ETIMEDOUT" => name.starts_with("futex") || name == "restart_syscall",
        // How `realpath` learns that a file is no link.
        "EINVAL" => name.starts_with("readlink"),
        _ => false,
    }
}

pub fn is_in_class(name: &str, class: &str) -> bool {
    let is_of_network = || {
        lists(ON_SOCKET, name)
            || matches!(name, "socket" | "socketpair" | "socketcall" | "sendfile")
            || matches!(operands(name), Operands::Address(_) | Operands::Message)
    };
    match (class, operands(name)) {
        ("all", _) | ("file", Operands::Path(_) | Operands::Paths(..)) => true,
        ("desc", Operands::Path(first) | Operands::Paths(first, _)) if first.folder.is_some() => {
            true
        }
        ("desc", Operands::Polled | Operands::Selected) => true,
        ("desc", _) => {
            lists(ON_DESCRIPTOR, name) || lists(MAKING_DESCRIPTORS, name) || name == "mmap"
        }
        ("memory", _) => lists(OF_MEMORY, name),
        ("network", _) => is_of_network(),
        ("process", _) => lists(OF_PROCESSES, name),
        ("signal", _) => lists(OF_SIGNALS, name),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errno_is_routine_only_where_it_is_an_answer() {
        assert!(is_routine("read", "EAGAIN") && is_routine("futex", "ETIMEDOUT"));
        assert!(!is_routine("clone3", "EAGAIN") && !is_routine("connect", "ETIMEDOUT"));
    }
}
