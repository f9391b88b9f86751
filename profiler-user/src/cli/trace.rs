//! `memtide trace`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::options::{Format, Mode, Options, Resolved, TargetArgs, values};
use super::{run, watch};
use crate::model::settings::{HeapMode, SyscallMode};
use crate::model::trace::Selection;
use crate::sink::{Destination, Render};
use crate::view::calls;

#[derive(Args)]
pub struct Trace {
    /// A command to start and trace, instead of targets
    #[arg(trailing_var_arg = true, value_name = "COMMAND", conflicts_with = "TargetArgs")]
    command: Vec<OsString>,
    /// The syscalls to show: errors, slow=TIME, a name such as openat, or a class: %file, %network,
    /// %desc, %process, %memory, %signal. Repeatable
    #[arg(short = 'e', long, value_name = "WHAT", value_delimiter = ',', default_value = "%all")]
    #[arg(value_parser = values::selection)]
    trace: Vec<Selection>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Start the command as this user
    #[arg(long, value_name = "NAME", requires = "command")]
    user: Option<String>,
    /// The form of standard output
    #[arg(long, default_value = "text")]
    format: Format,
    /// Where the calls go, as for `watch`. A file gets JSON. Repeatable
    #[arg(long, value_name = "DEST", default_value = "-")]
    output: Vec<Destination>,
    #[command(flatten)]
    targets: TargetArgs,
}

impl Trace {
    pub fn execute(&self) -> Result<ExitCode> {
        if self.command.is_empty() {
            return watch::follow(|| self.resolve(Mode::Watch)).map(|()| ExitCode::SUCCESS);
        }
        let follow = |resolved| run::follow(resolved, &self.command, self.user.as_deref(), |_| {});
        Ok(run::exit_code(self.resolve(Mode::Run).and_then(follow)))
    }

    fn resolve(&self, mode: Mode) -> Result<Resolved> {
        let mut options = Options {
            trace: self.trace.clone(),
            duration: self.duration,
            interval: Some(Duration::from_secs(1)),
            syscalls: Some(SyscallMode::Off),
            ..Options::default()
        };
        options.policy.heap = Some(HeapMode::Off);
        (options.outputs.output, options.outputs.format) = (self.output.clone(), Some(self.format));
        let mut resolved = options.resolve(&self.targets, mode)?;
        resolved.settings.trace.each_call = true;
        resolved.outputs.text = resolved.outputs.text.and(Some(calls::render as Render));
        Ok(resolved)
    }
}
