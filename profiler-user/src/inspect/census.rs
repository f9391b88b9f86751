//! One census for the daemon: all that each holder keeps, and who holds the sampled blocks and objects.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::classes::Classes;
use super::holders::Names;
use super::notes::Notes;
use super::paths::{Path, Paths, Step};
use super::{Reading, Site};
use crate::host::resident::Meter;
use crate::model::census::{Container, Holder, HolderKind, Holdings, TypeCount};
use crate::model::frame::ScriptLine;
use crate::model::ids::{Address, ContainerId, Moment, Pid};
use crate::runtime::managed::{Heap, Sighting};
use crate::runtime::objects::{self, INTERNAL_TYPE, Objects, Specimen};
use crate::stack::Variables;

/// A holder or a type with less is no part of a leak yet.
pub(super) const LEAST_BYTES: u64 = 8 << 10;
const MAX_HOLDERS: usize = 100;
const MAX_TYPES_EACH: usize = 12;
pub(super) const MAX_CONTAINERS_EACH: usize = 8;

pub struct Request {
    pub at: Moment,
    pub thread: Pid,
    /// Where it has a managed heap, only that is read.
    pub heap: Option<Arc<dyn Heap>>,
    pub sites: Vec<Site>,
    /// Those that watchpoints saw made.
    pub objects: Vec<Address>,
    /// The type that piles up, whose constructions are wanted.
    pub type_name: Option<String>,
    /// For the ids of containers. It is the same in each census of a process.
    pub key: RandomState,
}

pub struct Answer {
    pub at: Moment,
    /// Without their blocks.
    pub holdings: BTreeMap<Holder, Holdings>,
    /// The holder and the type of each sampled block, unless that cannot be told.
    pub blocks: HashMap<Address, (Holder, Option<String>)>,
    /// The holder of each sampled object that was found.
    pub objects: HashMap<Address, Holder>,
    /// The lines of the code that make the type which was asked about.
    pub constructions: Vec<ScriptLine>,
    /// `None` unless its objects have types.
    pub guide: Option<Guide>,
}

/// Where watchpoints can be put.
#[derive(Default)]
pub struct Guide {
    /// `None` for a managed heap, which has no pools.
    pub objects: Option<Box<dyn Objects>>,
    /// By holder and type, for the types that are in pools.
    pub specimens: HashMap<(Holder, String), Specimen>,
    pub lengths: HashMap<ContainerId, Address>,
    /// For containers that a collection may move.
    pub sightings: HashMap<ContainerId, Sighting>,
}

pub fn take(request: &Request, meter: impl Meter + 'static) -> Result<Answer> {
    if let Some(heap) = &request.heap {
        return super::managed::take(request, &**heap, meter);
    }
    let (mut reading, mut symbols) = (Reading::open(request.thread, meter)?, Variables::default());
    let mut survey = reading.survey(true, reading.script.is_some());
    let (mut paths, mut notes) =
        (Paths::default(), Notes::for_sites(&request.sites, &mut survey.cells));
    notes.objects = request.objects.iter().map(|address| (address.0, None)).collect();
    let traced_from = Moment::now();
    let is_whole = reading.trace(&survey, &mut paths, &mut notes)?;
    ensure!(is_whole, "it had not ended after {:.0?}", Moment::now() - request.at);
    let at = traced_from + (Moment::now() - traced_from) / 2;

    let names = Names {
        reading: &mut reading,
        symbols: &mut symbols,
        variables: &survey.variables,
        sites: &request.sites,
    };
    let mut sums = Sums::new(names, &paths);
    let (specimens, lengths) = match sums.names.reading.serves_requests {
        true => Default::default(),
        false => (sums.add_objects(), sums.add_containers(&mut notes, &request.key)),
    };
    let blocks = sums.holders_of_blocks(&notes);
    let found = notes.objects.iter().filter_map(|(&address, &path)| Some((address, path?)));
    let objects = found.map(|(address, path)| (Address(address), sums.holder(path))).collect();
    let holdings = largest(sums.holdings);
    let guide = reading.script.map(|(_, objects)| Guide {
        objects: Some(objects),
        specimens,
        lengths,
        sightings: HashMap::new(),
    });
    Ok(Answer { at, holdings, blocks, objects, constructions: Vec::new(), guide })
}

struct Sums<'a> {
    names: Names<'a>,
    paths: &'a Paths,
    holdings: BTreeMap<Holder, Holdings>,
    /// By the root, and the first object after it.
    known: FxHashMap<(Step, Option<Step>), Holder>,
}

impl<'a> Sums<'a> {
    fn new(names: Names<'a>, paths: &'a Paths) -> Self {
        Self { names, paths, holdings: BTreeMap::new(), known: FxHashMap::default() }
    }

    /// The root, or else the first object. All that hangs from one container then has one holder,
    /// and that is the same in the next census.
    fn holder(&mut self, path: Path) -> Holder {
        let (steps, names) = (self.paths.steps(path), &mut self.names);
        let objects = || steps.iter().copied().filter(|step| matches!(step, Step::Object(_)));
        if objects().next().is_none() {
            let held = names.holder(&steps);
            return Holder { kind: held.kind, name: held.name };
        }
        let (root, first) = (steps[0], objects().find(|&step| names.name(step) != INTERNAL_TYPE));
        let name = || match first {
            _ if !matches!(root, Step::Object(_)) && names.is_telling(root, true) => {
                let held = names.holder(&[root]);
                Holder { kind: held.kind, name: held.name }
            }
            Some(object) => Holder { kind: HolderKind::Object, name: names.name(object) },
            None => Holder { kind: HolderKind::Global, name: "the interpreter".to_owned() },
        };
        self.known.entry((root, first)).or_insert_with(name).clone()
    }

    fn holdings_of(&mut self, holder: Holder) -> &mut Holdings {
        let new = |holder: &Holder| Holdings { holder: holder.clone(), ..Holdings::default() };
        self.holdings.entry(holder).or_insert_with_key(new)
    }

    fn add_objects(&mut self) -> HashMap<(Holder, String), Specimen> {
        let (mut specimens, mut types) = (HashMap::new(), HashMap::<_, TypeCount>::new());
        let mut nodes: Vec<_> = self.paths.iter().filter(|(_, node)| node.count > 0).collect();
        nodes.sort_by_key(|(_, node)| Reverse(node.count));
        for (path, node) in nodes {
            let Step::Object(class) = node.step else { continue };
            let (key, slot_bytes) =
                ((self.holder(path), self.names.name(node.step)), node.slot_bytes.0.into());
            let first = |key: &(Holder, String)| {
                if slot_bytes > 0 && node.bytes >= LEAST_BYTES / 2 {
                    specimens.insert(key.clone(), Specimen { class, slot_bytes });
                }
                let (name, depth) = (key.1.clone(), self.paths.steps(path).len() as u8);
                let is_common = objects::is_common_type(&name);
                TypeCount { name, is_common, depth, ..TypeCount::default() }
            };
            types.entry(key).or_insert_with_key(first).amount += node.amount();
        }
        for ((holder, _), counted) in types {
            let holdings = self.holdings_of(holder);
            holdings.objects += counted.amount;
            holdings.types.extend((counted.amount.bytes >= LEAST_BYTES).then_some(counted));
        }
        specimens
    }

    fn add_containers(
        &mut self,
        notes: &mut Notes,
        key: &RandomState,
    ) -> HashMap<ContainerId, Address> {
        let mut lengths = HashMap::new();
        for &(path, class, length) in notes.containers() {
            let (id, holder) = (ContainerId(key.hash_one(length.address)), self.holder(path));
            let type_name = self.names.name(Step::Object(class));
            let containers = &mut self.holdings_of(holder).containers;
            if containers.len() < MAX_CONTAINERS_EACH {
                containers.push(Container { id, type_name, entries: length.entries });
                lengths.insert(id, Address(length.address));
            }
        }
        lengths
    }

    fn holders_of_blocks(&mut self, notes: &Notes) -> HashMap<Address, (Holder, Option<String>)> {
        let (mut blocks, mut classes) = (HashMap::new(), Classes::default());
        let mut marks: Vec<_> = notes.blocks.iter().collect();
        marks.sort_by_key(|&(address, _)| address);
        for (&address, mark) in marks {
            let holder = match mark.path {
                Some(path) => self.holder(path),
                None if mark.may_be_lost => {
                    Holder { kind: HolderKind::Nothing, name: String::new() }
                }
                None => continue,
            };
            let Names { reading, symbols, .. } = &mut self.names;
            let type_name = match mark.class {
                Some(class) => Some(reading.name(class)),
                None => classes.of(address, &mut reading.memory, &reading.space, symbols),
            };
            blocks.insert(Address(address), (holder, type_name));
        }
        blocks
    }
}

pub(super) fn largest(holdings: BTreeMap<Holder, Holdings>) -> BTreeMap<Holder, Holdings> {
    let mut all: Vec<_> = holdings.into_iter().collect();
    all.retain(|(_, holdings)| holdings.objects.bytes >= LEAST_BYTES);
    all.sort_by_key(|(_, holdings)| Reverse(holdings.objects.bytes));
    all.truncate(MAX_HOLDERS);
    for (_, Holdings { types, .. }) in &mut all {
        types.sort_by_cached_key(|it| (Reverse(it.amount.bytes), it.name.clone()));
        types.truncate(MAX_TYPES_EACH);
    }
    all.into_iter().collect()
}
