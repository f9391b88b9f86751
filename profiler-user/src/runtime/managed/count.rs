//! What a runtime gives that takes its own census.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::Sighting;
use crate::host::resident::Resident;
use crate::model::census::{Amount, Holder};
use crate::model::ids::Address;

const MAX_CONTAINERS: usize = 2048;

pub trait OwnCensus {
    /// Counts all that can be reached, and finds the owners of these `blocks` of `malloc`.
    fn count(&self, memory: &mut Resident, blocks: &[Address]) -> Count;
}

/// Holders and types are indices into its own lists.
pub struct Count {
    pub holders: Vec<Holder>,
    pub types: Vec<String>,
    pub counted: Vec<Counted>,
    pub containers: Vec<FoundContainer>,
    /// The holder and the type of each block's owner.
    pub blocks: HashMap<Address, (usize, usize)>,
}

pub struct Counted {
    pub holder: usize,
    pub class: usize,
    pub is_common: bool,
    pub amount: Amount,
    /// The objects between the holder and the nearest of these.
    pub depth: u8,
}

pub struct FoundContainer {
    pub holder: usize,
    pub class: usize,
    pub sighting: Sighting,
    /// The word that has its count of entries.
    pub length: Address,
}

impl FoundContainer {
    pub fn keep_largest(all: &mut Vec<Self>) {
        if all.len() >= 2 * MAX_CONTAINERS {
            all.sort_by_key(|it| Reverse(it.sighting.entries));
            all.truncate(MAX_CONTAINERS);
        }
    }
}
