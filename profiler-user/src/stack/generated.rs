//! Unwinds and names the frames of code that a runtime has generated.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::script::{MAX_NAMES, NAME_LIFE, ScriptSpot};
use super::space::AddressSpace;
use super::unwind::{RawStack, Spot, unwind_through};
use crate::model::frame::Language;
use crate::model::ids::Moment;
use crate::model::record::StackCopy;
use crate::runtime::managed::{Place, Registers, Unwinding};
use crate::runtime::objects::Class;

type Lines = Option<Vec<Rc<ScriptSpot>>>;

/// What was lately read of one process's code.
#[derive(Default)]
pub struct GeneratedCode {
    frame_bytes: RefCell<HashMap<u64, Option<u64>>>,
    lines: RefCell<HashMap<(Place, Option<Class>), Lines>>,
    since: Cell<Moment>,
}

impl GeneratedCode {
    /// `written` is the class of a container whose length the thread has just changed.
    pub fn unwind(
        &self,
        (runtime, language): (&dyn Unwinding, Language),
        space: &AddressSpace,
        copy: &StackCopy,
        written: Option<Class>,
    ) -> RawStack {
        let now = Moment::now();
        if now - self.since.get() >= NAME_LIFE || self.lines.borrow().len() >= MAX_NAMES {
            self.since.set(now);
            self.frame_bytes.take();
            self.lines.take();
        }
        let step = |frame: Registers, spots: &mut Vec<Spot>| {
            let bytes = *self
                .frame_bytes
                .borrow_mut()
                .entry(frame.ip)
                .or_insert_with(|| runtime.frame_bytes(frame.ip));
            let (place, caller) = runtime.step(copy, frame, bytes)?;
            let (written, mut known) =
                (written.filter(|_| !frame.ip_is_return), self.lines.borrow_mut());
            let spot = |line| ScriptSpot::new(language, Some(line));
            let read = || Some(runtime.lines(place, written)?.into_iter().map(spot).collect());
            // Beyond a frame that has no name, the next would pass for the innermost.
            spots.extend(
                known
                    .entry((place, written))
                    .or_insert_with(read)
                    .iter()
                    .flatten()
                    .cloned()
                    .map(Spot::Script),
            );
            caller.filter(|_| known[&(place, written)].is_some())
        };
        let generated = |frame: Registers, spots: &mut Vec<Spot>| {
            runtime.has_code_at(frame.ip).then(|| step(frame, spots))
        };
        unwind_through(space, copy, Some(&generated)).0
    }
}
