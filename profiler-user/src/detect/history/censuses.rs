//! The last censuses of a process, and which holders grow from one to the next.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use crate::detect::parameters::{
    LEAST_ELEMENT_SHARE, LEAST_EVENNESS, LEAST_HELD_RATE, LEAST_LEAKED_OBJECT_BYTES,
    LEAST_NEW_OBJECTS, MAIN_SHARE, MAX_CENSUSES,
};
use crate::model::census::{Additions, Amount, Census, Container, Holder, Holdings, TypeCount};
use crate::model::ids::Moment;

#[derive(Default)]
pub struct Censuses {
    taken: VecDeque<Rc<Census>>,
    /// As of the last census, the fastest first.
    growing: Vec<HolderGrowth>,
    pub additions: Option<Additions>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HolderGrowth {
    pub holder: Holder,
    pub bytes_per_sec: f64,
    /// From one census to the next, how often in a row it has grown at a like rate, and over what span.
    pub rises: usize,
    pub span: Duration,
    /// Whether its last rise is much slower than the first of those.
    pub is_fading: bool,
    /// The type that says most about what it gains, and how many of those it gains a second.
    pub element: Option<(String, f64)>,
    /// The one that gains most, with its entries a second.
    pub container: Option<(Container, f64)>,
}

impl HolderGrowth {
    /// False where a few objects grow, as a buffer does.
    pub fn gains_objects(&self) -> bool {
        self.gains_many(self.element.as_ref())
    }

    pub fn gains_entries(&self) -> bool {
        self.gains_many(self.container.as_ref())
    }

    fn gains_many<T>(&self, gain: Option<&(T, f64)>) -> bool {
        gain.is_some_and(|(_, per_sec)| per_sec * self.span.as_secs_f64() >= LEAST_NEW_OBJECTS)
    }
}

fn holdings<'a>(census: &'a Census, holder: &Holder) -> Option<&'a Holdings> {
    census.holdings.iter().find(|it| it.holder == *holder)
}

impl Censuses {
    /// Growth counts if it would add up to a leak over `span`.
    pub fn push(&mut self, census: Rc<Census>, span: Duration) {
        if self.taken.len() >= MAX_CENSUSES {
            self.taken.pop_front();
        }
        self.taken.push_back(census.clone());
        self.growing = census.holdings.iter().filter_map(|it| self.growth_of(it)).collect();
        self.growing
            .retain(|it| it.bytes_per_sec * span.as_secs_f64() >= LEAST_LEAKED_OBJECT_BYTES);
        self.growing.sort_by(|left, right| right.bytes_per_sec.total_cmp(&left.bytes_per_sec));
    }

    pub fn count(&self) -> usize {
        self.taken.len()
    }

    pub fn count_within(&self, now: Moment, span: Duration) -> usize {
        self.taken.iter().filter(|census| now - census.at <= span).count()
    }

    pub fn last(&self) -> Option<&Census> {
        self.taken.back().map(Rc::as_ref)
    }

    /// `None` once it is too old to say anything of growth over `span`.
    pub fn recent(&self, now: Moment, span: Duration) -> Option<&Census> {
        let mut newest = self.taken.iter().rev();
        let (last, before) = (newest.next()?, newest.next());
        // That of a large heap takes longer than a window.
        let life = before.map_or(span, |before| span.max(last.at - before.at)) * 2;
        (now - last.at <= life).then_some(last)
    }

    pub fn growing(&self, now: Moment, span: Duration) -> &[HolderGrowth] {
        self.recent(now, span).map_or(&[], |_| &self.growing)
    }

    /// The rates of the last rises in a row that are alike, newest first.
    fn even_rises(&self, holder: &Holder, of: fn(Amount) -> u64) -> Vec<f64> {
        let figure =
            |census: &Census| holdings(census, holder).map_or(0, |it| of(it.objects)) as f64;
        let pairs = self.taken.iter().rev().zip(self.taken.iter().rev().skip(1));
        let rates = pairs
            .map(|(now, then)| (figure(now) - figure(then)) / (now.at - then.at).as_secs_f64());
        let (mut lowest, mut highest) = (f64::INFINITY, 0.0f64);
        let is_even = |&rate: &f64| {
            (lowest, highest) = (lowest.min(rate), highest.max(rate));
            lowest > 0.0 && lowest >= highest * LEAST_EVENNESS
        };
        rates.take_while(is_even).collect()
    }

    fn growth_of(&self, now: &Holdings) -> Option<HolderGrowth> {
        // A table that doubles makes the bytes uneven, and a buffer that grows adds no object.
        let [by_bytes, by_count] = [|it: Amount| it.bytes, |it: Amount| it.count]
            .map(|of| self.even_rises(&now.holder, of));
        let rises = if by_count.len() >= by_bytes.len() { by_count } else { by_bytes };
        let is_fading = *rises.first()? < rises.last()? * LEAST_HELD_RATE;
        let (first, none) = (&self.taken[self.taken.len() - 1 - rises.len()], Holdings::default());
        let (then, span) =
            (holdings(first, &now.holder).unwrap_or(&none), self.last()?.at - first.at);
        let per_sec = |now: u64, then: u64| (now as f64 - then as f64) / span.as_secs_f64();

        let gain = |it: &Container| {
            let before = then.containers.iter().find(|before| before.id == it.id);
            (it.clone(), per_sec(it.entries, before.map_or(0, |before| before.entries)))
        };
        let containers = now.containers.iter().map(gain).filter(|&(_, rate)| rate > 0.0);
        let container = containers.max_by(|left, right| left.1.total_cmp(&right.1));
        let gain = |it: &TypeCount| {
            let before = then.types.iter().find(|before| before.name == it.name);
            let before = before.map(|before| before.amount).unwrap_or_default();
            [per_sec(it.amount.count, before.count), per_sec(it.amount.bytes, before.bytes)]
        };
        let types: Vec<_> = now.types.iter().map(|it| (it, gain(it))).collect();
        Some(HolderGrowth {
            holder: now.holder.clone(),
            bytes_per_sec: per_sec(now.objects.bytes, then.objects.bytes),
            rises: rises.len(),
            span,
            is_fading,
            element: element(&types, container.as_ref().map(|it| it.1)),
            container,
        })
    }
}

/// The outermost of the program's own types that there is about one of for each entry, or else the
/// type that gains most bytes. Each comes with its objects and its bytes a second.
fn element(
    types: &[(&TypeCount, [f64; 2])],
    entries_per_sec: Option<f64>,
) -> Option<(String, f64)> {
    let most = types.iter().map(|&(_, [count, _])| count).fold(0.0, f64::max);
    let least =
        entries_per_sec.map_or(most * LEAST_ELEMENT_SHARE, |rate| rate.min(most) * MAIN_SHARE);
    let numerous = || types.iter().filter(|&&(_, [count, _])| count > 0.0 && count >= least);
    let own = numerous().filter(|(it, _)| !it.is_common).min_by_key(|(it, _)| it.depth);
    let by_bytes = |left: &&(_, [f64; 2]), right: &&(_, [f64; 2])| left.1[1].total_cmp(&right.1[1]);
    let (chosen, [count, _]) =
        own.or_else(|| numerous().max_by(by_bytes)).or_else(|| types.iter().max_by(by_bytes))?;
    Some((chosen.name.clone(), *count))
}
