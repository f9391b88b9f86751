//! What is known of each allocator and interpreter, and of the code between them and the user's.

mod cxx;
mod glibc;
pub mod interpreter;
mod jemalloc;
pub mod managed;
mod mimalloc;
mod musl;
pub mod objects;
pub mod plumbing;
mod redis;
mod tcmalloc;
pub mod unread;
mod x86_64;

use std::collections::{HashMap, HashSet};

pub use x86_64::{Code, follows_call, mark};

use crate::model::ids::LinkAddress;
use crate::model::plan::{Action, Placement};

/// The first whose marker a file defines is that file's allocator. glibc's entry takes any other.
const ALLOCATORS: [&Allocator; 7] = [
    &redis::ALLOCATOR,
    &tcmalloc::GOOGLES,
    &jemalloc::ALLOCATOR,
    &tcmalloc::ALLOCATOR,
    &mimalloc::ALLOCATOR,
    &musl::ALLOCATOR,
    &glibc::ALLOCATOR,
];

#[derive(Clone, Copy, Debug)]
pub struct Allocator {
    pub name: &'static str,
    /// Symbols that only this allocator defines.
    markers: &'static [&'static str],
    /// Symbols of programs that link it in, and do not allocate by its functions.
    unused_in: &'static [&'static str],
    /// What a build may put before its function names.
    prefixes: &'static [&'static str],
    /// Its functions, beyond those of the C library.
    functions: &'static [Function],
    /// A program's functions that may have those inlined. One that calls any of them needs no probe.
    wrappers: &'static [Function],
    /// Whether its `operator new` allocates without calling `malloc`.
    has_own_new: bool,
    /// Whether the word before a block is its size, as in glibc.
    pub has_size_header: bool,
    /// The memory that a block of a given size really takes.
    pub footprint: fn(u64) -> u64,
}

#[derive(Clone, Copy, Debug)]
struct Function {
    name: &'static str,
    action: Action,
    /// The positions of the arguments that `action` needs.
    arguments: [usize; 2],
    /// A return probe rewrites the return address, which C++ unwinding cannot follow.
    may_throw: bool,
}

impl Function {
    const fn new(name: &'static str, action: Action, arguments: [usize; 2]) -> Self {
        Self { name, action, arguments, may_throw: false }
    }

    const fn allocates(name: &'static str, size: usize) -> Self {
        Self::new(name, Action::Allocate, [size, size])
    }

    /// `(count, size)`.
    const fn allocates_array(name: &'static str) -> Self {
        Self::new(name, Action::AllocateArray, [0, 1])
    }

    /// `(block, size)`.
    const fn reallocates(name: &'static str) -> Self {
        Self::new(name, Action::Reallocate, [1, 0])
    }

    const fn releases(name: &'static str) -> Self {
        Self::new(name, Action::Release, [0, 0])
    }
}

/// `reallocarray` is missing because nearly every allocator passes it on to `realloc`.
const C_LIBRARY: &[Function] = &[
    Function::new("malloc", Action::Malloc, [0, 0]),
    Function::releases("free"),
    Function::releases("cfree"),
    Function::releases("free_sized"),
    Function::releases("free_aligned_sized"),
    Function::reallocates("realloc"),
    Function::allocates_array("calloc"),
    Function::new("posix_memalign", Action::AllocateInto, [2, 0]),
    Function::allocates("aligned_alloc", 1),
    Function::allocates("memalign", 1),
    Function::allocates("valloc", 0),
    Function::allocates("pvalloc", 0),
];

/// What allocators call to wait for a lock. A library of fibers replaces them, to switch meanwhile.
const WAITING_FUNCTIONS: [&str; 4] = ["pthread_mutex_lock", "sched_yield", "nanosleep", "syscall"];
/// Those of glibc, its old libpthread, and musl.
const C_LIBRARY_MARKERS: [&str; 2] = ["__libc_start_main", "__pthread_mutex_lock"];

/// The symbols that a file defines, of those that an allocator or an interpreter is known by.
pub type Symbols = HashMap<String, Symbol>;

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub address: LinkAddress,
    pub size: u64,
}

impl Allocator {
    fn own_functions(&self) -> impl Iterator<Item = (String, &'static Function)> {
        let functions = C_LIBRARY.iter().chain(self.functions);
        functions.flat_map(|function| {
            self.prefixes.iter().map(move |prefix| (format!("{prefix}{}", function.name), function))
        })
    }

    fn all_functions(&self) -> impl Iterator<Item = (String, &'static Function)> {
        let others = cxx::OPERATORS.iter().filter(|_| self.has_own_new).chain(self.wrappers);
        self.own_functions().chain(others.map(|function| (function.name.to_owned(), function)))
    }

    pub fn find(symbols: &Symbols) -> Option<&'static Self> {
        let has_any = |names: &[&str]| names.iter().any(|&name| symbols.contains_key(name));
        let defines = |allocator: &Self, releases: bool| {
            allocator.own_functions().any(|(name, function)| {
                (function.action == Action::Release) == releases && symbols.contains_key(&name)
            })
        };
        // With no release function to probe, every block would look leaked.
        ALLOCATORS
            .into_iter()
            .filter(|it| has_any(it.markers) && !has_any(it.unused_in))
            .find(|it| defines(it, true) && defines(it, false))
    }

    /// Whether it waits by functions that another file can replace. A C library calls its own.
    pub fn waits_through_imports(&self) -> bool {
        ![glibc::ALLOCATOR.name, musl::ALLOCATOR.name].contains(&self.name)
    }

    /// Of those that a process has loaded, the one that it most likely uses.
    pub fn in_use(loaded: impl Iterator<Item = &'static Self>) -> &'static Self {
        let rank =
            |allocator: &&Self| ALLOCATORS.iter().position(|known| known.name == allocator.name);
        loaded.min_by_key(rank).unwrap_or(&glibc::ALLOCATOR)
    }

    /// The probes for its functions in one file, those that release first.
    pub fn place(
        &self,
        symbols: &Symbols,
        code: &dyn Code,
        return_probes: bool,
        first_byte: bool,
    ) -> Option<Vec<Placement>> {
        // The kernel keeps one list of redirected returns for a thread, and kills a program that
        // returns in another order. An allocator that we do not know may switch fibers in a lock.
        let is_known =
            self.name != glibc::ALLOCATOR.name || symbols.contains_key(glibc::OWN_SYMBOL);
        let return_probes = return_probes && is_known;
        let defined =
            || self.all_functions().filter_map(|(name, it)| Some((symbols.get(&name)?, it)));
        let entries: HashSet<LinkAddress> = defined().map(|(symbol, _)| symbol.address).collect();
        let passes_on = |symbol: &Symbol| {
            let is_other = |to: &LinkAddress| *to != symbol.address && entries.contains(to);
            x86_64::branches(code, symbol).iter().any(|(_, to)| is_other(to))
        };
        let is_wrapper =
            |function: &Function| self.wrappers.iter().any(|it| it.name == function.name);
        let functions = defined().filter(|(symbol, it)| !(is_wrapper(it) && passes_on(symbol)));
        let mut seen = HashSet::new();
        let (mut placements, mut exits) = (Vec::new(), Vec::new());
        for (index, (symbol, function)) in
            functions.filter(|(symbol, _)| seen.insert(symbol.address)).enumerate()
        {
            let allocates = function.action != Action::Release;
            let return_probe = allocates && return_probes && !function.may_throw;
            let first_byte = first_byte || function.action == Action::ReallocateArray;
            let entry = x86_64::entry(code, symbol, function.arguments, allocates, first_byte)?;
            let hot = matches!(function.name, "malloc" | "free" | "_Znwm" | "_ZdlPv" | "_ZdlPvm")
                || is_wrapper(function);
            // A call whose end is found by its exits cannot be skipped like an unsampled `malloc`.
            let action = if function.action == Action::Malloc && !return_probe {
                Action::Allocate
            } else {
                function.action
            };
            let placement = Placement { action, function: index as u8, return_probe, hot, ..entry };
            if allocates && !return_probe {
                let exit =
                    |offset| Placement { offset, action: Action::Exit, stepped: true, ..placement };
                exits.extend(x86_64::exits(code, symbol.address).into_iter().map(exit));
            }
            placements.push(placement);
        }
        placements.extend(exits);
        placements.extend(glibc::own_releases(symbols, code).unwrap_or_default());
        let mut seen = HashSet::new();
        placements.retain(|placement| seen.insert(placement.offset));
        placements.sort_by_key(|placement| match placement.action {
            Action::Release => 0,
            Action::Exit | Action::OwnRelease => 1,
            Action::Reallocate | Action::ReallocateArray => 2,
            _ => 3,
        });
        Some(placements)
    }
}

/// A function that allocators wait by, if a file other than the C library defines one.
pub fn replaced_wait(symbols: &Symbols) -> Option<&'static str> {
    let has = |name: &&str| symbols.contains_key(*name);
    WAITING_FUNCTIONS.into_iter().find(has).filter(|_| !C_LIBRARY_MARKERS.iter().any(has))
}

/// Whether a symbol tells how an allocator is used, without being part of one.
pub fn is_circumstantial(name: &str) -> bool {
    WAITING_FUNCTIONS.contains(&name)
        || C_LIBRARY_MARKERS.contains(&name)
        || ALLOCATORS.iter().any(|it| it.unused_in.contains(&name))
}

/// Whether a symbol's name is one that some allocator is known by.
pub fn is_of_interest(name: &str) -> bool {
    static NAMES: std::sync::LazyLock<HashSet<String>> = std::sync::LazyLock::new(|| {
        let markers = ALLOCATORS.iter().flat_map(|it| it.markers).map(|&marker| marker.to_owned());
        ALLOCATORS
            .iter()
            .flat_map(|it| it.all_functions())
            .map(|(name, _)| name)
            .chain(markers)
            .chain([glibc::OWN_SYMBOL.to_owned()])
            .collect()
    });
    NAMES.contains(name)
}

/// Rounds up to one of `steps` sizes between each power of two and the next.
fn size_class(size: u64, steps: u64, quantum: u64) -> u64 {
    let step = ((1 << size.max(1).ilog2()) / steps).max(quantum);
    size.max(1).checked_next_multiple_of(step).unwrap_or(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn footprints_follow_the_published_size_classes() {
        let sizes = [1, 24, 100, 129, 1030, 5000];
        assert_eq!(sizes.map(jemalloc::ALLOCATOR.footprint), [8, 32, 112, 160, 1280, 5120]);
        assert_eq!(sizes.map(glibc::ALLOCATOR.footprint), [32, 32, 112, 144, 1040, 5008]);
    }

    #[test]
    fn an_allocator_is_known_by_its_symbols_and_needs_one_to_release_by() {
        let symbols = |names: &[&str]| -> Symbols {
            names
                .iter()
                .map(|&name| (name.to_owned(), Symbol { address: LinkAddress(0), size: 1 }))
                .collect()
        };
        let found = |names| Allocator::find(&symbols(names)).map(|allocator| allocator.name);
        assert_eq!(found(&["malloc"]), None);
        assert_eq!(found(&["malloc", "free"]), Some("malloc"));
        assert_eq!(found(&["_rjem_malloc", "_rjem_sdallocx"]), Some("jemalloc"));
        assert_eq!(
            found(&["malloc", "free", "sdallocx", "TCMallocInternalMalloc"]),
            Some("tcmalloc")
        );
        assert_eq!(found(&["mi_malloc_aligned", "mi_free"]), Some("mimalloc"));
        assert_eq!(found(&["mi_malloc", "mi_free", "Py_Initialize"]), None);
    }
}
