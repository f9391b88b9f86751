//! The simulated services. Each draws its sizes and times from a seed.

use fastrand::Rng;

use crate::DAY;
use crate::site::{Births, Lifetime, Site};

const KB: f64 = 1e3;
const MB: f64 = 1e6;
const MINUTE: f64 = 60.0;
const HOUR: f64 = 3600.0;
/// The name of every line that leaks.
pub const GUILTY: &str = "leak";

pub struct Service {
    pub sites: Vec<Site>,
    /// From this second on it is healthy, or leaks.
    pub warm: f64,
    /// The same for its innocent lines.
    pub innocent_warm: f64,
    /// How many times slower it allocates in a burst: 1 if it keeps to the clock.
    pub slowdown: f64,
    /// Whether it allocates so often that the budget allows only bursts.
    pub is_busy: bool,
}

pub struct Scenario {
    pub name: &'static str,
    sites: fn(&mut Draw) -> Vec<Site>,
    is_busy: bool,
}

const fn quiet(name: &'static str, sites: fn(&mut Draw) -> Vec<Site>) -> Scenario {
    Scenario { name, sites, is_busy: false }
}

const fn busy(name: &'static str, sites: fn(&mut Draw) -> Vec<Site>) -> Scenario {
    Scenario { name, sites, is_busy: true }
}

pub const ALL: &[Scenario] = &[
    quiet("steady-leak", |draw| vec![draw.leak(2.0 * KB, 200.0 * KB)]),
    quiet("slow-leak", |draw| vec![draw.leak(100.0, 1.0 * KB)]),
    quiet("leak-with-load", |draw| {
        vec![Site { births: draw.load(), ..draw.leak(2.0 * KB, 200.0 * KB) }]
    }),
    quiet("leak-in-steps", |draw| {
        vec![Site {
            births: Births::Steps(draw.within(10.0 * MINUTE, HOUR)),
            ..draw.leak(2.0 * KB, 50.0 * KB)
        }]
    }),
    quiet("leak-under-sawtooth", |draw| {
        vec![draw.leak(2.0 * KB, 50.0 * KB), draw.batch(2.0 * MINUTE, 30.0 * MINUTE)]
    }),
    quiet("leak-beside-cache", |draw| {
        let leak = draw.leak(5.0 * KB, 100.0 * KB);
        vec![leak, draw.full_cache(leak.bytes_per_sec)]
    }),
    busy("busy-leak", |draw| vec![draw.leak(10.0 * KB, 200.0 * KB)]),
    busy("busy-leak-beside-cache", |draw| {
        let leak = draw.leak(10.0 * KB, 100.0 * KB);
        vec![leak, draw.full_cache(leak.bytes_per_sec)]
    }),
    quiet("flat", |_| Vec::new()),
    quiet("full-cache", |draw| vec![draw.full_cache(50.0 * KB)]),
    quiet("filling-cache", |draw| vec![draw.filling_cache()]),
    quiet("memo-table", |draw| {
        let span = draw.within(5.0 * MINUTE, HOUR);
        draw.warm_after(8.0 * span);
        vec![Site {
            births: Births::Fading(span),
            start: 0.0,
            ..draw.site("memo", 10.0 * KB, 200.0 * KB)
        }]
    }),
    quiet("one-step", |draw| {
        let (births, start) = (Births::For(draw.within(1.0, MINUTE)), draw.within(HOUR, DAY));
        vec![Site { births, start, ..draw.site("load", MB, 10.0 * MB) }]
    }),
    quiet("sawtooth", |draw| vec![draw.batch(30.0, 4.0 * MINUTE)]),
    quiet("long-cycle", |draw| vec![draw.batch(20.0 * MINUTE, 6.0 * HOUR)]),
    quiet("daily-sessions", |draw| vec![draw.sessions()]),
    busy("busy-sessions", |draw| vec![draw.sessions()]),
];

impl Scenario {
    pub fn draw(&self, seed: u64) -> Service {
        let salt =
            self.name.bytes().fold(0u64, |salt, byte| salt.wrapping_mul(131) ^ u64::from(byte));
        let mut draw = Draw { random: Rng::with_seed(seed ^ salt), warm: 0.0 };
        let mut sites = (self.sites)(&mut draw);
        // Every service also has requests in hand.
        let lifetime = Lifetime::Random(draw.within(5.0, 20.0));
        sites.push(Site { lifetime, ..draw.site("request", 5.0 * KB, 100.0 * KB) });
        let leak = sites.iter().find(|site| site.name == GUILTY);
        Service {
            warm: leak.map_or(draw.warm, |leak| leak.start.max(0.0)),
            innocent_warm: draw.warm,
            slowdown: if draw.random.bool() { 1.0 } else { draw.within(2.0, 3.5) },
            sites,
            is_busy: self.is_busy,
        }
    }
}

struct Draw {
    random: Rng,
    warm: f64,
}

impl Draw {
    /// Every order of magnitude in the range is as likely as any other.
    fn within(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.random.f64())
    }

    fn warm_after(&mut self, seconds: f64) {
        self.warm = self.warm.max(seconds);
    }

    /// It has run for one to two days when memtide comes.
    fn site(&mut self, name: &'static str, least_rate: f64, most_rate: f64) -> Site {
        Site {
            name,
            bytes_per_sec: self.within(least_rate, most_rate),
            block_bytes: self.within(32.0, 4.0 * KB),
            births: Births::Steady,
            lifetime: Lifetime::Forever,
            start: -self.within(DAY, 2.0 * DAY),
        }
    }

    fn load(&mut self) -> Births {
        Births::Daily(self.within(0.3, 0.9))
    }

    /// Half of all leaks begin before memtide comes, and half within its first day.
    fn leak(&mut self, least_rate: f64, most_rate: f64) -> Site {
        let start = if self.random.bool() { -HOUR } else { self.within(HOUR, DAY) };
        Site { start, ..self.site(GUILTY, least_rate, most_rate) }
    }

    fn eviction(&mut self, life: f64) -> Lifetime {
        if self.random.bool() { Lifetime::Fixed(life) } else { Lifetime::Random(life) }
    }

    /// It turns over at a tenth of `rate` to five times that.
    fn full_cache(&mut self, rate: f64) -> Site {
        let life = self.within(2.0 * MINUTE, 3.0 * HOUR);
        Site { lifetime: self.eviction(life), ..self.site("cache", rate / 10.0, rate * 5.0) }
    }

    /// Until it first evicts, nothing can tell it from a leak. That time is its warm-up.
    fn filling_cache(&mut self) -> Site {
        let life = self.within(5.0 * MINUTE, 3.0 * HOUR);
        let lifetime = self.eviction(life);
        self.warm_after(if lifetime == Lifetime::Fixed(life) { life } else { 3.0 * life });
        Site { lifetime, start: 0.0, ..self.site("cache", 10.0 * KB, 200.0 * KB) }
    }

    /// Nor can a cycle be told before it has been seen whole. Two periods are its warm-up.
    fn batch(&mut self, shortest: f64, longest: f64) -> Site {
        let period = self.within(shortest, longest);
        self.warm_after(2.0 * period);
        Site { lifetime: Lifetime::Cycle(period), ..self.site("batch", 10.0 * KB, 200.0 * KB) }
    }

    /// Their number follows the load, so their cycle is a day.
    fn sessions(&mut self) -> Site {
        let life = self.within(10.0 * MINUTE, 2.0 * HOUR);
        self.warm_after(2.0 * DAY);
        Site {
            births: self.load(),
            lifetime: self.eviction(life),
            ..self.site("session", 10.0 * KB, 100.0 * KB)
        }
    }
}
