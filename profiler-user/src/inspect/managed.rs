//! One census of a managed heap: follows references from its roots, nearest first.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::addresses::Addresses;
use super::census::{Answer, Request};
use crate::host::resident::{Meter, Resident};
use crate::model::census::{Holder, HolderKind};
use crate::model::ids::{Address, Moment};
use crate::model::text::clip;
use crate::runtime::managed::{Graph, Heap, RootId, RootName};
use crate::stack::symbolizer::MAX_NAME_BYTES;
use crate::stack::{AddressSpace, Modules, Variables};

pub fn take(request: &Request, heap: &dyn Heap, meter: impl Meter + 'static) -> Result<Answer> {
    let mut memory = Resident::open(request.thread, meter).context("cannot read its memory")?;
    let mut graph = heap.graph(&mut memory).context("its heap cannot be walked")?;
    let blocks = request.sites.iter().flat_map(|site| &site.blocks);
    let mut sought: FxHashMap<_, _> = blocks.map(|(block, _)| (block.address, None)).collect();
    let mut left = sought.len();
    trace(&mut *graph, &mut memory, |root, object| {
        if let Some(holder) = sought.get_mut(&object) {
            (*holder, left) = (Some(root), left - 1);
        }
        left > 0
    });
    ensure!(!memory.is_stopped(), "it had not ended after {:.0?}", Moment::now() - request.at);

    let (mut space, mut symbols) = (AddressSpace::default(), Variables::default());
    space.refresh(request.thread, &mut Modules::default());
    let mut holder = |root| match graph.name_root(&mut memory, root) {
        RootName::Known(holder) => holder,
        RootName::Global(address) => {
            let place =
                || space.data_at(address).map(|(it, at)| format!("{}+{:#x}", it.name(), at.0));
            let name = symbols.at(&space, address).map(str::to_owned).or_else(place);
            Holder {
                kind: HolderKind::Global,
                name: clip(&name.unwrap_or_default(), MAX_NAME_BYTES),
            }
        }
    };
    let found = sought.into_iter().filter_map(|(block, root)| Some((block, (holder(root?), None))));
    let (holdings, objects) = (BTreeMap::new(), HashMap::new());
    Ok(Answer { at: Moment::now(), holdings, blocks: found.collect(), objects, guide: None })
}

/// Shows each object once, with the root that is nearest to it, until `show` says no.
fn trace(
    graph: &mut dyn Graph,
    memory: &mut Resident,
    mut show: impl FnMut(RootId, Address) -> bool,
) {
    let (mut seen, mut references) = (Addresses::default(), Vec::new());
    for mut level in graph.roots(memory) {
        while !level.is_empty() && !memory.is_stopped() {
            // In order of address, each page is read once for a level.
            level.sort_unstable_by_key(|&(root, reference)| (reference, root));
            for (root, reference) in std::mem::take(&mut level) {
                let object = graph.object_at(memory, reference);
                let Some(object) = object.filter(|object| seen.insert(object.0)) else { continue };
                graph.visit(memory, object, &mut references);
                if !show(root, object) {
                    return;
                }
                level.extend(
                    references.drain(..).filter(|it| !seen.contains(it.0)).map(|it| (root, it)),
                );
            }
        }
    }
}
