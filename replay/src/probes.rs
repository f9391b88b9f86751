//! Simulated heap probes: what they would see of a service, all the time or in bursts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;

use crate::budget;
use crate::host::moment;
use crate::model::ids::{BlockId, Moment, SiteId};
use crate::model::observation::{Burst, Holding, OLD_AGE_WINDOWS, Observation, Source, Survivor};
use crate::scenarios::Service;
use crate::site::{Lifetime, Site, poisson};

/// As the default budget makes them in a busy program.
const BURST_SECONDS: f64 = 0.05;
const BUDGET_PERCENT: f64 = 5.0;
const BURST_COST: Duration = Duration::from_millis(30);

pub struct Probes {
    pub since: Moment,
    pub sample_bytes: f64,
    /// `None` while they stay attached.
    next_burst: Option<f64>,
    slowdown: f64,
    window: Duration,
    old_age: f64,
    /// For each site.
    samples: Vec<Samples>,
    survivors: BinaryHeap<Reverse<(Moment, BlockId)>>,
    last_block: u64,
    net_blocks: f64,
}

#[derive(Clone, Default)]
struct Samples {
    live: f64,
    /// Those that have died when old.
    expired: f64,
    /// When each mortal one dies, and whether it is old by then.
    deaths: BinaryHeap<Reverse<(Moment, bool)>>,
}

impl Probes {
    pub fn attach(time: f64, sample_bytes: u64, service: &Service, window: Duration) -> Self {
        Self {
            since: moment(time),
            sample_bytes: sample_bytes as f64,
            next_burst: service.is_busy.then_some(time),
            slowdown: service.slowdown,
            window,
            old_age: window.as_secs_f64() * OLD_AGE_WINDOWS,
            samples: vec![Samples::default(); service.sites.len()],
            survivors: BinaryHeap::new(),
            last_block: 0,
            net_blocks: 0.0,
        }
    }

    pub fn is_unbroken(&self) -> bool {
        self.next_burst.is_none()
    }

    /// What one sample stands for.
    fn weight(&self, site: &Site) -> Holding {
        let block = Holding::new(1.0, site.block_bytes, site.block_bytes);
        block.times(-1.0 / (-site.block_bytes / self.sample_bytes).exp_m1())
    }

    /// `changes` has for each site the bytes that it has made in this time, and has gained.
    pub fn observe(
        &mut self,
        (from, to): (f64, f64),
        changes: &[(Site, f64, f64)],
        random: &mut Rng,
    ) -> Vec<Observation> {
        let mut observations = Vec::new();
        while let Some(start) = self.next_burst.filter(|start| start + BURST_SECONDS <= to) {
            observations.push(self.burst(start, changes, random));
        }
        if self.is_unbroken() {
            let sites = changes.iter().enumerate().filter_map(|(index, &(site, made, gained))| {
                self.net_blocks += gained / site.block_bytes;
                let live = self.sample(index, &site, made, (from, to), random);
                (live.count > 0.0).then_some((Some(SiteId(index as u64)), live))
            });
            let sites = sites.collect();
            observations.push(Observation::Holdings {
                at: moment(to),
                source: Source::Malloc,
                sites,
            });
            // Only their difference is modelled, and that both rise.
            let frees = ((moment(to) - self.since).as_secs_f64() * 1e6) as u64;
            let allocations = frees.saturating_add_signed(self.net_blocks as i64);
            observations.push(Observation::HeapCalls {
                at: moment(to),
                allocations,
                frees,
                bytes: None,
            });
        }
        observations
    }

    fn sample(
        &mut self,
        index: usize,
        site: &Site,
        made: f64,
        (from, to): (f64, f64),
        random: &mut Rng,
    ) -> Holding {
        let weight = self.weight(site);
        let Samples { live, expired, deaths } = &mut self.samples[index];
        let born = poisson(made / weight.size, random);
        *live += born;
        for _ in 0..if site.lifetime == Lifetime::Forever { 0 } else { born as u64 } {
            let birth = from + random.f64() * (to - from);
            match site.death(birth, random) {
                death if death <= to => *live -= 1.0,
                death => deaths.push(Reverse((moment(death), death - birth >= self.old_age))),
            }
        }
        while let Some(&Reverse((_, is_old))) = deaths.peek().filter(|it| it.0.0 <= moment(to)) {
            deaths.pop();
            (*live, *expired) = (*live - 1.0, *expired + f64::from(u8::from(is_old)));
        }
        Holding { expired: *expired * weight.size, ..weight.times(*live) }
    }

    /// Every block has a content of its own, which changes when it is freed.
    fn burst(&mut self, start: f64, changes: &[(Site, f64, f64)], random: &mut Rng) -> Observation {
        let end = start + BURST_SECONDS;
        let (mut born, mut freed, mut changed, mut net_blocks) =
            (Vec::new(), Vec::new(), Vec::new(), 0.0);
        while let Some(&Reverse((death, block))) =
            self.survivors.peek().filter(|it| it.0.0 <= moment(end))
        {
            self.survivors.pop();
            if death >= moment(start) { freed.push(block) } else { changed.push(block) }
        }
        for (index, (site, ..)) in changes.iter().enumerate() {
            let (weight, made) = (self.weight(site), site.allocated_in(start, end) / self.slowdown);
            let mut calls = || poisson(made / site.block_bytes, random);
            net_blocks += calls() - if site.lifetime == Lifetime::Forever { 0.0 } else { calls() };
            for _ in 0..poisson(made / weight.size, random) as u64 {
                self.last_block += 1;
                let (block, fingerprint) = (BlockId(self.last_block), Some(self.last_block));
                self.survivors.push(Reverse((moment(site.death(end, random)), block)));
                born.push(Survivor { block, site: SiteId(index as u64), weight, fingerprint });
            }
        }
        let (span, net_blocks) = (moment(start)..moment(end), net_blocks as i64);
        let burst = Burst { span, cost: BURST_COST, cpu: None, net_blocks };
        // The rest after so heavy a burst outlasts the wait for its budget.
        let rest = budget::rest(burst.span.end - burst.span.start, burst.cost, self.window);
        let rested_at = burst.span.end + rest;
        let allowance = budget::allowance(BUDGET_PERCENT, false);
        let next = budget::next_burst(rested_at, allowance, random.f64());
        self.next_burst = Some((next - Moment(0)).as_secs_f64());
        Observation::BurstEnded { burst, born, freed, changed }
    }
}
