//! `memtide run`.

mod child;

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use clap::Args;

use self::child::HeldChild;
use super::options::{Mode, Options, Resolved, TargetArgs};
use crate::daemon::{Daemon, Emitter, preflight};
use crate::event::Event;
use crate::model::settings::{Selector, Target};
use crate::sink::Outputs;
use crate::view::summary::{Judgement, RunSummary};

/// As `env` has them, so that they do not pass for the command's own.
pub const OWN_FAILURE: u8 = 125;
const LEAKED: u8 = 3;
const INCONCLUSIVE: u8 = 4;

#[derive(Args)]
pub struct Run {
    /// When the command ends well, exit 3 if a leak opened and was not released, and 4 if the run
    /// was too short or lossy to judge
    #[arg(long)]
    fail_on_leak: bool,
    /// Start the command as this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

impl Run {
    pub fn execute(&self) -> ExitCode {
        exit_code(self.judge())
    }

    fn judge(&self) -> Result<u8> {
        let resolved = self.options.resolve(&TargetArgs::default(), Mode::Run)?;
        let summary = Rc::new(RefCell::new(RunSummary::default()));
        let observer = summary.clone();
        let observe = move |event: &Event| observer.borrow_mut().observe(event);
        let status = follow(resolved, &self.command, self.user.as_deref(), observe)?;

        let summary = summary.borrow();
        eprint!("{summary}");
        Ok(match (status, summary.judgement()) {
            (0, Judgement::Leaked) if self.fail_on_leak => LEAKED,
            (0, Judgement::Inconclusive) if self.fail_on_leak => INCONCLUSIVE,
            _ => status,
        })
    }
}

pub fn exit_code(outcome: Result<u8>) -> ExitCode {
    ExitCode::from(outcome.unwrap_or_else(|error| {
        super::complain(&error);
        error.downcast_ref::<child::NotStarted>().map_or(OWN_FAILURE, child::NotStarted::status)
    }))
}

/// Starts a command and watches it to its end. Returns its status as a shell gives it.
pub fn follow(
    Resolved { mut settings, outputs }: Resolved,
    command: &[OsString],
    user: Option<&str>,
    observe: impl FnMut(&Event) + 'static,
) -> Result<u8> {
    preflight::check()?;
    let mut child = HeldChild::fork(command, user)?;
    let selector = Selector::Pids(vec![child.pid().0]);
    settings.targets = vec![Target { selector, policy: settings.policy.clone() }];
    let status = super::block_on(async {
        let emitter = Emitter::new(Outputs::open(&outputs)?).observed_by(observe);
        let mut daemon = Daemon::load(settings, emitter)?;
        daemon.begin(Some(child.command()))?;
        let mut ended = Box::pin(child.release()?);
        // Whatever becomes of the watching, the command is seen to its end.
        let watched = daemon.run_until(&mut ended).await;
        let finished = daemon.finish();
        let (status, watched) = match watched {
            Ok(Some(status)) => (status, Ok(())),
            other => (ended.await, other.map(drop)),
        };
        watched.and(finished).and(status)
    })?;
    Ok(status.code().map_or(128 + status.signal().unwrap_or(0) as u8, |code| code as u8))
}
