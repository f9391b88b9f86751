//! The final pass over a process: its census, and the holders of its largest sites and types.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use indicatif::ProgressBar;
use rustc_hash::FxHashMap;

use super::census::{Amount, Census};
use super::classes::Classes;
use super::holders::Names;
use super::paths::{Paths, Step};
use super::trace::Mark;
use super::{Reading, Site};
use crate::event::{self, Holder, Runtime};
use crate::model::ids::Pid;
use crate::model::reading::Block;
use crate::runtime::objects::Counting;
use crate::stack::Variables;

/// A type with a smaller share of the growth gets no holders.
const LEAST_IMPACT_PERCENT: f64 = 1.0;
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
        before: &Census,
        mut sites: Vec<Site>,
        still_live: impl FnOnce() -> HashSet<Block>,
        limits: Limits,
        progress: ProgressBar,
    ) -> Result<Self> {
        let (mut reading, mut symbols) = (Reading::open(thread, progress)?, Variables::default());
        let native = if reading.script.is_none() {
            classes(&mut reading, &sites, &mut symbols)
        } else {
            Census::default()
        };
        let (mut survey, mut marks, mut unpointed) = (
            reading.survey(reading.script.is_some() || !sites.is_empty()),
            FxHashMap::default(),
            HashSet::new(),
        );
        for (index, site) in (0..).zip(&mut sites) {
            site.thin(limits.blocks);
            marks.extend(
                site.blocks
                    .iter()
                    .map(|(block, _)| (block.address.0, Mark { site: index, path: None })),
            );
        }
        let ranges = || {
            sites.iter().flat_map(|site| &site.blocks).map(|(block, _)| {
                block.address.0..block.address.0.saturating_add(block.size.max(1))
            })
        };
        unpointed.extend(
            ranges()
                .filter(|range| survey.cells.is_exact || !survey.cells.is_pointed_at(range))
                .map(|range| range.start),
        );
        ranges().for_each(|range| survey.cells.pin(range));

        let mut paths = Paths::default();
        let is_whole = reading.trace(&survey, &mut paths, &mut marks)?;
        let live = still_live();
        sites.iter_mut().for_each(|site| site.blocks.retain(|(block, _)| live.contains(block)));

        let census = match reading.script.as_ref().map(|&(language, _)| language) {
            Some(language) => reading.census(&survey, &paths).since(before, Some(language).into()),
            None => native.since(&Census::default(), Runtime::Native),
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
            let unreachable_bytes =
                (is_whole && counts_garbage).then(|| row.bytes.saturating_sub(reached));
            holders.push(Holder { live_bytes: row.bytes, unreachable_bytes, ..holder });
        }

        let mut ranked: Vec<_> =
            (0..).zip(&sites).filter(|(_, site)| !site.blocks.is_empty()).collect();
        ranked.sort_by(|(_, one), (_, other)| other.bytes().total_cmp(&one.bytes()));
        for (index, site) in ranked.into_iter().take(limits.sites) {
            let (mut by_path, mut unreachable) = (HashMap::new(), 0.0);
            for (block, count) in &site.blocks {
                match marks[&block.address.0].path {
                    Some(path) => *by_path.entry(path).or_default() += block.size as f64 * count,
                    None if unpointed.contains(&block.address.0) => {
                        unreachable += block.size as f64 * count
                    }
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
fn classes(reading: &mut Reading, sites: &[Site], symbols: &mut Variables) -> Census {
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
        Census(sums.into_iter().map(row).collect())
    } else {
        Census::default()
    }
}

impl Site {
    fn bytes(&self) -> f64 {
        self.blocks.iter().fold(0.0, |sum, (block, count)| sum + block.size as f64 * count)
    }

    /// Keeps a random subset of the blocks, and scales their weights up to cover the rest.
    fn thin(&mut self, most: usize) {
        let all = self.bytes();
        fastrand::shuffle(&mut self.blocks);
        self.blocks.truncate(most);
        let scale = all / self.bytes().max(1.0);
        self.blocks.iter_mut().for_each(|(_, count)| *count *= scale);
    }
}
