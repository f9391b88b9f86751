//! What a host must offer before any probe is loaded. `doctor` shows the same checks.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::host::system;
use crate::kernel::{BTF_PATH, Kernel};
use crate::model::failure::Failure;
use crate::model::settings::Settings;

/// Each check's name, and what it found.
pub fn checks() -> [(&'static str, Result<String, Failure>); 5] {
    [
        ("privileges", privileges()),
        // Distributions backport what the probes need, so only loading them can judge a kernel.
        ("kernel", Ok(format!("Linux {}", system::kernel_release()))),
        ("BTF", btf()),
        ("lockdown", lockdown()),
        ("/proc", proc()),
    ]
}

pub fn check() -> Result<(), Failure> {
    checks().into_iter().try_for_each(|(_, outcome)| outcome.map(drop))
}

pub fn load_kernel(settings: &Settings) -> Result<Kernel, Failure> {
    check()?;
    if settings.debuginfod {
        check_debuginfod()?;
    }
    Kernel::load(settings).map_err(|error| {
        Failure::new(format!("{error:#}"))
            .hint("the probes need Linux 6.1, or its features backported, and no seccomp profile or security module that forbids bpf(); --verbose shows the kernel's reasons")
    })
}

fn check_debuginfod() -> Result<(), Failure> {
    if std::env::var_os("DEBUGINFOD_URLS").is_none_or(|urls| urls.is_empty()) {
        return Err(Failure::usage("--debuginfod has no server to ask")
            .hint("name one in DEBUGINFOD_URLS; sudo drops it unless given -E"));
    }
    let client = Command::new("debuginfod-find").arg("--version").stdout(Stdio::null()).status();
    client.map(drop).map_err(|error| {
        Failure::new(format!("--debuginfod cannot start debuginfod-find: {error}"))
            .hint("install the package debuginfod, from elfutils")
    })
}

fn privileges() -> Result<String, Failure> {
    let missing = system::missing_capabilities();
    if !missing.is_empty() {
        let message =
            format!("memtide needs root to load its probes, and lacks {}", missing.join(" and "));
        return Err(
            Failure::new(message).hint("run it with sudo; in a container, make that privileged")
        );
    }
    if system::in_user_namespace() {
        let message = "memtide needs the host's root, and this is root only in a user namespace";
        return Err(Failure::new(message)
            .hint("run it with sudo on the host, or in a container that shares the host's users"));
    }
    Ok("may load probes".into())
}

fn btf() -> Result<String, Failure> {
    if !Path::new(BTF_PATH).exists() {
        let message =
            format!("this kernel does not describe its structures: there is no BTF at {BTF_PATH}");
        return Err(Failure::new(message)
            .hint("boot a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys"));
    }
    Ok(BTF_PATH.into())
}

fn lockdown() -> Result<String, Failure> {
    if system::is_locked_down() {
        let message = "the kernel is in lockdown for confidentiality, which forbids probes to read its memory";
        return Err(Failure::new(message).hint("boot with lockdown=integrity, which allows them"));
    }
    Ok("allows probes".into())
}

fn proc() -> Result<String, Failure> {
    if !system::proc_is_ours() {
        let message = "/proc is not that of memtide's PID namespace";
        return Err(Failure::new(message)
            .hint("mount a fresh one, as `unshare --pid --fork --mount-proc` does"));
    }
    Ok("matches this PID namespace".into())
}
