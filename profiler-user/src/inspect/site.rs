//! The sampled blocks that a reading looks for.

use crate::model::ids::SiteId;
use crate::model::reading::Block;

/// A stack that allocates, with its sampled blocks that are live.
pub struct Site {
    pub id: SiteId,
    pub location: Option<String>,
    /// Each with the number of blocks that it stands for.
    pub blocks: Vec<(Block, f64)>,
}

impl Site {
    pub fn bytes(&self) -> f64 {
        self.blocks.iter().fold(0.0, |sum, (block, count)| sum + block.size as f64 * count)
    }

    /// Keeps a random subset of the blocks, and scales their weights up to cover the rest.
    pub fn thin(&mut self, most: usize) {
        let all = self.bytes();
        fastrand::shuffle(&mut self.blocks);
        self.blocks.truncate(most);
        let scale = all / self.bytes().max(1.0);
        self.blocks.iter_mut().for_each(|(_, count)| *count *= scale);
    }
}
