//! Debian's application servers, each with a master and forked workers, on a loopback port.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{
    Client, Language, Process, TempDir, free_port, output_of, proc, require, scratch, wait_until,
};

pub struct App {
    pub master: Process,
    pub port: u16,
    /// The web server before one that speaks no HTTP.
    _front: Option<Process>,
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

    /// Serves a script from two of FPM's workers, behind nginx. `settings` are split at white space.
    pub fn php_fpm(script: &Path, settings: &str) -> Self {
        let (port, folder) = (free_port(), scratch());
        let top = folder.path().display();
        let pool = format!(
            "[global]\nerror_log = {top}/fpm.log\n[site]\nlisten = {top}/fpm.sock\npm = static
             pm.max_children = 2\nphp_value[session.save_path] = {top}\nphp_value[max_execution_time] = 0"
        );
        let front = format!(
            "daemon off; user root; pid nginx.pid; events {{}}
             http {{
                 access_log off; client_body_temp_path temp; fastcgi_temp_path temp;
                 proxy_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
                 server {{
                     listen 127.0.0.1:{port};
                     location / {{
                         include /etc/nginx/fastcgi_params;
                         fastcgi_param SCRIPT_FILENAME {script:?};
                         fastcgi_pass unix:{top}/fpm.sock;
                     }}
                 }}
             }}"
        );
        fs::write(folder.path().join("fpm.conf"), pool).unwrap();
        fs::write(folder.path().join("nginx.conf"), front).unwrap();
        let mut nginx = Command::new(require::program("nginx"));
        let nginx = nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let front = Some(Process::spawn(nginx));

        let version = ["-r", "echo PHP_MAJOR_VERSION, '.', PHP_MINOR_VERSION;"];
        let version = output_of(Command::new(Language::Php.debian().program).args(version));
        let program = format!("/usr/sbin/php-fpm{version}");
        let mut server = Command::new(require::file(&program, "php-fpm"));
        server.args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config"]);
        server.arg(folder.path().join("fpm.conf"));
        server.args(settings.split_whitespace().flat_map(|setting| ["-d", setting]));
        Self { _front: front, ..Self::start(&mut server, port, folder) }
    }

    /// Runs a script that listens on the port in its argument.
    pub fn node(script: &Path) -> Self {
        let port = free_port();
        Self::start(
            // Only Debian's own build looks for Debian's modules unasked.
            Command::new(require::program("node"))
                .arg(script)
                .arg(port.to_string())
                .env("NODE_PATH", "/usr/share/nodejs"),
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
        Self { master, port, _front: None, _folder: folder }
    }

    pub fn workers(&self) -> Vec<u32> {
        proc::children(self.master.pid())
    }
}
