//! Redis with its own jemalloc. A build with link-time optimisation inlines that in `zmalloc` and
//! its kin, and then never calls `je_malloc`.

use super::{Allocator, Function, jemalloc};
use crate::model::plan::Action;

const fn malloc(name: &'static str) -> Function {
    Function::new(name, Action::Malloc, [0, 0])
}

pub const ALLOCATOR: Allocator = Allocator {
    // zlib has a `zcalloc` with other arguments.
    markers: &["zmalloc_used_memory"],
    prefixes: &["je_"],
    wrappers: &[
        malloc("zmalloc"),
        malloc("zmalloc_usable"),
        malloc("ztrymalloc"),
        malloc("ztrymalloc_usable"),
        Function::allocates("zcalloc", 0),
        Function::allocates("zcalloc_usable", 0),
        Function::allocates("ztrycalloc", 0),
        Function::allocates("ztrycalloc_usable", 0),
        Function::allocates_array("zcalloc_num"),
        Function::reallocates("zrealloc"),
        Function::reallocates("zrealloc_usable"),
        Function::reallocates("ztryrealloc"),
        Function::reallocates("ztryrealloc_usable"),
        Function::releases("zfree"),
        // GCC inlines the test for null in each caller, and keeps the rest under this name.
        Function::releases("zfree.part.0"),
        Function::releases("zfree_usable"),
    ],
    ..jemalloc::ALLOCATOR
};
