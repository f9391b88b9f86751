//! Installs what the benchmarks need, and runs them against a release build.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::host;

/// Debian's packages that benchmarks use, each with its reason.
const PACKAGES: &[&str] = &[
    "bpfcc-tools",                    // memleak, a peer
    "default-jdk-headless",           // Tomcat
    "g++",                            // the workloads and the corpus
    "golang-go",                      // workloads in Go
    "gunicorn",                       // requests
    "jq",                             // a peer of report
    "libbpf-tools",                   // syscount, a peer
    "libjakarta-annotation-api-java", // Tomcat
    "libjemalloc2",                   // bursts under other allocators
    "libmimalloc2.0",                 // the same
    "libtcmalloc-minimal4",           // the same
    "libtomcat10-embed-java",         // a healthy server
    "memcached",                      // a healthy server
    "nginx-light",                    // a real server
    "node-express",                   // a healthy application
    "nodejs",                         // a healthy application
    "perl",                           // scripts
    "php-cli",                        // scripts
    "php-doctrine-dbal",              // a real leak
    "php-fpm",                        // a healthy application
    "php-monolog",                    // a real leak
    "php-sqlite3",                    // a database for DBAL
    "php-symfony-stopwatch",          // a real leak
    "postgresql",                     // a healthy server
    "prometheus",                     // a healthy server
    "puma",                           // a healthy application
    "python3",                        // scripts
    "python3-pip",                    // releases with real leaks
    "python3-six",                    // one of those needs it
    "redis-server",                   // a real server, with redis-benchmark
    "ruby",                           // scripts
    "starman",                        // a healthy application
    "strace",                         // a peer
    "time",                           // peak memory
    "util-linux",                     // unshare and taskset
    "wrk",                            // load for nginx
];

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// Suites and options: see `cargo xtask bench --help`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut bench = host::cargo();
    bench.args(["run", "--quiet", "--locked", "--package=memtide-bench", "--"]);
    bench.args(&options.arguments);
    if options.arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        return host::run(&mut bench);
    }

    host::install_packages(PACKAGES)?;
    bench.env("MEMTIDE_CACHE", host::cache()?);
    bench.env("MEMTIDE_INTERPRETERS", crate::test::install_interpreters()?);
    if host::given_binary().is_none() {
        host::run(host::cargo().args(["build", "--locked", "--release", "--package=memtide"]))?;
        bench.env("MEMTIDE_BIN", host::target().join("release/memtide"));
    }
    if env::var_os("BCC_KERNEL_SOURCE").is_none() {
        bench.env("BCC_KERNEL_SOURCE", kernel_headers()?);
    }
    host::run(&mut bench)
}

/// memleak compiles its probes as it starts, and any recent kernel's headers will do for that.
/// They are unpacked rather than installed, since the running kernel may not be Debian's.
fn kernel_headers() -> Result<PathBuf> {
    let headers = host::cache()?.join("kernel-headers");
    if headers.exists() {
        return Ok(headers);
    }
    host::run(Command::new("apt-get").args(["update", "-qq"]))?;
    let depends = host::read(Command::new("apt-cache").args(["depends", "linux-headers-amd64"]))?;
    let mut words = depends.split_whitespace().skip(1);
    let version =
        words.find_map(|word| word.strip_prefix("linux-headers-")?.strip_suffix("-amd64"));
    let version = version.context("apt does not know the package linux-headers-amd64")?;

    let unfinished = headers.with_extension("unfinished");
    let merged = unfinished.join("merged");
    fs::create_dir_all(&merged)?;
    for part in ["common", "amd64"] {
        let package = format!("linux-headers-{version}-{part}");
        let script = r#"apt-get download -qq "$1" && dpkg -x "$1"_*.deb . &&
            cp -af "usr/src/$1/." merged"#;
        host::run(
            Command::new("sh").args(["-c", script, "sh", &package]).current_dir(&unfinished),
        )?;
    }
    fs::rename(merged, &headers)?;
    fs::remove_dir_all(unfinished)?;
    Ok(headers)
}
