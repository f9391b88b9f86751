//! Builds the Debian package and the OCI image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{host, image};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Files of the checkout, and where the package puts them.
const FILES: [(&str, &str); 6] = [
    ("packaging/memtide.service", "lib/systemd/system/memtide.service"),
    ("packaging/memtide.toml", "etc/memtide/memtide.toml"),
    ("packaging/memtide.logrotate", "etc/logrotate.d/memtide"),
    ("packaging/debian/copyright", "usr/share/doc/memtide/copyright"),
    ("packaging/debian/conffiles", "DEBIAN/conffiles"),
    ("LICENSE-MIT", "usr/share/doc/memtide/LICENSE-MIT"),
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/memtide"),
    ("zsh", "usr/share/zsh/vendor-completions/_memtide"),
    ("fish", "usr/share/fish/vendor_completions.d/memtide.fish"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Pack this binary instead of a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Build only this
    #[arg(long, value_name = "KIND")]
    only: Option<Kind>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Debian,
    Image,
}

pub fn run(options: &Options) -> Result<()> {
    let binary = options.binary.clone().map_or_else(release, Ok)?;
    if options.only != Some(Kind::Image) {
        println!("{}", build(Some(&binary))?.display());
    }
    if options.only != Some(Kind::Debian) {
        println!("{}", image::build(&binary)?.display());
    }
    Ok(())
}

fn release() -> Result<PathBuf> {
    host::run(host::cargo().args(["build", "--locked", "--release"]))?;
    Ok(host::target().join("release/memtide"))
}

/// Returns the Debian package's path.
pub fn build(binary: Option<&Path>) -> Result<PathBuf> {
    host::install_packages(&["binutils", "dpkg-dev"])?;
    let binary = binary.map_or_else(release, |given| Ok(given.to_owned()))?;
    let folder = host::target().join("debian");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let tree = folder.join("tree");
    fill(&tree, &binary)?;
    describe(&tree, &folder)?;

    let package = folder.join(format!("memtide_{VERSION}_amd64.deb"));
    let mut pack = Command::new("dpkg-deb");
    // An epoch from the commit makes the same package from the same binary.
    pack.env("SOURCE_DATE_EPOCH", last_commit("%ct")?).args(["--root-owner-group", "-z3"]);
    host::read(pack.arg("--build").arg(&tree).arg(&package))?;
    fs::remove_dir_all(tree)?;
    Ok(package)
}

fn fill(tree: &Path, binary: &Path) -> Result<()> {
    let memtide = tree.join("usr/bin/memtide");
    install(binary, &memtide)?;
    host::run(Command::new("strip").arg("--strip-debug").arg(&memtide))?;
    for (source, path) in FILES {
        install(&host::root().join(source), &tree.join(path))?;
    }
    for script in ["postinst", "prerm", "postrm"] {
        let source = host::root().join("packaging/debian").join(script);
        install(&source, &tree.join("DEBIAN").join(script))?;
    }
    // They keep their places, so that the links between them work.
    let mut docs = Command::new("cp");
    docs.current_dir(host::root()).args(["-r", "--parents", "docs"]);
    docs.args([
        "packaging/alerts.yml",
        "packaging/grafana",
        "packaging/kubernetes",
        "packaging/recipes",
    ]);
    host::run(docs.arg(tree.join("usr/share/doc/memtide")))?;

    for (shell, path) in COMPLETIONS {
        let script = host::read(Command::new(&memtide).args(["completions", shell]))?;
        fs::write(with_folder(&tree.join(path))?, script + "\n")?;
    }
    let manual = tree.join("usr/share/man/man1");
    fs::create_dir_all(&manual)?;
    host::run(Command::new(&memtide).arg("man-pages").arg(&manual))?;
    host::run(Command::new("gzip").arg("-9nr").arg(&manual))?;
    // Whatever the builder's umask.
    host::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree))
}

/// Writes the control file and the checksums.
fn describe(tree: &Path, folder: &Path) -> Result<()> {
    // dpkg-shlibdeps runs only where a source package seems to be.
    fs::write(with_folder(&folder.join("debian/control"))?, "")?;
    let mut libraries = Command::new("dpkg-shlibdeps");
    let depends = host::read(libraries.current_dir(folder).args(["-O", "tree/usr/bin/memtide"]))?;
    fs::remove_dir_all(folder.join("debian"))?;

    let size = host::read(Command::new("du").args(["-sk", "."]).current_dir(tree))?;
    let control = include_str!("../../packaging/debian/control")
        .replace("@VERSION@", VERSION)
        .replace("@MAINTAINER@", &last_commit("%cn <%ce>")?)
        .replace("@SIZE@", size.trim_end_matches(['\t', '.']))
        .replace("@DEPENDS@", depends.trim_start_matches("shlibs:Depends="));
    fs::write(tree.join("DEBIAN/control"), control)?;
    let sums = "find lib usr -type f | sort | xargs md5sum >DEBIAN/md5sums";
    host::run(Command::new("sh").args(["-c", sums]).current_dir(tree))
}

pub fn last_commit(format: &str) -> Result<String> {
    let mut git = Command::new("git");
    git.current_dir(host::root()).args(["log", "-1", &format!("--format={format}")]);
    host::read(&mut git).context("the package takes its date and maintainer from the last commit")
}

pub fn install(source: &Path, path: &Path) -> Result<()> {
    let copied = fs::copy(source, with_folder(path)?);
    copied.map(drop).with_context(|| format!("cannot copy {}", source.display()))
}

pub fn with_folder(path: &Path) -> Result<&Path> {
    fs::create_dir_all(path.parent().expect("a file has a folder"))?;
    Ok(path)
}
