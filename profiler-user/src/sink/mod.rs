//! Delivers events. Each destination has a queue and a thread, so none can hold up the daemon or
//! another destination.

mod channel;
mod delivery;
mod fields;
mod file;
mod journald;
mod metrics;
mod otlp;
mod output;
mod queue;
mod settings;
mod sqlite;
mod stdout;
mod stream;
pub mod systemd;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;
mod unix;

pub use settings::{DEFAULT_QUEUE_BYTES, Destination, JournalEvents, OutputSettings, Render};
pub use tls::TlsFiles;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use crate::event::{Body, Line, Notice};
use metrics::Metrics;
use output::Output;
use queue::{Json, Rank};

/// Room for one round of reports on ten thousand processes.
const SUBSCRIBER_LINES: usize = 65_536;
/// How long an output that a reload removed may take to empty its queue.
const RETIREMENT: Duration = Duration::from_secs(5);

pub struct Outputs {
    settings: OutputSettings,
    outputs: Vec<Output>,
    /// Removed by a reload, and still emptying their queues.
    retired: Vec<Output>,
    metrics: Metrics,
    subscribers: Vec<SyncSender<Arc<Line>>>,
    dropped: Cell<u64>,
    reader_gone: watch::Sender<bool>,
}

impl Outputs {
    pub fn open(settings: &OutputSettings) -> Result<Self> {
        let mut outputs = Self {
            settings: settings.clone(),
            outputs: Vec::new(),
            retired: Vec::new(),
            metrics: Metrics::default(),
            subscribers: Vec::new(),
            dropped: Cell::new(0),
            reader_gone: watch::Sender::new(false),
        };
        outputs.reconfigure(settings)?;
        Ok(outputs)
    }

    /// Destinations that stay keep their queues. After an error, nothing has changed.
    pub fn reconfigure(&mut self, settings: &OutputSettings) -> Result<()> {
        settings.destinations.iter().try_for_each(|it| output::check(it, settings))?;
        let mut added = Vec::new();
        for destination in &settings.destinations {
            if !self.outputs.iter().any(|output| output.destination == *destination) {
                added.push(Output::open(destination, settings, &self.reader_gone)?);
            }
        }
        self.metrics.reconfigure(settings)?;

        let unwanted = |output: &mut Output| !settings.destinations.contains(&output.destination);
        for output in self.outputs.extract_if(.., unwanted) {
            output.close(RETIREMENT);
            self.retired.push(output);
        }
        let is_stale =
            |it: &&Output| !it.destination.is_collector() || settings.tls != self.settings.tls;
        for output in self.outputs.iter().filter(is_stale) {
            output.delivery.reopen(Some(output::connector(&output.destination, settings)));
        }
        self.outputs.extend(added);
        self.settings = settings.clone();
        Ok(())
    }

    /// Opens each file by its name again, for log rotation.
    pub fn reopen(&self) {
        for output in &self.outputs {
            if let Destination::File(_) = output.destination {
                output.delivery.reopen(None);
            }
        }
    }

    /// Hands every later line to a reader in this process.
    pub fn subscribe(&mut self) -> Receiver<Arc<Line>> {
        let (sender, receiver) = mpsc::sync_channel(SUBSCRIBER_LINES);
        self.subscribers.push(sender);
        receiver
    }

    /// Never blocks.
    pub fn send(&self, line: Arc<Line>) {
        let (json, rank) = (Json::from(&line.json[..]), Rank::of(&line.event.body));
        let findings_only = self.settings.journal_events == JournalEvents::Findings;
        let mut dropped = 0;
        for output in &self.outputs {
            if output.destination == Destination::Journald && findings_only && rank == Rank::Report
            {
                continue;
            }
            dropped += output.delivery.send(json.clone(), rank, self.settings.queue_bytes);
        }
        for subscriber in &self.subscribers {
            let sent = subscriber.try_send(line.clone());
            dropped += u64::from(matches!(sent, Err(TrySendError::Full(_))));
        }
        self.dropped.update(|count| count + dropped);
    }

    /// The metrics take every report, also one that the log gets later or not at all.
    pub fn measure(&self, body: &Body) {
        self.metrics.record(body);
    }

    /// How many events were dropped since the last call, summed over the outputs.
    pub fn take_dropped(&self) -> u64 {
        self.dropped.take()
    }

    /// Says which outputs have failed or recovered since the last call, on standard error too.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        for output in self.retired.extract_if(.., |output| output.delivery.has_ended()) {
            self.dropped.update(|count| count + output.delivery.join() + output.take_rejected().0);
        }
        let notices = self.outputs.iter().flat_map(|output| {
            let (rejected, notice) = output.take_rejected();
            self.dropped.update(|count| count + rejected);
            notice.into_iter().chain(output.notice())
        });
        notices.inspect(|notice| tracing::warn!("{}", notice.message)).collect()
    }

    /// Resolves when the reader of standard output is gone.
    pub async fn closed(&self) {
        // The sender is in `self`, so the wait cannot fail.
        let _ = self.reader_gone.subscribe().wait_for(|&gone| gone).await;
    }

    /// Empties the queues, gives up on an output that takes nothing for `within`, and warns of
    /// what is left.
    pub fn finish(self, within: Duration) {
        self.outputs.iter().for_each(|output| output.close(within));
        for Output { destination, delivery, .. } in self.outputs.iter().chain(&self.retired) {
            let left = delivery.join();
            if let Some((count, reason)) = delivery.take_rejected() {
                tracing::warn!("{destination} rejected {count} events: {reason}");
            }
            let unwanted = *destination == Destination::Stdout && *self.reader_gone.borrow();
            if left > 0 && !unwanted {
                let cause = delivery.problem().unwrap_or_else(|| "it is not taking any".into());
                tracing::warn!("{left} events did not reach {destination}: {cause}");
            }
        }
    }
}
