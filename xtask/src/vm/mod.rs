//! Runs tests, or any command, on Debian's kernels in QEMU.

mod guest;
mod parts;

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::{host, package, test};
use guest::Guest;
use parts::Kernel;

/// The host's tests that depend most on the kernel, and bear the slowness of emulation.
const CORE_TESTS: &[&str] = &[
    "syscalls::timed_counts_equal_those_of_strace",
    "syscalls::a_32_bit_program",
    "heap::counts_are_exact_with_perf_uprobes",
    "heap::processes_that_share_a_library",
    "memory::sizes_equal_those_in_proc",
    "mappings::faults_are_charged",
    "targets::a_process_is_followed_across_exec_from_a_thread",
    "cgroups::a_unit_is_found_by_name",
    "scripts::leaks::a_site_has_the_scripts_line::python",
    "scripts::profiles::a_native_program",
    "requests::counts::pipelined_and_split_requests",
    "trace::subjects::a_file_is_named",
    "trace::subjects::a_socket_is_named",
    "trace::subjects::a_connect_that_fails_later",
    "trace::subjects::it_works_beside_every_other_probe",
    "inspect::native::the_derived_class",
    "outputs::crashes::sigkill_leaves_no_probe_behind",
];

#[derive(clap::Args)]
pub struct Options {
    /// The guest's kernel
    #[arg(long, default_value = "6.1")]
    kernel: Kernel,
    /// Test every kernel, and package a release build instead of the debug build
    #[arg(long, conflicts_with_all = ["kernel", "shell"])]
    full: bool,
    /// Instead of the tests, run this shell command in the guest, with memtide on its PATH
    #[arg(long, value_name = "COMMAND")]
    shell: Option<String>,
    /// Boot systemd for that command
    #[arg(long, requires = "shell")]
    systemd: bool,
}

pub fn run_on_every_kernel() -> Result<()> {
    run(&Options { kernel: Kernel::value_variants()[0], full: true, shell: None, systemd: false })
}

pub fn run(options: &Options) -> Result<()> {
    let binary = binary()?;
    if let Some(command) = &options.shell {
        return Guest::new(options.kernel, options.systemd)?.run(command, &binary);
    }
    host::install_packages(test::PACKAGES)?;
    let tests = test_program()?;
    let package = package::build((!options.full).then_some(&binary))?;
    let kernels = if options.full { Kernel::value_variants() } else { &[options.kernel] };
    for &kernel in kernels {
        // Lockdown cannot be undone, so it comes last.
        let groups = [CORE_TESTS, &["guest::host_wide"], &["guest::lockdown"]];
        let bare = script(&tests, &groups);
        let packaged = script(&tests, &[&["guest::package"]]);
        let packaged = format!("export MEMTIDE_PACKAGE='{}'\n{packaged}", package.display());
        let guests = [(Guest::new(kernel, false)?, bare), (Guest::new(kernel, true)?, packaged)];
        // Each takes only one of the host's CPUs.
        thread::scope(|scope| {
            let runs =
                guests.each_ref().map(|(guest, script)| scope.spawn(|| guest.run(script, &binary)));
            runs.into_iter()
                .try_for_each(|run| run.join().expect("a guest's thread does not panic"))
        })?;
    }
    Ok(())
}

/// Runs each group of tests in turn. A name that matches no test is a failure.
fn script(tests: &Path, groups: &[&[&str]]) -> String {
    let tests = format!("'{}' --include-ignored --test-threads=1", tests.display());
    let mut script = "set -o pipefail; uname -r; failed=0\n".to_owned();
    for names in groups {
        for name in *names {
            script += &format!(
                "{tests} --list {name} | grep 'test$' >/dev/null || {{ echo no test {name}; failed=1; }}\n"
            );
        }
        // In whole lines, since another guest writes beside this one.
        script += &format!("{tests} {} | grep --line-buffered . || failed=1\n", names.join(" "));
    }
    script + "exit $failed"
}

/// `MEMTIDE_BIN`, or else the debug build.
fn binary() -> Result<PathBuf> {
    if let Some(given) = host::given_binary() {
        return Ok(given);
    }
    host::run(host::cargo().args(["build", "--locked", "--workspace", "--bin=memtide"]))?;
    Ok(host::target().join("debug/memtide"))
}

fn test_program() -> Result<PathBuf> {
    let build =
        "test --locked --workspace --test=e2e --no-run --message-format=json-render-diagnostics";
    let messages = host::read(host::cargo().args(build.split(' ')))?;
    let program = messages.lines().find_map(|line| {
        let message: serde_json::Value = line.parse().ok()?;
        message["executable"]
            .as_str()
            .filter(|_| message["target"]["name"] == "e2e")
            .map(Into::into)
    });
    program.context("cargo did not build the end-to-end tests")
}
