//! The JVMs that tests run Java programs in.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::interpreter::installed;
use crate::{TempDir, output_of, require};

pub const DEBIANS: &str = "17";
pub const RELEASES: [&str; 4] = ["11", DEBIANS, "21", "25"];
pub const COLLECTORS: [&str; 3] = ["G1", "Parallel", "Serial"];

#[derive(Clone)]
pub struct Java {
    bin: PathBuf,
    flags: Vec<String>,
}

pub fn source(class: &str) -> PathBuf {
    crate::root().join(format!("tests/workloads/java/{class}.java"))
}

impl Java {
    /// Any release but Debian's needs `cargo xtask test --full`. Its heap is touched from the start, so
    /// that its resident size says nothing.
    #[track_caller]
    pub fn new(release: &str, collector: &str, heap_megabytes: u32) -> Self {
        let java = match release {
            DEBIANS => require::file(
                "/usr/lib/jvm/java-17-openjdk-amd64/bin/java",
                "openjdk-17-jdk-headless",
            )
            .into(),
            _ => installed(&format!("openjdk-{release}/bin/java")),
        };
        let flags = format!(
            "-XX:+Use{collector}GC -Xms{heap_megabytes}m -Xmx{heap_megabytes}m -XX:+AlwaysPreTouch"
        );
        Self { bin: java.parent().unwrap().into(), flags: Vec::new() }.flags(&flags)
    }

    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split_whitespace().map(str::to_owned));
        self
    }

    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.bin.join(name))
    }

    /// Runs `tests/workloads/java/CLASS.java`.
    pub fn command(&self, class: &str) -> Command {
        let mut java = self.tool("java");
        java.args(&self.flags).arg("-cp").arg(compiled(&source(class))).arg(class);
        java
    }
}

/// The folder with its classes, for the oldest release.
fn compiled(source: &Path) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    fs::read(source).unwrap().hash(&mut hasher);
    let workloads = crate::target_dir().join("workloads");
    let folder = workloads.join(format!("{:016x}", hasher.finish()));
    if !folder.exists() {
        fs::create_dir_all(&workloads).unwrap();
        let (unfinished, mut javac) =
            (TempDir::new_in(workloads).unwrap(), Java::new(DEBIANS, "", 0).tool("javac"));
        output_of(
            javac
                .args(["--release", RELEASES[0], "-Xlint:all", "-Werror", "-d"])
                .arg(unfinished.path())
                .arg(source),
        );
        // Another test may have been first.
        assert!(fs::rename(&unfinished, &folder).is_ok() || folder.exists());
    }
    folder
}
