//! Follows a managed heap's references from its roots, nearest first.

use anyhow::{Context, Result, bail};

use crate::host::resident::Resident;
use crate::inspect::addresses::Addresses;
use crate::model::ids::Address;
use crate::runtime::managed::{Graph, Heap, RootId, Visited};

/// Each try after the first begins just after a collection, and so has the most time.
const TRIES: usize = 4;
/// A reading that has been torn is not worth finishing.
const OBJECTS_PER_CHECK: u32 = 1 << 14;

pub struct Found {
    pub root: RootId,
    /// The steps from that root.
    pub depth: u8,
    pub object: Address,
    pub visited: Visited,
}

/// What is made of the objects of one reading.
pub trait Sums {
    /// Returns whether to go on.
    fn add(&mut self, found: Found) -> bool;
}

/// Reads the heap until no collection has torn the reading. `new` gives the sums for each try.
pub fn read<'a, T: Sums>(
    heap: &'a dyn Heap,
    memory: &mut Resident,
    with_weak: bool,
    mut new: impl FnMut() -> T,
) -> Result<(T, Box<dyn Graph + 'a>)> {
    for tried in 0..2 * TRIES {
        if tried == TRIES {
            heap.leave_out_young_objects();
        }
        memory.refresh().context("cannot read its memory")?;
        let (mut sums, mut graph) =
            (new(), heap.graph(memory).context("its heap cannot be walked")?);
        let mut trace = Trace {
            graph: &mut *graph,
            memory,
            sums: &mut sums,
            seen: Addresses::default(),
            count: 0,
        };
        let is_intact = trace.run(with_weak).is_ok_and(|()| graph.is_intact(memory));
        if memory.is_stopped() {
            bail!("it had not ended in its time");
        } else if is_intact {
            return Ok((sums, graph));
        }
    }
    bail!("collections moved its objects during each of {} tries", 2 * TRIES)
}

struct Torn;

struct Trace<'a, T> {
    graph: &'a mut dyn Graph,
    memory: &'a mut Resident,
    sums: &'a mut T,
    seen: Addresses,
    count: u32,
}

impl<T: Sums> Trace<'_, T> {
    fn run(&mut self, with_weak: bool) -> Result<(), Torn> {
        for roots in self.graph.roots(self.memory) {
            if !self.follow(roots)? {
                return Ok(());
            }
        }
        while let roots @ [_, ..] = &self.graph.weak_roots()[..]
            && with_weak
            && self.follow(roots.to_vec())?
        {}
        Ok(())
    }

    /// Returns whether to go on.
    fn follow(&mut self, mut level: Vec<(RootId, Address)>) -> Result<bool, Torn> {
        let (Self { graph, memory, sums, seen, count }, mut references, mut depth) =
            (self, Vec::new(), 0u8);
        while !level.is_empty() && !memory.is_stopped() {
            // In order of address, each page is read once for a level.
            level.sort_unstable_by_key(|&(root, reference)| (reference, root));
            for (root, reference) in std::mem::take(&mut level) {
                let Some(object) =
                    graph.object_at(memory, reference).filter(|it| seen.insert(it.0))
                else {
                    continue;
                };
                let visited = graph.visit(memory, object, &mut references);
                *count = count.wrapping_add(1);
                if count.is_multiple_of(OBJECTS_PER_CHECK) && !graph.is_intact(memory) {
                    return Err(Torn);
                } else if !sums.add(Found { root, depth, object, visited }) {
                    return Ok(false);
                }
                level.extend(
                    references.drain(..).filter(|it| !seen.contains(it.0)).map(|it| (root, it)),
                );
            }
            depth = depth.saturating_add(1);
        }
        Ok(true)
    }
}
