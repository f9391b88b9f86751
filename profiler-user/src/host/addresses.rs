//! A set of word addresses, at one bit each in the parts of the address space that have any.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::host::resident::WORD;

const BITS: u64 = u64::BITS as u64;
const CHUNK_WORDS: usize = 512;
const CHUNK_SPAN: u64 = CHUNK_WORDS as u64 * BITS * WORD;

#[derive(Default)]
pub struct Addresses(FxHashMap<u64, Box<[u64; CHUNK_WORDS]>>);

fn place(address: u64) -> (u64, usize, u64) {
    (address / CHUNK_SPAN, (address % CHUNK_SPAN / (BITS * WORD)) as usize, address / WORD % BITS)
}

impl Addresses {
    /// Returns whether it is new.
    #[inline]
    pub fn insert(&mut self, address: u64) -> bool {
        let (chunk, index, bit) = place(address);
        let bits = &mut self.0.entry(chunk).or_insert_with(|| Box::new([0; CHUNK_WORDS]))[index];
        std::mem::replace(bits, *bits | 1 << bit) >> bit & 1 == 0
    }

    pub fn remove(&mut self, address: u64) {
        let (chunk, index, bit) = place(address);
        self.0.entry(chunk).and_modify(|chunk| chunk[index] &= !(1 << bit));
    }

    pub fn contains(&self, address: u64) -> bool {
        self.bits_around(address) >> place(address).2 & 1 == 1
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let mut chunks: Vec<u64> = self.0.keys().map(|chunk| chunk * CHUNK_SPAN).collect();
        chunks.sort_unstable();
        chunks.into_iter().flat_map(move |start| {
            let from = move |address| self.first_in(address..start + CHUNK_SPAN);
            std::iter::successors(from(start), move |last| from(last + WORD))
        })
    }

    #[inline]
    fn bits_around(&self, address: u64) -> u64 {
        let (chunk, index, _) = place(address);
        self.0.get(&chunk).map_or(0, |chunk| chunk[index])
    }

    pub fn first_in(&self, Range { start: mut from, end }: Range<u64>) -> Option<u64> {
        while from < end {
            let (chunk, _, bit) = place(from);
            from = match self.bits_around(from) >> bit {
                0 if !self.0.contains_key(&chunk) => (chunk + 1) * CHUNK_SPAN,
                0 => (from / WORD + BITS - bit) * WORD,
                bits => {
                    return Some((from / WORD + u64::from(bits.trailing_zeros())) * WORD)
                        .filter(|&it| it < end);
                }
            };
        }
        None
    }

    /// The last at or below an address, if one is within `distance`.
    pub fn last_up_to(&self, address: u64, distance: u64) -> Option<u64> {
        let (mut from, floor) = (address / WORD * WORD, address.saturating_sub(distance));
        while from >= floor {
            let bit = place(from).2;
            from = match self.bits_around(from) << (BITS - 1 - bit) {
                0 => from.checked_sub((bit + 1) * WORD)?,
                bits => {
                    return Some(from - u64::from(bits.leading_zeros()) * WORD)
                        .filter(|&it| it >= floor);
                }
            };
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_answers_as_an_ordered_set_does() {
        let mut random = fastrand::Rng::with_seed(9);
        let (mut ours, mut truth) = (Addresses::default(), BTreeSet::new());
        for _ in 0..3000 {
            let mut address = || {
                (random.u64(..4) * 2 * CHUNK_SPAN + CHUNK_SPAN - 20_000 + random.u64(..40_000))
                    / WORD
                    * WORD
            };
            let (added, removed, from) = (address(), address(), address());
            assert_eq!(ours.insert(added), truth.insert(added));
            ours.remove(removed);
            truth.remove(&removed);
            let distance = 1 << random.u32(..22);

            assert_eq!(
                ours.first_in(from..from + distance),
                truth.range(from..from + distance).next().copied()
            );
            assert_eq!(
                ours.last_up_to(from, distance),
                truth.range(from.saturating_sub(distance)..=from).last().copied()
            );
            assert_eq!(ours.contains(from), truth.contains(&from));
        }
        assert!(ours.iter().eq(truth));
    }
}
