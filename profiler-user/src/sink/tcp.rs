//! A collector that takes JSON lines over TCP, with or without TLS.
//!
//! A line counts as delivered once the collector's host has acknowledged it, so what was still in
//! this host's send buffer when a connection broke is sent again on the next.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::PollFlags;

use super::channel::Channel;
use super::delivery::Connection;
use super::queue::Json;
use super::stream::{Progress, WRITE_WAIT, wait_for};

/// By default the kernel would retransmit to a dead host for a quarter of an hour.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub struct Tcp {
    channel: Channel,
    progress: Progress,
    /// When the collector's host last acknowledged data, or had none to acknowledge.
    last_heard: Instant,
    last_delivery: Instant,
    /// An error that is returned only after the lines delivered before it have been counted.
    failure: Option<anyhow::Error>,
}

impl Tcp {
    pub fn new(channel: Channel) -> Self {
        let (progress, now) = (Progress::default(), Instant::now());
        Self { channel, progress, last_heard: now, last_delivery: now, failure: None }
    }

    fn advance(&mut self, lines: &[Json]) -> Result<()> {
        self.channel.check_open()?;
        if !self.channel.is_in_flight()? {
            // Nothing is in flight. A collector that is merely not reading is waited for.
            self.last_heard = Instant::now();
        } else if self.last_heard.elapsed() > SILENCE_LIMIT {
            bail!("no answer for {} s", SILENCE_LIMIT.as_secs());
        }
        if !self.progress.write(&mut self.channel, lines)? {
            // `poll` has no event for an acknowledgement, so check again with growing pauses.
            wait_for(&self.channel, PollFlags::RDHUP, self.pause());
        }
        Ok(())
    }

    fn pause(&self) -> Duration {
        (self.last_delivery.elapsed() / 4).clamp(Duration::from_millis(2), WRITE_WAIT)
    }
}

impl Connection for Tcp {
    fn deliver(&mut self, lines: &[Json]) -> Result<usize> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if self.progress.written == 0 {
            self.last_delivery = Instant::now();
        }
        self.failure = self.advance(lines).err();
        let unconfirmed = self.channel.unconfirmed();
        let unconfirmed = unconfirmed.map_err(|error| self.failure.take().unwrap_or(error))?;
        let delivered = self.progress.take_delivered(lines, unconfirmed);
        if delivered > 0 {
            (self.last_heard, self.last_delivery) = (Instant::now(), Instant::now());
        }
        Ok(delivered)
    }

    fn idle(&mut self) -> Result<()> {
        self.failure.take().map_or_else(|| self.channel.check_open(), Err)
    }
}
