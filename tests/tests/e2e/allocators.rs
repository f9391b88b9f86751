//! The same counts and the same leak under each allocator, from C and from C++.

use std::path::Path;
use std::process::Command;

use memtide_tests::*;

use crate::support::elf::objcopy;
use crate::support::*;

struct Allocator {
    compiler: Option<&'static str>,
    flags: String,
    /// A file that a program linked this way has mapped.
    mapped: &'static str,
}

impl Allocator {
    fn shared(flags: &str, mapped: &'static str) -> Self {
        Self { compiler: None, flags: format!("-Wl,--no-as-needed {flags}"), mapped }
    }

    fn linked_in(flags: &str) -> Self {
        Self { compiler: None, flags: flags.to_owned(), mapped: "" }
    }

    fn musl(self) -> Self {
        Self { compiler: Some("musl-gcc"), ..self }
    }

    /// Debian's jemalloc with its functions renamed, as `--with-jemalloc-prefix` would.
    fn prefixed_jemalloc(prefix: &str) -> Self {
        let plain = require::file("/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a", "libjemalloc-dev");
        let names = "malloc calloc realloc free aligned_alloc memalign posix_memalign valloc \
                     malloc_usable_size mallocx rallocx xallocx dallocx sdallocx";
        let renames = names.split(' ').map(|name| format!("--redefine-sym={name}={prefix}{name}"));
        let archive = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lib{prefix}malloc.a"));
        let unfinished = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        objcopy(&renames.collect::<Vec<_>>().join(" "), plain, &unfinished.path().join("a"));
        std::fs::rename(unfinished.path().join("a"), &archive).unwrap();
        Self::linked_in(&format!("-DMALLOCX -DPREFIX={prefix} {} -lm", archive.display()))
    }

    fn command(&self, source: &str) -> Command {
        let workload = Workload::new(source).flags(&self.flags);
        match self.compiler {
            Some(compiler) => workload.compiler(compiler).command(),
            None => workload.command(),
        }
    }

    fn start(&self, source: &str) -> Process {
        let process = Process::ready(&mut self.command(source));
        assert!(
            proc::read(process.pid(), "maps").contains(self.mapped),
            "it has another allocator"
        );
        process
    }
}

macro_rules! c_tests {
    ($allocator:expr) => {
        use super::*;

        #[test]
        fn counts_equal_a_threaded_workloads_own() {
            let mut target = $allocator.start("heap.c");
            let mut memtide = watch(&target, EXACT);
            assert_heap_counts_match(&mut target, &mut memtide, "work");
        }

        #[test]
        fn the_leak_is_named() {
            let target = $allocator.start("leak.c");
            let leak = assert_only_leak_is_at(judge(&target), "add_entry");
            assert_eq!(leak["location"], leak_location());
        }
    };
}

macro_rules! cpp_tests {
    ($allocator:expr) => {
        #[test]
        fn every_form_of_new_and_delete_is_counted_once() {
            let mut target = $allocator.start("objects.cpp");
            let mut memtide = watch(&target, EXACT);
            assert_heap_counts_match(&mut target, &mut memtide, "work");
        }

        #[test]
        fn the_caller_of_new_is_named() {
            name_the_caller_of_new($allocator.start("objects.cpp"));
        }
    };
}

fn name_the_caller_of_new(mut target: Process) {
    target.send("leak");
    let leak = assert_only_leak_is_at(judge(&target), "shop::Ledger::record");
    let line = Workload::new("objects.cpp").line_of("// the leak");
    assert!(leak.text("location").ends_with(&format!(" (objects.cpp:{line})")), "{leak}");
}

macro_rules! in_c {
    ($($name:ident: $allocator:expr,)*) => { $(mod $name { c_tests!($allocator); })* };
}

macro_rules! in_c_and_cpp {
    ($($name:ident: $allocator:expr,)*) => {
        $(mod $name { c_tests!($allocator); cpp_tests!($allocator); })*
    };
}

in_c_and_cpp! {
    glibc: Allocator::shared("", "libc.so.6"),
    glibc_static: Allocator::linked_in("-static"),
    jemalloc: Allocator::shared("-DMALLOCX -ljemalloc", "libjemalloc"),
    jemalloc_static: Allocator::linked_in("-DMALLOCX -Wl,-u,malloc -l:libjemalloc_pic.a -lm"),
    tcmalloc: Allocator::shared("-ltcmalloc_minimal", "libtcmalloc"),
    mimalloc: Allocator::shared("-DMIMALLOC -lmimalloc", "libmimalloc"),
}

in_c! {
    musl: Allocator::shared("", "musl").musl(),
    musl_static: Allocator::linked_in("-static").musl(),
    jemalloc_prefixed: Allocator::prefixed_jemalloc("je_"),
    jemalloc_as_rust_prefixes_it: Allocator::prefixed_jemalloc("_rjem_"),
    tcmalloc_static: Allocator::linked_in("-l:libtcmalloc_minimal.a -lstdc++ -lm"),
}

/// Not mimalloc: as Debian builds it, a `new` that fails aborts, probed or not.
#[test]
fn new_may_throw_while_probed_and_later_blocks_are_still_counted() {
    for library in ["-lstdc++", "-ljemalloc", "-ltcmalloc_minimal"] {
        let mut target = Allocator::shared(library, "").start("objects.cpp");
        // The kernel applies what one process's probes ask for to the other too.
        let twin = Allocator::shared(library, "").start("objects.cpp");
        let (pid, mut memtide) =
            (target.pid(), watch(&target, &format!("{EXACT} --pid {}", twin.pid())));
        assert_eq!(target.ask("throw")["failures"], 300);
        let before = memtide.latest("memory", pid).int("heap_live_bytes");
        let kept = target.ask("work")["heap_live_bytes"];
        assert_eq!(
            memtide.latest("memory", pid).int("heap_live_bytes") - before,
            kept,
            "{library}"
        );
        target.finish();
    }
}

#[test]
fn a_preloaded_allocator_is_found_by_run() {
    let mut preloaded = Command::new("env");
    preloaded.arg("LD_PRELOAD=libjemalloc.so.2").arg(Workload::new("leak.c").build());
    let mut memtide = Memtide::run(JUDGE, &preloaded);
    let leak = first_leak(&mut memtide, "heap");
    assert_eq!(leak["location"], leak_location());
    assert!(proc::read(leak.int("pid") as u32, "maps").contains("libjemalloc"));
}

#[test]
fn the_blocks_that_a_thread_leaves_in_glibcs_cache_are_not_freed_twice() {
    let mut target = Process::ready(&mut workload("heap.c"));
    // Later threads take over the first one's stack, and libc allocates nothing for them.
    let before = target.ask("pass-a-thread")["free_count"];
    let mut memtide = watch(&target, EXACT);
    let frees = target.ask("pass-a-thread")["free_count"] - before;
    assert_eq!(memtide.stop().total("free_count"), frees);
}

#[test]
fn only_the_sampled_calls_of_malloc_have_their_return_trapped() {
    let mut target =
        Process::ready(&mut Workload::new("return_traps.c").flags("-O0 -fno-builtin").command());
    for (kind, expected) in [("multi", 5000..=5000), ("session", 1..=50)] {
        let mut memtide = watch(&target, &format!("--heap on --experiment-uprobes {kind}"));
        let figures = target.ask("again");
        assert!(expected.contains(&figures["trapped"]), "with {kind}: {figures:?}");
        assert_eq!(memtide.stop().total("malloc_count"), figures["calls"]);
    }
}

#[test]
fn a_program_whose_loader_is_held_up_is_probed_once_it_has_run() {
    let (folder, program) = (scratch(), Workload::new("leak.c").build());
    // The loader reads what it is to preload before the C library, and this blocks until it is written.
    let pipe = folder.path().join("pipe");
    output_of(Command::new("mkfifo").arg(&pipe));
    let mut command = Command::new(program);
    let target = Process::spawn(command.env("LD_PRELOAD", &pipe));
    let mut memtide = judge(&target);
    memtide.observe(2.0);
    assert!(!proc::read(target.pid(), "maps").contains("libc.so"));
    std::fs::write(&pipe, "").unwrap();
    assert_eq!(first_leak(&mut memtide, "heap")["location"], leak_location());
    assert_eq!(memtide.stop().of("notice"), [] as [Value; 0]);
}

fn assert_no_allocator(memtide: &mut Memtide, pid: u32) {
    let notice = memtide.wait_for("a notice", |event| event.is_about("notice", pid));
    assert_eq!(notice["code"], "no_allocator");
    assert!(memtide.latest("memory", pid)["heap_live_bytes"].is_null());
    assert_eq!(proc::breakpoints(pid), 0);
}

#[test]
fn a_stripped_static_binary_gets_a_notice_and_keeps_its_mapping_sites() {
    let mut command = Workload::new("leak.c").flags("-static -s").command();
    let target = Process::ready(command.arg("mapping"));
    let mut memtide = judge(&target);
    assert_no_allocator(&mut memtide, target.pid());
    assert!(first_leak(&mut memtide, "mapping").list("stack").len() >= 3);
}
