//! glibc's allocator. Any other with the C library's names is probed as this one.

use super::Allocator;

/// Tells glibc itself from the others.
pub const OWN_SYMBOL: &str = "__libc_malloc";

pub const ALLOCATOR: Allocator = Allocator {
    name: "malloc",
    markers: &["malloc"],
    prefixes: &[""],
    functions: &[],
    has_own_new: false,
    has_size_header: true,
    footprint: |size| (size.saturating_add(8 + 15) & !15).max(32),
};
