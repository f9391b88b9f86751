//! The recorded runs in `tests/traces`: a corpus program's evidence, with the truth about it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::corpus::Truth;
use crate::{memtide_command, output_of, root};

const ENDING: &str = "jsonl.gz";

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub seed: u64,
    /// When the program began its work.
    pub began: Timestamp,
    pub truth: Truth,
}

/// The `leak` lines that memtide makes of recorded evidence.
pub fn replay(evidence: &Path) -> String {
    output_of(memtide_command("replay").arg(evidence))
}

/// Those among a run's output.
pub fn leak_lines(output: &str) -> String {
    output.split_inclusive('\n').filter(|line| line.contains(r#""type":"leak""#)).collect()
}

fn folder(suite: &str) -> PathBuf {
    root().join("tests/traces").join(suite)
}

/// Replaces a program's trace. The names of this host, its cgroups and the checkout are left out.
pub fn keep(suite: &str, program: &str, evidence: &Path, label: &Label) {
    let anonymous = |line: &str| {
        let mut entry: serde_json::Value =
            line.replace(&*root().to_string_lossy(), "").parse().unwrap();
        for name in ["cgroup", "unit", "container"] {
            entry
                .pointer_mut(&format!("/seen/1/described/process/{name}"))
                .map(serde_json::Value::take);
        }
        match entry.get("host") {
            Some(host) => line.replace(&format!(r#""host":{host}"#), r#""host":"host""#) + "\n",
            None => format!("{entry}\n"),
        }
    };
    let plain = folder(suite).join(program).with_extension("jsonl");
    fs::create_dir_all(folder(suite)).unwrap();
    fs::write(
        &plain,
        fs::read_to_string(evidence).unwrap().lines().map(anonymous).collect::<String>(),
    )
    .unwrap();
    output_of(Command::new("gzip").args(["--best", "--force", "--no-name"]).arg(&plain));
    fs::write(plain.with_extension("json"), serde_json::to_string(label).unwrap() + "\n").unwrap();
}

/// Each trace of a suite, in order of name.
pub fn all(suite: &str) -> Vec<(PathBuf, Label)> {
    let mut labels: Vec<_> =
        fs::read_dir(folder(suite)).unwrap().map(|it| it.unwrap().path()).collect();
    labels.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
    labels.sort();
    let read = |path: PathBuf| {
        (path.with_extension(ENDING), serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
    };
    labels.into_iter().map(read).collect()
}
