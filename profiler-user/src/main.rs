//! memtide: finds memory leaks and counts syscalls in running Linux services.

mod analysis;
mod cli;
mod collect;
mod control;
mod daemon;
mod detect;
mod event;
mod host;
mod inspect;
mod kernel;
mod model;
mod protocol;
mod recording;
mod runtime;
mod sink;
mod stack;
mod targets;
mod view;

fn main() -> std::process::ExitCode {
    cli::main()
}
