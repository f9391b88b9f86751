//! What `memtide run` says when its command has ended.

use std::fmt;

use super::digest::Digest;
use super::{overview, plain, tables, units};
use crate::event::Event;

const FINDINGS_SHOWN: usize = 20;
const ROWS_SHOWN: usize = 5;

#[derive(Default)]
pub struct RunSummary(Digest);

/// The verdict of `--fail-on-leak`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    Clean,
    /// A leak opened, and was neither released nor superseded.
    Leaked,
    /// No leak was found, but the run was too short or too lossy to have shown one.
    Inconclusive,
}

impl RunSummary {
    pub fn observe(&mut self, event: &Event) {
        self.0.observe(event);
    }

    pub fn judgement(&self) -> Judgement {
        if !self.0.findings.unresolved().is_empty() {
            Judgement::Leaked
        } else if !self.0.judged || self.lossy() {
            Judgement::Inconclusive
        } else {
            Judgement::Clean
        }
    }

    /// A full map can hide a whole process or site. Lost samples fall on all sites alike, so up to
    /// one in a hundred only blurs the rates.
    fn lossy(&self) -> bool {
        let losses = &self.0.losses;
        losses.map_overflows > 0 || losses.lost_samples > self.0.heap_samples / 100
    }
}

impl fmt::Display for RunSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digest = &self.0;
        let processes = units::counted(digest.processes.count(), "process");
        let (span, headline) = (units::span(digest.seconds()), overview::headline(digest));
        writeln!(f, "memtide: watched {processes} for {span}. {headline}")?;
        if digest.judged && self.judgement() == Judgement::Inconclusive {
            writeln!(f, "Too much was lost to be sure of that: see the notices below.")?;
        }
        plain::findings(f, digest, FINDINGS_SHOWN)?;
        plain::table(f, "Memory", &tables::processes(digest, ROWS_SHOWN))?;
        let sites = plain::by_location(&digest.processes.sites(None));
        plain::sites(f, "Still held at the end", &sites, ROWS_SHOWN, 0)?;
        plain::syscalls(f, digest, ROWS_SHOWN)?;
        for (title, rows) in tables::TRACED_TITLES.iter().zip(digest.traced.ranked()) {
            plain::table(f, title, &tables::traced(&rows, ROWS_SHOWN))?;
        }
        plain::caveats(f, &overview::caveats(digest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Body, ClearReason, Exit, Health, Memory, Verdict};
    use crate::view::samples::{self, Script};

    fn summary(events: &[Event]) -> RunSummary {
        let mut summary = RunSummary::default();
        events.iter().for_each(|event| summary.observe(event));
        summary
    }

    /// A run that takes about a thousand heap samples.
    fn run(verdict: Verdict) -> Script {
        let (malloc_count, malloc_bytes) = (Some(50_000), Some(8192 * 1000));
        let memory = Memory { verdict, malloc_count, malloc_bytes, ..samples::memory(7, 1 << 20) };
        Script::default().at(0, Body::Start(samples::start())).at(40, Body::Memory(memory))
    }

    #[test]
    fn a_leak_counts_unless_it_was_released_or_superseded() {
        let leaking = || run(Verdict::Growing).at(41, Body::Leak(samples::leak(7, "add")));
        assert_eq!(summary(&leaking().events).judgement(), Judgement::Leaked);
        for (reason, expected) in [
            (ClearReason::Stopped, Judgement::Leaked),
            (ClearReason::Exited, Judgement::Leaked),
            (ClearReason::Released, Judgement::Clean),
            (ClearReason::Superseded, Judgement::Clean),
        ] {
            let script = leaking().at(42, Body::Leak(samples::cleared(7, "add", reason)));
            assert_eq!(summary(&script.events).judgement(), expected, "{reason:?}");
        }
    }

    #[test]
    fn a_run_shorter_than_a_window_is_inconclusive_and_says_so() {
        let summary = summary(&run(Verdict::Unknown).events);
        assert_eq!(summary.judgement(), Judgement::Inconclusive);
        assert!(summary.to_string().contains("a whole window (30s)"), "{summary}");
    }

    #[test]
    fn a_full_map_or_one_sample_lost_in_a_hundred_is_inconclusive() {
        for (lost_samples, map_overflows, expected) in [
            (10, 0, Judgement::Clean),
            (11, 0, Judgement::Inconclusive),
            (0, 1, Judgement::Inconclusive),
        ] {
            let health = Health { lost_samples, map_overflows, ..Health::default() };
            let script = run(Verdict::Stable).at(41, Body::Health(health));
            assert_eq!(summary(&script.events).judgement(), expected);
        }
    }

    #[test]
    fn only_the_last_report_says_what_is_still_held() {
        let script = run(Verdict::Stable)
            .at(40, Body::Site(samples::site(7, "scratch", 9 << 20)))
            .at(41, Body::Site(samples::site(7, "add", 3 << 20)))
            .at(41, Body::Site(samples::site(7, "parse", 1 << 20)));
        let text = summary(&script.events).to_string();
        assert!(text.contains("75.0%  add (app.c:10) retains 3.0 MiB in 12,288 blocks"), "{text}");
        assert!(!text.contains("scratch"), "{text}");
    }

    #[test]
    fn many_short_processes_are_counted_and_not_kept() {
        let mut script = run(Verdict::Stable);
        for pid in 100..20_100 {
            script = script
                .at(41, Body::Syscalls(samples::syscalls(pid, "read", 3, 1)))
                .at(41, Body::Exit(Exit { process: samples::process(pid), ..Exit::default() }));
        }
        let summary = summary(&script.events);
        assert!(summary.0.processes.ranked().len() < 3000);
        let text = summary.to_string();
        assert!(text.contains("20,001 processes") && text.contains("60,000 calls, 20,000 failed"));
    }

    #[test]
    fn a_targets_escapes_do_not_reach_the_terminal() {
        let text = summary(&samples::hostile("\x1b[2J\r")).to_string();
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
}
