//! Reads a running process's heap, for what its memory is and for who holds it.
//!
//! The process is neither stopped nor written to, so all that comes of this is an estimate.

mod areas;
mod cells;
pub mod census;
mod classes;
mod findings;
mod glibc;
mod holders;
mod managed;
mod notes;
mod paths;
mod queue;
mod site;
mod tcache;
mod trace;
mod types;
mod vectors;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use rustc_hash::FxHashMap;

use self::addresses::Addresses;
use self::areas::Areas;
use self::cells::Cells;
pub use self::findings::{Findings, Limits};
use self::notes::Notes;
use self::paths::{Paths, Step};
pub use self::site::Site;
use self::trace::Trace;
pub use self::types::TypeCounts;
use crate::host::resident::{Meter, Resident, WORD};
use crate::host::{addresses, process};
use crate::model::census::Amount;
use crate::model::failure::Failure;
use crate::model::frame::Language;
use crate::model::ids::Pid;
use crate::runtime::Allocator;
use crate::runtime::managed::Heap;
use crate::runtime::objects::{self, Class, Counting, Linked, Object, Objects, Variable};
use crate::stack::{AddressSpace, Managed, Modules, Script};

const MAX_WRITABLE_BYTES: u64 = 1 << 40;

/// An open process, with what is needed to read its heap.
struct Reading {
    thread: Pid,
    memory: Resident,
    space: AddressSpace,
    script: Option<(Language, Box<dyn Objects>)>,
    /// Whether its script's objects all go at the end of each request.
    serves_requests: bool,
    names: HashMap<Class, String>,
}

/// What one pass over the heap shows.
struct Survey {
    cells: Cells,
    variables: Vec<Variable>,
    /// Empty for a runtime whose objects are counted by tracing.
    objects: FxHashMap<Class, Amount>,
    /// Those of all objects, if the ones that cannot be reached are to be followed too.
    addresses: Option<Addresses>,
}

/// A managed heap that can be walked, and whose objects tell their types.
fn typed_heap(thread: Pid) -> Option<Arc<dyn Heap>> {
    let mut space = AddressSpace::default();
    space.refresh(thread, &mut Modules::default());
    Some(Managed::open(&space, thread)?.ok()?.heap)
        .filter(|it| it.has_types() && it.limitation().is_none())
}

/// What the objects of a script or a managed heap are now. Empty for any other program.
pub fn count_types(thread: Pid, progress: ProgressBar) -> Result<TypeCounts> {
    if let Some(heap) = typed_heap(thread) {
        return match heap.own_census() {
            Some(census) => managed::counted::count_types(census, thread, progress),
            None => managed::count_types(&*heap, thread, progress),
        };
    }
    let mut reading = Reading::open(thread, progress)?;
    let Some(counting) = reading.counting() else { return Ok(TypeCounts::default()) };
    let (survey, mut paths) =
        (reading.survey(counting != Counting::Listed, false), Paths::default());
    if counting == Counting::Traced {
        reading.trace(&survey, &mut paths, &mut Notes::default())?;
    }
    Ok(reading.type_counts(&survey, &paths))
}

impl Reading {
    fn open(thread: Pid, meter: impl Meter + 'static) -> Result<Self> {
        let mut memory = Resident::open(thread, meter)
            .with_context(|| format!("cannot read the memory of process {thread}"))?;
        let writable = memory.regions.iter().filter(|it| it.is_writable && !it.is_shared);
        if writable.map(|it| it.range.end - it.range.start).sum::<u64>() > MAX_WRITABLE_BYTES {
            bail!(Failure::new(format!("process {thread} has over 1 TiB of writable address space, which is too much to search"))
                .hint("`memtide watch --heap on` still names its leaks"));
        }
        let mut space = AddressSpace::default();
        space.refresh(thread, &mut Modules::default());
        // If its stacks cannot be read, neither can its objects. A notice has said so already.
        let script = Script::open(&space, thread).and_then(Result::ok);
        let serves_requests = script.as_ref().is_some_and(|it| it.request_bytes().is_some());
        let script = script.and_then(|script| {
            let (module, language) = (script.module(), script.language());
            let address_of = |name: &str| space.interpreter_symbol(module, name);
            let linked = Linked {
                memory: &mut memory,
                address_of: &address_of,
                data: space.data_of(module)?,
                plan: script.plan(),
                heap: script.heap(),
                version: script.version(),
            };
            Some((
                language,
                objects::open(language, linked)
                    .inspect_err(|unfit| tracing::debug!("{unfit:?}"))
                    .ok()?,
            ))
        });
        Ok(Self { thread, memory, space, script, serves_requests, names: HashMap::new() })
    }

    fn counting(&self) -> Option<Counting> {
        self.script.as_ref().map(|(_, objects)| objects.counting())
    }

    fn areas(&self) -> Areas {
        Areas::of(&self.memory.regions, &self.space, &process::threads(self.thread))
    }

    fn survey(&mut self, with_cells: bool, with_addresses: bool) -> Survey {
        let (mut objects, mut addresses) =
            (FxHashMap::<Class, Amount>::default(), with_addresses.then(Addresses::default));
        let is_counted = self.counting() != Some(Counting::Traced);
        let mut show = |object: Object| {
            addresses.iter_mut().for_each(|all| _ = all.insert(object.address));
            if is_counted {
                *objects.entry(object.class).or_default() +=
                    Amount { count: 1, bytes: object.bytes }
            }
        };
        let mut areas = self.areas();
        areas.heap.retain(|_| with_cells);
        let is_glibc =
            Allocator::in_use(self.space.modules().filter_map(|module| module.allocator()))
                .has_size_header
                && self
                    .space
                    .modules()
                    .any(|module| module.allocator().is_some() && !module.layout.is_go());
        let (memory, mut script) =
            (&mut self.memory, self.script.as_mut().map(|(_, objects)| objects));
        script.iter_mut().for_each(|script| script.list(memory, &mut show));
        let cells = Cells::survey(
            memory,
            &areas,
            is_glibc,
            script.as_mut().map(|it| it.as_mut() as _),
            &mut show,
        );
        Survey {
            cells,
            variables: script.map(|script| script.variables(memory)).unwrap_or_default(),
            objects,
            addresses,
        }
    }

    /// Returns false if it had to give up.
    fn trace(&mut self, survey: &Survey, paths: &mut Paths, notes: &mut Notes) -> Result<bool> {
        const MIN_WORD_LIMIT: u64 = 1 << 29;
        self.memory
            .refresh()
            .with_context(|| format!("cannot read the memory of process {}", self.thread))?;
        let areas = self.areas();
        let size = |range: &Range<u64>| (range.end - range.start) / WORD;
        let words_left = MIN_WORD_LIMIT + 4 * areas.heap.iter().map(size).sum::<u64>();
        let objects = self.script.as_mut().map(|(_, objects)| objects.as_mut() as _);
        Ok(Trace {
            memory: &mut self.memory,
            cells: &survey.cells,
            objects,
            paths,
            notes,
            words_left,
        }
        .run(&areas, &survey.variables, survey.addresses.as_ref()))
    }

    fn type_counts(&mut self, survey: &Survey, paths: &Paths) -> TypeCounts {
        let mut census = TypeCounts::default();
        survey.objects.iter().for_each(|(&class, &amount)| census.add(self.name(class), amount));
        for node in paths.nodes.iter().filter(|node| survey.objects.is_empty() && node.count > 0) {
            if let Step::Object(class) = node.step {
                census.add(self.name(class), node.amount());
            }
        }
        census
    }

    fn name(&mut self, class: Class) -> String {
        let name = || {
            self.script
                .as_mut()
                .map(|(_, objects)| objects.name(&mut self.memory, class))
                .unwrap_or_default()
        };
        self.names.entry(class).or_insert_with(name).clone()
    }
}
