//! The time that busy programs lost, from their own readings.

use crate::sample::Sample;

/// The span over which `--budget` holds.
const SPAN_SECONDS: f64 = 15.0;

/// A line of `busy.c`. The pairs and the time spent on them are running totals.
#[derive(Clone, Copy)]
struct Reading {
    seconds: f64,
    pairs: f64,
    spent_seconds: f64,
}

/// The time lost since a program's previous reading, and when that was read.
pub struct Loss {
    seconds: f64,
    lost: f64,
}

/// `unwatched` has the last readings before memtide started. A pair's unprobed cost is its median
/// over those, or over the rest if that is lower, so that any error overstates memtide's cost.
pub fn losses(unwatched: &[String], watched: &[String]) -> Vec<Loss> {
    let [unwatched, watched] = [unwatched, watched].map(steps);
    let typical = |steps: &[Reading]| {
        Sample::from_iter(steps.iter().map(|step| step.spent_seconds / step.pairs)).median()
    };
    let per_pair = typical(&unwatched).min(typical(&watched));
    let loss = |step: &Reading| Loss {
        seconds: step.seconds,
        lost: step.spent_seconds - per_pair * step.pairs,
    };
    watched.iter().map(loss).collect()
}

/// Each reading, less the totals of the one before.
fn steps(lines: &[String]) -> Vec<Reading> {
    let readings: Vec<Reading> = lines.iter().map(|line| parse(line)).collect();
    let step = |[before, after]: &[Reading; 2]| Reading {
        seconds: after.seconds,
        pairs: after.pairs - before.pairs,
        spent_seconds: after.spent_seconds - before.spent_seconds,
    };
    readings.array_windows().map(step).collect()
}

/// The most that was lost in any 15 s, in percent of one CPU.
pub fn worst_percent<'a>(losses: impl Iterator<Item = &'a Loss> + Clone) -> f64 {
    let up_to = |end: &Loss| {
        let within = |loss: &&Loss| (0.0..SPAN_SECONDS).contains(&(end.seconds - loss.seconds));
        losses.clone().filter(within).map(|loss| loss.lost).sum::<f64>()
    };
    100.0 * losses.clone().map(up_to).fold(0.0, f64::max) / SPAN_SECONDS
}

fn parse(line: &str) -> Reading {
    let figures: Vec<f64> = line.split(' ').map(|figure| figure.parse().unwrap()).collect();
    Reading { seconds: figures[0], pairs: figures[1], spent_seconds: figures[2] / 1e9 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_span_slides_and_leaves_out_the_unprobed_cost() {
        // Each second's pairs cost 20 ms, and bursts take 300 ms in seconds 5, 12, 19 and 40.
        let line = |second: u64| {
            let bursts = [5, 12, 19, 40].iter().filter(|&&burst| burst <= second).count() as u64;
            format!("{second} {} {}", second * 1000, (20 * second + 300 * bursts) * 1_000_000)
        };
        let lines: Vec<String> = (0..45).map(line).collect();
        let worst = worst_percent(losses(&lines[..2], &lines[2..]).iter());
        assert!((worst - 6.0).abs() < 1e-6, "{worst}");
    }
}
