//! Adds up the samples of `--profile` between two reports.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use crate::event::{self, Profile, ProfileSource};
use crate::model::frame::{Frame, NamedStack};
use crate::model::ids::SiteId;

/// A syscall's name, or `None` for time on a CPU.
pub type Activity = Option<Cow<'static, str>>;

/// For each source in a report. The rest are summed without a stack.
const MAX_STACKS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub samples: u64,
    /// The calls or the nanoseconds that they stand for.
    pub weight: u64,
}

impl std::ops::AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        (self.samples, self.weight) = (self.samples + other.samples, self.weight + other.weight);
    }
}

#[derive(Default)]
pub struct ProfileLog(HashMap<(Activity, Option<SiteId>), Share>);

impl ProfileLog {
    pub fn add(&mut self, activity: Activity, site: Option<SiteId>, weight: u64) {
        *self.0.entry((activity, site)).or_default() += Share { samples: 1, weight };
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.0.keys().filter_map(|(_, site)| *site)
    }

    /// Leaves the process and the interval for the caller to fill in.
    pub fn report(&mut self, stack_of: impl Fn(SiteId) -> Option<Rc<NamedStack>>) -> Vec<Profile> {
        let line = |frame: &Frame| Frame {
            offset: if frame.function.is_some() { 0 } else { frame.offset },
            ..frame.clone()
        };
        let lines = |site| stack_of(site).map(|it| it.frames.iter().map(line).collect::<Vec<_>>());
        let describe = |(syscall, site, share): (Activity, Option<SiteId>, Share)| {
            let stack = site.and_then(&stack_of);
            Profile {
                source: if syscall.is_some() {
                    ProfileSource::Syscalls
                } else {
                    ProfileSource::Cpu
                },
                samples: share.samples,
                estimated_ns: syscall.is_none().then_some(share.weight),
                estimated_calls: syscall.is_some().then_some(share.weight),
                syscall: syscall.map(String::from),
                location: stack.as_ref().map(|stack| stack.location.clone()),
                stack: stack.as_deref().map(event::Frame::list).unwrap_or_default(),
                truncated: stack.is_some_and(|stack| stack.truncated),
                ..Profile::default()
            }
        };
        self.take(lines).into_iter().map(describe).collect()
    }

    /// The heaviest first, with one site for all that have the same `lines`: samples fall on many
    /// instructions of a line.
    fn take<K: Eq + Hash>(
        &mut self,
        lines: impl Fn(SiteId) -> K,
    ) -> Vec<(Activity, Option<SiteId>, Share)> {
        let mut merged = HashMap::new();
        for ((activity, site), share) in self.0.drain() {
            let key = (activity.clone(), site.map(&lines));
            merged.entry(key).or_insert((activity, site, Share::default())).2 += share;
        }
        let mut stacks: Vec<_> = merged.into_values().collect();
        stacks.sort_by_key(|(activity, site, share)| {
            (std::cmp::Reverse(share.weight), activity.clone(), *site)
        });

        let (mut listed, mut rest) = ([0; 2], HashMap::<Activity, Share>::new());
        stacks.retain(|(activity, site, share)| {
            let listed = &mut listed[usize::from(activity.is_some())];
            let keep = site.is_some() && *listed < MAX_STACKS;
            if keep {
                *listed += 1
            } else {
                *rest.entry(activity.clone()).or_default() += *share
            }
            keep
        });
        stacks.extend(rest.into_iter().map(|(activity, share)| (activity, None, share)));
        stacks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_sample_is_lost_to_merging_or_to_the_limit() {
        let mut log = ProfileLog::default();
        (0..1000).for_each(|site| log.add(None, Some(SiteId(site)), site));
        log.add(None, None, 7);
        log.add(Some("read".into()), Some(SiteId(0)), 1);
        let stacks = log.take(|site| site.0 / 2);
        assert_eq!(stacks.len(), MAX_STACKS + 2);
        assert_eq!(stacks[0].2, Share { samples: 2, weight: 999 + 998 });
        assert_eq!(stacks.iter().map(|it| it.2.samples).sum::<u64>(), 1002);
        assert_eq!(log.take(|site| site), []);
    }
}
