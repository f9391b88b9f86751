//! Follows pointers from the roots, as a conservative collector would, and records the path to each
//! sampled block and each type of object.
//!
//! A block with several holders is credited to the first that reaches it, so the roots with the
//! most useful names go first. A block is read after the pointer to it, so that a structure which
//! grows meanwhile is still seen whole.

use std::ops::Range;

use super::addresses::Addresses;
use super::areas::{Areas, Bounds};
use super::cells::Cells;
use super::notes::Notes;
use super::paths::{Path, Paths, Step};
use super::queue::{Origin, Queue};
use super::vectors::Vectors;
use crate::host::resident::{Resident, WORD};
use crate::runtime::objects::{Class, Found, Life, Objects, Parts, Variable};

/// A few small native blocks lead from an object to what it wraps. More, or larger ones, lead into
/// the interpreter itself.
const WRAPPER_HOPS: u8 = 3;
const WRAPPER_BYTES: u64 = 4000;
/// An object begins at most this far into its own block.
const PREHEADER_BYTES: u64 = 32;
/// A longer array is read a part at a time, while the queue has room.
const ARRAY_BYTES: u64 = 16 << 10;
const MAX_QUEUED: usize = 2 << 20;
const MAX_POSTPONED: usize = 1 << 20;
const ROOTS_AT_ONCE: usize = 4096;

pub struct Trace<'a> {
    pub memory: &'a mut Resident,
    pub cells: &'a Cells,
    pub objects: Option<&'a mut dyn Objects>,
    pub paths: &'a mut Paths,
    pub notes: &'a mut Notes,
    /// How many words it may read. Only a corrupt or hostile heap uses this up.
    pub words_left: u64,
}

struct Tracer<'a> {
    trace: Trace<'a>,
    bounds: Bounds,
    seen: Addresses,
    queue: Queue,
    arrays: Vec<(Range<u64>, Origin)>,
    /// The large containers, and where each had its entries.
    tables: Vec<(u64, Range<u64>, Origin)>,
    /// The pointers that wait for a later round, and the set of their addresses.
    postponed: (Vec<(u64, Origin)>, Addresses),
    vectors: Vectors,
    round: Round,
    /// How many sampled blocks are yet to be found.
    unreached: usize,
}

/// Which pointers are followed. Each round includes those of the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Objects,
    Wrappers,
    Native,
    /// Large native blocks. An interpreter's stacks are among those, full of stale pointers.
    Large,
    /// Containers and young objects that only native memory points to. The young may be garbage, and
    /// are not counted.
    Doubtful,
}

impl Trace<'_> {
    /// Ends with those of `all_objects` that no root leads to. Returns false if it had to give up.
    pub fn run(
        self,
        areas: &Areas,
        variables: &[Variable],
        all_objects: Option<&Addresses>,
    ) -> bool {
        let round = if self.objects.is_some() { Round::Objects } else { Round::Doubtful };
        let mut tracer = Tracer {
            unreached: self.notes.blocks.len(),
            trace: self,
            bounds: areas.bounds.clone(),
            seen: Addresses::default(),
            queue: Queue::default(),
            arrays: Vec::new(),
            tables: Vec::new(),
            postponed: Default::default(),
            vectors: Vectors::default(),
            round,
        };
        // A variable may have been read after the memory that its value lies in.
        tracer.begin(round);
        for (index, variable) in (0..).zip(variables) {
            tracer.start(Step::Variable(index), variable.value, 0);
        }
        tracer.drain_queue();
        tracer.begin(Round::Wrappers);

        tracer.round = tracer.round.max(Round::Native);
        for (range, _) in &areas.globals {
            tracer.start_from_globals(range.clone());
            tracer.drain_queue();
        }
        tracer.begin(Round::Native);
        let stacks = areas.stacks.iter().map(|(range, thread)| (range, Step::Stack(*thread)));
        let cells = tracer.trace.cells;
        for (range, root) in stacks.chain(cells.mappings.iter().map(|range| (range, Step::Mapping)))
        {
            if root != Step::Mapping || tracer.seen.insert(range.start) {
                let origin =
                    Origin { path: tracer.trace.paths.root(root), hops: 1, is_doubtful: true };
                tracer.scan(range.clone(), origin);
                tracer.drain_queue();
            }
        }
        tracer.begin(Round::Large);
        tracer.begin(Round::Doubtful);
        all_objects.into_iter().for_each(|all| tracer.follow_unreached(all));
        tracer.trace.words_left > 0 && !tracer.trace.memory.is_stopped()
    }
}

impl Tracer<'_> {
    fn start(&mut self, root: Step, address: u64, hops: u8) {
        if self.bounds.contains(address) && self.seen.insert(address) {
            self.queue.push(
                address,
                Origin { path: self.trace.paths.root(root), hops, is_doubtful: hops > 0 },
            );
        }
    }

    fn start_from_globals(&mut self, mut range: Range<u64>) {
        while !range.is_empty() {
            self.vectors.note(self.trace.memory.take(&mut range.clone()));
            let addresses = (range.start / WORD * WORD..).step_by(WORD as usize);
            let words: Vec<_> =
                addresses.zip(self.trace.memory.take(&mut range).iter().copied()).collect();
            words
                .into_iter()
                .for_each(|(address, word)| self.start(Step::Global(address), word, 1));
        }
    }

    /// Where references are counted, an object that none of the others refers to has a count that is
    /// too high. The rest are in cycles, or are a collector's garbage.
    fn follow_unreached(&mut self, all: &Addresses) {
        let life = self.trace.objects.as_ref().map(|objects| objects.life());
        if matches!(life, Some(Life::Counted { .. })) {
            let referents = self.referents_of_unreached(all);
            self.start_each(Step::ReferenceCount, all.iter().filter(|&it| !referents.contains(it)));
        }
        self.start_each(Step::Cycle, all.iter());
    }

    fn start_each(&mut self, root: Step, objects: impl Iterator<Item = u64>) {
        for address in objects {
            self.start(root, address, 0);
            if self.queue.length >= ROOTS_AT_ONCE {
                self.drain_queue();
            }
        }
        self.drain_queue();
    }

    fn referents_of_unreached(&mut self, all: &Addresses) -> Addresses {
        let Trace { memory, objects, words_left, .. } = &mut self.trace;
        let (mut referents, mut parts, mut due) =
            (Addresses::default(), Parts::default(), Vec::new());
        let Some(objects) = objects else { return referents };
        for object in all.iter().filter(|&it| !self.seen.contains(it)) {
            due.push(object);
            while let Some(address) = due.pop() {
                parts.clear();
                objects.at(memory, address, &mut parts);
                for mut range in parts.references.drain(..) {
                    while !range.is_empty() && *words_left > 0 {
                        let words = memory.take(&mut range);
                        *words_left = words_left.saturating_sub(cost_of(words));
                        let new = words
                            .iter()
                            .filter(|&&it| self.bounds.contains(it) && referents.insert(it));
                        // What is no object may be a link between two, such as a hash's entry.
                        due.extend(new.filter(|&&it| !all.contains(it) && !self.seen.contains(it)));
                    }
                }
            }
        }
        referents
    }

    fn begin(&mut self, round: Round) {
        self.round = self.round.max(round);
        // The newest link of a chain may lie in new memory, and all the rest would seem lost.
        if let Trace { memory, objects: Some(objects), .. } = &mut self.trace {
            let _ = memory.refresh();
            objects.catch_up(memory);
        }
        self.follow_moved_tables();
        self.requeue();
        self.drain_queue();
    }

    /// A container that grows gets a new table now and then. The old one may have been freed before
    /// it was read, and all that the container holds would seem lost.
    fn follow_moved_tables(&mut self) {
        let mut parts = Parts::default();
        for (address, before, origin) in std::mem::take(&mut self.tables) {
            let Trace { memory, objects: Some(objects), .. } = &mut self.trace else { return };
            parts.clear();
            objects.at(memory, address, &mut parts);
            let table = table_of(&parts, memory);
            // Perl doubles a table in place where it can, and moves half of the entries.
            let doubled = before.start + (before.end - before.start) / 2 * 3;
            if table.start != before.start || table.end > doubled {
                self.arrays.push((table.clone(), origin));
            }
            self.tables.push((address, table, origin));
        }
    }

    fn requeue(&mut self) {
        for (address, origin) in std::mem::take(&mut self.postponed).0 {
            if self.seen.insert(address) {
                self.queue.push(address, origin);
            }
        }
    }

    fn drain_queue(&mut self) {
        let mut parts = Parts::default();
        while self.queue.length + self.arrays.len() > 0 {
            self.queue.sweep_from_the_top();
            while let Some((address, origin)) = self.queue.pop() {
                self.follow(address, origin, &mut parts);
            }
            while let Some((mut range, origin)) =
                self.arrays.pop_if(|_| self.queue.length < MAX_QUEUED)
            {
                self.scan_start(&mut range, origin);
                self.arrays.extend((!range.is_empty()).then_some((range, origin)));
            }
        }
    }

    #[inline]
    fn follow(&mut self, address: u64, origin: Origin, parts: &mut Parts) {
        let Trace { memory, cells, objects, paths, notes, .. } = &mut self.trace;
        parts.clear();
        let (path, class, is_doubtful) = match objects
            .as_mut()
            .map_or(Found::Foreign, |objects| objects.at(memory, address, parts))
        {
            Found::Object(object) => {
                let is_doubtful = origin.is_doubtful && object.is_young;
                let round = match () {
                    () if is_doubtful => Round::Doubtful,
                    () if object.is_container && origin.hops > 0 && self.round >= Round::Native => {
                        Round::Doubtful
                    }
                    () if object.is_plumbing => Round::Native,
                    () => Round::Objects,
                };
                if self.round < round {
                    return self.postpone(address, origin);
                }
                let (own, onward) = if is_doubtful {
                    let path = paths.through(origin.path, Step::Object(object.class));
                    (path, path)
                } else {
                    paths.count(origin.path, object)
                };
                notes.objects.get_mut(&address).into_iter().for_each(|path| *path = Some(own));
                parts.length.into_iter().for_each(|it| notes.add_container(own, object.class, it));
                (onward, Some(object.class), is_doubtful)
            }
            Found::Part if origin.hops == 0 => (origin.path, None, false),
            Found::Part | Found::Nothing => return,
            _ if self.round == Round::Objects => return self.postpone(address, origin),
            Found::Block(block) => return self.follow_block(address, block, origin),
            Found::Foreign => {
                let block = cells.around(memory, address, &mut self.bounds);
                return block
                    .into_iter()
                    .for_each(|block| self.follow_block(address, block, origin));
            }
        };
        let mut onward = path;
        for &block in &parts.blocks {
            self.seen.insert(block);
            // An object and its own block are one step of the path, not two.
            let is_itself = address.wrapping_sub(block) <= PREHEADER_BYTES;
            let through = self.reach(block, if is_itself { origin.path } else { path }, class);
            onward = through.filter(|_| !is_itself).unwrap_or(onward);
        }
        let origin = Origin { path: onward, hops: 0, is_doubtful };
        if parts.length.is_some_and(|it| it.entries > ARRAY_BYTES / WORD) {
            self.tables.push((address, table_of(parts, self.trace.memory), origin));
        }
        for references in &parts.references {
            self.scan(references.clone(), origin);
        }
    }

    #[inline]
    fn follow_block(&mut self, address: u64, block: Range<u64>, origin: Origin) {
        let round = match origin.hops {
            _ if block.end - block.start >= WRAPPER_BYTES => Round::Large,
            0..WRAPPER_HOPS => Round::Wrappers,
            _ => Round::Native,
        };
        if self.round < round {
            return self.postpone(address, origin);
        }
        if address / WORD == block.start / WORD || self.seen.insert(block.start) {
            let path = self.reach(block.start, origin.path, None).unwrap_or(origin.path);
            let in_use = self.vectors.in_use(block);
            self.scan(
                in_use,
                Origin { path, hops: origin.hops.saturating_add(1), is_doubtful: true },
            );
        }
    }

    /// If the block is sampled, records the path to it, and returns that path with the block added.
    #[inline]
    fn reach(&mut self, block: u64, path: Path, class: Option<Class>) -> Option<Path> {
        let mark = self.trace.notes.blocks.get_mut(&block)?;
        self.unreached -= usize::from(mark.path.is_none());
        (mark.path, mark.class) = (mark.path.or(Some(path)), mark.class.or(class));
        Some(self.trace.paths.through(path, Step::Block(mark.site)))
    }

    fn postpone(&mut self, address: u64, origin: Origin) {
        let (waiting, addresses) = &mut self.postponed;
        self.seen.remove(address);
        waiting.extend(addresses.insert(address).then_some((address, origin)));
        if waiting.len() >= MAX_POSTPONED {
            // Start the next round early: better holder names are not worth more memory.
            self.round = match self.round {
                Round::Objects => Round::Wrappers,
                Round::Wrappers => Round::Native,
                Round::Native => Round::Large,
                Round::Large | Round::Doubtful => Round::Doubtful,
            };
            self.requeue();
        }
    }

    #[inline]
    fn scan(&mut self, mut range: Range<u64>, origin: Origin) {
        if range.end.saturating_sub(range.start) > ARRAY_BYTES {
            let end = self
                .trace
                .memory
                .region(range.start)
                .map(|_| self.bounds.range_of(range.start).map_or(range.end, |it| it.end));
            return self.arrays.extend(end.map(|end| (range.start..range.end.min(end), origin)));
        }
        while !range.is_empty() {
            self.scan_start(&mut range, origin);
        }
    }

    #[inline]
    fn scan_start(&mut self, range: &mut Range<u64>, origin: Origin) {
        if self.trace.words_left == 0 || (self.unreached == 0 && self.trace.objects.is_none()) {
            return *range = 0..0;
        }
        let words = self.trace.memory.take(range);
        self.trace.words_left = self.trace.words_left.saturating_sub(cost_of(words));
        if origin.hops > 0 {
            self.vectors.note(words);
        }
        for &word in words {
            if self.bounds.contains(word) && self.seen.insert(word) {
                self.queue.push(word, origin);
            }
        }
    }
}

/// A large container's entries. Empty unless they lie in memory that is known.
fn table_of(parts: &Parts, memory: &Resident) -> Range<u64> {
    let is_table = |it: &&Range<u64>| {
        it.end.saturating_sub(it.start) > ARRAY_BYTES
            && memory.region(it.start).is_some_and(|region| it.end <= region.range.end)
    };
    parts.references.iter().find(is_table).cloned().unwrap_or_default()
}

/// Pages that are not there take some time too.
fn cost_of(words: &[u64]) -> u64 {
    const EMPTY_BLOCK_WORDS: u64 = 16;
    if words.is_empty() { EMPTY_BLOCK_WORDS } else { words.len() as u64 }
}
