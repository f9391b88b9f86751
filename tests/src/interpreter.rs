//! The interpreters that tests run scripts in.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::require;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    Ruby,
    Perl,
    Php,
}

#[derive(Clone, Debug)]
pub struct Interpreter {
    pub language: Language,
    pub program: PathBuf,
}

impl Language {
    /// Those that have a corpus, and every workload.
    pub const ALL: [Self; 3] = [Self::Python, Self::Ruby, Self::Perl];

    /// As events name it.
    pub fn name(self) -> &'static str {
        ["python", "ruby", "perl", "php"][self as usize]
    }

    pub fn extension(self) -> &'static str {
        ["py", "rb", "pl", "php"][self as usize]
    }

    /// Stripped, as users have it.
    #[track_caller]
    pub fn debian(self) -> Interpreter {
        let (path, package) = [
            ("/usr/bin/python3", "python3"),
            ("/usr/bin/ruby", "ruby"),
            ("/usr/bin/perl", "perl"),
            ("/usr/bin/php", "php-cli"),
        ][self as usize];
        Interpreter { language: self, program: require::file(path, package).into() }
    }

    /// From conda-forge.
    #[track_caller]
    pub fn version(self, version: &str) -> Interpreter {
        Interpreter { language: self, program: from_conda_forge(self.name(), version) }
    }
}

/// The program of a package of the same name.
#[track_caller]
pub fn from_conda_forge(package: &str, version: &str) -> PathBuf {
    installed(&format!("{package}-{version}/bin/{package}"))
}

/// A program among the other versions.
#[track_caller]
pub fn installed(path: &str) -> PathBuf {
    let folder = env::var_os("MEMTIDE_INTERPRETERS")
        .expect("`cargo xtask test --full` installs other versions, and sets MEMTIDE_INTERPRETERS");
    let program = Path::new(&folder).join(path);
    assert!(
        program.exists(),
        "{} is missing: `cargo xtask test --full` installs it",
        program.display()
    );
    program
}

impl Interpreter {
    /// Runs a script that can load modules from `library`.
    pub fn command(&self, script: &Path, library: &Path) -> Command {
        // PHP has no such variable, and its scripts load what is beside them.
        let variable = ["PYTHONPATH", "RUBYLIB", "PERL5LIB"].get(self.language as usize);
        let mut command = Command::new(&self.program);
        command.arg(script).envs(variable.zip(Some(library))).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }
}

/// How a location ends, for the line that ends with this comment.
pub fn marked_line(script: &Path, comment: &str) -> String {
    let text = std::fs::read_to_string(script).unwrap();
    let marks = ["#", "//"].map(|start| format!("{start} {comment}"));
    let line =
        text.lines().position(|line| marks.iter().any(|it| line.ends_with(it))).expect(comment);
    format!("({}:{})", script.file_name().unwrap().display(), line + 1)
}
