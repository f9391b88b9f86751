//! Replies from a cache of pages, which is emptied whenever the catalogue changes.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use lru::LruCache;

const TICK: Duration = Duration::from_millis(50);
const REQUESTS_PER_TICK: usize = 10;
const REQUESTS_PER_CHANGE: usize = 100;
const ROW: &str = "<tr><td>item</td><td>1.00</td></tr>\n";

fn reply(number: usize, page: &str) -> Vec<String> {
    let mut lines = vec![format!("Request: {number}"), format!("Length: {}", page.len())];
    lines.extend(page.lines().map(str::to_owned));
    lines
}

fn main() {
    let mut pages = LruCache::new(200);
    println!("ready");
    let mut due = Instant::now();
    for number in 0.. {
        let id = number % 60;
        if !pages.contains(&id) {
            pages.put(id, ROW.repeat(10 + id)); // leaks here
        }
        black_box(reply(number, pages.get(&id).unwrap()));
        if number % REQUESTS_PER_CHANGE == 0 {
            pages.clear(); // leaks here
        }
        if number % REQUESTS_PER_TICK == 0 {
            due += TICK;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }
}
