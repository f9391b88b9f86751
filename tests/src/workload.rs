//! Compiles the programs that tests point memtide at.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::require;

/// A program in C, C++, Go or Rust. By default it is optimised, with debug information and without
/// frame pointers.
#[derive(Clone, Hash)]
pub struct Workload {
    source: PathBuf,
    compiler: String,
    flags: Vec<String>,
    /// More files of its Go package.
    siblings: Vec<PathBuf>,
}

/// A command that runs `tests/workloads/SOURCE`, built the default way.
pub fn workload(source: &str) -> Command {
    Workload::new(source).command()
}

impl Workload {
    /// `source` is absolute, or relative to `tests/workloads`.
    pub fn new(source: impl AsRef<Path>) -> Self {
        let source = crate::root().join("tests/workloads").join(source);
        let (compiler, flags) = match source.extension().and_then(|end| end.to_str()) {
            Some("c") => ("gcc", "-O2 -g -Wall -Wextra -Werror -pthread"),
            Some("cpp") => ("g++", "-O2 -g -Wall -Wextra -Werror -pthread -std=c++17"),
            Some("go") => ("go", ""),
            Some("rs") => ("rustc", "-O -g -Dwarnings --edition=2024"),
            _ => panic!("no compiler is known for {}", source.display()),
        };
        Self { source, compiler: compiler.to_owned(), flags: Vec::new(), siblings: Vec::new() }
            .flags(flags)
    }

    /// Adds a file beside its source.
    pub fn with(mut self, name: &str) -> Self {
        self.siblings.push(self.source.with_file_name(name));
        self
    }

    pub fn source(&self) -> &Path {
        &self.source
    }

    pub fn compiler(self, compiler: &str) -> Self {
        Self { compiler: compiler.to_owned(), ..self }
    }

    /// Adds flags, split at white space. In C they follow the source, so they may name libraries.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split_whitespace().map(str::to_owned));
        self
    }

    pub fn command(&self) -> Command {
        Command::new(self.build())
    }

    /// The program, named as its source is. It is built once, however many tests ask at a time.
    pub fn build(&self) -> PathBuf {
        let folder = crate::target_dir().join("workloads").join(self.digest());
        let program = folder.join(self.source.file_stem().unwrap());
        if !program.exists() {
            fs::create_dir_all(&folder).unwrap();
            let lock = File::create(folder.join("lock")).unwrap();
            lock.lock().unwrap();
            if !program.exists() {
                let unfinished = folder.join("unfinished");
                self.compile(&unfinished);
                fs::rename(unfinished, &program).unwrap();
            }
            // Closing is not enough: a child that another test has just forked shares the lock.
            lock.unlock().unwrap();
        }
        program
    }

    /// The number of the one line in the source that has this text.
    #[track_caller]
    pub fn line_of(&self, text: &str) -> i64 {
        let source = fs::read_to_string(&self.source).unwrap();
        let found: Vec<_> = (1..).zip(source.lines()).filter(|it| it.1.contains(text)).collect();
        assert_eq!(found.len(), 1, "{text:?} must be on one line of {}", self.source.display());
        found[0].0
    }

    fn compile(&self, output: &Path) {
        let mut command = Command::new(require::program(&self.compiler));
        if self.source.extension().is_some_and(|end| end == "go") {
            let uses_c = fs::read_to_string(&self.source).unwrap().contains("import \"C\"");
            command.env("GOCACHE", crate::target_dir().join("workloads/go"));
            command
                .env("CGO_ENABLED", if uses_c { "1" } else { "0" })
                .arg("build")
                .args(&self.flags);
            command.arg("-o").arg(output).arg(&self.source).args(&self.siblings);
        } else {
            command.arg(&self.source).args(&self.flags).arg("-o").arg(output);
        }
        let result = command.output().unwrap();
        let complaint = String::from_utf8_lossy(&result.stderr);
        assert!(result.status.success(), "{command:?} failed:\n{complaint}");
    }

    /// Covers the recipe, the source, and the headers beside it.
    fn digest(&self) -> String {
        let siblings = fs::read_dir(self.source.parent().unwrap()).unwrap();
        let mut inputs: Vec<PathBuf> = siblings.map(|entry| entry.unwrap().path()).collect();
        inputs.retain(|path| *path == self.source || path.extension().is_some_and(|e| e == "h"));
        inputs.extend(self.siblings.iter().cloned());
        inputs.sort();
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        inputs.iter().for_each(|path| fs::read(path).unwrap().hash(&mut hasher));
        format!("{:016x}", hasher.finish())
    }
}
