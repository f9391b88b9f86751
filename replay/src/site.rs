//! A line of a simulated service: when it allocates, and how long its blocks live.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use fastrand::Rng;

use crate::DAY;

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub name: &'static str,
    /// On average.
    pub bytes_per_sec: f64,
    pub block_bytes: f64,
    pub births: Births,
    pub lifetime: Lifetime,
    /// The second at which it begins. Below zero, memtide comes late.
    pub start: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Births {
    Steady,
    /// The rate swings by this share over a day.
    Daily(f64),
    /// All at once, after each of these seconds.
    Steps(f64),
    /// Only for this many seconds.
    For(f64),
    /// The rate falls by a factor of e in this many seconds, as new keys become rare.
    Fading(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    Forever,
    /// As in a queue, or a cache that evicts its oldest entry.
    Fixed(f64),
    /// With this mean, as in a cache that evicts any entry.
    Random(f64),
    /// All are freed together after each of these seconds.
    Cycle(f64),
}

impl Site {
    /// All that it has allocated by a second.
    fn allocated(&self, time: f64) -> f64 {
        let age = (time - self.start).max(0.0);
        self.bytes_per_sec
            * match self.births {
                Births::Steady => age,
                Births::Daily(swing) => age + swing * DAY / TAU * (TAU * age / DAY).sin(),
                Births::Steps(period) => (age / period).floor() * period,
                Births::For(span) => age.min(span),
                Births::Fading(span) => span * -(-age / span).exp_m1(),
            }
    }

    pub fn allocated_in(&self, from: f64, to: f64) -> f64 {
        self.allocated(to) - self.allocated(from)
    }

    /// When a block that is made at `born` is freed.
    pub fn death(&self, born: f64, random: &mut Rng) -> f64 {
        match self.lifetime {
            Lifetime::Forever => f64::INFINITY,
            Lifetime::Fixed(life) => born + life,
            Lifetime::Random(mean) => born - mean * (1.0 - random.f64()).ln(),
            Lifetime::Cycle(period) => {
                self.start + (((born - self.start) / period).floor() + 1.0) * period
            }
        }
    }
}

/// The bytes that a site truly holds.
pub struct Live {
    pub site: Site,
    pub bytes: f64,
    /// For a fixed lifetime: what will be freed when.
    due: VecDeque<(f64, f64)>,
}

impl Live {
    pub fn new(site: Site) -> Self {
        Self { site, bytes: 0.0, due: VecDeque::new() }
    }

    /// Requests come by chance, so each stretch of time has more or fewer than its share.
    pub fn advance(&mut self, from: f64, to: f64, random: &mut Rng) -> f64 {
        let site = &self.site;
        let made =
            poisson(site.allocated_in(from, to) / site.block_bytes, random) * site.block_bytes;
        match site.lifetime {
            Lifetime::Forever => self.bytes += made,
            Lifetime::Fixed(life) => {
                self.bytes += made;
                self.due.push_back((to + life, made));
                while let Some((_, bytes)) = self.due.pop_front_if(|(due, _)| *due <= to) {
                    self.bytes -= bytes;
                }
            }
            Lifetime::Random(mean) => {
                let dying = self.bytes * -((from - to) / mean).exp_m1() / site.block_bytes;
                self.bytes =
                    (self.bytes + made - poisson(dying, random) * site.block_bytes).max(0.0);
            }
            Lifetime::Cycle(_) => match site.death(from, random) {
                end if end <= to => self.bytes = made * (to - end) / (to - from),
                _ => self.bytes += made,
            },
        }
        made
    }
}

/// A count of events that come by chance.
pub fn poisson(mean: f64, random: &mut Rng) -> f64 {
    if mean > 30.0 {
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
        return (mean + normal * mean.sqrt()).round().max(0.0);
    }
    let (limit, mut product, mut count) = ((-mean).exp(), random.f64(), 0.0);
    while product > limit {
        (product, count) = (product * random.f64(), count + 1.0);
    }
    count
}
