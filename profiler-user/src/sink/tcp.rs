//! A collector that takes JSON lines over TCP.
//!
//! A line counts as delivered once the collector's host has acknowledged it, so what was still in
//! this host's send buffer when a connection broke is sent again on the next.

use std::io::{self, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::PollFlags;

use super::delivery::Connection;
use super::queue::Json;
use super::stream::{Progress, WRITE_WAIT, wait_for};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// By default the kernel would retransmit to a dead host for a quarter of an hour.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub struct Tcp {
    stream: TcpStream,
    progress: Progress,
    /// When the collector's host last acknowledged data, or had none to acknowledge.
    last_heard: Instant,
    last_delivery: Instant,
    /// An error that is returned only after the lines delivered before it have been counted.
    failure: Option<anyhow::Error>,
}

impl Tcp {
    pub fn connect(address: &str) -> io::Result<Self> {
        let mut attempt = Err(io::Error::other("the host has no address"));
        for address in address.to_socket_addrs()? {
            attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let stream = attempt?;
        // Retrying a free local port can end in a socket that is connected to itself.
        if stream.local_addr()? == stream.peer_addr()? {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let (progress, now) = (Progress::default(), Instant::now());
        Ok(Self { stream, progress, last_heard: now, last_delivery: now, failure: None })
    }

    /// The size of the send queue, or of the part of it that `request` names.
    fn queued(&self, request: libc::Ioctl) -> io::Result<usize> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: both requests that this file makes write one int through the pointer.
        match unsafe { libc::ioctl(self.stream.as_raw_fd(), request, &raw mut bytes) } {
            0 => Ok(bytes as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn advance(&mut self, lines: &[Json]) -> Result<()> {
        self.check_open()?;
        if self.queued(libc::TIOCOUTQ)? == self.queued(libc::SIOCOUTQNSD as libc::Ioctl)? {
            // Nothing is in flight. A collector that is merely not reading is waited for.
            self.last_heard = Instant::now();
        } else if self.last_heard.elapsed() > SILENCE_LIMIT {
            bail!("no answer for {} s", SILENCE_LIMIT.as_secs());
        }
        if !self.progress.write(&mut self.stream, lines)? {
            // `poll` has no event for an acknowledgement, so check again with growing pauses.
            wait_for(&self.stream, PollFlags::RDHUP, self.pause());
        }
        Ok(())
    }

    fn check_open(&mut self) -> Result<()> {
        match self.stream.read(&mut [0; 4096]) {
            Ok(0) => bail!("the collector closed the connection"),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error.into()),
            _ => Ok(()),
        }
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
        let delivered = self.progress.take_delivered(lines, self.queued(libc::TIOCOUTQ)?);
        if delivered > 0 {
            (self.last_heard, self.last_delivery) = (Instant::now(), Instant::now());
        }
        Ok(delivered)
    }

    fn idle(&mut self) -> Result<()> {
        self.failure.take().map_or_else(|| self.check_open(), Err)
    }
}
