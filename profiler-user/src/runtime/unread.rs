//! Runtimes that keep a garbage-collected heap of their own, which memtide cannot read.
//!
//! PHP is one of them only in a version or a build that is not known.

use super::managed::jvm;

/// Each one's name, and a symbol that it exports even when it is stripped.
pub const RUNTIMES: [(&str, &str); 3] =
    [("V8", "_ZN2v87Isolate10GetCurrentEv"), ("JVM", jvm::MARKER), ("PHP", "zend_memory_usage")];

pub fn is_of_interest(name: &str) -> bool {
    RUNTIMES.iter().any(|&(_, marker)| marker == name)
}
