//! The corpus is the measure of memtide's verdicts, so what it says of itself is held to `/proc`.

use memtide_tests::corpus::{self, Program, Truth};
use memtide_tests::{Language, full, proc};

/// Longer than any healthy program's cycle.
const SPAN_SECONDS: usize = 20;

#[test]
fn every_corpus_program_does_what_it_says() {
    let programs = corpus::programs();
    let leaking = programs.iter().filter(|program| program.leaking).count();
    assert!(leaking >= 15 && programs.len() - leaking >= 15);
    for seed in if full() { 1..=5 } else { 1..=1 } {
        programs.iter().for_each(|program| check(program, seed));
    }
}

#[test]
#[ignore = "part of --full"]
fn every_corpus_script_does_what_it_says() {
    let scripts = corpus::scripts();
    for (language, leaking) in Language::ALL.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        assert!(
            scripts
                .iter()
                .filter(|it| (it.language, it.leaking) == (Some(language), leaking))
                .count()
                >= 5
        );
    }
    scripts.iter().for_each(|script| check(script, 1));
}

fn check(program: &Program, seed: u64) {
    let (mut process, truth) = program.start_stepping(seed);
    let what = format!("{} with seed {seed}, which says {truth:?}", program.name);
    assert_eq!(program.leaking, !truth.leaks.is_empty(), "{what}");

    let pid = process.pid();
    let seconds = std::iter::repeat_with(|| {
        process.send("");
        process.expect("second");
        Held::by(pid)
    });
    // A collector's cycles are longer, and Ruby's lengthen for a few minutes.
    let span =
        if program.language == Some(Language::Ruby) { 10 * SPAN_SECONDS } else { SPAN_SECONDS };
    let warm_up = truth.warm_seconds.ceil() as usize;
    let held: Vec<Held> = seconds.skip(warm_up).take(2 * span).collect();
    let (first, second) = held.split_at(span);
    let peak = |span: &[Held], of: fn(&Held) -> f64| span.iter().map(of).fold(0.0, f64::max);
    let growth = |of| peak(second, of) - peak(first, of);

    let (bytes, descriptors) = (growth(|it| it.bytes), growth(|it| it.descriptors));
    let (leaked_bytes, leaked_descriptors) = leaked_in(span, &truth);
    if leaked_bytes > 0.0 {
        // An allocator's headers and padding take memory too.
        let ratio = bytes / leaked_bytes;
        // A script knows only roughly what its objects take.
        let expected = if program.language.is_some() { 0.5..2.0 } else { 0.85..1.4 };
        assert!(expected.contains(&ratio), "{what} grew {ratio:.2} times as fast");
    } else {
        // Peaks vary by chance and a heap settles slowly, but it must come back to where it was.
        let earlier = peak(first, |it| it.bytes);
        let returns = second[span / 2..].iter().any(|it| it.bytes < 1.05 * earlier + 500e3);
        assert!(returns, "{what} grew by {bytes} bytes from {earlier}");
    }
    assert!((descriptors - leaked_descriptors).abs() <= 1.0, "{what} opened {descriptors} files");
}

fn leaked_in(seconds: usize, truth: &Truth) -> (f64, f64) {
    let total = |descriptors: bool| {
        let leaks = truth.leaks.iter().filter(|leak| (leak.kind == "descriptor") == descriptors);
        leaks.map(|leak| leak.per_second * seconds as f64).sum()
    };
    (total(false), total(true))
}

struct Held {
    /// By the process and its children.
    bytes: f64,
    descriptors: f64,
}

impl Held {
    fn by(pid: u32) -> Self {
        let family = proc::children(pid).into_iter().chain([pid]);
        let bytes: i64 = family.map(|pid| proc::bytes(pid, "smaps_rollup", "Anonymous")).sum();
        let descriptors = proc::descriptors(pid).count();
        Self { bytes: bytes as f64, descriptors: descriptors as f64 }
    }
}
