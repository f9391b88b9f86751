//! What `memtide inspect` needs of the daemon: a process's sampled blocks, and a way out for events.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;

use super::Daemon;
use crate::collect::{self, Followed};
use crate::event::{Body, Census, Holder};
use crate::inspect::{Findings, Site};
use crate::model::failure::Failure;
use crate::model::ids::{Image, Pid, ProcessId, nanos};
use crate::model::reading::Block;

/// One program of one process.
#[derive(Clone, Copy)]
pub struct Inspection(ProcessId, Image);

fn gone() -> Failure {
    Failure::new("the process ended, or ran another program, before it could be inspected")
        .hint("give a shorter --duration")
}

impl Inspection {
    pub fn begin(daemon: &Daemon, pid: Pid) -> Result<Self, Failure> {
        let mut members = daemon.collector.roster.live.values().map(|followed| &followed.member);
        members.find(|member| member.pid == pid).map(|it| Self(it.id, it.image)).ok_or_else(gone)
    }

    fn followed(self, daemon: &Daemon) -> Result<&Followed, Failure> {
        let followed = daemon.collector.roster.live.get(&self.0).map(Box::as_ref);
        followed.filter(|followed| followed.member.image == self.1).ok_or_else(gone)
    }

    /// Empty unless every `free` has been seen.
    pub fn live_blocks(self, daemon: &mut Daemon) -> Result<HashSet<Block>> {
        let blocks = daemon.collector.scan_blocks()?.remove(&self.0).unwrap_or_default();
        let since = self.followed(daemon)?.heap.unbroken_since();
        Ok(blocks.into_iter().filter(|_| since.is_some()).collect())
    }

    /// With a thread through which its memory can be read.
    pub fn sites(self, daemon: &mut Daemon) -> Result<(Pid, Vec<Site>)> {
        let blocks = self.live_blocks(daemon)?;
        daemon.round(true, collect::NAMES_PATIENCE)?;
        let (followed, mut sites) = (self.followed(daemon)?, BTreeMap::new());
        for block in blocks {
            let Some(sampler) = &followed.sampler else { break };
            let Some(id) = sampler.owner_of(&block) else { continue };
            let location = || sampler.catalog.stack(id).map(|stack| stack.location.clone());
            let site = sites.entry(id).or_insert_with(|| Site {
                id,
                location: location(),
                blocks: Vec::new(),
            });
            site.blocks.push((block, collect::estimate(&block, |size| size).count));
        }
        Ok((followed.member.thread, sites.into_values().collect()))
    }

    pub fn publish(
        self,
        daemon: &mut Daemon,
        findings: Findings,
        interval: Duration,
    ) -> Result<()> {
        let followed = self.followed(daemon)?;
        let process = followed.member.about.clone();
        let swapped = followed.vitals.latest.map_or(0, |vitals| vitals.sizes.swap);
        let emitter = &mut daemon.emitter;
        emitter.read_clock();
        if findings.census.is_empty() {
            let message = "its types cannot be counted: it runs no interpreter, JVM or Node.js that memtide can read, and no sampled block has a C++ class. Its holders are native ones";
            emitter.notice(Some(&process), "no_census", message);
        }
        if swapped > 0 {
            let message = "some of its memory is swapped out, and was not read: objects there are not counted, and what they hold may seem unreachable";
            emitter.notice(Some(&process), "swapped_out", message);
        }
        for census in findings.census {
            let interval_ns = nanos(interval);
            emitter.emit(Body::Census(Census { process: process.clone(), interval_ns, ..census }));
        }
        for holder in findings.holders {
            emitter.emit(Body::Holder(Holder { process: process.clone(), ..holder }));
        }
        Ok(())
    }
}
