//! Events of `memtide inspect`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Process, Runtime};
pub use crate::model::census::HolderKind;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Census {
    #[serde(flatten)]
    pub process: Process,
    /// The time between the two counts.
    pub interval_ns: u64,
    /// `native` is for C++, where only blocks allocated during the inspection are known.
    pub runtime: Runtime,
    /// A class, a type or a package.
    pub type_name: String,
    /// Its objects at the end.
    pub count: u64,
    /// Their size, with the buffers that they own.
    pub bytes: u64,
    pub count_delta: i64,
    pub bytes_delta: i64,
    /// Its share of the growth of all types that grew. Null if none did.
    pub impact_percent: Option<f64>,
    /// Always true, since the heap changes while it is read.
    pub estimated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    #[serde(flatten)]
    pub process: Process,
    /// The site whose blocks are held. Null if this is about a type.
    pub site: Option<String>,
    /// Where they were allocated.
    pub location: Option<String>,
    /// The type whose objects are held. Null if this is about a site.
    pub type_name: Option<String>,
    /// Of a site, what it allocated during the inspection and has not freed. Of a type, all of it.
    pub live_bytes: u64,
    /// How many sampled blocks of a site were looked for.
    pub traced_count: Option<u64>,
    /// The part that nothing reachable points to: lost, or garbage that awaits collection.
    pub unreachable_bytes: Option<u64>,
    /// The largest first.
    pub holders: Vec<Held>,
    /// Always true, since the heap changes while it is read.
    pub estimated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Held {
    pub kind: HolderKind,
    pub name: String,
    /// Where the outermost sampled block on the way was allocated.
    pub location: Option<String>,
    pub bytes: u64,
    /// The commonest way from a root: types of objects, or the lines that allocated blocks.
    pub path: Vec<String>,
}
