//! A collector on a Unix socket: a stream of lines, or a datagram for each.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Result;
use socket2::{Domain, SockAddr, Socket, Type};

use super::delivery::Connection;
use super::file::Appender;
use super::queue::Json;
use super::stream::write_some;

/// The socket's owner chose its type, and the kernel says when a connection has the wrong one.
pub fn connect(path: &Path) -> io::Result<Box<dyn Connection>> {
    match socket(path, Type::STREAM) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            Ok(Box::new(Datagrams(socket(path, Type::DGRAM)?)))
        }
        stream => Ok(Box::new(Appender::new(stream?))),
    }
}

/// Connects without waiting for a listener whose backlog is full.
pub fn socket(path: &Path, kind: Type) -> io::Result<File> {
    let socket = Socket::new(Domain::UNIX, kind, None)?;
    socket.set_nonblocking(true)?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(OwnedFd::from(socket).into())
}

struct Datagrams(File);

impl Connection for Datagrams {
    fn deliver(&mut self, lines: &[Json]) -> Result<usize> {
        Ok(usize::from(write_some(&mut self.0, &lines[0])? > 0))
    }
}
