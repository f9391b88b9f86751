//! mimalloc.
//!
//! Its `mi_heap_*` functions are left alone: `mi_heap_destroy` frees their blocks all at once,
//! unseen, and they would look leaked.

use super::{Allocator, Function, size_class};
use crate::model::plan::Action;

pub const ALLOCATOR: Allocator = Allocator {
    name: "mimalloc",
    // A linker may leave a Rust program only the aligned forms.
    markers: &["mi_free"],
    // CPython has a copy from 3.13 on, and uses only its `mi_heap_*` functions.
    unused_in: &["Py_Initialize"],
    prefixes: &["", "mi_"],
    functions: &[
        Function::allocates("zalloc", 0),
        Function::allocates("malloc_small", 0),
        Function::allocates("malloc_aligned", 0),
        Function::allocates("zalloc_aligned", 0),
        Function::allocates_array("mallocn"),
        Function::allocates_array("calloc_aligned"),
        Function::reallocates("reallocf"),
        Function::reallocates("rezalloc"),
        Function::reallocates("realloc_aligned"),
        Function::new("reallocarray", Action::ReallocateArray, [1, 2]),
        Function::new("reallocn", Action::ReallocateArray, [1, 2]),
        Function::new("recalloc", Action::ReallocateArray, [1, 2]),
        Function::reallocates("rezalloc_aligned"),
        // The string's address stands in for a limit that no string reaches.
        Function::new("strdup", Action::Duplicate, [0, 0]),
        Function::new("strndup", Action::Duplicate, [0, 1]),
        Function::releases("free_size"),
        Function::releases("free_aligned"),
        Function::releases("free_size_aligned"),
    ],
    wrappers: &[],
    has_own_new: true,
    has_size_header: false,
    footprint: |size| size_class(size, 4, 8),
};
