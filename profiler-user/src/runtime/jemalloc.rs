//! jemalloc, also as Redis and Rust's `jemallocator` build it in, with a prefix.

use super::{Allocator, Function, size_class};
use crate::model::plan::Action;

pub const ALLOCATOR: Allocator = Allocator {
    name: "jemalloc",
    markers: &["mallctl", "sdallocx", "je_malloc", "_rjem_malloc"],
    unused_in: &[],
    prefixes: &["", "je_", "_rjem_"],
    functions: &[
        Function::allocates("mallocx", 0),
        Function::reallocates("rallocx"),
        Function::releases("dallocx"),
        Function::releases("sdallocx"),
        // Redis's fork adds these.
        Function::new("malloc_with_usize", Action::Malloc, [0, 0]),
        Function::allocates_array("calloc_with_usize"),
        Function::reallocates("realloc_with_usize"),
        Function::releases("free_with_usize"),
    ],
    wrappers: &[],
    has_own_new: true,
    has_size_header: false,
    footprint: |size| if size <= 8 { 8 } else { size_class(size, 4, 16) },
};
