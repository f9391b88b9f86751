//! `memtide watch`.

use anyhow::Result;
use clap::Args;
use nix::sys::signal::{SigHandler, Signal};
use tokio::signal::unix::{SignalKind, signal};

use super::options::{Mode, Options, Resolved, TargetArgs};
use crate::daemon::{Daemon, Emitter, preflight};
use crate::sink::Outputs;

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    options: Options,
}

impl Watch {
    pub fn execute(&self) -> Result<()> {
        follow(|| self.options.resolve(&self.targets, Mode::Watch))
    }
}

/// Runs until its targets end or it is stopped, and calls `resolve` again on SIGHUP.
pub fn follow(resolve: impl Fn() -> Result<Resolved>) -> Result<()> {
    let Resolved { settings, outputs } = resolve()?;
    preflight::check()?;
    // SAFETY: ignoring a signal installs no handler. A file past its size limit then gives an
    // error, which its output can report.
    unsafe { nix::sys::signal::signal(Signal::SIGXFSZ, SigHandler::SigIgn) }?;
    super::block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut daemon = Daemon::load(settings, Emitter::new(Outputs::open(&outputs)?))?;
        daemon.begin(None)?;
        loop {
            let asks_for_reload = async {
                tokio::select! {
                    _ = interrupt.recv() => false,
                    _ = terminate.recv() => false,
                    _ = hangup.recv() => true,
                }
            };
            if daemon.run_until(asks_for_reload).await? != Some(true) {
                return daemon.finish();
            }
            daemon.reload(resolve().map(|it| (it.settings, it.outputs)))?;
        }
    })
}
