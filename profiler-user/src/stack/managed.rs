//! A process's managed runtime: finds it, and unwinds its stacks.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::elf::Layout;
use super::generated::GeneratedCode;
use super::module::Module;
use super::node;
use super::script::ScriptSpot;
use super::space::AddressSpace;
use super::unwind::{RawStack, Spot, unwind};
use crate::host::files;
use crate::host::memory::{CodeMapping, Contents};
use crate::host::resident::{Resident, Unmetered};
use crate::model::frame::{Language, Purpose, ScriptLine};
use crate::model::ids::{Address, LinkAddress, Pid};
use crate::model::plan::Placement;
use crate::model::record::{ScriptStep, StackCopy};
use crate::runtime::interpreter::{Linked, Memory, Unfit};
use crate::runtime::managed::Heap;
use crate::runtime::managed::go::Go;
use crate::runtime::managed::jvm::{self, Jvm};
use crate::runtime::managed::v8::{self, Frames, V8};
use crate::runtime::objects::Class;

pub struct Managed {
    pub heap: Arc<dyn Heap>,
    pub memory: Memory,
    pub module: Rc<Module>,
    code: GeneratedCode,
    /// V8's, which keep frame pointers and so are named after they are unwound.
    frames: Option<RefCell<Frames>>,
}

impl Managed {
    /// Whether a process's code is worth opening, when nothing else is asked about it.
    pub fn may_be_in(thread: Pid, mappings: &[CodeMapping]) -> bool {
        let program = || mappings.first().and_then(|it| files::open_mapped(thread, &it.range).ok());
        mappings
            .iter()
            .any(|mapping| mapping.path.ends_with(jvm::FILE_NAME) || v8::may_be_at(&mapping.path))
            || program().and_then(|file| Layout::read(&file)).is_some_and(|layout| layout.is_go())
    }

    /// `None` if the process has no such runtime. A library that Go has built does not count.
    pub fn open(space: &AddressSpace, thread: Pid) -> Option<Result<Self, (Language, Unfit)>> {
        if let Some(module) = space.modules().find(|module| module.has_v8()) {
            return Some(Self::open_node(space, module, thread).map_err(|it| (Language::Node, it)));
        }
        let (module, language, heap) =
            match space.modules().find(|it| it.symbol(jvm::MARKER).is_some()) {
                Some(module) => (module, Language::Java, open_jvm(space, module, thread)),
                None => {
                    let module = space.modules().next().filter(|it| it.layout.is_go())?;
                    (module, Language::Go, open_go(space, module, thread))
                }
            };
        let opened = heap.and_then(|heap| {
            Ok(Self {
                heap,
                memory: memory(thread)?,
                module: module.clone(),
                code: GeneratedCode::default(),
                frames: None,
            })
        });
        Some(opened.map_err(|unfit| (language, unfit)))
    }

    fn open_node(space: &AddressSpace, module: &Rc<Module>, thread: Pid) -> Result<Self, Unfit> {
        let mut pages = Resident::open(thread, Unmetered).map_err(|_| Unfit::NotStarted)?;
        let address_of = |name: &str| space.loaded_address(module, module.symbol(name)?.address);
        let heap =
            V8::open(&Linked { memory: &memory(thread)?, address_of: &address_of }, &mut pages)?;
        Ok(Self {
            frames: Some(RefCell::new(heap.frames(pages, memory(thread)?))),
            heap: Arc::new(heap),
            memory: memory(thread)?,
            module: module.clone(),
            code: GeneratedCode::default(),
        })
    }

    /// A stack of one line, which no thread was seen at.
    pub fn stack_of(&self, line: ScriptLine) -> RawStack {
        let spots = vec![Spot::Script(ScriptSpot::new(self.heap.language(), Some(line)))];
        RawStack { spots, truncated: true, purpose: Purpose::Plain }
    }

    /// `written` is the class of a container whose length the thread has just changed.
    pub fn unwind(
        &self,
        space: &AddressSpace,
        copy: &StackCopy,
        written: Option<Class>,
    ) -> RawStack {
        if let Some(frames) = &self.frames {
            let frames = &mut frames.borrow_mut();
            return node::stack(frames, &self.module, space, copy, written.is_some());
        }
        match self.heap.unwinding() {
            Some(runtime) => {
                self.code.unwind((runtime, self.heap.language()), space, copy, written)
            }
            None => with_goroutine(space, copy),
        }
    }

    /// Where its new objects can be sampled.
    pub fn placements(&self) -> &[Placement] {
        self.module.go().into_iter().flatten().next().map_or(&[], |go| &go.runtime.placements)
    }
}

/// Those that the probes have walked, with no regard to the copy of the thread's stack.
pub fn walked_frames(space: &AddressSpace, copy: &StackCopy) -> Option<RawStack> {
    let walked = copy.script.as_ref()?;
    let address = |step: &ScriptStep| match *step {
        ScriptStep::Frame { code, .. } => Some(Address(code)),
        ScriptStep::Entry(_) => None,
    };
    let returns: Vec<Address> = walked.steps.iter().filter_map(address).collect();
    Some(RawStack::of_returns(space, &returns, !walked.is_whole))
}

/// The thread's own frames, and then those of any goroutine that it works for.
fn with_goroutine(space: &AddressSpace, copy: &StackCopy) -> RawStack {
    let (mut own, _) = unwind(space, copy);
    let Some(walked) = walked_frames(space, copy) else { return own };
    // The copy may reach the goroutine's stack too.
    let is_shared = |spot: &Spot| walked.spots.iter().any(|it| it.key() == spot.key());
    own.spots.truncate(own.spots.iter().position(is_shared).unwrap_or(usize::MAX));
    own.spots.extend(walked.spots);
    RawStack { truncated: walked.truncated, ..own }
}

fn memory(thread: Pid) -> Result<Memory, Unfit> {
    Contents::open(thread).map(Memory).map_err(|_| Unfit::NotStarted)
}

fn open_go(space: &AddressSpace, module: &Module, thread: Pid) -> Result<Arc<dyn Heap>, Unfit> {
    let go = module.go().ok_or(Unfit::NotStarted)?.as_ref().map_err(Unfit::clone)?;
    let shift = space.loaded_address(module, LinkAddress(0)).ok_or(Unfit::NotStarted)?.0;
    let mut pages = Resident::open(thread, Unmetered).map_err(|_| Unfit::NotStarted)?;
    Ok(Arc::new(Go::open(&go.program, &go.runtime, shift, &mut pages)?))
}

fn open_jvm(space: &AddressSpace, module: &Module, thread: Pid) -> Result<Arc<dyn Heap>, Unfit> {
    let symbol = |name: &str| Some(space.loaded_address(module, module.symbol(name)?.address)?.0);
    Ok(Arc::new(Jvm::open(memory(thread)?, &symbol)?))
}
