//! A process's managed runtime: finds it, and unwinds its stacks.

use std::rc::Rc;
use std::sync::Arc;

use super::elf::Layout;
use super::module::Module;
use super::space::AddressSpace;
use super::unwind::{RawStack, unwind};
use crate::host::files;
use crate::host::memory::{CodeMapping, Contents};
use crate::host::resident::{Resident, Unmetered};
use crate::model::frame::Language;
use crate::model::ids::{Address, LinkAddress, Pid};
use crate::model::plan::Placement;
use crate::model::record::{ScriptStep, StackCopy};
use crate::runtime::interpreter::{Memory, Unfit};
use crate::runtime::managed::Heap;
use crate::runtime::managed::go::Go;

pub struct Managed {
    pub heap: Arc<dyn Heap>,
    pub memory: Memory,
    pub module: Rc<Module>,
}

impl Managed {
    /// Whether a process's code is worth opening, when nothing else is asked about it.
    pub fn may_be_in(thread: Pid, mappings: &[CodeMapping]) -> bool {
        let program = mappings.first().and_then(|it| files::open_mapped(thread, &it.range).ok());
        program.and_then(|file| Layout::read(&file)).is_some_and(|layout| layout.is_go())
    }

    /// `None` if the process has no such runtime. A library that Go has built does not count.
    pub fn open(space: &AddressSpace, thread: Pid) -> Option<Result<Self, (Language, Unfit)>> {
        let module = space.modules().next()?;
        let go = module.go()?.as_ref().map_err(Unfit::clone);
        let shift = space.loaded_address(module, LinkAddress(0))?.0;
        let open = || {
            let (go, gone) = (go?, |_| Unfit::NotStarted);
            let mut pages = Resident::open(thread, Unmetered).map_err(gone)?;
            let heap = Arc::new(Go::open(&go.program, &go.runtime, shift, &mut pages)?);
            let memory = Contents::open(thread).map(Memory).map_err(gone)?;
            Ok(Self { heap, memory, module: module.clone() })
        };
        Some(open().map_err(|unfit| (Language::Go, unfit)))
    }

    /// Where its new objects can be sampled.
    pub fn placements(&self) -> &[Placement] {
        self.module.go().into_iter().flatten().next().map_or(&[], |go| &go.runtime.placements)
    }

    /// The thread's own frames, and then those of the goroutine that it works for.
    pub fn unwind(&self, space: &AddressSpace, copy: &StackCopy, with_own: bool) -> RawStack {
        let Some(walked) = &copy.script else { return unwind(space, copy).0 };
        let address = |step: &ScriptStep| match *step {
            ScriptStep::Frame { code, .. } => Some(Address(code)),
            ScriptStep::Entry(_) => None,
        };
        let returns: Vec<Address> = walked.steps.iter().filter_map(address).collect();
        let mut stack = RawStack::of_returns(space, &returns, !walked.is_whole);
        if with_own {
            // The copy may reach the goroutine's stack too.
            let mut own = unwind(space, copy).0.spots;
            let shared =
                own.iter().position(|own| stack.spots.iter().any(|it| it.key() == own.key()));
            own.truncate(shared.unwrap_or(usize::MAX));
            stack.spots.splice(..0, own);
        }
        stack
    }
}
