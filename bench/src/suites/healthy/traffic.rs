//! Load that swings slowly, and stops for a while now and then.

use std::f64::consts::TAU;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::thread;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
/// The bottom of a swing, as a share of its top.
const TROUGH: f64 = 0.2;

/// Sends one request, chosen by a random number, and panics unless it is answered.
pub type Request = Box<dyn FnMut(u64) + Send>;

pub struct Traffic {
    seed: u64,
    swing_seconds: f64,
    /// Each ends with an idle spell.
    cycle_seconds: f64,
    idle_seconds: f64,
}

impl Traffic {
    pub fn new(seed: u64) -> Self {
        let between = |low: u64, high: u64| (low + random((seed, low)) % (high - low)) as f64;
        Self {
            seed,
            swing_seconds: between(240, 1200),
            cycle_seconds: between(480, 900),
            idle_seconds: between(30, 120),
        }
    }

    /// Returns how many requests it sent. A slow server gets fewer, rather than a burst later.
    pub fn send(&self, peak_per_second: f64, duration: Duration, request: &mut Request) -> u64 {
        let (began, mut sent, mut due) = (Instant::now(), 0, 0.0);
        while began.elapsed() < duration {
            let next_tick = Instant::now() + TICK;
            due += peak_per_second * self.level(began.elapsed().as_secs_f64()) * TICK.as_secs_f64();
            while sent < due as u64 {
                request(random((self.seed, sent)));
                sent += 1;
            }
            thread::sleep(next_tick.saturating_duration_since(Instant::now()));
        }
        sent
    }

    /// As a share of the peak.
    fn level(&self, seconds: f64) -> f64 {
        if seconds % self.cycle_seconds >= self.cycle_seconds - self.idle_seconds {
            return 0.0;
        }
        TROUGH + (1.0 - TROUGH) * (1.0 + (TAU * seconds / self.swing_seconds).sin()) / 2.0
    }
}

/// A key below `count`. Low ones are popular, so a cache gets both hits and misses.
pub fn key(random: u64, count: u64) -> u64 {
    let uniform = (random >> 32) as f64 / 2f64.powi(32);
    (uniform.powi(3) * count as f64) as u64
}

fn random(input: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_has_peaks_troughs_and_idle_spells() {
        for traffic in (0..20).map(Traffic::new) {
            let levels = || (0..3600).map(|second| traffic.level(second.into()));
            assert!(levels().any(|level| level > 0.95));
            assert!(levels().any(|level| level > 0.0 && level < 0.25));
            assert!((120..900).contains(&levels().filter(|&level| level == 0.0).count()));
        }
    }
}
