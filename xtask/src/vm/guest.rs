//! Boots a guest, runs one shell command in it as root, and powers it off.
//!
//! The guest has no network and no disk. It sees the host's `/usr` and the checkout, and what it
//! writes there stays in its memory.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};

use super::parts::{self, Kernel};
use crate::host;

const MEMORY: &str = "2G";
const TIME_LIMIT: &str = "30m";
/// Enough of `/etc` to run programs. Nothing here starts a service.
const HOST_FILES: [&str; 6] =
    ["alternatives", "group", "ld.so.cache", "nsswitch.conf", "os-release", "passwd"];

pub struct Guest {
    qemu: PathBuf,
    kernel: PathBuf,
    /// Whether systemd is the first process.
    systemd: bool,
}

impl Guest {
    /// Fetches what it needs.
    pub fn new(kernel: Kernel, systemd: bool) -> Result<Self> {
        host::install_packages(&["cpio", "dbus", "kmod", "systemd"])?;
        Ok(Self { qemu: parts::qemu()?, kernel: parts::kernel(kernel)?, systemd })
    }

    /// `memtide` in the command is `binary`, which the tests also find in `MEMTIDE_BIN`.
    pub fn run(&self, command: &str, binary: &Path) -> Result<()> {
        let Self { qemu, kernel, systemd } = self;
        let work = Work::create(if *systemd { "systemd" } else { "bare" })?;
        self.write_job(&work.0.join("job"), command, binary)?;
        pack_initramfs(kernel, &work.0)?;

        let _files = FileServer::start(qemu, &work.0)?;
        let booted = host::run(machine(qemu, kernel).current_dir(&work.0));
        match fs::read_to_string(work.0.join("job/exit")).as_deref().map(str::trim) {
            Ok("0") => booted,
            Ok(status) => bail!("the command in the guest ended with status {status}"),
            Err(_) => {
                let log = fs::read(work.0.join("console")).unwrap_or_default();
                bail!("the guest did not finish. Its console:\n{}", String::from_utf8_lossy(&log))
            }
        }
    }

    fn write_job(&self, job: &Path, command: &str, binary: &Path) -> Result<()> {
        let units = job.join("etc/systemd/system");
        fs::create_dir_all(&units)?;
        fs::create_dir(job.join("bin"))?;
        fs::copy(binary, job.join("bin/memtide")).with_context(|| format!("{binary:?}"))?;
        let mut copy = Command::new("cp");
        host::run(copy.arg("-a").args(HOST_FILES).arg(job.join("etc")).current_dir("/etc"))?;
        fs::copy("/var/lib/dpkg/status", job.join("status"))?;
        if self.systemd {
            fs::write(job.join("systemd"), "")?;
            fs::write(job.join("etc/machine-id"), "")?;
            fs::write(units.join("job.service"), include_str!("job.service"))?;
        }

        let root = host::root().display();
        let target = host::target().canonicalize()?;
        let mut folders = format!("/usr\n{root}\n");
        if !target.starts_with(host::root()) {
            folders += &format!("{}\n", target.display());
        }
        fs::write(job.join("folders"), folders)?;
        fs::write(job.join("command"), command)?;
        let target = target.display();
        let run = format!(
            "export PATH=/job/bin:/usr/sbin:/usr/bin HOME=/root
             export MEMTIDE_BIN=/job/bin/memtide CARGO_TARGET_DIR='{target}'
             cd '{root}'
             {{ bash /job/command; echo $? >/job/exit; }} </dev/null 2>&1 | cat >/dev/ttyS1
             echo o >/proc/sysrq-trigger
             sleep infinity"
        );
        Ok(fs::write(job.join("run"), run)?)
    }
}

fn pack_initramfs(kernel: &Path, work: &Path) -> Result<()> {
    host::run(Command::new("cp").arg("-a").arg(kernel.join("initramfs")).arg(work))?;
    let init = work.join("initramfs/init");
    fs::write(&init, include_str!("init.sh"))?;
    fs::set_permissions(init, Permissions::from_mode(0o755))?;
    let pack = "find . | cpio --quiet -o -H newc >../initrd";
    host::run(Command::new("sh").args(["-c", pack]).current_dir(work.join("initramfs")))
}

/// Software emulation, so that it runs the same on every host, also inside a virtual machine.
///
/// With a thread for each CPU, QEMU can keep a translation of the breakpoint that the kernel writes
/// while it patches its own code, as it does when a probe comes or goes. The guest then panics.
fn machine(qemu: &Path, kernel: &Path) -> Command {
    let mut command = unpacked(qemu, "timeout");
    command.args(["--foreground", TIME_LIMIT]).arg(qemu.join("usr/bin/qemu-system-x86_64"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(qemu.join(firmware));
    }
    let machine = format!(
        "-nodefaults -no-reboot -display none -nic none -accel tcg,thread=single
         -cpu Nehalem -smp 2 -m {MEMORY}
         -object memory-backend-memfd,id=memory,size={MEMORY},share=on -numa node,memdev=memory
         -chardev socket,id=files,path=socket -device vhost-user-fs-pci,chardev=files,tag=host
         -serial file:console -serial stdio -initrd initrd -kernel"
    );
    command.args(machine.split_whitespace()).arg(kernel.join("vmlinuz"));
    command.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off memtide.guest"]);
    command.stdin(Stdio::null());
    command
}

fn unpacked(qemu: &Path, program: &str) -> Command {
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|it| qemu.join(it));
    let mut command = Command::new(program);
    command.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    command.env("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap_or_default());
    command
}

struct FileServer(Child);

impl FileServer {
    fn start(qemu: &Path, work: &Path) -> Result<Self> {
        let mut command = unpacked(qemu, "unshare");
        command.args(["--mount", "sh", "-c", include_str!("share.sh"), "share"]);
        command.arg(qemu.join("usr/lib/qemu/virtiofsd")).current_dir(work);
        let mut server = Self(command.spawn().context("cannot start unshare")?);
        while !work.join("socket").exists() {
            if server.0.try_wait()?.is_some() {
                let log = fs::read_to_string(work.join("files.log")).unwrap_or_default();
                bail!("cannot share files with the guest, which needs root\n{log}");
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(server)
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A folder for one boot.
struct Work(PathBuf);

impl Work {
    fn create(name: &str) -> Result<Self> {
        let folder = host::cache()?.join(format!("vm/{name}-{}", process::id()));
        fs::create_dir(&folder)?;
        Ok(Self(folder))
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
