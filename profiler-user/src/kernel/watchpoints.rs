//! Hardware watchpoints: the CPU traps each write to one word, and a probe reports it.
//!
//! They are set in a thread's debug registers, so nothing is written to the target. Each has a limit
//! of hits that the kernel enforces, so a daemon that is stopped cannot leave a target slow.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroI32;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aya::programs::PerfEvent;
use profiler_common::WatchCookie;

use super::object::{self, Object};
use super::sys;
use crate::model::ids::{Address, Pid, WatchpointId};

const TEST_ROUNDS: usize = 9;
const TEST_WRITES: u32 = 16;

pub struct Watchpoints {
    program: OwnedFd,
    last_id: Cell<u32>,
    /// What one hit costs a target on this host, without its stack.
    pub price: Duration,
}

#[derive(Clone, Copy)]
pub struct WatchTerms {
    pub address: Address,
    /// For each thread.
    pub max_hits: u32,
    /// Only a write of this value gets a stack. With `None`, all do.
    pub stack_at_value: Option<u32>,
}

/// It is armed until it is dropped, or has reached its limit.
pub struct Watchpoint {
    pub id: WatchpointId,
    max_hits: u32,
    /// For each thread, its event and the link to the probe.
    events: Vec<(File, OwnedFd)>,
}

#[derive(Clone, Copy, Default)]
pub struct Hits {
    pub count: u64,
    /// Whether some thread has reached the limit, and writes unseen.
    pub is_exhausted: bool,
}

impl Watchpoints {
    /// Tries one on the calling thread, since some hypervisors accept a watchpoint and never fire it.
    pub(super) fn load(object: &Object) -> Result<Self> {
        let mut ebpf = object.ebpf();
        let program: &mut PerfEvent = object::program(&mut ebpf, "watchpoint")?;
        object::explain("watchpoint", program.load())?;
        let program = program.fd()?.as_fd().try_clone_to_owned()?;
        let untested = Self { program, last_id: Cell::new(0), price: Duration::ZERO };

        let (word, writes) = (AtomicU32::new(0), TEST_ROUNDS as u32 * TEST_WRITES);
        let (address, own) = (Address(word.as_ptr() as u64), rustix::thread::gettid());
        let terms = WatchTerms { address, max_hits: writes, stack_at_value: None };
        let watchpoint = untested
            .arm(&[Pid(own.as_raw_pid() as u32)], terms)
            .context("the kernel gives no hardware watchpoints")?;
        let mut rounds = [(); TEST_ROUNDS].map(|()| {
            let began = Instant::now();
            (0..TEST_WRITES)
                .for_each(|it| std::hint::black_box(&word).store(it, Ordering::Relaxed));
            began.elapsed() / TEST_WRITES
        });
        ensure!(
            watchpoint.hits().count == u64::from(writes),
            "hardware watchpoints do not fire on this CPU or hypervisor"
        );
        rounds.sort();
        Ok(Self { price: rounds[TEST_ROUNDS / 2], ..untested })
    }

    /// A thread that has ended is left out.
    pub fn arm(&self, threads: &[Pid], terms: WatchTerms) -> io::Result<Watchpoint> {
        let id = self.last_id.get().wrapping_add(1);
        self.last_id.set(id);
        let cookie = WatchCookie { id, stack_at_value: terms.stack_at_value.unwrap_or(0) };
        let arm = |thread: NonZeroI32| {
            let event = sys::open_watchpoint(thread, terms.address.0)?;
            let link =
                sys::link_perf_event(self.program.as_fd(), event.as_fd(), bytemuck::cast(cookie))?;
            sys::enable_for(event.as_fd(), terms.max_hits)?;
            Ok((File::from(event), link))
        };
        let has_ended = |outcome: &io::Result<_>| {
            outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
        };
        let armed = threads.iter().filter_map(|it| NonZeroI32::new(it.0 as i32)).map(arm);
        let events = armed.filter(|outcome| !has_ended(outcome)).collect::<io::Result<_>>()?;
        Ok(Watchpoint { id: WatchpointId(id), max_hits: terms.max_hits, events })
    }
}

impl Watchpoint {
    /// By the kernel's count, which has those whose records were lost.
    pub fn hits(&self) -> Hits {
        let mut hits = Hits::default();
        for (event, _) in &self.events {
            let mut count = [0; size_of::<u64>()];
            hits.is_exhausted |= Read::read_exact(&mut &*event, &mut count).is_err();
            hits.is_exhausted |= u64::from_ne_bytes(count) >= self.max_hits.into();
            hits.count += u64::from_ne_bytes(count);
        }
        hits
    }
}
