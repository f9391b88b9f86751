//! Finds a process's interpreter, tells the probes how to walk it, and reads its collector.

use std::time::Duration;

use crate::analysis::collections::CollectionLog;
use crate::host::memory;
use crate::kernel::Kernel;
use crate::model::ids::{Image, Moment, Pid, ProcessId};
use crate::model::reading::Collections;
use crate::runtime::interpreter::{self, Unfit};
use crate::stack::{AddressSpace, Modules, Script};

/// Until then, data that does not fit its layout may only be half set up.
const STARTING_TIME: Duration = Duration::from_secs(1);
/// With fewer files than a program, its loader and libc, it may have more to load.
const LOADED_FILES: usize = 3;
const RETRY: Duration = Duration::from_millis(10);

/// For one program of a process.
#[derive(Default)]
pub struct InterpreterReader {
    pub script: Option<Box<Script>>,
    pub log: CollectionLog,
    /// The user is told once that its objects cannot be counted.
    pub was_told_of_objects: bool,
    /// When an interpreter was first found that was not ready.
    waiting_since: Option<Moment>,
    /// Whether its files were looked through once it had had time to load them.
    is_surveyed: bool,
    is_refused: bool,
}

impl InterpreterReader {
    /// The code of a process whose stacks are not sampled, while that may hold an interpreter which
    /// is yet to be opened.
    pub fn survey(
        &mut self,
        thread: Pid,
        age: Duration,
        modules: &mut Modules,
    ) -> Option<AddressSpace> {
        if self.is_surveyed || self.script.is_some() || self.is_refused {
            return None;
        }
        let mappings = memory::code_mappings(thread).unwrap_or_default();
        let is_loading = mappings.len() < LOADED_FILES && age < STARTING_TIME;
        self.is_surveyed = !is_loading;
        mappings.iter().any(|mapping| interpreter::may_be_at(&mapping.path)).then(|| {
            let mut space = AddressSpace::default();
            space.refresh(thread, modules);
            space
        })
    }

    /// Returns when to try again, or what of it cannot be read.
    pub fn open(
        &mut self,
        now: Moment,
        (process, image, thread): (ProcessId, Image, Pid),
        space: &AddressSpace,
        kernel: &Kernel,
    ) -> Result<Option<Moment>, String> {
        if self.script.is_some() || self.is_refused {
            return Ok(None);
        }
        let (language, cause) = match Script::open(space, thread) {
            None => return Ok(None),
            Some(Ok(script)) => match kernel.walk_script(process, image, script.plan()) {
                Ok(()) => {
                    let (language, is_partial) =
                        (script.language(), script.has_unknown_collector());
                    self.script = Some(Box::new(script));
                    let partial = || {
                        format!(
                            "the state of its {language} garbage collector is not laid out as expected, so full collections are not counted, and garbage is told from a leak by a census alone"
                        )
                    };
                    return if is_partial { Err(partial()) } else { Ok(None) };
                }
                Err(error) => (script.language(), format!("{error:#}")),
            },
            Some(Err((language, unfit))) => {
                let waited = now - *self.waiting_since.get_or_insert(now);
                match unfit {
                    Unfit::Unknown(cause) if waited >= STARTING_TIME => (language, cause),
                    // A library can be loaded and never started.
                    _ => {
                        self.is_surveyed = false;
                        return Ok(Some(now + RETRY.max(waited / 4)));
                    }
                }
            }
        };
        self.is_refused = true;
        Err(format!(
            "its {language} frames cannot be read: {cause}. Its stacks have native frames only"
        ))
    }

    /// The name of a runtime in the process whose heap memtide cannot read.
    pub fn unread_runtime(&self, space: &AddressSpace) -> Option<&'static str> {
        let mut unread = space.modules().filter(|it| self.is_refused || it.interpreter().is_none());
        unread.find_map(|module| module.unread_runtime())
    }

    pub fn read_collections(&mut self, now: Moment) -> Option<Collections> {
        let reading = self.script.as_ref()?.collections()?;
        self.log.push(now, reading);
        Some(reading)
    }
}
