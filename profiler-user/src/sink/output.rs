//! One destination: how it is opened, and what it is sent.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::channel::{self, Channel};
use super::delivery::{Connect, Connection, Delivery};
use super::file::Appender;
use super::journald::Journal;
use super::otlp::Exporter;
use super::settings::{Destination, OutputSettings};
use super::sqlite::Store;
use super::stdout::Stdout;
use super::tcp::Tcp;
use super::unix;
use crate::event::Notice;
use crate::model::failure::Failure;
use crate::recording::store;

pub struct Output {
    pub destination: Destination,
    pub delivery: Delivery,
    /// Whether the last notice about it reported a failure.
    is_failing: Cell<bool>,
    /// Whether it had rejected any event at the last look.
    is_rejecting: Cell<bool>,
}

impl Output {
    pub fn open(
        destination: &Destination,
        settings: &OutputSettings,
        gone: &watch::Sender<bool>,
    ) -> Result<Self> {
        let connect = connector(destination, settings);
        // A collector may start after memtide, so its absence must not delay the start. A bad path
        // is a permanent error, so it is reported at once.
        let first = match (!destination.is_collector()).then(&connect) {
            Some(Err(error)) if !is_transient(&error) => Err(unwritable(destination, &error))?,
            first => first.and_then(Result::ok),
        };
        let gone = gone.clone();
        let delivery = Delivery::start(connect, first, move || _ = gone.send_replace(true));
        let delivery =
            delivery.with_context(|| format!("cannot start writing to {destination}"))?;
        let (is_failing, is_rejecting) = Default::default();
        Ok(Self { destination: destination.clone(), delivery, is_failing, is_rejecting })
    }

    /// Waits for a local reader as long as it keeps taking lines, but for a collector only
    /// `within`.
    pub fn close(&self, within: Duration) {
        let extension = if self.destination.is_collector() { Duration::ZERO } else { within };
        self.delivery.close(within, extension);
    }

    /// Gives one notice when a failure begins, and one when it ends.
    pub fn notice(&self) -> Option<Notice> {
        let (problem, destination) = (self.delivery.problem(), &self.destination);
        if self.is_failing.replace(problem.is_some()) == problem.is_some() {
            return None;
        }
        let (code, message) = match problem {
            Some(cause) => (
                "output_failed",
                format!(
                    "cannot write to {destination}: {cause}; memtide keeps trying, and drops \
                     the oldest reports when more than --queue-bytes wait"
                ),
            ),
            None => ("output_recovered", format!("{destination} has caught up")),
        };
        Some(Notice { process: None, code: code.into(), message })
    }

    /// How many events it has rejected since the last call, with a notice when that begins.
    pub fn take_rejected(&self) -> (u64, Option<Notice>) {
        let rejected = self.delivery.take_rejected();
        let was_rejecting = self.is_rejecting.replace(rejected.is_some());
        let Some((count, reason)) = rejected else { return (0, None) };
        let message = format!(
            "{} rejects events: {reason}; memtide does not send them again, and counts them as dropped",
            self.destination
        );
        let notice = Notice { process: None, code: "output_rejected".into(), message };
        (count, (!was_rejecting).then_some(notice))
    }
}

/// Finds what would be wrong with any connection to a collector, without making one.
pub fn check(destination: &Destination, settings: &OutputSettings) -> Result<(), Failure> {
    let checked = match destination {
        Destination::Tls(address) => {
            channel::server_name(address).and(settings.tls.for_tcp()).map(drop)
        }
        Destination::Otlp { address, is_secure } => {
            Exporter::new(address, *is_secure, &settings.tls).map(drop)
        }
        _ => Ok(()),
    };
    checked.map_err(|error| Failure::usage(format!("cannot write to {destination}: {error:#}")))
}

pub fn connector(destination: &Destination, settings: &OutputSettings) -> Connect {
    let (destination, settings) = (destination.clone(), settings.clone());
    Box::new(move || -> Result<Box<dyn Connection>> {
        Ok(match &destination {
            Destination::Stdout => Box::new(Stdout::open(settings.text)?),
            Destination::File(path) => Box::new(Appender::open(path)?),
            Destination::Tcp(address) => Box::new(Tcp::new(Channel::plain(address)?)),
            Destination::Tls(address) => Box::new(Tcp::new(Channel::tls(address, &settings.tls)?)),
            Destination::Otlp { address, is_secure } => {
                Box::new(Exporter::new(address, *is_secure, &settings.tls)?)
            }
            Destination::Unix(path) => unix::connect(path)?,
            Destination::Journald => Box::new(Journal::connect()?),
            Destination::Sqlite(path) => Box::new(Store::open(path, settings.retention)?),
        })
    })
}

fn is_transient(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(io::ErrorKind::StorageFull) || store::is_transient(error)
}

fn unwritable(destination: &Destination, error: &anyhow::Error) -> Failure {
    let errno = error.downcast_ref().and_then(io::Error::raw_os_error);
    let hint = match (destination, errno) {
        (Destination::Journald, _) => "systemd-journald is not running here: choose another output",
        (_, Some(libc::ENOENT)) => "create its folder first",
        (_, Some(libc::ENXIO)) => "start the FIFO's reader first, or use unix:// for a socket",
        (_, Some(libc::EROFS)) => "choose another path, or allow this one with ReadWritePaths=",
        _ => "give --output another path",
    };
    Failure::new(format!("cannot write to {destination}: {error:#}")).hint(hint)
}
