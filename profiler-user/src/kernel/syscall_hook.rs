//! The hook on every syscall's exit, for `--syscalls auto`, which takes it off when it costs too much.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray};
use aya::programs::BtfTracePoint;
use aya::programs::tp_btf::BtfTracePointLink;
use profiler_common::SyscallGate;

use super::object::{self, Object};
use super::sys::Table;
use crate::model::ids::Moment;

const TEST_ROUNDS: usize = 15;
const TEST_CALLS: u32 = 200;
/// The probe gives up early on memtide, which is no target. This is the work that it skips.
const PROGRAM_WORK: Duration = Duration::from_nanos(30);

pub struct SyscallHook {
    /// What it adds to one call in a tight loop on this host.
    pub price: Duration,
    pub status: Arc<HookStatus>,
    object: Arc<Object>,
    link: Option<BtfTracePointLink>,
    gate: Table<u32, SyscallGate>,
    calls: PerCpuArray<MapData, u64>,
    counted_calls: u64,
}

/// What the thread that moves the hook shares with the one that reads what it has counted.
#[derive(Default)]
pub struct HookStatus {
    is_needed: AtomicBool,
    gaps: Mutex<Gaps>,
}

#[derive(Clone, Copy, Default)]
struct Gaps {
    /// All that have ended.
    total: Duration,
    last_ended: Moment,
    /// When the next begins, or the present one began.
    next: Option<Moment>,
}

impl HookStatus {
    fn gaps(&self) -> MutexGuard<'_, Gaps> {
        self.gaps.lock().expect("no thread panics with the gaps")
    }

    /// While it is needed, the hook stays on whatever it costs.
    pub fn set_needed(&self, is_needed: bool) {
        self.is_needed.store(is_needed, Ordering::Relaxed);
    }

    pub fn is_needed(&self) -> bool {
        self.is_needed.load(Ordering::Relaxed)
    }

    /// Since when no syscall has been missed. `None` while they are counted in slices.
    pub fn unbroken_since(&self) -> Option<Moment> {
        let gaps = *self.gaps();
        gaps.next.is_none().then_some(gaps.last_ended)
    }

    /// For how long syscalls have gone unseen in all.
    pub fn missed(&self, now: Moment) -> Duration {
        let gaps = *self.gaps();
        gaps.total + gaps.next.map(|began| now - began).unwrap_or_default()
    }

    fn note_open(&self, until: Option<Moment>) {
        let (mut gaps, now) = (self.gaps(), Moment::now());
        if let Some(began) = std::mem::replace(&mut gaps.next, until) {
            (gaps.total, gaps.last_ended) = (gaps.total + (now - began), now);
        }
    }
}

impl SyscallHook {
    /// It begins attached, and counts every call.
    pub(super) fn load(object: Arc<Object>, status: Arc<HookStatus>) -> Result<Self> {
        let calls =
            object.ebpf().take_map("HOST_SYSCALLS").context("there is no count of calls")?;
        let (gate, calls) = (object.table("SYSCALL_GATE")?, calls.try_into()?);
        let mut hook = Self {
            price: Duration::ZERO,
            status,
            object,
            link: None,
            gate,
            calls,
            counted_calls: 0,
        };
        let unhooked = time_of_a_call();
        hook.count_all()?;
        hook.price = time_of_a_call().saturating_sub(unhooked) + PROGRAM_WORK;
        hook.take_calls();
        Ok(hook)
    }

    pub fn count_all(&mut self) -> Result<()> {
        self.attach()?;
        self.gate.insert(&0, &SyscallGate { weight: 1, until_ns: 0 })?;
        self.status.note_open(None);
        Ok(())
    }

    /// Counts each call `weight` times for this long. The hook costs until it is detached.
    pub fn count_slice(&mut self, weight: u32, length: Duration) -> Result<()> {
        self.attach()?;
        let until = Moment::now() + length;
        self.gate.insert(&0, &SyscallGate { weight: weight.into(), until_ns: until.0 })?;
        self.status.note_open(Some(until));
        Ok(())
    }

    pub fn detach(&mut self) -> Result<()> {
        self.status.gaps().next.get_or_insert(Moment::now());
        self.gate.insert(&0, &SyscallGate::ZERO)?;
        self.link = None;
        Ok(())
    }

    fn attach(&mut self) -> Result<()> {
        if self.link.is_none() {
            let mut ebpf = self.object.ebpf();
            let program: &mut BtfTracePoint = object::program(&mut ebpf, "sys_exit")?;
            let link = object::explain("sys_exit", program.attach())?;
            self.link = Some(program.take_link(link)?);
        }
        Ok(())
    }

    /// The syscalls of the whole host that it has seen since the last call.
    pub fn take_calls(&mut self) -> u64 {
        let total = self.calls.get(&0, 0).map_or(self.counted_calls, |each| each.iter().sum());
        total - std::mem::replace(&mut self.counted_calls, total)
    }
}

/// The median round, which a preemption cannot move.
fn time_of_a_call() -> Duration {
    let mut rounds = [(); TEST_ROUNDS].map(|()| {
        let began = Instant::now();
        for _ in 0..TEST_CALLS {
            std::hint::black_box(rustix::process::getppid());
        }
        began.elapsed() / TEST_CALLS
    });
    rounds.sort();
    rounds[TEST_ROUNDS / 2]
}
