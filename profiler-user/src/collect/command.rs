//! Works out which files a command will load, before it runs.
//!
//! A uprobe belongs to a file, and the kernel places it whenever its process maps that file. So
//! probes attached now see the command's very first `malloc`, and it never has to be stopped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;

use crate::host::files::{self, Root};
use crate::model::ids::Pid;
use crate::stack::{Module, Modules};

/// A child that waits to be allowed to call `exec`.
pub struct HeldCommand {
    pub pid: Pid,
    pub program: PathBuf,
    /// The user and group that it will run as, if not memtide's.
    pub identity: Option<(u32, u32)>,
}

impl HeldCommand {
    /// The program and its libraries.
    pub(super) fn open_modules(&self, modules: &mut Modules) -> Vec<Rc<Module>> {
        let root = Root::of(self.pid).ok();
        let mut open = |path: &Path| {
            let path = path.canonicalize().ok()?;
            modules.get(files::open_path(&path).ok()?, &path.to_string_lossy(), root.as_ref())
        };
        // A script's interpreter will have the C library that the shell has.
        let program = open(&self.program).filter(|module| module.layout.is_readable());
        let Some(program) = program.or_else(|| open(Path::new("/bin/sh"))) else {
            return Vec::new();
        };
        let mut loaded: Vec<Rc<Module>> =
            self.libraries(&program).iter().filter_map(|path| open(path)).collect();
        loaded.push(program);
        loaded
    }

    /// Asks the program's own loader, as `ldd` does, with the rights that the program will have.
    fn libraries(&self, program: &Module) -> Vec<PathBuf> {
        let Some(loader) = &program.layout.interpreter else { return Vec::new() };
        let mut list = Command::new(OsStr::from_bytes(loader));
        list.args(["--list", &program.path]).stdin(Stdio::null());
        if let Some((user, group)) = self.identity {
            list.uid(user).gid(group);
        }
        let listed = list.output().map(|output| output.stdout).unwrap_or_default();
        let path =
            |line: &str| Some(line.rsplit("=> ").next()?.rsplit_once(" (0x")?.0.trim().into());
        String::from_utf8_lossy(&listed).lines().filter_map(path).collect()
    }
}
