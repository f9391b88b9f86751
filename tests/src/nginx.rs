//! Debian's nginx, with a master and workers, on a loopback port of its own.

use std::fs;
use std::process::Command;

use crate::{Cgroup, Client, Process, TempDir, free_port, proc, require, scratch, wait_until};

pub struct Nginx {
    pub master: Process,
    pub port: u16,
    _folder: TempDir,
}

impl Nginx {
    pub fn start(workers: usize, cgroup: Option<&Cgroup>) -> Self {
        Self::serving("root .;", workers, cgroup)
    }

    /// Passes every request to a port on loopback.
    pub fn proxy(upstream: u16) -> Self {
        Self::serving(
            &format!(
                "location / {{ proxy_pass http://127.0.0.1:{upstream}; proxy_max_temp_file_size 0; }}"
            ),
            1,
            None,
        )
    }

    pub fn answering_anything() -> Self {
        Self::serving("keepalive_requests 1000000; return 204;", 1, None)
    }

    /// `site` is the body of its `server` block.
    pub fn serving(site: &str, workers: usize, cgroup: Option<&Cgroup>) -> Self {
        let (port, folder) = (free_port(), scratch());
        fs::write(folder.path().join("index.html"), "hello\n".repeat(100)).unwrap();
        fs::write(folder.path().join("nginx.conf"), config(site, workers, port)).unwrap();
        let mut command = Command::new(require::program("nginx"));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        if let Some(cgroup) = cgroup {
            cgroup.enter(&mut command);
        }
        let nginx = Self { master: Process::spawn(&mut command), port, _folder: folder };
        // The master listens before it forks.
        wait_until("nginx has its workers", || {
            assert!(nginx.master.status().is_none(), "{}", nginx.master.account());
            nginx.workers().len() == workers
        });
        nginx
    }

    pub fn workers(&self) -> Vec<u32> {
        proc::children(self.master.pid())
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    /// Fetches the page over a new connection.
    #[track_caller]
    pub fn get(&self) {
        Client::closing(self.port).get("/");
    }
}

fn config(site: &str, workers: usize, port: u16) -> String {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|kind| format!("{kind}_temp_path temp;")).join(" ");
    format!(
        "daemon off; pid nginx.pid; worker_processes {workers};
         events {{}}
         http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; {site} }} }}"
    )
}
