//! The blocks that asyncio tasks allocate, by the request in hand that each task serves.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::model::ids::{Address, Moment};
use crate::model::traffic::RequestFingerprint;

const MAX_BLOCKS: usize = 65_536;

#[derive(Default)]
pub struct Tasks {
    in_hand: HashMap<RequestFingerprint, Alike>,
    hasher: RandomState,
}

/// Requests with one method and path have one route, so it does not matter whose a block is.
struct Alike {
    count: usize,
    /// A hash of the whole path. `None` while long ones that differ only late are in hand together.
    path: Option<u64>,
    blocks: Vec<(Address, Moment)>,
}

impl Tasks {
    pub fn begin(&mut self, method: &str, path: &[u8]) {
        let hash = Some(self.hasher.hash_one(path));
        let new = || Alike { count: 0, path: hash, blocks: Vec::new() };
        let alike = self.in_hand.entry(RequestFingerprint::of(method, path)).or_insert_with(new);
        alike.count += 1;
        alike.path = alike.path.filter(|_| alike.path == hash);
    }

    /// False if no such request is in hand.
    pub fn add_block(
        &mut self,
        request: RequestFingerprint,
        address: Address,
        born: Moment,
    ) -> bool {
        let Some(alike) = self.in_hand.get_mut(&request) else { return false };
        if alike.path.is_some() && alike.blocks.len() < MAX_BLOCKS {
            alike.blocks.push((address, born));
        }
        true
    }

    pub fn end(&mut self, method: &str, path: &[u8]) -> Vec<(Address, Moment)> {
        let request = RequestFingerprint::of(method, path);
        let Some(alike) = self.in_hand.get_mut(&request) else { return Vec::new() };
        let blocks = std::mem::take(&mut alike.blocks);
        let is_sure = alike.path.is_some();
        alike.count -= 1;
        if alike.count == 0 {
            self.in_hand.remove(&request);
        }
        if is_sure { blocks } else { Vec::new() }
    }

    pub fn forget(&mut self) {
        self.in_hand.clear();
    }
}
