//! What a rule can conclude.

use std::time::Duration;

use super::parameters::{CONFIDENCE_WITH_OBJECTS, SMALL_BLOCK_BYTES};
use crate::event::{Evidence, LeakKind, SiteSummary};
use crate::model::census::{Container, Holder};
use crate::model::ids::{CulpritId, Moment, SiteId};

/// The conclusions so far. Each rule may add to them, change them or strike them out.
#[derive(Default)]
pub struct Verdicts {
    pub named: Vec<Named>,
    pub unnamed: Vec<Unnamed>,
    /// The growth of sites that free their old blocks, in bytes a second.
    pub in_caches: f64,
    /// What a worker has shown in less than a window. It counts once other workers show the same.
    pub provisional: Vec<Named>,
    /// Those that open once a census has told their holders, each with when it was reached.
    pub waiting: Vec<(Moment, Named)>,
    pub wants_census: bool,
    /// Whether censuses have accounted for a script's small objects, or soon will.
    pub has_counted_objects: bool,
    /// Whether a holder grows, and the line that feeds it may yet be found.
    pub awaits_watchpoints: bool,
}

/// A leak with the code to blame for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Named {
    pub kind: LeakKind,
    pub culprit: CulpritId,
    /// The culprit's stack that holds most.
    pub site: SiteId,
    pub bytes_per_sec: f64,
    /// Its share of the process's growth, in bytes a second.
    pub explains: f64,
    /// Of `malloc`.
    pub blocks_per_sec: f64,
    pub goroutines_per_sec: Option<f64>,
    pub confidence: f64,
    /// What the code does, as in `allocates {rate} that is not freed`.
    pub wording: &'static str,
    pub gauge: Gauge,
    /// Over which it was judged.
    pub span: Duration,
    pub evidence: Vec<Evidence>,
    pub route: Option<String>,
    /// The stack that makes the objects, where `site` is the one that keeps them.
    pub made_at: Option<SiteId>,
    pub held: Option<Held>,
}

/// What a leak's memory is, and who holds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Held {
    pub holder: Holder,
    pub type_name: Option<String>,
    /// With the entries that it gains a second.
    pub container: Option<(Container, f64)>,
    /// The stack that adds to that.
    pub kept_at: Option<SiteId>,
}

/// The curve that shows whether a leak goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    /// The culprit's own blocks or mappings, for as long as they are watched.
    Holdings,
    /// The runtime's count of old objects, if it has one.
    OldObjects,
    /// The process's size, which also stands in for the others.
    Process,
}

/// A leak with no code to blame.
#[derive(Clone, Debug, PartialEq)]
pub struct Unnamed {
    pub kind: LeakKind,
    /// Bytes, or open files.
    pub per_sec: f64,
    pub span: Duration,
    pub confidence: f64,
    pub message: String,
    pub next_step: String,
    pub route: Option<String>,
    pub suspects: Vec<SiteSummary>,
    pub held: Option<Held>,
}

impl Named {
    /// Heap blocks that are not freed, and that take as much memory as was asked for.
    pub fn heap(
        culprit: CulpritId,
        site: SiteId,
        bytes_per_sec: f64,
        span: Duration,
        confidence: f64,
    ) -> Self {
        Self {
            kind: LeakKind::Heap,
            culprit,
            site,
            bytes_per_sec,
            explains: bytes_per_sec,
            blocks_per_sec: 0.0,
            goroutines_per_sec: None,
            confidence,
            wording: "allocates {rate} that is not freed",
            gauge: Gauge::Holdings,
            span,
            evidence: Vec::new(),
            route: None,
            made_at: None,
            held: None,
        }
    }

    /// For objects that are taken to pile up with the line's blocks, and were not seen to.
    pub fn add_small_objects(&mut self, bytes_per_sec: f64) {
        self.bytes_per_sec += bytes_per_sec;
        self.explains += bytes_per_sec;
        self.confidence = self.confidence.min(CONFIDENCE_WITH_OBJECTS);
        self.wording = "keeps {rate}, counting the small objects that pile up with it";
        self.gauge = Gauge::OldObjects;
    }

    pub fn is_in_small_blocks(&self) -> bool {
        self.bytes_per_sec <= self.blocks_per_sec * SMALL_BLOCK_BYTES
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.kind, self.culprit) == (other.kind, other.culprit)
    }
}

impl Verdicts {
    /// The growth that the named ones account for, in bytes a second.
    pub fn explained(&self) -> f64 {
        self.named.iter().map(|named| named.explains).sum()
    }
}

pub fn in_requests(route: Option<&str>) -> String {
    route.map(|route| format!(", in requests to {route}")).unwrap_or_default()
}

pub fn byte_rate(rate: f64) -> String {
    match rate {
        ..1000.0 => format!("{rate:.0} B/s"),
        ..1_024_000.0 => format!("{:.1} KiB/s", rate / 1024.0),
        _ => format!("{:.1} MiB/s", rate / 1_048_576.0),
    }
}
