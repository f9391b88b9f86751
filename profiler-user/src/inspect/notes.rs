//! What a trace notes on its way, beside the paths: sampled blocks and objects, and containers.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::cells::Cells;
use super::paths::Path;
use super::site::Site;
use crate::runtime::objects::{Class, Length};

/// Most objects have a few fields, and none of those is a leak's container.
const LEAST_ENTRIES: u64 = 32;
const MAX_CONTAINERS: usize = 256;

#[derive(Default)]
pub struct Notes {
    /// By address.
    pub blocks: FxHashMap<u64, Mark>,
    /// The sampled objects by address, each with the path to it once it is reached.
    pub objects: FxHashMap<u64, Option<Path>>,
    containers: Vec<(Path, Class, Length)>,
}

/// A sampled block.
#[derive(Clone, Copy)]
pub struct Mark {
    /// The index of its site.
    pub site: u32,
    /// `None` until it is reached.
    pub path: Option<Path>,
    /// That of the object which owns it.
    pub class: Option<Class>,
    /// False where blocks have no exact bounds, and some word points into this one.
    pub may_be_lost: bool,
}

impl Notes {
    /// Also gives the sites' blocks their exact bounds.
    pub fn for_sites(sites: &[Site], cells: &mut Cells) -> Self {
        let ranges = || {
            (0..).zip(sites).flat_map(|(index, site)| {
                let blocks = site.blocks.iter().map(|(it, _)| (it.address.0, it.size.max(1)));
                blocks.map(move |(start, size)| (index, start..start.saturating_add(size)))
            })
        };
        let mark = |(site, range): (u32, std::ops::Range<u64>)| {
            let may_be_lost = cells.is_exact || !cells.is_pointed_at(&range);
            (range.start, Mark { site, path: None, class: None, may_be_lost })
        };
        let blocks = ranges().map(mark).collect();
        ranges().for_each(|(_, range)| cells.pin(range));
        Self { blocks, ..Self::default() }
    }

    #[inline]
    pub fn add_container(&mut self, path: Path, class: Class, length: Length) {
        if length.entries >= LEAST_ENTRIES {
            self.containers.push((path, class, length));
            if self.containers.len() >= 2 * MAX_CONTAINERS {
                self.containers();
            }
        }
    }

    /// The largest, each with the path to it.
    pub fn containers(&mut self) -> &[(Path, Class, Length)] {
        self.containers.sort_by_key(|(.., length)| Reverse(length.entries));
        self.containers.truncate(MAX_CONTAINERS);
        &self.containers
    }
}
