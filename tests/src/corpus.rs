//! The programs in `tests/corpus`, each of which leaks or is healthy, and says which.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::{Language, Process, Workload};

pub struct Program {
    pub name: String,
    pub leaking: bool,
    /// `None` for C and C++.
    pub language: Option<Language>,
    source: PathBuf,
}

/// What a program says of itself, for one seed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Truth {
    pub leaks: Vec<Leak>,
    /// Functions that allocate much, and free it.
    pub innocent: Vec<String>,
    /// From this time on it is healthy, or leaks at the stated rates.
    pub warm_seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leak {
    /// As in a `leak` event.
    pub kind: String,
    /// `-` for a kind that has no stack.
    pub function: String,
    /// Bytes or descriptors.
    pub per_second: f64,
}

/// Those in C and C++.
pub fn programs() -> Vec<Program> {
    programs_in(None)
}

pub fn scripts() -> Vec<Program> {
    Language::ALL.into_iter().flat_map(|language| programs_in(Some(language))).collect()
}

fn programs_in(language: Option<Language>) -> Vec<Program> {
    let top = folder().join(language.map_or("", Language::name));
    let name = move |source: &Path| {
        let prefix = language.map(|it| format!("{}-", it.name())).unwrap_or_default();
        prefix + &source.file_stem().unwrap().to_string_lossy()
    };
    let list = |(subfolder, leaking)| {
        let sources = sorted_files(&top.join(subfolder)).into_iter();
        sources.map(move |source| Program { name: name(&source), leaking, language, source })
    };
    [("leaking", true), ("healthy", false)].into_iter().flat_map(list).collect()
}

impl Program {
    /// Builds it, if it needs that.
    pub fn command(&self) -> Command {
        if let Some(language) = self.language {
            return language.debian().command(&self.source, &folder().join(language.name()));
        }
        let plugin = recipe(&folder().join("plugin.c")).flags("-shared -fPIC").build();
        let mut command = recipe(&self.source).command();
        command.env("CORPUS_PLUGIN", plugin);
        command
    }

    /// Starts it. It does nothing more until it is sent an empty line.
    pub fn start(&self, seed: u64) -> (Process, Truth) {
        self.start_with(&[&seed.to_string()])
    }

    /// The same, but each empty line runs one second of it at full speed, and then it says `second`.
    pub fn start_stepping(&self, seed: u64) -> (Process, Truth) {
        self.start_with(&[&seed.to_string(), "step"])
    }

    fn start_with(&self, arguments: &[&str]) -> (Process, Truth) {
        let mut process = Process::spawn(self.command().args(arguments));
        let mut truth = Truth::default();
        loop {
            let line = process.line();
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["leak", kind, function, rate] => truth.leaks.push(Leak {
                    kind: kind.to_owned(),
                    function: function.to_owned(),
                    per_second: rate.parse().unwrap(),
                }),
                ["innocent", function] => truth.innocent.push(function.to_owned()),
                ["warm", seconds] => truth.warm_seconds = seconds.parse().unwrap(),
                ["ready"] => return (process, truth),
                _ => panic!("{} said {line:?}", self.name),
            }
        }
    }
}

fn folder() -> PathBuf {
    crate::root().join("tests/corpus")
}

fn recipe(source: &Path) -> Workload {
    // A workload is built again when a header beside it changes, and these are a folder above.
    let mut headers = DefaultHasher::new();
    for file in sorted_files(&folder()).iter().filter(|file| file.is_file()) {
        fs::read(file).unwrap().hash(&mut headers);
    }
    Workload::new(source).flags(&format!("-fomit-frame-pointer -lm -DHEADERS={}", headers.finish()))
}

fn sorted_files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    files
}
