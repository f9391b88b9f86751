//! Installs one version of a released package, and runs a workload on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use memtide_tests::{Interpreter, Language, Workload, node};

#[derive(Clone, Copy)]
pub enum Package {
    /// From conda-forge, with its bundled libraries.
    Interpreter(Language),
    /// In C, from conda-forge. `link` is its name for the linker.
    Library {
        name: &'static str,
        link: &'static str,
    },
    /// From PyPI, for Debian's Python.
    Wheel(&'static str),
    Crate(&'static str),
    /// As Debian has it, for Debian's PHP. With `+fixed`, the service does what the report advises.
    PhpLibrary(&'static str),
    /// From npm, for Node.js 20. Its version may end in `+fixed`, as that of `Java` may.
    Npm(&'static str),
    /// Go's standard library, with its toolchain from conda-forge.
    Go,
    /// OpenJDK, from conda-forge. A version that ends in `+fixed` runs the service with its own fix.
    Java {
        leaks_in_heap: bool,
    },
}

impl Package {
    pub fn name(self) -> &'static str {
        match self {
            Self::Interpreter(language) => language.name(),
            Self::Library { name, .. }
            | Self::PhpLibrary(name)
            | Self::Wheel(name)
            | Self::Crate(name)
            | Self::Npm(name) => name,
            Self::Go => "go-nocgo",
            Self::Java { .. } => "openjdk",
        }
    }

    /// Installs and builds whatever is missing.
    pub fn command(self, version: &str, source: &Path) -> Command {
        let (version, argument) =
            version.split_once('+').map_or((version, None), |(it, fix)| (it, Some(fix)));
        let folder = cache().join(format!("{}-{version}", self.name()));
        let pin = format!("{}=={version}", self.name());
        match self {
            Self::Interpreter(language) => {
                install_from_conda_forge(&pin, &folder);
                let program = folder.join("bin").join(language.name());
                Interpreter { language, program }.command(source, source.parent().unwrap())
            }
            Self::Library { link, .. } => {
                install_from_conda_forge(&pin, &folder);
                let top = folder.display();
                let flags = format!("-I{top}/include -L{top}/lib -Wl,-rpath,{top}/lib -l{link}");
                Workload::new(source).flags(&flags).command()
            }
            Self::PhpLibrary(_) => {
                let mut php = Language::Php.debian().command(source, &folder);
                php.args(argument);
                php
            }
            Self::Wheel(_) => {
                install_wheel(&pin, &folder);
                Language::Python.debian().command(source, &folder)
            }
            Self::Crate(name) => Command::new(build_with_crate(name, version, source, &folder)),
            Self::Npm(name) => {
                let mut npm = Command::new("npm");
                npm.args(["install", "--silent", "--ignore-scripts", &format!("{name}@{version}")]);
                install_once(&folder, npm.arg("--prefix").arg(&folder));
                let mut node = Command::new(node::version("20"));
                node.arg(source).args(argument).env("NODE_PATH", folder.join("node_modules"));
                node
            }
            Self::Go => {
                install_from_conda_forge(&pin, &folder);
                Command::new(build_with_go(source, &folder))
            }
            Self::Java { .. } => {
                install_from_conda_forge(&pin, &folder);
                let class = source.file_stem().unwrap();
                // Both versions of a case may build at once.
                let classes = folder.join("services").join(class).join(argument.unwrap_or("plain"));
                let mut javac = Command::new(folder.join("bin/javac"));
                javac.args(["-Xlint:all", "-Werror", "-d"]).arg(&classes);
                run(javac.arg(source).arg(source.with_file_name("Service.java")));
                let mut java = Command::new(folder.join("bin/java"));
                java.args(["-XX:+UseG1GC", "-Xms128m", "-Xmx128m", "-cp"]);
                java.arg(classes).arg(class).args(argument);
                java
            }
        }
    }
}

fn cache() -> PathBuf {
    let cache = env::var_os("MEMTIDE_CACHE").expect("`cargo xtask bench` sets MEMTIDE_CACHE");
    Path::new(&cache).join("real-leaks")
}

fn install_from_conda_forge(pin: &str, folder: &Path) {
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "-qy", "-c", "conda-forge", pin, "-p"]).arg(folder);
    install_once(folder, &mut micromamba);
}

fn install_wheel(pin: &str, folder: &Path) {
    let mut pip = Command::new(Language::Python.debian().program);
    pip.args(["-m", "pip", "install", "-q", "--root-user-action=ignore", "--only-binary=:all:"]);
    install_once(folder, pip.args(["--no-deps", pin, "--target"]).arg(folder));
}

/// A conda environment cannot be renamed into place, so a file marks a finished install.
fn install_once(folder: &Path, installer: &mut Command) {
    let finished = folder.join("finished");
    if finished.exists() {
        return;
    }
    println!("installing {}", folder.display());
    if folder.exists() {
        fs::remove_dir_all(folder).unwrap();
    }
    run(installer);
    fs::write(finished, "").unwrap();
}

fn build_with_crate(name: &str, version: &str, source: &Path, folder: &Path) -> PathBuf {
    let manifest = format!(
        r#"package = {{ name = "service", edition = "2024" }}
           bin = [{{ name = "service", path = {source:?} }}]
           dependencies.{name} = {{ version = "={version}", default-features = false }}
           profile.release.debug = true
           [workspace]"#
    );
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    run(cargo.args(["build", "-q", "--release", "--target-dir=target"]).current_dir(folder));
    folder.join("target/release/service")
}

fn build_with_go(source: &Path, folder: &Path) -> PathBuf {
    let program = folder.join("services").join(source.file_stem().unwrap());
    let mut go = Command::new(folder.join("bin/go"));
    go.env("GOROOT", folder.join("go")).env("GOCACHE", folder.join("cache"));
    // Outside modules, a later Go keeps the timers of Go 1.20.
    go.env("GO111MODULE", "on").env("CGO_ENABLED", "0").current_dir(folder);
    run(go
        .args(["build", "-o"])
        .arg(&program)
        .arg(source)
        .arg(source.with_file_name("service.go")));
    program
}

/// Without the harness's deadline, which a download may exceed.
fn run(command: &mut Command) {
    let status = command.status();
    let status = status.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed with {status}");
}
