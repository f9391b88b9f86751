//! The events about a process's syscalls.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Frame, Process};
pub use crate::model::trace::Subject;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Syscalls {
    #[serde(flatten)]
    pub process: Process,
    /// The time that the counts cover.
    pub interval_ns: u64,
    /// Which of the `parts` events this is, from 1. A list too long for one line is split.
    pub part: u32,
    pub parts: u32,
    /// Whether `--syscalls auto` has scaled the counts up from slices of the interval.
    pub estimated: Option<bool>,
    /// The share of the interval in which syscalls were seen, from 0 to 1. Absent if that was all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syscall_coverage: Option<f64>,
    /// The most frequent first.
    pub calls: Vec<Call>,
}

/// The calls of one syscall. Times are null unless `--syscalls timed` saw a call begin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    pub name: String,
    /// Calls that returned or were restarted.
    pub count: u64,
    /// Calls that failed. A restart is no failure.
    pub errors: u64,
    pub errnos: Vec<ErrnoCount>,
    /// Calls a second, over the window.
    pub rate_per_sec: f64,
    pub total_ns: Option<u64>,
    /// The part of `total_ns` that was spent waiting for work.
    pub idle_ns: Option<u64>,
    /// The median, interpolated within its bucket.
    pub p50_ns: Option<u64>,
    /// The 99th percentile, interpolated within its bucket.
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// The latency histogram, without its empty buckets.
    pub buckets: Vec<Bucket>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ErrnoCount {
    /// Such as `ENOENT`.
    pub name: String,
    pub count: u64,
}

/// Calls that took at most `le_ns`, and more than the next smaller bucket's. Not cumulative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    /// A power of two, from 128.
    pub le_ns: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traced {
    #[serde(flatten)]
    pub process: Process,
    /// The time that the count covers. Zero for a single call from `memtide trace`.
    pub interval_ns: u64,
    pub syscall: String,
    /// Such as `ENOENT`. Null for calls that succeeded or were restarted.
    pub errno: Option<String>,
    /// Whether healthy programs meet this errno all the time, as `EAGAIN`.
    pub routine: bool,
    #[serde(flatten)]
    pub subject: Subject,
    /// Whether this sums the calls past a limit, whose subjects are not given.
    pub other: bool,
    pub count: u64,
    /// Null if the start of none was seen.
    pub total_ns: Option<u64>,
    /// The part of `total_ns` that was spent waiting for work.
    pub idle_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// When a single call from `memtide trace` returned, in RFC 3339, UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended: Option<Timestamp>,
    /// What that call returned, if it succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<u64>,
    /// With `--requests`, the method of the requests that made the calls.
    pub method: Option<String>,
    /// Their route. Null where a thread had several requests in hand.
    pub route: Option<String>,
    /// The innermost frame of the user's own code. Null for calls that have no stack.
    pub location: Option<String>,
    /// Innermost frame first.
    pub stack: Vec<Frame>,
    /// Whether the outer end of the stack is missing.
    pub truncated: bool,
}

/// The latency below which `share` of the calls fall, from buckets in rising order.
pub fn percentile(buckets: &[Bucket], share: f64, max_ns: u64) -> Option<u64> {
    let total: u64 = buckets.iter().map(|bucket| bucket.count).sum();
    let mut rank = share * total as f64;
    for bucket in buckets.iter().filter(|bucket| bucket.count > 0) {
        if rank <= bucket.count as f64 {
            let high = bucket.le_ns.min(max_ns);
            let low = (bucket.le_ns / 2).min(high);
            return Some(low + ((high - low) as f64 * rank / bucket.count as f64) as u64);
        }
        rank -= bucket.count as f64;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_falls_in_its_bucket_and_never_past_the_maximum() {
        let buckets = [Bucket { le_ns: 256, count: 90 }, Bucket { le_ns: 4096, count: 10 }];
        assert_eq!(percentile(&buckets, 0.45, 3000), Some(192));
        assert_eq!(percentile(&buckets, 1.0, 3000), Some(3000));
        assert_eq!(percentile(&[], 0.5, 0), None);
    }
}
