//! Debian's application servers, each with a master and forked workers, on a loopback port.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{Client, Process, TempDir, free_port, proc, require, scratch, wait_until};

pub struct App {
    pub master: Process,
    pub port: u16,
    _folder: TempDir,
}

impl App {
    /// Serves the WSGI `application` of a script. `flags` are split at white space.
    pub fn gunicorn(script: &Path, flags: &str) -> Self {
        let (port, module) = (free_port(), script.file_stem().unwrap().to_str().unwrap());
        let mut server = Command::new(require::file("/usr/bin/gunicorn", "gunicorn"));
        server.arg(format!("--bind=127.0.0.1:{port}")).args(flags.split_whitespace());
        server.arg(format!("{module}:application")).current_dir(script.parent().unwrap());
        Self::start(server.env("PYTHONDONTWRITEBYTECODE", "1"), port, scratch())
    }

    /// Serves the ASGI `application` of a script, from one process.
    pub fn uvicorn(python: &Path, script: &Path) -> Self {
        require::file("/usr/bin/uvicorn", "uvicorn");
        let (port, module) = (free_port(), script.file_stem().unwrap().to_str().unwrap());
        let mut server = Command::new(python);
        server.args(["-Bm", "uvicorn", "--no-access-log", &format!("--port={port}")]);
        server.arg(format!("{module}:application")).current_dir(script.parent().unwrap());
        // It is pure Python, so any version can run Debian's.
        Self::start(server.env("PYTHONPATH", "/usr/lib/python3/dist-packages"), port, scratch())
    }

    /// Serves the Rack `APPLICATION` of a script.
    pub fn puma(script: &Path, flags: &str) -> Self {
        let (port, folder) = (free_port(), scratch());
        let rackup = format!("require {script:?}\nrun APPLICATION\n");
        fs::write(folder.path().join("config.ru"), rackup).unwrap();
        let mut server = Command::new(require::file("/usr/bin/puma", "puma"));
        server.arg(format!("--bind=tcp://127.0.0.1:{port}")).args(flags.split_whitespace());
        Self::start(server.arg("--environment=production").current_dir(&folder), port, folder)
    }

    /// Serves the PSGI application that a script ends with, from two workers.
    pub fn starman(script: &Path) -> Self {
        let (port, mut server) =
            (free_port(), Command::new(require::file("/usr/bin/starman", "starman")));
        server.args([
            "--workers=2",
            "--max-requests=1000000",
            &format!("--listen=127.0.0.1:{port}"),
        ]);
        Self::start(server.arg(script), port, scratch())
    }

    /// Serves a script's `Shop::handler` with mod_perl, from two workers of the prefork model.
    pub fn apache(script: &Path) -> Self {
        require::file("/usr/lib/apache2/modules/mod_perl.so", "libapache2-mod-perl2");
        let (port, folder) = (free_port(), scratch());
        let modules = ["mpm_prefork", "authz_core", "perl"]
            .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so"));
        let config = format!(
            "{}\nServerName localhost\nListen 127.0.0.1:{port}\nPidFile apache.pid\nErrorLog /dev/stderr
             User nobody\nGroup nogroup\nStartServers 2\nMinSpareServers 2\nMaxRequestWorkers 2
             MaxKeepAliveRequests 10\nPerlModule Apache2::RequestRec Apache2::RequestIO
             PerlRequire {script:?}\nSetHandler modperl\nPerlResponseHandler Shop\n",
            modules.join("\n")
        );
        fs::write(folder.path().join("apache.conf"), config).unwrap();
        let mut server = Command::new(require::program("apache2"));
        Self::start(
            server.args(["-DFOREGROUND", "-f", "apache.conf", "-d"]).arg(folder.path()),
            port,
            folder,
        )
    }

    /// Runs a script that listens on the port in its argument.
    pub fn node(script: &Path) -> Self {
        let port = free_port();
        Self::start(
            Command::new(require::program("node")).arg(script).arg(port.to_string()),
            port,
            scratch(),
        )
    }

    fn start(server: &mut Command, port: u16, folder: TempDir) -> Self {
        let master = Process::spawn(server);
        wait_until("the server answers", || {
            assert!(master.status().is_none(), "{}", master.account());
            Client::closing(port).try_get("/ready/0").is_ok()
        });
        Self { master, port, _folder: folder }
    }

    pub fn workers(&self) -> Vec<u32> {
        proc::children(self.master.pid())
    }
}
