//! Censuses of a managed heap: who holds its sampled objects, or where objects have types, all that each root keeps.

pub mod counted;
mod trace;
mod types;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use self::trace::{Found, Sums};
pub use self::types::{count_types, findings};
use super::census::{Answer, Request};
use crate::host::resident::{Meter, Resident};
use crate::model::census::{Holder, HolderKind};
use crate::model::ids::{Address, Moment, Pid};
use crate::model::text::clip;
use crate::runtime::managed::{Graph, Heap, RootId, RootName};
use crate::stack::symbolizer::MAX_NAME_BYTES;
use crate::stack::{AddressSpace, Modules, Variables};

pub fn take(request: &Request, heap: &dyn Heap, meter: impl Meter + 'static) -> Result<Answer> {
    if let Some(census) = heap.own_census() {
        return counted::take(request, census, meter);
    }
    let mut memory = Resident::open(request.thread, meter).context("cannot read its memory")?;
    if heap.has_types() {
        return types::census(request, heap, &mut memory);
    }
    let blocks = || {
        request.sites.iter().flat_map(|site| &site.blocks).map(|(block, _)| (block.address, None))
    };
    let new = || {
        let roots: FxHashMap<_, _> = blocks().collect();
        Sought { left: roots.len(), roots }
    };
    let (sought, mut graph) = trace::read(heap, &mut memory, false, new)?;
    let mut names = RootNames::new(request.thread);
    let found = sought.roots.into_iter().filter_map(|(block, root)| {
        Some((block, (names.holder(&mut *graph, &mut memory, root?), None)))
    });
    let (blocks, holdings, objects) = (found.collect(), BTreeMap::new(), HashMap::new());
    Ok(Answer {
        at: Moment::now(),
        holdings,
        blocks,
        objects,
        constructions: Vec::new(),
        guide: None,
    })
}

/// The root of each sampled object.
struct Sought {
    roots: FxHashMap<Address, Option<RootId>>,
    left: usize,
}

impl Sums for Sought {
    fn add(&mut self, found: Found) -> bool {
        if let Some(root) = self.roots.get_mut(&found.object) {
            (*root, self.left) = (Some(found.root), self.left - 1);
        }
        self.left > 0
    }
}

struct RootNames {
    thread: Pid,
    /// Read when a global first needs them.
    symbols: Option<(AddressSpace, Variables)>,
    known: FxHashMap<RootId, Holder>,
}

impl RootNames {
    fn new(thread: Pid) -> Self {
        Self { thread, symbols: None, known: FxHashMap::default() }
    }

    fn holder(&mut self, graph: &mut dyn Graph, memory: &mut Resident, root: RootId) -> Holder {
        if let Some(holder) = self.known.get(&root) {
            return holder.clone();
        }
        let Holder { kind, name } = match graph.name_root(memory, root) {
            RootName::Known(holder) => holder,
            RootName::Global(address) => {
                Holder { kind: HolderKind::Global, name: self.global(address) }
            }
        };
        self.known.entry(root).or_insert(Holder { kind, name: clip(&name, MAX_NAME_BYTES) }).clone()
    }

    fn global(&mut self, address: Address) -> String {
        let (space, symbols) = self.symbols.get_or_insert_with(|| {
            let mut space = AddressSpace::default();
            space.refresh(self.thread, &mut Modules::default());
            (space, Variables::default())
        });
        let place =
            || space.data_at(address).map(|(module, at)| format!("{}+{:#x}", module.name(), at.0));
        symbols.at(space, address).map(str::to_owned).or_else(place).unwrap_or_default()
    }
}
