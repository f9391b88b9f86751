//! Runs slow reads on other threads, so that one which blocks holds up no other.
//!
//! One thread takes the jobs in turn. Another joins it only when the queue has stopped moving.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Most reads take under a millisecond.
const STALL: Duration = Duration::from_millis(10);
const MAX_THREADS: usize = 16;

type Job<T> = Box<dyn FnOnce() -> T + Send>;

pub struct Pool<T> {
    shared: Arc<Shared<T>>,
    results: mpsc::Receiver<T>,
}

struct Shared<T> {
    queue: Mutex<Queue<T>>,
    results: mpsc::Sender<T>,
    on_result: Box<dyn Fn() + Send + Sync>,
}

struct Queue<T> {
    jobs: VecDeque<Job<T>>,
    threads: usize,
    moved_at: Instant,
}

impl<T: Send + 'static> Pool<T> {
    pub fn new(on_result: impl Fn() + Send + Sync + 'static) -> Self {
        let (sender, results) = mpsc::channel();
        let queue =
            Mutex::new(Queue { jobs: VecDeque::new(), threads: 0, moved_at: Instant::now() });
        Self {
            shared: Arc::new(Shared { queue, results: sender, on_result: Box::new(on_result) }),
            results,
        }
    }

    pub fn submit(&self, job: impl FnOnce() -> T + Send + 'static) {
        self.shared.queue().jobs.push_back(Box::new(job));
        self.add_thread_if_needed();
    }

    pub fn take_results(&self) -> Vec<T> {
        self.add_thread_if_needed();
        self.results.try_iter().collect()
    }

    fn add_thread_if_needed(&self) {
        let mut queue = self.shared.queue();
        let is_stalled = queue.threads == 0 || queue.moved_at.elapsed() >= STALL;
        if is_stalled && !queue.jobs.is_empty() && queue.threads < MAX_THREADS {
            let shared = self.shared.clone();
            let spawned =
                thread::Builder::new().name("memtide-read".into()).spawn(move || shared.work());
            queue.threads += usize::from(spawned.is_ok());
            queue.moved_at = Instant::now();
        }
    }
}

impl<T> Shared<T> {
    fn queue(&self) -> MutexGuard<'_, Queue<T>> {
        self.queue.lock().expect("no thread panics with the queue")
    }

    fn work(&self) {
        while let Some(job) = self.next_job() {
            let _ = self.results.send(job());
            (self.on_result)();
        }
    }

    fn next_job(&self) -> Option<Job<T>> {
        let mut queue = self.queue();
        queue.moved_at = Instant::now();
        queue.threads -= usize::from(queue.jobs.is_empty());
        queue.jobs.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_blocks_holds_up_no_other() {
        let (pool, (release, blocked)) = (Pool::new(|| {}), mpsc::channel());
        pool.submit(move || blocked.recv().unwrap());
        (1..=100).for_each(|number| pool.submit(move || number));
        let wait_for = |count| {
            let (mut results, began) = (Vec::new(), Instant::now());
            while results.len() < count {
                assert!(began.elapsed() < Duration::from_secs(60), "only {results:?} came");
                results.extend(pool.take_results());
                thread::yield_now();
            }
            results.iter().sum::<u32>()
        };
        assert_eq!(wait_for(100), 5050);
        release.send(7).unwrap();
        assert_eq!(wait_for(1), 7);
    }
}
