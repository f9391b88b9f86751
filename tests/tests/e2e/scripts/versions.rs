//! conda-forge's builds of other versions, which `cargo xtask test --full` installs and runs.

use std::process::Command;

use memtide_tests::*;

use super::{assert_named, command, leaks, piles, profiles, start};
use crate::support::*;

macro_rules! versions {
    ($($name:ident: $language:ident $version:literal $(and $more:ident)?,)*) => {$(
        mod $name {
            use super::*;

            versions!(@tests Language::$language.version($version);
                leaks::large_strings_are_named,
                piles::a_global_container_is_named_with_its_line_and_class,
                piles::objects_that_no_container_holds_are_named,
                leaks::a_growing_container_is_named,
                leaks::the_thread_that_leaks_is_named,
                leaks::an_extensions_frames_stand_between_the_scripts
                $(, profiles::$more)?
            );
        }
    )*};
    (@tests $interpreter:expr; $($module:ident::$test:ident),*) => {$(
        #[test]
        #[ignore = "part of --full"]
        fn $test() {
            $module::$test(&$interpreter);
        }
    )*};
}

versions! {
    python_3_8: Python "3.8" and collections_equal_the_runtimes_own,
    python_3_9: Python "3.9" and collections_equal_the_runtimes_own,
    python_3_10: Python "3.10" and collections_equal_the_runtimes_own,
    python_3_12: Python "3.12" and collections_equal_the_runtimes_own,
    python_3_13: Python "3.13" and collections_equal_the_runtimes_own,
    python_3_14_0: Python "3.14.0" and collections_equal_the_runtimes_own,
    python_3_14: Python "3.14" and collections_equal_the_runtimes_own,
    python_3_15: Python "3.15" and collections_equal_the_runtimes_own,
    ruby_3_2: Ruby "3.2" and collections_equal_the_runtimes_own,
    ruby_3_3: Ruby "3.3" and collections_equal_the_runtimes_own,
    ruby_3_4: Ruby "3.4" and collections_equal_the_runtimes_own,
    ruby_4_0: Ruby "4.0" and collections_equal_the_runtimes_own,
    perl_5_32: Perl "5.32",
    perl_5_44: Perl "5.44",
}

#[test]
#[ignore = "part of --full"]
fn an_unknown_version_gets_a_notice_and_native_frames() {
    let target = start(&Language::Python.version("3.7"), "strings");
    let mut memtide = judge(&target);
    let notice = memtide.wait_for("a notice", |event| event["code"] == "unknown_interpreter");
    assert!(notice.text("message").contains("older than 3.8"), "{notice}");
    let leak = first_leak(&mut memtide, "heap");
    assert!(leak.list("stack").iter().all(|frame| frame["runtime"] == "native"), "{leak}");
}

/// As Debian builds it from 3.3, with no symbol for its VM or its loop.
#[test]
#[ignore = "part of --full"]
fn a_stripped_ruby_that_hides_its_vm_is_read() {
    let (ruby, folder) = (Language::Ruby.version("3.3"), scratch());
    let (library, stripped) =
        (ruby.program.with_file_name("../lib/libruby.so"), folder.path().join("libruby.so.3.3"));
    output_of(Command::new("strip").arg(&library).arg("-o").arg(&stripped));
    let mut command = command(&ruby);
    command.env("LD_PRELOAD", &stripped).env("LD_LIBRARY_PATH", library.parent().unwrap());
    let target = Process::ready(command.env("RUBYOPT", "--disable-gems").arg("strings"));
    assert!(!proc::read(target.pid(), "maps").contains("/lib/libruby"));
    assert_named(judge(&target), Language::Ruby, "leaks strings");
}

#[test]
#[ignore = "part of --full"]
fn cpu_shares_agree_with_py_spy() {
    let (python, folder) = (Language::Python.version("3.12"), scratch());
    let (mut target, folded) = (start(&python, ""), folder.path().join("folded"));
    let mut spy = Command::new(python.program.with_file_name("py-spy"));
    spy.args([
        "record",
        "--nonblocking",
        "--function",
        "--format=raw",
        "--pid",
        &target.pid().to_string(),
    ]);
    let mut spy = Process::spawn(spy.arg("--output").arg(&folded));
    let mut memtide = watch(&target, "--interval 1s --profile cpu");
    target.ask("split");
    let ours = profiles::heavy_percent(&memtide.stop());
    target.finish();
    spy.wait();

    let folded = std::fs::read_to_string(folded).unwrap();
    let samples = |function| -> f64 {
        let stacks = folded.lines().filter(|line| line.contains(&format!(";{function} (")));
        stacks.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let theirs = 100.0 * samples("heavy") / (samples("heavy") + samples("light"));
    assert!((ours - theirs).abs() <= 5.0, "{ours} against {theirs}");
}
