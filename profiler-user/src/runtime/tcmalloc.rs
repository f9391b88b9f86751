//! tcmalloc, of gperftools and of Google. `tc_new` and `tc_delete` are aliases of the C++ operators.

use super::{Allocator, Function, size_class};

pub const ALLOCATOR: Allocator = Allocator {
    name: "tcmalloc",
    markers: &["tc_malloc"],
    unused_in: &[],
    prefixes: &["", "tc_"],
    functions: &[Function::allocates("malloc_skip_new_handler", 0)],
    wrappers: &[],
    has_own_new: true,
    has_size_header: false,
    footprint: |size| if size <= 8 { 8 } else { size_class(size, 8, 16) },
};

/// It has some of jemalloc's functions, and so must be looked for first.
pub const GOOGLES: Allocator = Allocator {
    markers: &["TCMallocInternalMalloc", "MallocExtension_Internal_GetNumericProperty"],
    prefixes: &[""],
    functions: &[Function::releases("sdallocx")],
    ..ALLOCATOR
};
