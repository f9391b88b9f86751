//! The lines that wait for one destination.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::event::Body;

/// One event with its closing newline. Queues share it, and keep nothing else of the event.
pub type Json = Arc<[u8]>;

/// The order in which a full queue drops lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Report,
    Context,
    Finding,
}

impl Rank {
    pub fn of(body: &Body) -> Self {
        match body {
            Body::Leak(_) | Body::Oom(_) => Self::Finding,
            Body::Start(_) | Body::Notice(_) | Body::Census(_) | Body::Holder(_) => Self::Context,
            _ => Self::Report,
        }
    }
}

/// Gives lines back in the order they came. When full, drops the oldest of the lowest rank.
#[derive(Default)]
pub struct Queue {
    /// For each rank, its lines with their order of arrival.
    ranks: [VecDeque<(u64, Json)>; 3],
    arrivals: u64,
    bytes: usize,
}

impl Queue {
    /// Returns how many lines were dropped to stay within `limit_bytes`.
    pub fn push(&mut self, json: Json, rank: Rank, limit_bytes: usize) -> u64 {
        self.bytes += json.len();
        self.ranks[rank as usize].push_back((self.arrivals, json));
        self.arrivals += 1;

        let mut dropped = 0;
        while self.bytes > limit_bytes
            && let Some((_, oldest)) = self.ranks.iter_mut().find_map(VecDeque::pop_front)
        {
            self.bytes -= oldest.len();
            dropped += 1;
        }
        dropped
    }

    pub fn pop(&mut self) -> Option<Json> {
        let waiting = self.ranks.iter_mut().filter(|lines| !lines.is_empty());
        let (_, json) = waiting.min_by_key(|lines| lines[0].0)?.pop_front()?;
        self.bytes -= json.len();
        Some(json)
    }

    pub fn len(&self) -> usize {
        self.ranks.iter().map(VecDeque::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survivors(ranks: &[Rank], limit_bytes: usize) -> (Vec<u8>, u64) {
        let mut queue = Queue::default();
        let push = |(index, &rank)| queue.push(Json::from([index]), rank, limit_bytes);
        let dropped = (0u8..).zip(ranks).map(push).sum();
        (std::iter::from_fn(|| queue.pop()).map(|json| json[0]).collect(), dropped)
    }

    #[test]
    fn the_oldest_reports_go_first_and_order_is_kept() {
        use Rank::*;
        let ranks = [Context, Report, Finding, Report, Report, Finding, Report];
        assert_eq!(survivors(&ranks, 7), (vec![0, 1, 2, 3, 4, 5, 6], 0));
        assert_eq!(survivors(&ranks, 4), (vec![0, 2, 5, 6], 3));
        assert_eq!(survivors(&ranks, 2), (vec![2, 5], 5));
        assert_eq!(survivors(&ranks, 1), (vec![5], 6));
    }
}
