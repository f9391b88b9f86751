//! Tells the user's own code from allocators, their wrappers, and the language's library.

const ALLOCATOR_LIBRARIES: &[&str] = &["libjemalloc", "libtcmalloc", "libmimalloc"];
const SYSTEM_LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "ld-linux",
    "ld-musl",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
];

/// The starts of names inside an allocator, or inside Go's.
const ALLOCATOR_INTERNALS: &[&str] = &[
    "je_",
    "_rjem_",
    "tc_",
    "tcmalloc::",
    "mi_",
    "_mi_",
    "sysmalloc",
    "_int_malloc",
    "_int_realloc",
    "__libc_malloc",
    "__libc_calloc",
    "__libc_realloc",
    "operator new",
    "runtime.",
];

/// Those of them that no program gives its own functions. A stack may be cut before the entrance.
const SURELY_ALLOCATORS: &[&str] = &["je_", "_rjem_", "tcmalloc::", "_mi_", "__libc_malloc"];

/// The starts of names in a language's library. C and C++ reserve those with two underscores.
const LIBRARY_NAMES: &[&str] = &[
    "__",
    "_IO_",
    "std::",
    "boost::container::",
    "absl::container_internal::",
    "alloc::",
    "core::",
    "hashbrown::",
    "tikv_jemallocator::",
    "jemallocator::",
    "mimalloc::",
];
const LIBRARY_SOURCES: &[&str] = &["/include/c++/", "/rustc/", "/rustlib/src/"];

/// Parts of the paths of an interpreter's own library, in scripts and in compiled modules.
const SCRIPT_LIBRARIES: &[&str] = &[
    "<frozen ",
    "<internal:",
    "/lib/python3",
    "/lib64/python3",
    "/ruby/3.",
    "/ruby/4.",
    "/perl/5.",
    "/perl-base/",
    "/core_perl/",
];
/// What users install lies below those.
const INSTALLED_PACKAGES: &[&str] = &[
    "-packages/",
    "/gems/",
    "/site_ruby/",
    "/vendor_ruby/",
    "/usr/local/share/",
    "/usr/local/lib/x86_64",
];

/// Where packages of scripts are installed, beside `INSTALLED_PACKAGES`.
const PERL_PACKAGES: &[&str] = &["/perl5/", "/site_perl/", "/vendor_perl/"];
/// Parts of the paths of sources that a build has fetched, or takes from the system.
const DEPENDENCY_SOURCES: &[&str] =
    &["/registry/src/", "/git/checkouts/", "/usr/include/", "/third_party/"];

/// Functions that allocate for their caller, in the C library and in well-known programs.
const WRAPPERS: &[&str] = &[
    "mmap",
    "mmap64",
    "mremap",
    "sbrk",
    "brk",
    "syscall",
    "memset",
    "memcpy",
    "memmove",
    "reallocarray",
    "strdup",
    "strndup",
    "asprintf",
    "vasprintf",
    "getline",
    "getdelim",
    "fopen",
    "pthread_create",
    "xmalloc",
    "xcalloc",
    "xrealloc",
    "xzalloc",
    "xstrdup",
    "xstrndup",
    "xmemdup",
    "xreallocarray",
    "g_malloc",
    "g_malloc0",
    "g_malloc_n",
    "g_malloc0_n",
    "g_realloc",
    "g_realloc_n",
    "g_strdup",
    "g_strndup",
    "CRYPTO_malloc",
    "CRYPTO_zalloc",
    "CRYPTO_realloc",
    "ngx_alloc",
    "ngx_calloc",
    "ngx_memalign",
];
/// Redis has a dozen forms of each.
const WRAPPER_FAMILIES: &[&str] =
    &["zmalloc", "zcalloc", "zrealloc", "ztrymalloc", "ztrycalloc", "ztryrealloc", "zstrdup"];

/// What is known of a frame.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub module: Option<&'a str>,
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

pub fn is_system_library(path: &str) -> bool {
    let code = Code { function: None, file: None, module: Some(path) };
    code.is_in(SYSTEM_LIBRARIES) || code.is_in(ALLOCATOR_LIBRARIES)
}

pub fn is_script_library(path: &str) -> bool {
    let has_any = |parts: &[&str]| parts.iter().any(|part| path.contains(part));
    has_any(SCRIPT_LIBRARIES) && !has_any(INSTALLED_PACKAGES)
}

/// Whether a file of script or a shared object is a package's, and not the application's own.
pub fn is_package(path: &str) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    let is_shared_library = name.starts_with("lib")
        && name.contains(".so")
        && folder.rsplit('/').take(2).any(|part| ["lib", "lib64"].contains(&part));
    // A build tool puts the interpreter's tag in the name of an extension, wherever it is installed.
    let is_built_extension = name.contains(".cpython-") || name.ends_with(".abi3.so");
    is_shared_library
        || is_built_extension
        || INSTALLED_PACKAGES.iter().chain(PERL_PACKAGES).any(|part| path.contains(part))
}

impl Code<'_> {
    /// Whether it is a package's code: by its file of script, its shared object, or its source.
    pub fn is_packaged(&self) -> bool {
        let is_fetched = |file: &str| DEPENDENCY_SOURCES.iter().any(|part| file.contains(part));
        self.module.or(self.file).is_some_and(is_package) || self.file.is_some_and(is_fetched)
    }

    fn is_in(&self, libraries: &[&str]) -> bool {
        self.module
            .and_then(|path| path.rsplit('/').next())
            .is_some_and(|name| starts_with_any(name, libraries))
    }

    fn is_allocator_function(&self) -> bool {
        self.function.is_some_and(|name| {
            super::is_of_interest(name) || starts_with_any(name, ALLOCATOR_INTERNALS)
        })
    }

    pub fn is_plumbing(&self) -> bool {
        // Rust writes a trait's method as `<Type as Trait>::method`.
        let is_library_name = |name: &str| {
            starts_with_any(name.trim_start_matches(['<', '&']), LIBRARY_NAMES)
                || starts_with_any(name, WRAPPER_FAMILIES)
                || WRAPPERS.contains(&name)
                || name.starts_with("<T as alloc::")
                || name.starts_with("<str as alloc::")
                || name.starts_with("<[T]")
                || name.starts_with("<u8 as alloc::")
        };
        self.is_in(ALLOCATOR_LIBRARIES)
            || self.is_in(SYSTEM_LIBRARIES)
            || self.is_allocator_function()
            || self.function.is_some_and(is_library_name)
            || self
                .file
                .is_some_and(|file| LIBRARY_SOURCES.iter().any(|source| file.contains(source)))
    }
}

/// Whether a stack at `mmap` is an allocator's, growing its heap for all callers. Such a mapping is
/// not blamed on the caller that happened to trigger it.
pub fn maps_for_allocator(stack: &[Code<'_>]) -> bool {
    let plumbing = &stack[..stack.iter().take_while(|code| code.is_plumbing()).count()];
    // In a stripped library only the function that was called from outside is sure to have a name.
    let asked_for_mapping = |code: &Code<'_>| {
        code.function.is_some_and(|name| {
            ["mmap", "mremap", "syscall", "pthread_create", "thread::"]
                .iter()
                .any(|it| name.contains(it))
        })
    };
    let is_native_library = |code: &&Code<'_>| {
        code.is_in(ALLOCATOR_LIBRARIES) || code.is_in(&["libc.so", "libc-2.", "ld-musl"])
    };
    let entered_by = plumbing.iter().take_while(is_native_library).last();
    // In a static program, an allocator's inner functions look like the user's own.
    let is_entrance = |code: &Code<'_>| {
        code.function.is_some_and(|name| {
            super::is_of_interest(name) || starts_with_any(name, SURELY_ALLOCATORS)
        })
    };
    plumbing.iter().any(Code::is_allocator_function)
        || stack.iter().any(is_entrance)
        || entered_by.is_some_and(|code| !asked_for_mapping(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code<'a>(function: &'a str, module: &'a str) -> Code<'a> {
        Code {
            function: Some(function).filter(|name| !name.is_empty()),
            file: None,
            module: Some(module),
        }
    }

    #[test]
    fn wrappers_are_plumbing_and_lookalikes_are_not() {
        for name in [
            "strdup",
            "operator new",
            "std::vector<int>::push_back",
            "<alloc::vec::Vec<T>>::push",
            "zmalloc_usable",
        ] {
            assert!(code(name, "/bin/app").is_plumbing(), "{name}");
        }
        for name in [
            "grow_by_realloc",
            "leak_malloc",
            "<app::Cache as core::clone::Clone>::clone",
            "allocate_user",
        ] {
            assert!(!code(name, "/bin/app").is_plumbing(), "{name}");
        }
    }

    #[test]
    fn an_installed_package_is_not_its_languages_library() {
        for path in [
            "/usr/lib/python3.11/json/decoder.py",
            "/usr/lib/ruby/3.1.0/set.rb",
            "/usr/share/perl/5.36/Memoize.pm",
        ] {
            assert!(is_script_library(path), "{path}");
        }
        for path in [
            "/usr/lib/python3/dist-packages/gunicorn/util.py",
            "/srv/venv/lib/python3.13/site-packages/shop/cart.py",
            "/srv/vendor/bundle/ruby/3.3.0/gems/rack-3.0/lib/rack.rb",
            "/usr/share/perl5/Plack/Util.pm",
        ] {
            assert!(!is_script_library(path), "{path}");
        }
    }

    #[test]
    fn a_mapping_is_the_allocators_unless_the_caller_asked_for_one() {
        let (libc, tcmalloc, main) =
            ("/lib/libc.so.6", "/lib/libtcmalloc.so.4", code("main", "/bin/app"));
        assert!(!maps_for_allocator(&[code("mmap", libc), main]));
        assert!(!maps_for_allocator(&[code("mmap", libc), code("pthread_create", libc), main]));
        assert!(!maps_for_allocator(&[
            code("syscall", libc),
            code("", tcmalloc),
            code("mmap", tcmalloc),
            main
        ]));
        assert!(maps_for_allocator(&[
            code("mmap", libc),
            code("", libc),
            code("malloc", libc),
            main
        ]));
        assert!(maps_for_allocator(&[code("mmap", libc), code("", "/lib/libjemalloc.so.2"), main]));
    }
}
