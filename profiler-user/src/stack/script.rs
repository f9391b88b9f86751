//! A process's interpreter: names its frames, and merges them with the native ones.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::module::Module;
use super::space::AddressSpace;
use super::symbolizer::{MAX_NAME_BYTES, shorten_path};
use super::unwind::{RawStack, Spot};
use crate::host::memory::Contents;
use crate::model::frame::{Language, Purpose, ScriptLine};
use crate::model::ids::{Moment, Pid};
use crate::model::plan::ScriptPlan;
use crate::model::reading::Collections;
use crate::model::record::{ScriptCopy, ScriptStep};
use crate::model::text::clip;
use crate::runtime::interpreter::{Interpreter, Kind, Linked, Memory, Unfit};
use crate::runtime::plumbing;

/// Code can be freed, and other code put at its address, so a name is read again after this long.
pub const NAME_LIFE: Duration = Duration::from_secs(5);
const MAX_POOL_MAKER_DEPTH: usize = 8;
pub const MAX_NAMES: usize = 16_384;

#[derive(Debug)]
pub struct ScriptSpot {
    pub language: Language,
    /// `None` if its code was gone before it could be read.
    pub line: Option<ScriptLine>,
    /// Stands for `line` where stacks are compared.
    pub key: u64,
}

impl ScriptSpot {
    pub fn new(language: Language, line: Option<ScriptLine>) -> Rc<Self> {
        let line = line.map(|it| ScriptLine {
            function: clip(&it.function, MAX_NAME_BYTES),
            file: shorten_path(&it.file),
            line: it.line,
        });
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        Rc::new(Self { language, line, key: hasher.finish() })
    }
}

pub struct Script {
    kind: &'static Kind,
    module: Rc<Module>,
    interpreter: Box<dyn Interpreter>,
    memory: Memory,
    names: HashMap<(u64, u64), (Rc<ScriptSpot>, Moment)>,
}

impl Script {
    /// `None` if the process has no interpreter.
    pub fn open(space: &AddressSpace, thread: Pid) -> Option<Result<Self, (Language, Unfit)>> {
        let (module, kind) = space.modules().find_map(|it| Some((it, it.interpreter()?)))?;
        let Ok(memory) = Contents::open(thread).map(Memory) else {
            return Some(Err((kind.language, Unfit::NotStarted)));
        };
        let address_of = |name: &str| space.interpreter_symbol(module, name);
        let opened = kind.open(&Linked { memory: &memory, address_of: &address_of });
        let script = |interpreter| Self {
            kind,
            module: module.clone(),
            interpreter,
            memory,
            names: HashMap::new(),
        };
        Some(opened.map(script).map_err(|unfit| (kind.language, unfit)))
    }

    pub fn language(&self) -> Language {
        self.kind.language
    }

    pub fn module(&self) -> &Rc<Module> {
        &self.module
    }

    pub fn plan(&self) -> ScriptPlan {
        self.interpreter.plan()
    }

    pub fn version(&self) -> &str {
        self.interpreter.version()
    }

    pub fn has_unknown_collector(&self) -> bool {
        self.interpreter.has_unknown_collector()
    }

    pub fn heap(&self) -> u64 {
        self.interpreter.heap()
    }

    pub fn collections(&self) -> Option<Collections> {
        self.interpreter.collections(&self.memory)
    }

    /// Whether a block that a native stack allocated is a pool for small objects.
    pub fn is_pool_block(&self, native: &RawStack, bytes: u64) -> bool {
        self.is_caller(native)
            && (self.interpreter.is_pool_size(bytes)
                || native
                    .spots
                    .iter()
                    .take(MAX_POOL_MAKER_DEPTH)
                    .any(|spot| self.is_in(spot, self.kind.pool_makers)))
    }

    /// `None` unless the interpreter itself called `mmap`, which it mostly does for pools.
    pub fn purpose_of_mapping(&self, native: &RawStack, bytes: u64) -> Option<Purpose> {
        native.spots.get(1).filter(|spot| self.is_own(spot))?;
        Some(if self.interpreter.maps_one_block(bytes) { Purpose::OneBlock } else { Purpose::Pool })
    }

    pub fn has_unprobed_tables(&self) -> bool {
        self.interpreter.has_unprobed_tables()
    }

    pub fn request_bytes(&self) -> Option<u64> {
        self.interpreter.request_bytes(&self.memory)
    }

    fn is_caller(&self, native: &RawStack) -> bool {
        native.spots.first().is_some_and(|spot| self.is_own(spot))
    }

    fn is_own(&self, spot: &Spot) -> bool {
        matches!(spot, Spot::InFile(module, _) if module.serial == self.module.serial)
    }

    fn is_in(&self, spot: &Spot, functions: &[&str]) -> bool {
        let Spot::InFile(module, offset) = spot else { return false };
        let address = module.layout.link_address(*offset).filter(|_| self.is_own(spot));
        let mut symbols = functions.iter().filter_map(|name| module.symbol(name));
        address.is_some_and(|at| symbols.any(|it| at.0.wrapping_sub(it.address.0) < it.size))
    }

    /// Puts each run of frames in place of the native frame that ran it, and leaves out the rest of
    /// the interpreter's own, but for what it was doing at the top if `with_internals`.
    /// `extents` has the part of the stack that each native frame takes.
    pub fn merge(
        &mut self,
        native: RawStack,
        extents: &[Range<u64>],
        copy: &ScriptCopy,
        with_internals: bool,
        now: Moment,
    ) -> RawStack {
        let is_one_each = self.interpreter.has_loop_per_frame();
        let ends_run = |step: &ScriptStep| is_one_each || matches!(step, ScriptStep::Entry(_));
        let mut steps = copy.steps.clone();
        let mut innermost = native.spots.iter().take_while(|it| !self.is_in(it, self.kind.loops));
        if let Some(ScriptStep::Frame { code, position }) = steps.first_mut()
            && innermost.any(is_compiled)
        {
            *position = self.interpreter.position_under_jit(*code, *position);
        }
        let mut runs = steps.split_inclusive(ends_run).peekable();
        let knows_loops = self.kind.loops.iter().any(|name| self.module.symbol(name).is_some());
        let (mut spots, mut is_at_top) = (Vec::new(), true);
        for (index, (spot, extent)) in native.spots.iter().zip(extents).enumerate() {
            // Code that a JIT made is the interpreter's too.
            if !self.is_own(spot) && !is_compiled(spot) {
                spots.push(spot.clone());
                continue;
            }
            if is_at_top && !with_internals && spots.iter().all(is_system_library) {
                spots.clear();
            }
            let is_last_own = native.spots.get(index + 1).is_none_or(|next| !self.is_own(next));
            let mut is_loop = self.is_in(spot, self.kind.loops);
            let mut ran_frames = false;
            while let Some(run) = runs.next_if(|run| match run.last() {
                Some(ScriptStep::Entry(Some(address))) => extent.contains(&address.0),
                _ if knows_loops => std::mem::take(&mut is_loop),
                _ => is_last_own && self.is_own(spot),
            }) {
                spots.extend(run.iter().filter_map(|step| self.spot(step, now)));
                ran_frames = true;
            }
            is_at_top &= !ran_frames;
            if is_at_top && with_internals {
                spots.push(spot.clone());
            }
        }
        // Their native frames were past the end of the copy.
        let rest: Vec<Spot> = runs.flatten().filter_map(|step| self.spot(step, now)).collect();
        let outer_end =
            spots.len() - spots.iter().rev().take_while(|it| is_system_library(it)).count();
        let at = if native.truncated || outer_end == 0 { spots.len() } else { outer_end };
        spots.splice(at..at, rest);
        RawStack { spots, truncated: native.truncated || !copy.is_whole, ..native }
    }

    fn spot(&mut self, step: &ScriptStep, now: Moment) -> Option<Spot> {
        let &ScriptStep::Frame { code, position } = step else { return None };
        let known = self.names.get(&(code, position));
        if let Some((spot, _)) = known.filter(|(_, read_at)| now - *read_at < NAME_LIFE) {
            return Some(Spot::Script(spot.clone()));
        }
        let line = self.interpreter.line(&self.memory, code, position);
        // The last samples of a process come after its memory has gone.
        let spot = ScriptSpot::new(self.kind.language, line.or_else(|| known?.0.line.clone()));
        if self.names.len() >= MAX_NAMES {
            self.names.clear();
        }
        self.names.insert((code, position), (spot.clone(), now));
        Some(Spot::Script(spot))
    }
}

/// Whether a JIT has made the code. PHP's is in shared memory, which the kernel gives these names.
fn is_compiled(spot: &Spot) -> bool {
    let is_shared =
        |path: &str| ["/dev/zero", "/anon_hugepage"].iter().any(|it| path.starts_with(it));
    matches!(spot, Spot::Anonymous(_))
        || matches!(spot, Spot::InFile(module, _) if is_shared(&module.path))
}

fn is_system_library(spot: &Spot) -> bool {
    matches!(spot, Spot::InFile(module, _) if plumbing::is_system_library(&module.path))
}
