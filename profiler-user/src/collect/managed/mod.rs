//! Finds a process's managed runtime, and reads the size of its heap and of the rest of its memory.

mod goroutines;
mod outside;
mod samples;

use std::time::Duration;

pub use self::goroutines::{GoroutineCount, GoroutineSites};
pub use self::outside::Outside;
pub use self::samples::ObjectSamples;
use super::member::Member;
use super::outbox::Outbox;
use crate::host::memory;
use crate::kernel::Kernel;
use crate::model::ids::{Moment, Pid};
use crate::model::reading::{Collections, ManagedSize, Sizes};
use crate::runtime::interpreter::Unfit;
use crate::runtime::managed::Heap;
use crate::stack::{AddressSpace, Managed, Modules};

/// Until then, data that does not fit its layout may only be half set up.
const STARTING_TIME: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(5);

/// For one program of a process.
#[derive(Default)]
pub struct ManagedReader {
    pub runtime: Option<Box<Managed>>,
    /// The last reading of its heap, if that tells what is live.
    pub size: Option<(u64, ManagedSize)>,
    /// The rest of its memory, with its sizes when that was measured.
    outside: Option<(Sizes, u64)>,
    /// When a runtime was first found that was not ready.
    waiting_since: Option<Moment>,
    is_surveyed: bool,
    is_refused: bool,
}

impl ManagedReader {
    /// The code of a process whose stacks are not sampled, while that may hold a runtime which is yet
    /// to be opened. Each such runtime starts threads before it runs the program.
    pub fn survey(
        &mut self,
        thread: Pid,
        threads: u64,
        modules: &mut Modules,
    ) -> Option<AddressSpace> {
        if threads < 2 || self.runtime.is_some() || std::mem::replace(&mut self.is_surveyed, true) {
            return None;
        }
        Managed::may_be_in(thread, &memory::code_mappings(thread).ok()?).then(|| {
            let mut space = AddressSpace::default();
            space.refresh(thread, modules);
            space
        })
    }

    /// Returns when to try again.
    pub fn open(
        &mut self,
        now: Moment,
        member: &Member,
        space: &AddressSpace,
        kernel: &Kernel,
        out: &mut Outbox,
    ) -> Option<Moment> {
        if self.runtime.is_some() || self.is_refused {
            return None;
        }
        let (language, cause) = match Managed::open(space, member.thread)? {
            Ok(runtime) => {
                let plan = runtime.heap.plan();
                match plan.map_or(Ok(()), |plan| kernel.walk_script(member.id, member.image, plan))
                {
                    Ok(()) => {
                        if let Some(cause) = runtime.heap.limitation() {
                            let message =
                                format!("a leak in its heap gets no line, type or holder: {cause}");
                            member.notice("unknown_runtime", message, out);
                        }
                        self.runtime = Some(Box::new(runtime));
                        return None;
                    }
                    Err(error) => (runtime.heap.language(), format!("{error:#}")),
                }
            }
            Err((language, unfit)) => match (unfit, now - *self.waiting_since.get_or_insert(now)) {
                (Unfit::Unknown(cause), waited) if waited >= STARTING_TIME => (language, cause),
                (_, waited) => {
                    self.is_surveyed = false;
                    return Some(now + RETRY.max(waited / 4));
                }
            },
        };
        self.is_refused = true;
        let message = format!(
            "its {language} heap cannot be read: {cause}. A leak there gets no line, and native code is still judged"
        );
        member.notice("unknown_runtime", message, out);
        None
    }

    pub fn heap(&self) -> Option<&dyn Heap> {
        self.runtime.as_ref().map(|runtime| &*runtime.heap)
    }

    pub fn is_refused(&self) -> bool {
        self.is_refused
    }

    /// Whether it has a runtime that is not yet known to be readable or not.
    pub fn is_pending(&self) -> bool {
        self.waiting_since.is_some() && self.runtime.is_none() && !self.is_refused
    }

    pub fn read_collections(&mut self) -> Option<Collections> {
        let runtime = self.runtime.as_ref()?;
        let reading = runtime.heap.collections(&runtime.memory)?;
        self.size = reading.heap.map(|heap| (reading.count, heap));
        Some(reading)
    }

    /// `None` before its first collection.
    pub fn live_bytes(&self) -> Option<u64> {
        self.size.filter(|&(collections, _)| collections > 0).map(|(_, heap)| heap.live_bytes)
    }

    /// The measuring of the rest of its memory, if that may have changed.
    pub fn begin_outside(&self, sizes: Sizes) -> Option<Outside> {
        let is_current = self.outside.is_some_and(|(then, _)| then == sizes);
        let runtime = self.runtime.as_ref().filter(|_| self.size.is_some() && !is_current)?;
        Some(Outside::new(runtime.heap.clone(), sizes))
    }

    pub fn end_outside(&mut self, measured: Outside) {
        self.outside = measured.result();
    }

    /// What is live in its heap, and all else that it cannot simply drop.
    pub fn size(&self) -> Option<u64> {
        let ((_, heap), (_, outside)) = self.size.zip(self.outside)?;
        Some(heap.live_bytes.saturating_add(heap.stack_bytes).saturating_add(outside))
    }
}
