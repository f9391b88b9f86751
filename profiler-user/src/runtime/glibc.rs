//! glibc's allocator. Any other with the C library's names is probed as this one.

use super::{Allocator, Code, Symbol, Symbols, x86_64};
use crate::model::plan::{Action, Placement};

/// Tells glibc itself from the others.
pub const OWN_SYMBOL: &str = "__libc_malloc";

pub const ALLOCATOR: Allocator = Allocator {
    name: "malloc",
    markers: &["malloc"],
    unused_in: &[],
    prefixes: &[""],
    functions: &[],
    wrappers: &[],
    has_own_new: false,
    has_size_header: true,
    footprint: |size| (size.saturating_add(8 + 15) & !15).max(32),
};

/// Its own calls of `free`, by which a thread that ends empties its cache. The program has freed
/// those blocks already. That function has no exported name, and lies between `free` and `calloc`.
pub fn own_releases(symbols: &Symbols, code: &dyn Code) -> Option<Vec<Placement>> {
    const MOST_BYTES: u64 = 8 << 10;
    symbols.get(OWN_SYMBOL)?;
    let [free, calloc] = [symbols.get("free")?.address, symbols.get("calloc")?.address];
    let size = calloc.0.checked_sub(free.0).filter(|&size| size <= MOST_BYTES)?;
    let branches = x86_64::branches(code, &Symbol { address: free, size });
    let calls = branches.into_iter().filter(|&(_, to)| to == free);
    Some(calls.map(|(offset, _)| x86_64::at_call(offset, Action::OwnRelease)).collect())
}
