//! The samples of `--profile`, summed by path and by line.

use std::collections::{BTreeMap, BTreeSet};

use crate::event::{Profile, ProfileSource};
use crate::view::words::{self, escaped};

/// Of each source. Samples of any other path or line are summed under one name.
const MAX_ENTRIES: usize = 20_000;
const OTHER: &str = "[other stacks]";

/// Weights are nanoseconds or calls.
#[derive(Clone, Default)]
pub struct Samples {
    /// The program, then its functions from the outermost in, and then any syscall.
    pub paths: BTreeMap<Vec<String>, u64>,
    /// By location and syscall.
    pub lines: BTreeMap<(String, Option<String>), u64>,
    pub count: u64,
}

#[derive(Clone, Default)]
pub struct Profiles(BTreeMap<ProfileSource, Samples>);

#[derive(Clone, Copy, Default)]
pub struct FunctionShare {
    /// With the function innermost.
    pub own: u64,
    pub total: u64,
}

impl Profiles {
    pub fn observe(&mut self, profile: &Profile) {
        let samples = self.0.entry(profile.source).or_default();
        let weight = profile.estimated_ns.or(profile.estimated_calls).unwrap_or(profile.samples);
        // The innermost frame of a syscall is a wrapper in the C library, which says nothing
        // useful.
        let own = words::location_index(&profile.stack, profile.location.as_deref());
        let first = own.filter(|_| profile.syscall.is_some()).unwrap_or(0);
        let mut path = vec![escaped(&profile.process.comm).into_owned()];
        path.extend(profile.stack[first..].iter().rev().map(words::function));
        path.extend(profile.stack.is_empty().then(|| OTHER.to_owned()));
        path.extend(profile.syscall.iter().map(|name| escaped(name).into_owned()));
        let line =
            (profile.location.clone().unwrap_or_else(|| OTHER.to_owned()), profile.syscall.clone());

        add(
            &mut samples.paths,
            path,
            || vec![OTHER.to_owned(); 2 + usize::from(line.1.is_some())],
            weight,
        );
        add(&mut samples.lines, line, || (OTHER.to_owned(), None), weight);
        super::add(&mut samples.count, profile.samples);
    }

    pub fn of(&self, source: ProfileSource) -> Option<&Samples> {
        self.0.get(&source)
    }
}

fn add<K: Ord>(sums: &mut BTreeMap<K, u64>, key: K, other: impl FnOnce() -> K, weight: u64) {
    let key = if sums.len() < MAX_ENTRIES || sums.contains_key(&key) { key } else { other() };
    super::add(sums.entry(key).or_default(), weight);
}

impl Samples {
    pub fn weight(&self) -> u64 {
        super::sum(self.paths.values().copied())
    }

    /// A function that calls itself counts once in its total.
    pub fn functions(&self, source: ProfileSource) -> BTreeMap<&str, FunctionShare> {
        let mut shares = BTreeMap::<&str, FunctionShare>::new();
        for (path, &weight) in &self.paths {
            let functions = &path
                [1..path.len() - usize::from(source == ProfileSource::Syscalls && path.len() > 2)];
            for function in functions.iter().collect::<BTreeSet<_>>() {
                let share = shares.entry(function).or_default();
                super::add(&mut share.total, weight);
                super::add(
                    &mut share.own,
                    if functions.last() == Some(function) { weight } else { 0 },
                );
            }
        }
        shares
    }
}
