//! Python, Ruby, Perl and PHP: their lines in leaks and profiles, and their collections.

mod leaks;
mod php;
mod piles;
pub mod profiles;
mod servers;
mod versions;

use std::path::PathBuf;
use std::process::Command;

use memtide_tests::*;

use crate::support::install;

fn source(language: Language) -> PathBuf {
    root().join("tests/workloads/scripts/service").with_extension(language.extension())
}

pub fn command(interpreter: &Interpreter) -> Command {
    let source = source(interpreter.language);
    interpreter.command(&source, source.parent().unwrap())
}

fn start(interpreter: &Interpreter, way: &str) -> Process {
    Process::ready(command(interpreter).args(way.split_whitespace()))
}

pub fn place(language: Language, comment: &str) -> String {
    marked_line(&source(language), comment)
}

/// native.c, built for an interpreter in a folder of its own.
fn extension(interpreter: &Interpreter) -> (Workload, TempDir) {
    let query = match interpreter.language {
        Language::Python => ["-c", "import sysconfig; print(sysconfig.get_path('include'))"],
        Language::Ruby => ["-e", "puts RbConfig::CONFIG.values_at('rubyhdrdir', 'rubyarchhdrdir')"],
        Language::Perl => ["-e", "use Config; print qq($Config{archlibexp}/CORE)"],
        Language::Php => unimplemented!("its tests call C through FFI"),
    };
    let folders = output_of(Command::new(&interpreter.program).args(query));
    let beside = root().join("tests/workloads/scripts").display().to_string();
    let includes: String =
        folders.lines().chain([&*beside]).map(|folder| format!(" -isystem {folder}")).collect();
    let language = interpreter.language.name().to_uppercase();
    let flags = format!("-shared -fPIC -D_GNU_SOURCE -Wno-unused-parameter -D{language}{includes}");
    let (source, folder) = (Workload::new("scripts/native.c").flags(&flags), scratch());
    install(source.build(), folder.path().join("native.so"));
    (source, folder)
}

/// Its frames in the form of a location, innermost first.
fn places(event: &Value) -> Vec<String> {
    let place = |frame: &Value| {
        let file = frame.text("file").rsplit('/').next().unwrap();
        format!("{} ({file}:{})", frame.text("function"), frame["line"])
    };
    event.list("stack").iter().map(place).collect()
}

/// The first leak with a stack is on that line, and no other line is blamed.
#[track_caller]
fn assert_named(mut memtide: Memtide, language: Language, comment: &str) -> Value {
    let has_stack = |event: &Value| event.is("leak") && !event["location"].is_null();
    let (leak, place) =
        (memtide.wait_for("a leak with a stack", has_stack), place(language, comment));
    assert!(leak.opens("heap") && leak.text("location").ends_with(&place), "not {place}: {leak}");
    let own = leak.list("stack").iter().find(|frame| frame["runtime"] != "native").unwrap();
    assert!(own["runtime"] == language.name() && own["offset"].is_null(), "{own}");
    let events = memtide.stop();
    assert!(events.iter().filter(|it| has_stack(it)).all(|it| it["location"] == leak["location"]));
    // A verdict may wait for a collection, a container or a burst, and the growth is told meanwhile.
    let mut notices = events.of("notice");
    notices.retain(|notice| notice["code"] != "unexplained_growth");
    assert_eq!(notices, [] as [Value; 0]);
    leak
}

/// Makes a test of each function for each of Debian's interpreters.
macro_rules! in_each_language {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use memtide_tests::Language;

            #[test]
            fn python() {
                super::$test(&Language::Python.debian());
            }

            #[test]
            fn ruby() {
                super::$test(&Language::Ruby.debian());
            }

            #[test]
            fn perl() {
                super::$test(&Language::Perl.debian());
            }
        }
    )*};
}
use in_each_language;
