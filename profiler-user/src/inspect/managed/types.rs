//! Counts a managed heap's objects by root and type, for the daemon and for `inspect`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use rustc_hash::FxHashMap;

use super::RootNames;
use super::trace::{self, Found, Sums};
use crate::event::{self, Held};
use crate::host::memory::Contents;
use crate::host::resident::Resident;
use crate::inspect::census::{self, Answer, Guide, LEAST_BYTES, MAX_CONTAINERS_EACH, Request};
use crate::inspect::findings::LEAST_IMPACT_PERCENT;
use crate::inspect::{Findings, Limits, TypeCounts};
use crate::model::census::{Amount, Container, Holder, Holdings, TypeCount};
use crate::model::ids::{Address, ContainerId, Moment, Pid};
use crate::model::text::clip;
use crate::runtime::interpreter::Memory;
use crate::runtime::managed::{Graph, Heap, RootId, Sighting};
use crate::runtime::objects::{self, Class, Length};
use crate::stack::symbolizer::MAX_NAME_BYTES;

/// A container with fewer entries is no part of a leak yet.
const LEAST_ENTRIES: u64 = 16;

#[derive(Default)]
struct Tally {
    /// With the depth at which the last of them lay that made their count a power of two. Most are there.
    types: FxHashMap<(RootId, Class), (Amount, u8)>,
    /// The largest of its class at each depth. Its address may change, and that place does not.
    containers: FxHashMap<(RootId, Class, u8), (Address, Length)>,
}

impl Sums for Tally {
    fn add(&mut self, Found { root, depth, object, visited }: Found) -> bool {
        let Some(class) = visited.class else { return true };
        let (amount, usual_depth) = self.types.entry((root, class)).or_default();
        *amount += Amount { count: 1, bytes: visited.bytes };
        if amount.count.is_power_of_two() {
            *usual_depth = depth;
        }
        if let Some(length) = visited.length.filter(|length| length.entries >= LEAST_ENTRIES) {
            let largest = self.containers.entry((root, class, depth)).or_insert((object, length));
            *largest = if length.entries > largest.1.entries { (object, length) } else { *largest };
        }
        true
    }
}

struct Names<'a> {
    graph: Box<dyn Graph + 'a>,
    memory: &'a mut Resident,
    roots: RootNames,
    classes: FxHashMap<Class, String>,
}

impl<'a> Names<'a> {
    fn read(
        heap: &'a dyn Heap,
        thread: Pid,
        memory: &'a mut Resident,
        new: impl FnMut() -> Tally,
        with_weak: bool,
    ) -> Result<(Tally, Self)> {
        let (tally, graph) = trace::read(heap, memory, with_weak, new)?;
        Ok((
            tally,
            Self { graph, memory, roots: RootNames::new(thread), classes: FxHashMap::default() },
        ))
    }

    fn holder(&mut self, root: RootId) -> Holder {
        self.roots.holder(&mut *self.graph, self.memory, root)
    }

    fn class(&mut self, class: Class) -> String {
        let read =
            || clip(&self.graph.name_class(self.memory, class).unwrap_or_default(), MAX_NAME_BYTES);
        self.classes.entry(class).or_insert_with(read).clone()
    }

    fn counts(&mut self, tally: &Tally) -> TypeCounts {
        let mut counts = TypeCounts::default();
        tally
            .types
            .iter()
            .for_each(|(&(_, class), &(amount, _))| counts.add(self.class(class), amount));
        counts
    }
}

pub fn census(request: &Request, heap: &dyn Heap, memory: &mut Resident) -> Result<Answer> {
    let words = Memory(Contents::open(request.thread).context("cannot read its memory")?);
    let (mut began, mut collections) = (request.at, None);
    let new = || {
        (began, collections) = (Moment::now(), heap.collections(&words).map(|it| it.count));
        Tally::default()
    };
    let (tally, mut names) = Names::read(heap, request.thread, memory, new, false)?;
    let at = began + (Moment::now() - began) / 2;

    let mut by_root = FxHashMap::<RootId, Amount>::default();
    tally
        .types
        .iter()
        .for_each(|(&(root, _), &(amount, _))| *by_root.entry(root).or_default() += amount);
    by_root.retain(|_, amount| amount.bytes >= LEAST_BYTES);
    let mut holdings = BTreeMap::<Holder, Holdings>::new();
    for (&root, &amount) in &by_root {
        let new = |holder: &Holder| Holdings { holder: holder.clone(), ..Holdings::default() };
        holdings.entry(names.holder(root)).or_insert_with_key(new).objects += amount;
    }
    let mut piling = None;
    for (&(root, class), &(amount, depth)) in
        tally.types.iter().filter(|(_, it)| it.0.bytes >= LEAST_BYTES)
    {
        let name = names.class(class);
        piling = piling.or(Some(class).filter(|_| request.type_name.as_ref() == Some(&name)));
        let counted = TypeCount { is_common: objects::is_common_type(&name), name, amount, depth };
        holdings.entry(names.holder(root)).and_modify(|it| it.types.push(counted));
    }

    let (mut guide, mut containers) = (Guide::default(), Vec::from_iter(tally.containers));
    containers.retain(|((root, ..), _)| by_root.contains_key(root));
    containers.sort_by_key(|(_, (_, length))| Reverse(length.entries));
    for ((root, class, depth), (object, Length { address, entries })) in containers {
        let (holder, type_name) = (names.holder(root), names.class(class));
        let id = ContainerId(request.key.hash_one((&holder, &type_name, depth)));
        if let Some(own) =
            holdings.get_mut(&holder).filter(|it| it.containers.len() < MAX_CONTAINERS_EACH)
        {
            own.containers.push(Container { id, type_name, entries });
            guide.lengths.insert(id, Address(address));
            // With no count, only an object that has not moved since is watched.
            guide.sightings.insert(
                id,
                Sighting { object, class, entries, collections: collections.unwrap_or(u64::MAX) },
            );
        }
    }
    let constructions = piling.map(|class| names.graph.constructions(class)).unwrap_or_default();
    let (holdings, blocks, objects) = (census::largest(holdings), HashMap::new(), HashMap::new());
    Ok(Answer { at, holdings, blocks, objects, constructions, guide: Some(guide) })
}

fn open(thread: Pid, progress: ProgressBar) -> Result<Resident> {
    Resident::open(thread, progress)
        .with_context(|| format!("cannot read the memory of process {thread}"))
}

pub fn count_types(heap: &dyn Heap, thread: Pid, progress: ProgressBar) -> Result<TypeCounts> {
    let mut memory = open(thread, progress)?;
    let (tally, mut names) = Names::read(heap, thread, &mut memory, Tally::default, true)?;
    Ok(names.counts(&tally))
}

/// The types, and the holders of those that have grown since `before`.
pub fn findings(
    heap: &dyn Heap,
    thread: Pid,
    before: &TypeCounts,
    limits: Limits,
    progress: ProgressBar,
) -> Result<Findings> {
    let mut memory = open(thread, progress)?;
    let (tally, mut names) = Names::read(heap, thread, &mut memory, Tally::default, true)?;
    let census = names.counts(&tally).since(before, Some(heap.language()).into());
    let grown = census.iter().filter(|row| row.impact_percent >= Some(LEAST_IMPACT_PERCENT));
    let describe = |row: &event::Census| {
        let mut own: Vec<_> = tally
            .types
            .iter()
            .filter(|&(&(_, class), _)| names.class(class) == row.type_name)
            .collect();
        own.sort_by_key(|(_, (amount, _))| Reverse(amount.bytes));
        let held = |(&(root, _), (amount, _)): (&(RootId, Class), &(Amount, u8))| {
            let Holder { kind, name } = names.holder(root);
            Held {
                kind,
                path: vec![name.clone(), row.type_name.clone()],
                name,
                location: None,
                bytes: amount.bytes,
            }
        };
        event::Holder {
            type_name: Some(row.type_name.clone()),
            live_bytes: row.bytes,
            holders: own.into_iter().take(limits.holders).map(held).collect(),
            estimated: true,
            ..event::Holder::default()
        }
    };
    Ok(Findings { holders: grown.take(limits.sites).map(describe).collect(), census })
}
