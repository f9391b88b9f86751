//! How verdicts are counted. docs/accuracy.md gives the same rules in words.

use std::collections::{BTreeMap, HashMap};
use std::iter::Sum;

use crate::corpus::{Leak, Truth};
use crate::opened::Opened;

/// Of one run, or the sum of many.
#[derive(Debug, Default)]
pub struct Score {
    pub runs: usize,
    pub leaks: usize,
    pub named: Vec<Named>,
    /// Runs with a wrong verdict, however many each had.
    pub false_positives: usize,
    /// The wrong verdicts themselves.
    pub false_alarms: usize,
    pub innocents_blamed: usize,
    /// By confidence in hundredths: the verdicts that were right, and those that were wrong.
    pub by_confidence: BTreeMap<u32, [usize; 2]>,
    runs_with_a_guilty_function: usize,
    runs_with_it_first: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Named {
    /// From the start of the leak.
    pub seconds: f64,
    /// As a share of the true rate.
    pub rate_error: f64,
}

impl Score {
    pub fn of(truth: &Truth, opened: &[Opened]) -> Self {
        let leaking = !truth.leaks.is_empty();
        let is_true = |open: &Opened| truth.leaks.iter().any(|leak| names(open, leak));
        let is_false = |open: &Opened| match leaking {
            true => !is_true(open) && open.kind != "unattributed",
            false => open.seconds > truth.warm_seconds,
        };
        let blames_innocent = |open: &Opened| truth.innocent.contains(&open.function);
        let first_with_a_stack = opened.iter().find(|open| open.function != "-");
        let has_guilty_function = truth.leaks.iter().any(|leak| leak.function != "-");
        let mut by_confidence = BTreeMap::<_, [usize; 2]>::new();
        for open in opened.iter().filter(|open| is_true(open) || is_false(open)) {
            let counts = by_confidence.entry((open.confidence * 100.0).round() as u32).or_default();
            counts[usize::from(is_false(open))] += 1;
        }
        Self {
            by_confidence,
            runs: 1,
            leaks: truth.leaks.len(),
            named: truth.leaks.iter().filter_map(|leak| named(leak, truth, opened)).collect(),
            false_positives: opened.iter().any(is_false).into(),
            false_alarms: opened.iter().filter(|open| is_false(open)).count(),
            innocents_blamed: opened.iter().any(blames_innocent).into(),
            runs_with_a_guilty_function: has_guilty_function.into(),
            runs_with_it_first: first_with_a_stack.is_some_and(is_true).into(),
        }
    }

    pub fn precision(&self) -> f64 {
        self.named.len() as f64 / (self.named.len() + self.false_positives) as f64
    }

    pub fn recall(&self) -> f64 {
        self.named.len() as f64 / self.leaks as f64
    }

    pub fn guilty_first(&self) -> f64 {
        self.runs_with_it_first as f64 / self.runs_with_a_guilty_function as f64
    }

    pub fn rates_within(&self, share: f64) -> f64 {
        let close = self.named.iter().filter(|named| named.rate_error.abs() <= share);
        close.count() as f64 / self.named.len() as f64
    }

    /// The worst thing about one run.
    pub fn fault(&self) -> Option<&'static str> {
        let faults = [
            (self.innocents_blamed > 0, "innocent blamed"),
            (self.false_positives > 0, "false positive"),
            (self.named.len() < self.leaks, "miss"),
            (self.rates_within(0.2) < 1.0, "rate off"),
        ];
        faults.into_iter().find_map(|(found, fault)| found.then_some(fault))
    }
}

fn names(open: &Opened, leak: &Leak) -> bool {
    open.kind == leak.kind && open.function == leak.function
}

/// A function that leaks under several stacks has the sum of the rates that each first opened with.
fn named(leak: &Leak, truth: &Truth, opened: &[Opened]) -> Option<Named> {
    let mut naming = opened.iter().filter(|open| names(open, leak));
    let rates: HashMap<_, _> = naming.clone().rev().map(|it| (&it.site, it.per_second)).collect();
    Some(Named {
        seconds: naming.next()?.seconds - truth.warm_seconds,
        rate_error: rates.values().sum::<f64>() / leak.per_second - 1.0,
    })
}

impl<'a> Sum<&'a Self> for Score {
    fn sum<I: Iterator<Item = &'a Self>>(scores: I) -> Self {
        let mut total = Self::default();
        for score in scores {
            total.runs += score.runs;
            total.leaks += score.leaks;
            total.named.extend(&score.named);
            total.false_positives += score.false_positives;
            for (&confidence, &[right, wrong]) in &score.by_confidence {
                let sums = total.by_confidence.entry(confidence).or_default();
                *sums = [sums[0] + right, sums[1] + wrong];
            }
            total.false_alarms += score.false_alarms;
            total.innocents_blamed += score.innocents_blamed;
            total.runs_with_a_guilty_function += score.runs_with_a_guilty_function;
            total.runs_with_it_first += score.runs_with_it_first;
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaking() -> Truth {
        let leak = Leak { kind: "heap".into(), function: "guilty".into(), per_second: 100.0 };
        Truth { leaks: vec![leak], innocent: vec!["churn".into()], warm_seconds: 0.0 }
    }

    fn open(seconds: f64, kind: &str, function: &str, per_second: f64) -> Opened {
        let site = (1, function.to_owned());
        Opened {
            seconds,
            kind: kind.into(),
            function: function.into(),
            site,
            per_second,
            confidence: 0.95,
        }
    }

    #[test]
    fn any_verdict_after_a_healthy_warm_up_is_false() {
        let truth = Truth { warm_seconds: 12.0, ..Truth::default() };
        let fault = |seconds| Score::of(&truth, &[open(seconds, "unattributed", "-", 1.0)]).fault();
        assert_eq!((fault(11.9), fault(12.1)), (None, Some("false positive")));
    }

    #[test]
    fn unattributed_is_a_miss() {
        let score = Score::of(&leaking(), &[open(10.0, "unattributed", "-", 100.0)]);
        assert_eq!((score.fault(), score.recall(), score.guilty_first()), (Some("miss"), 0.0, 0.0));
    }

    #[test]
    fn a_right_verdict_does_not_excuse_a_wrong_one() {
        let opened = [open(10.0, "heap", "churn", 100.0), open(11.0, "heap", "guilty", 100.0)];
        let score = Score::of(&leaking(), &opened);
        assert_eq!((score.precision(), score.recall(), score.guilty_first()), (0.5, 1.0, 0.0));
        assert_eq!(score.fault(), Some("innocent blamed"));
    }

    #[test]
    fn rates_add_over_stacks_but_not_over_reopenings() {
        let other_stack =
            Opened { site: (1, "other".into()), ..open(10.0, "heap", "guilty", 25.0) };
        let opened =
            [open(10.0, "heap", "guilty", 50.0), other_stack, open(20.0, "heap", "guilty", 75.0)];
        let score = Score::of(&leaking(), &opened);
        assert_eq!((score.named[0].rate_error, score.fault()), (-0.25, Some("rate off")));
    }
}
