//! musl's mallocng.

use super::{Allocator, size_class};

pub const ALLOCATOR: Allocator = Allocator {
    name: "musl",
    // Its loader's entry when it is shared, and its allocator's when it is linked in.
    markers: &["__dls3", "__libc_malloc_impl"],
    unused_in: &[],
    prefixes: &[""],
    functions: &[],
    wrappers: &[],
    has_own_new: false,
    has_size_header: false,
    footprint: |size| size_class(size.saturating_add(4), 4, 16),
};
