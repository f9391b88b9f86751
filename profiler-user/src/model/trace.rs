//! Single syscalls, as `--trace` asks for them and as the probes report them.

use std::borrow::Cow;
use std::time::Duration;

use super::ids::{Moment, SiteId};
use super::syscalls;
use super::traffic::ThreadId;

/// A call is traced if any of these selects it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    Errors,
    Slow(Duration),
    Name(String),
    Class(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tracing {
    pub selections: Vec<Selection>,
    /// Whether each call is reported as it happens, at any rate, and not summed.
    pub each_call: bool,
}

impl Tracing {
    pub fn is_on(&self) -> bool {
        !self.selections.is_empty()
    }

    pub fn slow(&self) -> Option<Duration> {
        let least = |it: &Selection| if let Selection::Slow(it) = it { Some(*it) } else { None };
        self.selections.iter().filter_map(least).min()
    }

    /// Whether every call of this syscall is selected.
    pub fn names(&self, syscall: &str) -> bool {
        self.selections.iter().any(|selection| match selection {
            Selection::Name(name) => name == syscall,
            Selection::Class(class) => syscalls::is_in_class(syscall, class),
            Selection::Errors | Selection::Slow(_) => false,
        })
    }
}

/// A syscall and how it ended: its errno, if it failed.
pub type Outcome = (Cow<'static, str>, Option<Cow<'static, str>>);

#[derive(Clone, Debug)]
pub struct TracedCall {
    pub thread: ThreadId,
    pub ended: Moment,
    pub outcome: Outcome,
    /// `None` if it failed, or was interrupted.
    pub result: Option<u64>,
    pub times: Times,
    pub subject: Subject,
    /// Filled in once its stack is unwound.
    pub site: Option<SiteId>,
}

/// Of one call or of many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub count: u64,
    pub total_ns: u64,
    pub idle_ns: u64,
    pub max_ns: u64,
}

impl Times {
    pub fn work_ns(&self) -> u64 {
        self.total_ns.saturating_sub(self.idle_ns)
    }
}

impl std::ops::AddAssign for Times {
    fn add_assign(&mut self, more: Self) {
        self.count = self.count.saturating_add(more.count);
        self.total_ns = self.total_ns.saturating_add(more.total_ns);
        self.idle_ns = self.idle_ns.saturating_add(more.idle_ns);
        self.max_ns = self.max_ns.max(more.max_ns);
    }
}

#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
pub struct Subject {
    /// The path as the call gave it, or its descriptor's file. `pipe` and names such as `[eventfd]` stand for files in no folder.
    pub path: Option<String>,
    /// The folder that a relative `path` or `peer` starts from.
    pub relative_to: Option<String>,
    /// For a call that renames or links, the new path, joined to its folder.
    pub new_path: Option<String>,
    /// The other end of its socket: `127.0.0.1:5432`, `[::1]:5432`, a Unix socket's path, or `@` and an abstract name.
    pub peer: Option<String>,
    /// The socket's own address, for `bind` and where the other end has none.
    pub local_address: Option<String>,
}

impl Subject {
    pub fn bytes(&self) -> usize {
        let Self { path, relative_to, new_path, peer, local_address } = self;
        [path, relative_to, new_path, peer, local_address]
            .into_iter()
            .flatten()
            .map(String::len)
            .sum()
    }
}
