//! Follows pointers from the roots, as a conservative collector would, and records the path to each
//! sampled block and each type of object.
//!
//! A block with several holders is credited to the first that reaches it, so the roots with the
//! most useful names go first. A block is read after the pointer to it, so that a structure which
//! grows meanwhile is still seen whole.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::addresses::Addresses;
use super::areas::{Areas, Bounds};
use super::cells::Cells;
use super::paths::{Path, Paths, Step};
use super::queue::{Origin, Queue};
use crate::host::resident::{Resident, WORD};
use crate::runtime::objects::{Found, Objects, Parts, Variable};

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

/// A sampled block.
#[derive(Clone, Copy)]
pub struct Mark {
    /// The index of its site.
    pub site: u32,
    /// `None` until it is reached.
    pub path: Option<Path>,
}

pub struct Trace<'a> {
    pub memory: &'a mut Resident,
    pub cells: &'a Cells,
    pub objects: Option<&'a mut dyn Objects>,
    pub paths: &'a mut Paths,
    /// By address.
    pub marks: &'a mut FxHashMap<u64, Mark>,
    /// How many words it may read. Only a corrupt or hostile heap uses this up.
    pub words_left: u64,
}

struct Tracer<'a> {
    trace: Trace<'a>,
    bounds: Bounds,
    seen: Addresses,
    queue: Queue,
    arrays: Vec<(Range<u64>, Origin)>,
    /// The pointers that wait for a later round, and the set of their addresses.
    postponed: (Vec<(u64, Origin)>, Addresses),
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
    /// Returns false if it had to give up.
    pub fn run(self, areas: &Areas, variables: &[Variable]) -> bool {
        let round = if self.objects.is_some() { Round::Objects } else { Round::Doubtful };
        let mut tracer = Tracer {
            unreached: self.marks.len(),
            trace: self,
            bounds: areas.bounds.clone(),
            seen: Addresses::default(),
            queue: Queue::default(),
            arrays: Vec::new(),
            postponed: Default::default(),
            round,
        };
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
        tracer.trace.words_left > 0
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
            let addresses = (range.start / WORD * WORD..).step_by(WORD as usize);
            let words: Vec<_> =
                addresses.zip(self.trace.memory.take(&mut range).iter().copied()).collect();
            words
                .into_iter()
                .for_each(|(address, word)| self.start(Step::Global(address), word, 1));
        }
    }

    fn begin(&mut self, round: Round) {
        self.round = self.round.max(round);
        self.requeue();
        self.drain_queue();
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
        let Trace { memory, cells, objects, paths, .. } = &mut self.trace;
        parts.clear();
        let (path, is_doubtful) = match objects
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
                let step = Step::Object(object.class);
                (
                    if is_doubtful {
                        paths.through(origin.path, step)
                    } else {
                        paths.count(origin.path, object)
                    },
                    is_doubtful,
                )
            }
            Found::Part if origin.hops == 0 => (origin.path, false),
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
            let through = self.reach(block, if is_itself { origin.path } else { path });
            onward = through.filter(|_| !is_itself).unwrap_or(onward);
        }
        for references in &parts.references {
            self.scan(references.clone(), Origin { path: onward, hops: 0, is_doubtful });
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
            let path = self.reach(block.start, origin.path).unwrap_or(origin.path);
            self.scan(
                block,
                Origin { path, hops: origin.hops.saturating_add(1), is_doubtful: true },
            );
        }
    }

    /// If the block is sampled, records the path to it, and returns that path with the block added.
    #[inline]
    fn reach(&mut self, block: u64, path: Path) -> Option<Path> {
        let mark = self.trace.marks.get_mut(&block)?;
        self.unreached -= usize::from(mark.path.is_none());
        mark.path.get_or_insert(path);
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
        const EMPTY_BLOCK_WORDS: u64 = 16;
        if self.trace.words_left == 0 || (self.unreached == 0 && self.trace.objects.is_none()) {
            return *range = 0..0;
        }
        let words = self.trace.memory.take(range);
        self.trace.words_left = self.trace.words_left.saturating_sub(if words.is_empty() {
            EMPTY_BLOCK_WORDS
        } else {
            words.len() as u64
        });
        for &word in words {
            if self.bounds.contains(word) && self.seen.insert(word) {
                self.queue.push(word, origin);
            }
        }
    }
}
