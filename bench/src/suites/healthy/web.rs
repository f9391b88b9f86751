//! nginx, and the same small shop in five languages.

use std::process::Command;
use std::{env, fs};

use memtide_tests::{App, Client, Process, free_port, require, scratch, wait_until};

use super::server::{Server, workload};
use super::traffic;

/// Many times what a shop's cache holds.
const PRODUCTS: u64 = 20_000;

pub fn gunicorn() -> Server {
    shop(App::gunicorn(&workload("shop.py"), "--workers=2 --threads=4"))
}

pub fn puma() -> Server {
    shop(App::puma(&workload("shop.rb"), "--workers=2 --threads=0:4"))
}

pub fn starman() -> Server {
    shop(App::starman(&workload("shop.pl")))
}

pub fn php_fpm() -> Server {
    shop(App::php_fpm(&workload("shop.php"), ""))
}

pub fn express() -> Server {
    require::file("/usr/share/nodejs/express/package.json", "node-express");
    shop(App::node(&workload("express.js")))
}

pub fn node() -> Server {
    shop(App::node(&workload("shop.js")))
}

pub fn tomcat() -> Server {
    let (port, folder) = (free_port(), scratch());
    let class_path = env::join_paths([
        require::file("/usr/share/java/tomcat10-embed-core.jar", "libtomcat10-embed-java"),
        require::file(
            "/usr/share/java/jakarta-annotation-api.jar",
            "libjakarta-annotation-api-java",
        ),
        folder.path(),
    ]);
    let class_path = class_path.unwrap();
    let mut javac = Command::new(require::program("javac"));
    javac.args(["-Xlint:all", "-Werror", "-cp"]).arg(&class_path).arg("-d").arg(folder.path());
    assert!(javac.arg(workload("Shop.java")).status().unwrap().success(), "{javac:?} failed");

    let mut java = Command::new(require::program("java"));
    java.args(["-XX:+UseG1GC", "-Xmx256m", "-cp"]).arg(class_path);
    let server = Process::ready(java.args(["Shop", &port.to_string()]).arg(folder.path()));
    Server::new(server.pid(), (server, folder), visitor(port))
}

pub fn nginx() -> Server {
    let (port, folder) = (free_port(), scratch());
    let config = fs::read_to_string(workload("nginx.conf")).unwrap();
    let config = config.replace("FRONT_PORT", &port.to_string());
    let config = config.replace("ORIGIN_PORT", &free_port().to_string());
    fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let page: String = (0..400).map(|row| format!("<li>item {row}</li>\n")).collect();
    fs::write(folder.path().join("page.html"), page).unwrap();

    let mut command = Command::new(require::program("nginx"));
    let master =
        Process::spawn(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()));
    wait_until("nginx answers", || {
        assert!(master.status().is_none(), "{}", master.account());
        Client::closing(port).try_get("/ready/0").is_ok()
    });
    Server::new(master.pid(), (master, folder), visitor(port))
}

fn shop(app: App) -> Server {
    let (pid, port) = (app.master.pid(), app.port);
    Server::new(pid, app, visitor(port))
}

/// Connects anew every few requests, so that the load spreads over the workers.
fn visitor(port: u16) -> impl FnMut(u64) {
    let mut client = Client::keeping_alive(port);
    move |random| {
        if random % 7 == 0 {
            client = Client::keeping_alive(port);
        }
        let route = match random % 20 {
            0 => "report",
            1..6 => "session",
            _ => "product",
        };
        let path = format!("/{route}/{}", traffic::key(random, PRODUCTS));
        // A server may close an idle connection just as a request is sent on it.
        if client.try_get(&path).is_err() {
            Client::closing(port).get(&path);
        }
    }
}
