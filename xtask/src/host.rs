//! Running commands, and installing what they need.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

/// Where cargo builds.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The memtide to use in place of one that is built here.
pub fn given_binary() -> Option<PathBuf> {
    env::var_os("MEMTIDE_BIN").map(PathBuf::from)
}

/// Where downloaded and built tools are kept, outside any one checkout.
pub fn cache() -> Result<PathBuf> {
    let home = || env::home_dir().map(|home| home.join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    Ok(base.context("cannot find a cache folder: set HOME")?.join("memtide"))
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // ring is built again whenever these change, and so is all that uses it.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|it| it.starts_with("CARGO_PKG_") || it == "CARGO_MANIFEST_DIR")
        {
            command.env_remove(name);
        }
    }
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}

/// Runs a command, and returns its standard output without the final newline.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// Installs those of Debian's packages that are missing.
pub fn install_packages(packages: &[&str]) -> Result<()> {
    let installed = |package: &str| {
        let query = Command::new("dpkg-query").args(["-Wf", "${Status}", package]).output();
        query.is_ok_and(|query| query.stdout.ends_with(b"ok installed"))
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let mut install = Command::new("apt-get");
    install.env("DEBIAN_FRONTEND", "noninteractive");
    install.args(["install", "-qy", "--no-install-recommends"]).args(&missing);
    run(Command::new("apt-get").args(["update", "-q"]))
        .and_then(|()| run(&mut install))
        .with_context(|| format!("cannot install {}: this needs root and apt", missing.join(", ")))
}
