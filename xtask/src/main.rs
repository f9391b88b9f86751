//! The project's chores: `cargo xtask --help`.

mod bench;
mod cache;
mod demo;
mod ebpf;
mod host;
mod image;
mod layouts;
mod package;
mod replay;
mod test;
mod vm;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build memtide, and show it catching a small program that leaks
    Demo,
    /// Build memtide and run it as root, with these arguments
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Install what the tests need, and run the unit and end-to-end tests
    Test(test::Options),
    /// Install the peers, and measure cost and accuracy beside them
    Bench(bench::Options),
    /// Score the detector on recorded and simulated evidence. Needs no root
    #[command(disable_help_flag = true)]
    Replay {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run the core tests, or a command, on Debian's kernels in QEMU
    Vm(vm::Options),
    /// Build the Debian package and the OCI image, and print their paths
    Package(package::Options),
    /// Add a version of an interpreter to those whose frames memtide can read
    #[command(subcommand)]
    Layouts(layouts::Headers),
    /// Rebuild the committed eBPF object, installing its toolchain if that is missing
    BuildEbpf {
        /// Only compare a fresh build with the committed object
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    let outcome = run(Task::parse()).inspect_err(|error| eprintln!("error: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo => demo::demo(),
        Task::Run { arguments } => demo::run(&arguments),
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Replay { arguments } => replay::run(&arguments),
        Task::Package(options) => package::run(&options),
        Task::Layouts(headers) => layouts::run(&headers),
        Task::Vm(options) => vm::run(&options),
        Task::BuildEbpf { check } => ebpf::build(check),
    }
}
