//! The command of `memtide run`: forked first, and held just before `exec` until its probes are live.

use std::ffi::{CString, OsString};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;

use anyhow::{Context, Result};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{self, Uid, User};
use tokio::sync::oneshot;

use crate::collect::HeldCommand;
use crate::model::failure::Failure;
use crate::model::ids::Pid;

const PASSED_ON: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// Where signals go. Zero once the command has ended, since its PID may then be reused.
static CHILD: AtomicI32 = AtomicI32::new(0);

#[derive(Debug, thiserror::Error)]
#[error("cannot run {}", program.display())]
pub struct NotStarted {
    program: PathBuf,
    source: io::Error,
}

impl NotStarted {
    pub fn status(&self) -> u8 {
        if self.source.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

pub struct HeldChild {
    pid: Pid,
    program: PathBuf,
    user: Option<User>,
    /// Closing it unwritten makes the child give up.
    gate: PipeWriter,
    ended: Option<oneshot::Receiver<Result<ExitStatus>>>,
}

impl HeldChild {
    pub fn fork(words: &[OsString], user: Option<&str>) -> Result<Self> {
        let program = find(Path::new(&words[0]))?;
        let user = user.map(look_up).transpose()?;
        let (mut command, groups) = (Command::new(&program), groups_of(user.as_ref())?);
        command.arg0(&words[0]).args(&words[1..]);
        if let Some(user) = &user {
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }

        let ((mut pid_reader, mut pid_writer), (mut wait_at_gate, gate)) =
            (io::pipe()?, io::pipe()?);
        let (gate_fd, ids) = (gate.as_raw_fd(), user.as_ref().map(|user| (user.uid, user.gid)));
        let before_exec = move || {
            // SAFETY: this is the child's own copy of the descriptor, and nothing else uses it.
            unsafe { libc::close(gate_fd) };
            if let Some((user, group)) = ids {
                unistd::setgroups(&groups)?;
                unistd::setgid(group)?;
                unistd::setuid(user)?;
            }
            pid_writer.write_all(&std::process::id().to_ne_bytes())?;
            wait_at_gate.read_exact(&mut [0])
        };
        // SAFETY: the closure only makes syscalls, and takes no lock.
        unsafe { command.pre_exec(before_exec) };

        // `spawn` returns only when the child has called `exec`.
        let ((tell, ended), named) = (oneshot::channel(), program.clone());
        thread::Builder::new().name("memtide-child".into()).spawn(move || {
            let child = command.spawn().map_err(|source| NotStarted { program: named, source });
            drop(command);
            let status = child.map_err(anyhow::Error::from).and_then(|mut child| Ok(child.wait()?));
            CHILD.store(0, Ordering::Relaxed);
            let _ = tell.send(status);
        })?;
        let mut pid = [0; 4];
        if pid_reader.read_exact(&mut pid).is_err() {
            ended.blocking_recv()??;
            anyhow::bail!("the command ended before it could start");
        }
        Ok(Self { pid: Pid(u32::from_ne_bytes(pid)), program, user, gate, ended: Some(ended) })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn command(&self) -> HeldCommand {
        let identity = self.user.as_ref().map(|user| (user.uid.as_raw(), user.gid.as_raw()));
        HeldCommand { pid: self.pid, program: self.program.clone(), identity }
    }

    /// Lets the command start, and passes signals on to it from now on.
    pub fn release(&mut self) -> Result<impl Future<Output = Result<ExitStatus>> + use<>> {
        let ended = self.ended.take().context("the command was already started")?;
        CHILD.store(self.pid.0 as i32, Ordering::Relaxed);
        let action =
            SigAction::new(SigHandler::SigAction(pass_on), SaFlags::SA_RESTART, SigSet::empty());
        for signal in PASSED_ON {
            // SAFETY: the handler makes one syscall, which is safe in a handler.
            unsafe { sigaction(signal, &action) }?;
        }
        self.gate.write_all(&[1])?;
        Ok(async { ended.await? })
    }
}

extern "C" fn pass_on(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let child = CHILD.load(Ordering::Relaxed);
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL && signal != libc::SIGHUP;
    // A key such as Ctrl-C has reached the command already, and twice would mean "force".
    if child != 0 && !from_terminal {
        // SAFETY: `kill` has no preconditions.
        unsafe { libc::kill(child, signal) };
    }
}

/// The file that a shell would run for this name.
fn find(name: &Path) -> Result<PathBuf, NotStarted> {
    let is_path = name.components().count() > 1;
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut candidates: Vec<PathBuf> =
        std::env::split_paths(&path).map(|folder| Path::new(".").join(folder).join(name)).collect();
    if is_path {
        candidates = vec![name.to_owned()];
    }
    let runs = |path: &&PathBuf| {
        path.is_file() && rustix::fs::access(*path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    candidates.iter().find(runs).cloned().ok_or_else(|| {
        let errno =
            if candidates.iter().any(|path| path.exists()) { libc::EACCES } else { libc::ENOENT };
        NotStarted { program: name.to_owned(), source: io::Error::from_raw_os_error(errno) }
    })
}

fn look_up(name: &str) -> Result<User> {
    let user = match name.parse() {
        Ok(number) => User::from_uid(Uid::from_raw(number))?,
        Err(_) => User::from_name(name)?,
    };
    Ok(user.ok_or_else(|| {
        Failure::new(format!("cannot run as {name}: no such user"))
            .hint("`getent passwd` lists the users")
    })?)
}

fn groups_of(user: Option<&User>) -> Result<Vec<unistd::Gid>> {
    let Some(user) = user else { return Ok(Vec::new()) };
    Ok(unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?)
}
