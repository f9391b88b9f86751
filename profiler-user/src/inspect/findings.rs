//! The final pass over a process: its census, and the holders of its largest sites and types.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use indicatif::ProgressBar;

use super::classes::Classes;
use super::holders::Names;
use super::managed::counted;
use super::notes::Notes;
use super::paths::{Paths, Step};
use super::types::TypeCounts;
use super::{Reading, Site};
use crate::event::{self, Holder, Runtime};
use crate::model::census::Amount;
use crate::model::ids::Pid;
use crate::model::reading::Block;
use crate::runtime::objects::Counting;
use crate::stack::Variables;

/// A type with a smaller share of the growth gets no holders.
pub(super) const LEAST_IMPACT_PERCENT: f64 = 1.0;
const NO_CLASS: &str = "(no class)";

#[derive(Clone, Copy)]
pub struct Limits {
    /// Sites, and as many types.
    pub sites: usize,
    pub holders: usize,
    /// For each site.
    pub blocks: usize,
}

#[derive(Default)]
pub struct Findings {
    pub census: Vec<event::Census>,
    pub holders: Vec<Holder>,
}

impl Findings {
    /// `still_live` is called once the heap has been read, to leave out blocks freed meanwhile.
    pub fn gather(
        thread: Pid,
        before: &TypeCounts,
        mut sites: Vec<Site>,
        still_live: impl FnOnce() -> HashSet<Block>,
        limits: Limits,
        progress: ProgressBar,
    ) -> Result<Self> {
        if let Some(heap) = super::typed_heap(thread) {
            if let Some(census) = heap.own_census() {
                let process = (thread, heap.language(), before);
                return counted::findings(census, process, sites, still_live, limits, progress);
            }
            still_live();
            return super::managed::findings(&*heap, thread, before, limits, progress);
        }
        let (mut reading, mut symbols) = (Reading::open(thread, progress)?, Variables::default());
        let native = if reading.script.is_none() {
            classes(&mut reading, &sites, &mut symbols)
        } else {
            TypeCounts::default()
        };
        let mut survey = reading.survey(reading.script.is_some() || !sites.is_empty(), false);
        sites.iter_mut().for_each(|site| site.thin(limits.blocks));
        let (mut paths, mut notes) =
            (Paths::default(), Notes::for_sites(&sites, &mut survey.cells));
        let is_whole = reading.trace(&survey, &mut paths, &mut notes)?;
        let live = still_live();
        sites.iter_mut().for_each(|site| site.blocks.retain(|(block, _)| live.contains(block)));

        let census = match reading.script.as_ref().map(|&(language, _)| language) {
            Some(language) => {
                reading.type_counts(&survey, &paths).since(before, Some(language).into())
            }
            None => native.since(&TypeCounts::default(), Runtime::Native),
        };
        let counts_garbage = reading.counting() != Some(Counting::Traced);
        let mut names = Names {
            reading: &mut reading,
            symbols: &mut symbols,
            variables: &survey.variables,
            sites: &sites,
        };
        let mut holders = Vec::new();
        for row in census
            .iter()
            .filter(|row| {
                row.runtime != Runtime::Native && row.impact_percent >= Some(LEAST_IMPACT_PERCENT)
            })
            .take(limits.sites)
        {
            let (holder, reached) = of_type(&row.type_name, &paths, &mut names, limits);
            // The trace comes after the count, and finds the objects that were made in between.
            let live_bytes = row.bytes.max(reached);
            let unreachable_bytes = (is_whole && counts_garbage).then_some(live_bytes - reached);
            holders.push(Holder { live_bytes, unreachable_bytes, ..holder });
        }

        let mut ranked: Vec<_> =
            (0..).zip(&sites).filter(|(_, site)| !site.blocks.is_empty()).collect();
        ranked.sort_by(|(_, one), (_, other)| other.bytes().total_cmp(&one.bytes()));
        for (index, site) in ranked.into_iter().take(limits.sites) {
            let (mut by_path, mut unreachable) = (HashMap::new(), 0.0);
            for (block, count) in &site.blocks {
                let mark = notes.blocks[&block.address.0];
                match mark.path {
                    Some(path) => *by_path.entry(path).or_default() += block.size as f64 * count,
                    None if mark.may_be_lost => unreachable += block.size as f64 * count,
                    None => {}
                }
            }
            holders.push(Holder {
                site: Some(site.id.to_string()),
                location: site.location.clone(),
                live_bytes: site.bytes().round() as u64,
                traced_count: Some(site.blocks.len() as u64),
                unreachable_bytes: is_whole.then_some(unreachable.round() as u64),
                holders: names.holders(
                    by_path.into_iter().map(|(path, bytes)| (paths.steps(path), bytes)),
                    Step::Block(index),
                    limits.holders,
                ),
                estimated: true,
                ..Holder::default()
            });
        }
        Ok(Self { census, holders })
    }
}

/// Returns the type's holders, and how many of its bytes were reached.
fn of_type(type_name: &str, paths: &Paths, names: &mut Names<'_>, limits: Limits) -> (Holder, u64) {
    let (mut by_path, mut own) = (Vec::new(), Step::Mapping);
    for node in paths.nodes.iter().filter(|node| node.count > 0) {
        if matches!(node.step, Step::Object(class) if names.reading.name(class) == type_name) {
            by_path.push((
                node.before.map(|path| paths.steps(path)).unwrap_or_default(),
                node.bytes as f64,
            ));
            own = node.step;
        }
    }
    let reached = by_path.iter().map(|(_, bytes)| bytes).sum::<f64>() as u64;
    let holders = names.holders(by_path, own, limits.holders);
    (
        Holder {
            type_name: Some(type_name.to_owned()),
            holders,
            estimated: true,
            ..Holder::default()
        },
        reached,
    )
}

/// Empty if no sampled block has a class.
fn classes(reading: &mut Reading, sites: &[Site], symbols: &mut Variables) -> TypeCounts {
    let (mut classes, mut sums) = (Classes::default(), HashMap::<_, (f64, f64)>::new());
    let mut blocks: Vec<_> = sites.iter().flat_map(|site| &site.blocks).collect();
    blocks.sort_by_key(|(block, _)| block.address);
    for (block, count) in blocks {
        let sum = sums
            .entry(classes.of(block.address.0, &mut reading.memory, &reading.space, symbols))
            .or_default();
        *sum = (sum.0 + count, sum.1 + count * block.size as f64);
    }
    let row = |(name, (count, bytes)): (Option<String>, (f64, f64))| {
        (
            name.unwrap_or_else(|| NO_CLASS.to_owned()),
            Amount { count: count.round() as u64, bytes: bytes.round() as u64 },
        )
    };
    if sums.keys().any(Option::is_some) {
        TypeCounts(sums.into_iter().map(row).collect())
    } else {
        TypeCounts::default()
    }
}
