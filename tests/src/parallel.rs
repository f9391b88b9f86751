//! Several runs at a time.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

/// Loading the probes is the one costly moment of a run, so first runs do not all start together.
const STAGGER: Duration = Duration::from_millis(700);

/// For runs of memtide, which mostly wait. The results are in the order of the inputs.
pub fn map<I: Sync, T: Send>(jobs: usize, inputs: &[I], run: impl Fn(&I) -> T + Sync) -> Vec<T> {
    map_staggered(jobs, STAGGER, inputs, run)
}

pub fn map_staggered<I: Sync, T: Send>(
    jobs: usize,
    stagger: Duration,
    inputs: &[I],
    run: impl Fn(&I) -> T + Sync,
) -> Vec<T> {
    let waiting = Mutex::new(inputs.iter().enumerate());
    let done = Mutex::new(Vec::new());
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..jobs.min(inputs.len()) {
            scope.spawn(|| {
                while let Some((index, input)) = next() {
                    let result = run(input);
                    done.lock().unwrap().push((index, result));
                }
            });
            thread::sleep(stagger);
        }
    });
    let mut done = done.into_inner().unwrap();
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}
