//! What a process's heap holds, by holder, and which lines were seen to add to it.
//!
//! It has names of types and variables, and counts. Nothing here is a value from the target.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::{ContainerId, Moment, SiteId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// The middle of the time that it took.
    pub at: Moment,
    /// The largest, and any with a sampled block.
    pub holdings: Vec<Holdings>,
    /// The lines that watchpoints saw making objects, for the holder that was wished for.
    pub makers: Option<(Holder, Vec<Maker>)>,
    /// Every line of the loaded code that makes the type which piles up, where the code tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constructions: Option<(String, Vec<SiteId>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Holder {
    pub kind: HolderKind,
    /// Empty where nothing reachable holds the memory.
    pub name: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    /// A native global, by its symbol, or else by its module and address.
    #[default]
    Global,
    /// A script's global, constant, class attribute or lexical.
    Variable,
    /// A thread's stack.
    Stack,
    /// A script's object, by its type.
    Object,
    /// A block from another site, by the line that allocated it.
    Block,
    /// Memory that the program mapped itself, or a thread's own variables.
    Mapping,
    /// In a `leak`: no object refers to it, but its reference count is too high for it to be freed.
    ReferenceCount,
    /// In a `leak`: only objects that cannot be reached refer to it, as those of a cycle do.
    Cycle,
    /// In a `leak`: nothing points to the blocks.
    Nothing,
}

/// All that one holder keeps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holdings {
    pub holder: Holder,
    /// A script's objects, with the buffers that they own.
    pub objects: Amount,
    /// The largest of their types.
    pub types: Vec<TypeCount>,
    pub containers: Vec<Container>,
    pub blocks: Vec<HeldBlocks>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub count: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.count = self.count.saturating_add(more.count);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TypeCount {
    pub name: String,
    pub amount: Amount,
    /// Whether every program has the type, so that it says little.
    pub is_common: bool,
    /// The steps from the holder to most of its objects.
    pub depth: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub type_name: String,
    pub entries: u64,
}

/// Old sampled blocks of one site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldBlocks {
    pub site: SiteId,
    /// That of the objects which own them, or their C++ class.
    pub type_name: Option<String>,
    /// What they stand for.
    pub bytes: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maker {
    pub site: SiteId,
    pub route: Option<String>,
    /// Its sampled objects that outlived their first moments.
    pub made: u64,
    /// Those of them that the holder has.
    pub kept: u64,
}

/// Running totals of the changes to a container's length that a watchpoint saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Additions {
    pub container: ContainerId,
    /// The entries that each stack added, by route.
    pub added: Vec<(SiteId, Option<String>, u64)>,
    pub removed: u64,
}
