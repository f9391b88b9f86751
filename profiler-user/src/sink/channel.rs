//! A TCP connection that never blocks, with or without TLS.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::PollFlags;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};

use super::stream::wait_for;
use super::tls::{self, TlsFiles};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server refuses a client's certificate after the client's side of the handshake has ended.
/// Its host would acknowledge the lines sent until then, and they would be lost.
const REFUSAL_WAIT: Duration = Duration::from_millis(500);
/// The most text in a TLS record. None of a record can be read until all of it has arrived.
const RECORD_BYTES: usize = 16 << 10;

pub enum Channel {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl Channel {
    pub fn plain(address: &str) -> Result<Self> {
        Ok(Self::Plain(connect(address)?))
    }

    pub fn tls(address: &str, files: &TlsFiles) -> Result<Self> {
        let mut session = ClientConnection::new(Arc::new(files.for_tcp()?), server_name(address)?)?;
        let (mut socket, deadline) = (connect(address)?, Instant::now() + CONNECT_TIMEOUT);
        while session.is_handshaking() {
            match session.complete_io(&mut socket) {
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if !is_readable_by(&socket, deadline) {
                        bail!(
                            "no TLS handshake in {} s, so it may not speak TLS",
                            CONNECT_TIMEOUT.as_secs()
                        );
                    }
                }
                Err(error) => return Err(tls::explain(error).context("the TLS handshake failed")),
            }
        }
        let mut channel = Self::Tls(Box::new(StreamOwned::new(session, socket)));
        let deadline = Instant::now() + REFUSAL_WAIT;
        channel.check_open()?;
        while is_readable_by(&channel, deadline) {
            channel.check_open()?;
        }
        Ok(channel)
    }

    /// Also sends what TLS has encrypted and the socket had no room for.
    pub fn check_open(&mut self) -> Result<()> {
        let read = match self {
            Self::Plain(socket) => socket.read(&mut [0; 4096]),
            Self::Tls(stream) => stream.read(&mut [0; 4096]),
        };
        match read.map_err(|error| (error.kind(), error)) {
            Ok(0) | Err((io::ErrorKind::UnexpectedEof, _)) => {
                bail!("the collector closed the connection")
            }
            Ok(_) | Err((io::ErrorKind::WouldBlock, _)) => Ok(()),
            Err((_, error)) => Err(tls::explain(error)),
        }
    }

    /// At most this many of the last bytes written are not yet at the collector's host.
    pub fn unconfirmed(&mut self) -> Result<usize> {
        let queued = self.queued(libc::TIOCOUTQ)?;
        let Self::Tls(stream) = self else { return Ok(queued) };
        Ok(match queued + stream.conn.process_new_packets()?.tls_bytes_to_write() {
            0 => 0,
            encrypted => encrypted + RECORD_BYTES,
        })
    }

    /// Whether any byte has been sent and not acknowledged.
    pub fn is_in_flight(&self) -> io::Result<bool> {
        Ok(self.queued(libc::TIOCOUTQ)? != self.queued(libc::SIOCOUTQNSD as libc::Ioctl)?)
    }

    /// The size of the send queue, or of the part of it that `request` names.
    fn queued(&self, request: libc::Ioctl) -> io::Result<usize> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: both requests that this file makes write one int through the pointer.
        match unsafe { libc::ioctl(self.as_fd().as_raw_fd(), request, &raw mut bytes) } {
            0 => Ok(bytes as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// What the certificate of `HOST:PORT` must name.
pub fn server_name(address: &str) -> Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    ServerName::try_from(host.to_owned()).with_context(|| format!("{host:?} is not a host's name"))
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut attempt = Err(io::Error::other("the host has no address"));
    for address in address.to_socket_addrs()? {
        attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let socket = attempt?;
    // Retrying a free local port can end in a socket that is connected to itself.
    if socket.local_addr()? == socket.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

fn is_readable_by(socket: impl AsFd, deadline: Instant) -> bool {
    let left = deadline.checked_duration_since(Instant::now());
    left.is_some_and(|left| wait_for(socket, PollFlags::IN, left))
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.flush(),
            Self::Tls(stream) => stream.flush(),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Plain(socket) => socket.as_fd(),
            Self::Tls(stream) => stream.sock.as_fd(),
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // Without this, a collector logs the end of the connection as an error.
        if let Self::Tls(stream) = self {
            stream.conn.send_close_notify();
            let _ = stream.conn.write_tls(&mut stream.sock);
        }
    }
}
