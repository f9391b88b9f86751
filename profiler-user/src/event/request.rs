//! Events on HTTP requests, with `--requests`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::merge::add;
use super::{Bucket, Process, Subject, Tracking};

/// What the serving thread used. All is null where that thread had other requests in hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    /// CPU time outside syscalls, which includes page faults.
    pub cpu_user_ns: Option<u64>,
    /// CPU time in syscalls.
    pub cpu_system_ns: Option<u64>,
    pub minor_faults: Option<u64>,
    pub major_faults: Option<u64>,
    pub context_switches: Option<u64>,
    /// Bytes fetched from storage, and not from the page cache.
    pub disk_read_bytes: Option<u64>,
    /// Bytes made dirty for storage.
    pub disk_written_bytes: Option<u64>,
    /// Bytes asked of the allocator. Null without heap probes.
    pub malloc_bytes: Option<u64>,
    /// Time in `connect`.
    pub connect_ns: Option<u64>,
    /// Time in calls that read a socket or a file.
    pub read_ns: Option<u64>,
    /// Time in calls that write one.
    pub write_ns: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    #[serde(flatten)]
    pub process: Process,
    /// When its last byte was sent, in RFC 3339, UTC.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub ended: Timestamp,
    /// One of HTTP's nine, or `OTHER`.
    pub method: String,
    /// Its path, with ids folded, such as `/users/:id`.
    pub route: String,
    /// Null if no answer was begun.
    pub status: Option<u16>,
    /// Whether the connection ended before the answer did.
    pub aborted: bool,
    /// From its first byte received to its last byte sent.
    pub duration_ns: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    #[serde(flatten)]
    pub cost: Cost,
    /// The whole process's resident size. The kernel's count lags by some pages for each CPU.
    pub rss_before_bytes: u64,
    pub rss_after_bytes: u64,
    pub virtual_before_bytes: u64,
    pub virtual_after_bytes: u64,
    /// The change in resident size since the end of the process's previous request.
    pub rss_since_previous_bytes: Option<i64>,
    /// The same for the virtual size.
    pub virtual_since_previous_bytes: Option<i64>,
    /// The longest first.
    pub syscalls: Option<Vec<RequestSyscall>>,
    /// The slowest few of its calls that `--trace` selects, the slowest first.
    pub slowest_calls: Option<Vec<RequestCall>>,
    /// The longest first.
    pub backends: Option<Vec<Backend>>,
    pub files: Option<RequestFiles>,
    /// The whole process's collections meanwhile. Null where the runtime's count cannot be read.
    pub gc: Option<RequestGc>,
    /// With `--ruby-objects`, those made by `new`, `allocate` or `dup`, the commonest first.
    pub objects: Option<Vec<ObjectCount>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestSyscall {
    pub name: String,
    pub count: u64,
    /// The call that brought the request is not timed, since it waited for it. Zero if that is all.
    pub total_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestCall {
    pub syscall: String,
    pub errno: Option<String>,
    #[serde(flatten)]
    pub subject: Subject,
    pub duration_ns: u64,
    pub location: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectCount {
    /// `(other)` sums the classes past the limit.
    pub type_name: String,
    pub count: u64,
}

/// Calls to a database or a cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backend {
    /// `mysql`, `postgresql`, `redis` or `memcached`.
    pub kind: String,
    /// SQL without its values, or a command's name. `(other)` sums those past the limit.
    pub statement: String,
    pub count: u64,
    /// From sending each to the last byte of its answer.
    pub total_ns: u64,
    /// For a lookup in a cache, the keys that it had.
    pub hits: Option<u64>,
    /// The keys that it lacked.
    pub misses: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestFiles {
    /// Files and sockets opened.
    pub opened: u64,
    /// Descriptors closed.
    pub closed: u64,
    /// Those opened that were still open at its end.
    pub left_open: u64,
    /// The first few paths among those.
    pub left_open_paths: Vec<String>,
    /// Libraries and files of Python, Ruby or Perl code opened.
    pub modules_loaded: u64,
    /// The first few of those.
    pub module_paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestGc {
    pub count: u64,
    pub total_ns: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    #[serde(flatten)]
    pub process: Process,
    /// The time that the counts cover.
    pub interval_ns: u64,
    pub method: String,
    /// `(other)` sums the routes past the limit.
    pub route: String,
    /// Requests that ended.
    pub count: u64,
    /// Those with a status of 500 or more.
    pub errors: u64,
    /// Those whose connection ended before their answer did.
    pub aborted: u64,
    /// Those that had their thread to themselves. The costs and `backends` are the sums of these.
    pub attributed: u64,
    pub total_ns: u64,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// The histogram of durations, without its empty buckets.
    pub buckets: Vec<Bucket>,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    #[serde(flatten)]
    pub cost: Cost,
    /// Heap that its requests allocated since `tracked_since`, and that is still live. Null unless heap probes
    /// have had no break, and nine in ten of its requests were attributed or it is `retained_by_task`.
    pub retained_bytes: Option<u64>,
    /// Whether `retained_bytes` goes by asyncio's tasks, and so covers requests that shared their thread.
    #[serde(default)]
    pub retained_by_task: bool,
    #[serde(flatten)]
    pub tracking: Tracking,
    /// The change in the process's resident size during its requests. It often blames the innocent.
    pub rss_delta_bytes: i64,
    /// Descriptors that its requests have opened, and that are still open. Null unless nine in ten of
    /// its requests were attributed.
    pub fds_left_open: Option<u64>,
    /// The longest first.
    pub backends: Option<Vec<Backend>>,
    /// With `--ruby-objects`, the objects made, in the requests that had heap probes, the commonest first.
    pub objects: Option<Vec<ObjectCount>>,
}

impl Route {
    /// Whether what its attributed requests hold can stand for what all do.
    pub fn is_mostly_attributed(count: u64, attributed: u64) -> bool {
        attributed > 0 && attributed as f64 >= 0.9 * count as f64
    }
}

impl Cost {
    pub fn absorb(&mut self, other: &Self) {
        add(&mut self.cpu_user_ns, other.cpu_user_ns);
        add(&mut self.cpu_system_ns, other.cpu_system_ns);
        add(&mut self.minor_faults, other.minor_faults);
        add(&mut self.major_faults, other.major_faults);
        add(&mut self.context_switches, other.context_switches);
        add(&mut self.disk_read_bytes, other.disk_read_bytes);
        add(&mut self.disk_written_bytes, other.disk_written_bytes);
        add(&mut self.malloc_bytes, other.malloc_bytes);
        add(&mut self.connect_ns, other.connect_ns);
        add(&mut self.read_ns, other.read_ns);
        add(&mut self.write_ns, other.write_ns);
    }
}

impl Backend {
    pub fn absorb(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        add(&mut self.hits, other.hits);
        add(&mut self.misses, other.misses);
    }
}
