//! The command line.

mod doctor;
mod inspect;
mod manual;
mod options;
mod reference;
mod replay;
mod report;
mod run;
mod top;
mod trace;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::event;
use crate::model::failure::Failure;
use crate::stack::{names, symbolizer};

/// Finds memory leaks and counts syscalls in running Linux services, without changing them
#[derive(Parser)]
#[command(name = "memtide", version, max_term_width = 100)]
pub struct Cli {
    /// Explain each step on standard error, with the probes' own log
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Follow running processes, and stream reports on their memory and syscalls
    Watch(Box<watch::Watch>),
    /// Start a command, follow it from its first instruction, and sum up its leaks
    Run(Box<run::Run>),
    /// Print each syscall as it happens, with its path or peer and the line that made it
    Trace(Box<trace::Trace>),
    /// Show a live table of processes, or browse a recording
    Top(Box<top::Args>),
    /// Summarise recordings: findings, tables, flame graphs, one HTML page
    Report(Box<report::Args>),
    /// Read a running process's heap: which types pile up, and who holds them
    Inspect(Box<inspect::Args>),
    /// Judge recorded evidence again, and print its `leak` events. Needs no root
    Replay(replay::Replay),
    /// Check what works on this host or process, and how to fix the rest
    Doctor(doctor::Doctor),
    /// Print the JSON Schema of the events
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: std::path::PathBuf },
    /// Write the reference pages on commands and events into a folder
    #[command(hide = true)]
    Reference { folder: std::path::PathBuf },
    /// Name addresses for the daemon that started this process
    #[command(name = names::COMMAND, hide = true)]
    Symbolize,
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        let command =
            std::env::args_os().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-"));
        if error.use_stderr() && command.is_some_and(|command| command == "run") {
            let _ = error.print();
            std::process::exit(run::OWN_FAILURE.into());
        }
        error.exit()
    });
    let level = if cli.verbose { tracing::Level::DEBUG } else { tracing::Level::WARN };
    let ours = Targets::new().with_targets([("memtide", level), ("probes", level)]);
    let log = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).finish();
    log.with(ours.with_default(tracing::Level::WARN)).init();
    execute(cli.command).unwrap_or_else(|error| ExitCode::from(complain(&error)))
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Watch(watch) => watch.execute()?,
        Command::Run(run) => return Ok(run.execute()),
        Command::Trace(trace) => return trace.execute(),
        Command::Doctor(doctor) => return doctor.execute(),
        Command::Symbolize => symbolizer::serve()?,
        Command::Top(args) => top::execute(*args)?,
        Command::Report(args) => report::execute(*args)?,
        Command::Inspect(args) => inspect::execute(&args)?,
        Command::Replay(replay) => replay.execute()?,
        Command::Completions { shell } => manual::completions(shell)?,
        Command::ManPages { folder } => manual::man_pages(&folder)?,
        Command::Reference { folder } => reference::write(&folder)?,
        Command::Schema => writeln!(io::stdout(), "{:#}", event::schema().as_value())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The daemon's loop, its timers and its signals all fit on one thread.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Prints an error with its remedy, and returns the exit status that it calls for.
fn complain(error: &anyhow::Error) -> u8 {
    let cause = error.root_cause().downcast_ref::<io::Error>();
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    eprintln!("error: {error:#}");
    let failure = error.downcast_ref::<Failure>();
    if let Some(hint) = failure.and_then(|failure| failure.hint.as_ref()) {
        eprintln!("  hint: {hint}");
    }
    if failure.is_some_and(|failure| failure.usage) { 2 } else { 1 }
}
