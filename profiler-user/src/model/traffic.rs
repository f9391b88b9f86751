//! The syscalls of a process that serves requests.

use std::borrow::Cow;
use std::time::Duration;

pub use profiler_common::Meter;
use profiler_common::{PATH_WORDS, request_fingerprint};

/// A thread, as the root PID namespace numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// A socket's inode. Unlike a descriptor, it is not soon reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SocketId(pub u64);

/// Stands for a request's method and path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestFingerprint(pub u64);

impl RequestFingerprint {
    /// As the probes make it.
    pub fn of(method: &str, path: &[u8]) -> Self {
        let mut words = [0; PATH_WORDS];
        for (at, &byte) in path.iter().enumerate().take(8 * PATH_WORDS) {
            words[at / 8] |= u64::from(byte) << (at % 8 * 8);
        }
        let method = method.as_bytes().first_chunk().copied().unwrap_or_default();
        Self(request_fingerprint(method, &words, path.len() as u64))
    }
}

/// A method and a route, within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Other,
    Receive,
    Send,
    Accept,
    Connect,
    Open,
    Close,
    Shutdown,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub thread: ThreadId,
    pub name: Cow<'static, str>,
    pub role: Role,
    pub descriptor: u32,
    /// `None` if it failed.
    pub result: Option<u64>,
    pub elapsed: Duration,
    pub meter: Meter,
    /// With the state of the process, for a call on a stream socket.
    pub socket: Option<(SocketId, Gauges)>,
    /// Whether records of its thread were lost just before it.
    pub follows_loss: bool,
}

/// The state of a whole process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    pub resident_bytes: u64,
    pub virtual_bytes: u64,
    pub collections: Option<u64>,
    pub collecting_ns: Option<u64>,
}

/// A buffer that was sent or received, or a path that was opened.
#[derive(Clone, Default)]
pub struct Payload {
    /// Its first bytes.
    pub head: Vec<u8>,
    pub length: u64,
    /// Its last bytes, or zeros, if `head` is not all of it.
    pub tail: [u8; 8],
}

impl Payload {
    /// `end` has at most as many bytes as a tail.
    pub fn ends_with(&self, end: &[u8]) -> bool {
        if self.head.len() as u64 == self.length {
            self.head.ends_with(end)
        } else {
            self.tail.ends_with(end)
        }
    }
}

/// Its content must reach no log.
impl std::fmt::Debug for Payload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.length)
    }
}
