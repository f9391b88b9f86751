//! Programs that are unpacked into the cache and not installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::host;

/// Fills a folder once. One that is half filled never has the final name.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = host::cache()?.join(name);
    if !folder.exists() {
        let partial = host::cache()?.join(format!("{name}-{}", std::process::id()));
        fs::create_dir_all(&partial)?;
        host::run(Command::new("apt-get").args(["update", "-qq"]))?;
        fill(&partial)?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder)
}

/// Of Debian's packages.
pub fn unpack(packages: &[&str], into: &Path) -> Result<()> {
    let downloads = into.join("downloads");
    fs::create_dir_all(&downloads)?;
    let mut download = Command::new("apt-get");
    download.args(["download", "-qq", "-o", "APT::Sandbox::User=root"]).args(packages);
    host::run(download.current_dir(&downloads))?;
    for package in fs::read_dir(&downloads)? {
        host::run(Command::new("dpkg-deb").arg("-x").arg(package?.path()).arg(into))?;
    }
    Ok(fs::remove_dir_all(downloads)?)
}
