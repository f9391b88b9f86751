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
        while with_weak
            && let roots @ [_, ..] = &self.graph.weak_roots(self.memory)[..]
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

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

    use super::*;
    use crate::host::memory::Region;
    use crate::host::resident::Unmetered;
    use crate::model::frame::Language;
    use crate::model::ids::Pid;
    use crate::model::reading::Collections;
    use crate::runtime::interpreter::Memory;
    use crate::runtime::managed::RootName;

    /// Two roots that share the end of a chain. Its first readings are torn, and number their objects anew.
    #[derive(Default)]
    struct Chains {
        torn: u64,
        readings: AtomicU64,
        is_old_only: AtomicBool,
    }

    impl Heap for Chains {
        fn language(&self) -> Language {
            Language::Java
        }

        fn collections(&self, _: &Memory) -> Option<Collections> {
            None
        }

        fn extents(&self, _: &Memory, _: &[Region]) -> Vec<Range<u64>> {
            Vec::new()
        }

        fn graph(&self, _: &mut Resident) -> Option<Box<dyn Graph + '_>> {
            let reading = self.readings.fetch_add(1, Relaxed);
            Some(Box::new(Chain { start: 1000 * reading, is_intact: reading >= self.torn }))
        }

        fn leave_out_young_objects(&self) {
            self.is_old_only.store(true, Relaxed);
        }
    }

    struct Chain {
        start: u64,
        is_intact: bool,
    }

    impl Graph for Chain {
        fn roots(&mut self, _: &mut Resident) -> Vec<Vec<(RootId, Address)>> {
            vec![vec![(RootId(1), Address(self.start)), (RootId(2), Address(self.start + 16))]]
        }

        fn name_root(&mut self, _: &mut Resident, root: RootId) -> RootName {
            RootName::Global(Address(root.0))
        }

        fn object_at(&mut self, _: &mut Resident, reference: Address) -> Option<Address> {
            Some(reference).filter(|it| it.0 < self.start + 32)
        }

        fn visit(&mut self, _: &mut Resident, object: Address, into: &mut Vec<Address>) -> Visited {
            into.push(Address(object.0 + 8));
            Visited::default()
        }

        fn is_intact(&mut self, _: &mut Resident) -> bool {
            self.is_intact
        }
    }

    impl Sums for Vec<(u64, u64)> {
        fn add(&mut self, found: Found) -> bool {
            self.push((found.root.0, found.object.0));
            true
        }
    }

    fn after_tears(torn: u64) -> (Option<Vec<(u64, u64)>>, bool) {
        let heap = Chains { torn, ..Chains::default() };
        let mut memory = Resident::open(Pid(std::process::id()), Unmetered).unwrap();
        (
            read(&heap, &mut memory, false, Vec::new).ok().map(|it| it.0),
            heap.is_old_only.load(Relaxed),
        )
    }

    #[test]
    fn an_object_is_its_nearest_roots_and_nothing_of_a_torn_reading_is_kept() {
        assert_eq!(after_tears(2), (Some(vec![(1, 2000), (2, 2016), (1, 2008), (2, 2024)]), false));
        assert!(matches!(after_tears(4), (Some(_), true)));
        assert_eq!(after_tears(8), (None, true));
    }
}
