//! Counts by type, and what changed between two of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::event::{self, Runtime};
use crate::model::census::Amount;

const MAX_TYPES: usize = 1000;

/// Keyed by the type's name, since its address may change between two censuses.
#[derive(Default)]
pub struct TypeCounts(pub BTreeMap<String, Amount>);

impl TypeCounts {
    pub fn add(&mut self, name: String, amount: Amount) {
        *self.0.entry(name).or_default() += amount;
    }

    /// The types that grew most come first, and then the largest.
    pub fn since(&self, before: &Self, runtime: Runtime) -> Vec<event::Census> {
        let row = |name: &String| {
            let [now, then] =
                [self, before].map(|census| census.0.get(name).copied().unwrap_or_default());
            event::Census {
                runtime,
                type_name: name.clone(),
                count: now.count,
                bytes: now.bytes,
                count_delta: now.count.wrapping_sub(then.count) as i64,
                bytes_delta: now.bytes.wrapping_sub(then.bytes) as i64,
                estimated: true,
                ..event::Census::default()
            }
        };
        let mut rows: Vec<_> = self
            .0
            .keys()
            .chain(before.0.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(row)
            .collect();
        rows.sort_by_key(|row| Reverse((row.bytes_delta.max(0), row.bytes)));
        let growth: f64 = rows.iter().map(|row| row.bytes_delta.max(0) as f64).sum();
        for row in rows.iter_mut().filter(|_| growth > 0.0) {
            row.impact_percent =
                Some((1000.0 * row.bytes_delta.max(0) as f64 / growth).round() / 10.0);
        }
        rows.truncate(MAX_TYPES);
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_of_the_growth_and_a_type_that_shrank_has_none() {
        let census = |rows: &[(&str, u64)]| {
            TypeCounts(
                rows.iter()
                    .map(|&(name, count)| (name.into(), Amount { count, bytes: 10 * count }))
                    .collect(),
            )
        };
        let rows = census(&[("old", 900), ("grown", 40), ("new", 10)])
            .since(&census(&[("old", 950), ("grown", 10), ("gone", 5)]), Runtime::Ruby);
        let shown: Vec<_> = rows
            .iter()
            .map(|row| (&*row.type_name, row.count_delta, row.impact_percent.unwrap()))
            .collect();
        assert_eq!(
            shown,
            [("grown", 30, 75.0), ("new", 10, 25.0), ("old", -50, 0.0), ("gone", -5, 0.0)]
        );
    }
}
