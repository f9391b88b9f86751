//! Fetches QEMU and the guests' kernels from Debian, into the cache.
//!
//! They are unpacked and not installed: QEMU's packages can conflict with the host's, and a kernel's
//! would change how the host boots.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::cache::{cached, unpack};
use crate::host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

const QEMU: [&str; 4] = ["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"];
/// What it takes to reach the host's files. Some are built into some kernels.
const MODULES: [&str; 3] = ["virtio_pci", "virtiofs", "overlay"];

/// The root of QEMU's files, with the libraries that the host lacks.
pub fn qemu() -> Result<PathBuf> {
    cached("vm/qemu", |folder| {
        let mut plan = Command::new("apt-get");
        plan.args(["install", "--simulate", "--no-install-recommends"]).args(QEMU);
        let plan = host::read(&mut plan)?;
        let missing = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        unpack(&missing.chain(QEMU).collect::<Vec<_>>(), folder)
    })
}

/// A folder with `vmlinuz`, and under `initramfs` with busybox and the modules in loading order.
pub fn kernel(kernel: Kernel) -> Result<PathBuf> {
    let meta_package = match kernel {
        Kernel::V6_1 => "linux-image-cloud-amd64",
        Kernel::V6_12 => "linux-image-6.12-cloud-amd64",
    };
    cached(&format!("vm/{meta_package}"), |folder| {
        let depends = host::read(Command::new("apt-cache").args(["depends", meta_package]))?;
        let package = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        let package = package.with_context(|| format!("{meta_package} is not in Debian 12"))?;
        let release = package.trim_start_matches("linux-image-");
        let (unpacked, initramfs) = (folder.join("unpacked"), folder.join("initramfs"));
        unpack(&[package, "busybox-static"], &unpacked)?;

        fs::create_dir_all(initramfs.join("modules"))?;
        fs::copy(unpacked.join(format!("boot/vmlinuz-{release}")), folder.join("vmlinuz"))?;
        fs::copy(unpacked.join("bin/busybox"), initramfs.join("busybox"))?;
        host::run(Command::new("depmod").arg("-b").arg(&unpacked).arg(release))?;
        let mut modprobe = Command::new("modprobe");
        modprobe.args(["--all", "--show-depends", "-S", release, "-d"]).arg(&unpacked);
        let plan = host::read(modprobe.args(MODULES))?;
        let mut modules = Vec::new();
        for path in plan.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim) {
            if !modules.contains(&path) {
                fs::copy(path, initramfs.join(format!("modules/{:02}", modules.len())))?;
                modules.push(path);
            }
        }
        Ok(fs::remove_dir_all(unpacked)?)
    })
}
