//! Names the line behind a holder that grows from census to census, and makes one leak of all its parts.
//!
//! A census counts what can be reached, so neither garbage nor a full cache grows in it.

use super::Facts;
use super::objects::{self, Line};
use crate::detect::history::HolderGrowth;
use crate::detect::parameters::{
    CENSUS_RATE_MATCH, CONFIDENCE_ADDITIONS, CONFIDENCE_CONTAINER, CONFIDENCE_SAMPLED_OBJECTS,
    LEAST_CENSUS_SPANS, LEAST_CONFIRMED_OBJECTS, LEAST_KEPT_OBJECTS, LEAST_RISES,
    LEAST_UNEXPLAINED_SHARE, MAIN_SHARE, PATIENCE_PER_SAMPLE, SURE_RISES, WATCH_PROOF_AGES,
    proof_age,
};
use crate::detect::verdict::{Gauge, Named, Verdicts};
use crate::event::{Evidence, LeakKind};
use crate::model::frame::NamedStack;
use crate::model::ids::SiteId;

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    for (rank, growth) in facts.growing_holders().enumerate() {
        let is_own = |named: &mut Named| match objects::holder_of_blocks(facts, named.culprit) {
            _ if named.kind != LeakKind::Heap => false,
            // It is a faster holder's. Its line may also feed a slower one, such as Perl's table of keys.
            _ if named.evidence.contains(&Evidence::HolderGrows) => false,
            Some(held) => held.holder == growth.holder,
            // A table that `realloc` moves may be known by its mapping alone.
            None => rank == 0 && is_one_buffer(named),
        };
        let mut own: Vec<Named> = verdicts.named.extract_if(.., is_own).collect();
        if facts.leaks.explains_holder(growth) {
            verdicts.has_counted_objects = true;
            continue;
        }
        // The container's own table is no second leak.
        if !own.iter().all(is_one_buffer) {
            own.retain(|named| !is_one_buffer(named));
        }
        let in_blocks: f64 = own.iter().map(|named| named.explains).sum();
        // A constructor's small blocks say less than the line that keeps its objects.
        if in_blocks < growth.bytes_per_sec * MAIN_SHARE
            || own.iter().all(Named::is_in_small_blocks)
        {
            if let Some(named) = is_sure(facts, growth)
                .then(|| by_construction(facts, growth).or_else(|| by_watchpoints(facts, growth)))
                .flatten()
            {
                // Some of the line's blocks may have another holder.
                verdicts.named.retain(|it| !it.is_same(&named) || !it.is_in_small_blocks());
                verdicts.named.push(named);
                verdicts.has_counted_objects = true;
                continue;
            } else if facts.can_watch(growth) && may_find_line(facts, growth) {
                (verdicts.has_counted_objects, verdicts.awaits_watchpoints) = (true, true);
                continue;
            }
        }
        verdicts.has_counted_objects |= !own.is_empty();
        own.sort_by(|left, right| right.explains.total_cmp(&left.explains));
        let rest = growth.bytes_per_sec - in_blocks;
        let has_objects =
            rest >= growth.bytes_per_sec * LEAST_UNEXPLAINED_SHARE && growth.gains_objects();
        if let Some(largest) = own.first_mut().filter(|_| has_objects) {
            largest.add_small_objects(rest);
        }
        for mut named in own {
            named.held = Some(objects::held(facts, growth));
            if !named.evidence.contains(&Evidence::HolderGrows) {
                named.evidence.push(Evidence::HolderGrows);
            }
            verdicts.named.push(named);
        }
    }
}

/// Only a census can tell which of the sampled objects the holder has.
fn may_find_line(facts: &Facts<'_>, growth: &HolderGrowth) -> bool {
    facts.search.watched_for(facts.now, &growth.holder).is_none_or(|watched_for| {
        watched_for < proof_age(facts.window()) * WATCH_PROOF_AGES
            || may_find_maker(facts, growth)
            || facts.history.censuses.count_within(facts.now, watched_for) < LEAST_RISES
    })
}

/// Samples come at a pace that the budget sets, however short the window is.
fn may_find_maker(facts: &Facts<'_>, growth: &HolderGrowth) -> bool {
    let samples = objects::maker(facts, &growth.holder).map_or(0, |line| line.count);
    let watched_for = facts.search.watched_for(facts.now, &growth.holder);
    samples < LEAST_KEPT_OBJECTS && watched_for < Some(PATIENCE_PER_SAMPLE * (samples as u32 + 1))
}

fn is_one_buffer(named: &Named) -> bool {
    named.blocks_per_sec * named.span.as_secs_f64() <= 1.0
}

/// Three censuses can rise by chance where a batch is built and dropped, but the size then does not.
fn is_sure(facts: &Facts<'_>, growth: &HolderGrowth) -> bool {
    let in_size = facts.history.sizes.present_growth().map(|it| it.bytes_per_sec);
    let mut rates = in_size.into_iter().chain(facts.object_growth());
    let is_confirmed = rates.any(|rate| rate * CENSUS_RATE_MATCH >= growth.bytes_per_sec);
    let least =
        if is_confirmed && !objects::evicts(facts, growth) { LEAST_RISES } else { SURE_RISES };
    growth.rises >= least
        && !growth.is_fading
        && growth.span >= facts.history.growth_span().mul_f64(LEAST_CENSUS_SPANS)
}

fn by_watchpoints(facts: &Facts<'_>, growth: &HolderGrowth) -> Option<Named> {
    let (maker, keeper) = (objects::maker(facts, &growth.holder), objects::keeper(facts, growth));
    let [made_at, kept_at] = [&maker, &keeper].map(|line| line.as_ref().and_then(Line::site));
    // A line that calls a constructor and keeps what it returns says more than the constructor does.
    let is_nested = made_at.zip(kept_at).is_some_and(|(inner, outer)| calls(facts, outer, inner));
    let least = if is_nested { LEAST_CONFIRMED_OBJECTS } else { LEAST_KEPT_OBJECTS };
    let maker = maker.filter(|line| line.count >= least);
    let has_waited =
        facts.search.watched_for(facts.now, &growth.holder) >= Some(proof_age(facts.window()));
    let line = match (&maker, &keeper) {
        (Some(maker), _) if !is_nested => maker,
        (Some(_), Some(keeper)) => keeper,
        (None, Some(keeper)) if has_waited && !may_find_maker(facts, growth) => keeper,
        _ => return None,
    };
    let site = line.site()?;
    let confidence =
        if maker.is_some() { CONFIDENCE_SAMPLED_OBJECTS } else { CONFIDENCE_ADDITIONS };
    let evidence = [
        (true, Evidence::HolderGrows),
        (maker.is_some(), Evidence::ObjectsStay),
        (keeper.is_some(), Evidence::ContainerGrows),
    ];
    let culprit = facts.history.blame(site)?.culprit;
    Some(Named {
        wording: "keeps {rate}",
        gauge: Gauge::OldObjects,
        evidence: evidence.into_iter().filter(|it| it.0).map(|it| it.1).collect(),
        route: [&keeper, &maker].into_iter().flatten().find_map(Line::route),
        made_at: made_at.filter(|_| maker.is_some()),
        held: Some(objects::held(facts, growth)),
        ..Named::heap(culprit, site, growth.bytes_per_sec, growth.span, confidence)
    })
}

/// Where the program's code tells which lines make the type. Reflection makes objects too, so such a
/// line counts if it is in a function that keeps them, or else only if no keeper was seen.
fn by_construction(facts: &Facts<'_>, growth: &HolderGrowth) -> Option<Named> {
    let (history, (element, _)) = (facts.history, growth.element.as_ref()?);
    let (_, sites) =
        history.censuses.last()?.constructions.as_ref().filter(|it| it.0 == *element)?;
    let keeper = objects::keeper(facts, growth);
    let kept_at = keeper.as_ref().and_then(Line::site);
    let (site, made_at, confidence) = match (kept_at, &sites[..]) {
        (Some(kept_at), _) => {
            let keeping = history.stack(kept_at)?;
            let frame = keeping.frames.iter().find(|it| it.describe() == keeping.location)?;
            let is_there = |site: &&SiteId| {
                history.stack(**site).is_some_and(|it| it.frames[0].function == frame.function)
            };
            let on_its_line = |site: &&SiteId| {
                history.stack(**site).is_some_and(|it| it.location == keeping.location)
            };
            match (
                sites.iter().find(on_its_line),
                &Vec::from_iter(sites.iter().filter(is_there))[..],
                &sites[..],
            ) {
                (Some(&made_at), ..) | (None, [], &[made_at]) => {
                    (kept_at, made_at, CONFIDENCE_SAMPLED_OBJECTS)
                }
                (None, &[&made_at], _) => (made_at, made_at, CONFIDENCE_SAMPLED_OBJECTS),
                _ => return None,
            }
        }
        (None, &[only]) if !may_find_keeper(facts, growth) => (only, only, CONFIDENCE_CONTAINER),
        _ => return None,
    };
    let evidence = [Evidence::HolderGrows, Evidence::OnlyConstruction].into_iter();
    Some(Named {
        wording: "keeps {rate}",
        gauge: Gauge::OldObjects,
        evidence: evidence.chain(kept_at.map(|_| Evidence::ContainerGrows)).collect(),
        route: keeper.as_ref().and_then(Line::route),
        made_at: Some(made_at),
        held: Some(objects::held(facts, growth)),
        ..Named::heap(
            history.blame(site)?.culprit,
            site,
            growth.bytes_per_sec,
            growth.span,
            confidence,
        )
    })
}

fn may_find_keeper(facts: &Facts<'_>, growth: &HolderGrowth) -> bool {
    growth.container.is_some()
        && facts.history.coverage.has_watchpoints
        && facts.search.watched_for(facts.now, &growth.holder) < Some(proof_age(facts.window()))
}

/// Whether the function at one site's location has called that of another. Its line may differ, as
/// in a statement of several lines.
fn calls(facts: &Facts<'_>, outer: SiteId, inner: SiteId) -> bool {
    let Some((outer, inner)) = facts.history.stack(outer).zip(facts.history.stack(inner)) else {
        return false;
    };
    let place =
        |stack: &NamedStack| stack.frames.iter().position(|it| it.describe() == stack.location);
    let is_caller = |(caller, callee): (usize, usize)| {
        let caller = &outer.frames[caller];
        inner.frames[callee + 1..]
            .iter()
            .any(|it| (&it.function, &it.file) == (&caller.function, &caller.file))
    };
    outer.location == inner.location || place(outer).zip(place(inner)).is_some_and(is_caller)
}
