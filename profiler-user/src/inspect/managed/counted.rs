//! Turns a runtime's own census into one for the daemon, or into `inspect`'s findings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::BuildHasher;

use anyhow::{Context, Result, ensure};

use crate::event::{self, Held};
use crate::host::resident::{Meter, Resident};
use crate::inspect::census::{self, Answer, Guide, LEAST_BYTES, MAX_CONTAINERS_EACH, Request};
use crate::inspect::findings::LEAST_IMPACT_PERCENT;
use crate::inspect::{Findings, Limits, Site, TypeCounts};
use crate::model::census::{Container, Holder, Holdings, TypeCount};
use crate::model::frame::Language;
use crate::model::ids::{Address, ContainerId, Moment, Pid};
use crate::model::reading::Block;
use crate::model::text::clip;
use crate::runtime::managed::count::{Count, OwnCensus};

const MAX_NAME_BYTES: usize = 200;

fn count(
    heap: &dyn OwnCensus,
    thread: Pid,
    sites: &[Site],
    meter: impl Meter + 'static,
) -> Result<Count> {
    let began = Moment::now();
    let mut memory = Resident::open(thread, meter).context("cannot read its memory")?;
    let blocks: Vec<Address> =
        sites.iter().flat_map(|it| &it.blocks).map(|it| it.0.address).collect();
    let mut count = heap.count(&mut memory, &blocks);
    ensure!(!memory.is_stopped(), "it had not ended after {:.0?}", Moment::now() - began);
    let names = count.holders.iter_mut().map(|it| &mut it.name).chain(&mut count.types);
    names.for_each(|name| *name = clip(name, MAX_NAME_BYTES));
    Ok(count)
}

/// The holder and the type of each of a site's blocks, where those are known.
fn owners<'a>(
    count: &'a Count,
    site: &'a Site,
) -> impl Iterator<Item = (&'a (Block, f64), Holder, Option<String>)> {
    site.blocks.iter().filter_map(move |block| {
        let &(holder, class) = count.blocks.get(&block.0.address)?;
        Some((block, count.holders[holder].clone(), Some(count.types[class].clone())))
    })
}

pub fn take(
    request: &Request,
    heap: &dyn OwnCensus,
    meter: impl Meter + 'static,
) -> Result<Answer> {
    let began = Moment::now();
    let mut count = count(heap, request.thread, &request.sites, meter)?;
    let at = began + (Moment::now() - began) / 2;
    let mut all = BTreeMap::<Holder, Holdings>::new();
    for counted in &count.counted {
        let new = |holder: &Holder| Holdings { holder: holder.clone(), ..Holdings::default() };
        let holdings = all.entry(count.holders[counted.holder].clone()).or_insert_with_key(new);
        holdings.objects += counted.amount;
        holdings.types.extend((counted.amount.bytes >= LEAST_BYTES).then(|| TypeCount {
            name: count.types[counted.class].clone(),
            amount: counted.amount,
            is_common: counted.is_common,
            depth: counted.depth,
        }));
    }
    let (mut holdings, mut guide) = (census::largest(all), Guide::default());
    count.containers.sort_by_key(|it| Reverse(it.sighting.entries));
    for found in count.containers.drain(..) {
        let (holder, type_name) = (&count.holders[found.holder], count.types[found.class].clone());
        let own = holdings.get_mut(holder).map(|it| &mut it.containers);
        if let Some(containers) = own.filter(|it| it.len() < MAX_CONTAINERS_EACH) {
            // Its address may be another in the next census, but hardly its rank.
            let rank = containers.iter().filter(|it| it.type_name == type_name).count();
            let id = ContainerId(request.key.hash_one((holder, &type_name, rank)));
            containers.push(Container { id, type_name, entries: found.sighting.entries });
            guide.lengths.insert(id, found.length);
            guide.sightings.insert(id, found.sighting);
        }
    }
    let owned = request.sites.iter().flat_map(|site| owners(&count, site));
    let blocks = owned.map(|((block, _), holder, name)| (block.address, (holder, name))).collect();
    Ok(Answer {
        at,
        holdings,
        blocks,
        objects: HashMap::new(),
        constructions: Vec::new(),
        guide: Some(guide),
    })
}

fn types(count: &Count) -> TypeCounts {
    let mut types = TypeCounts::default();
    count.counted.iter().for_each(|it| types.add(count.types[it.class].clone(), it.amount));
    types
}

pub fn count_types(
    heap: &dyn OwnCensus,
    thread: Pid,
    meter: impl Meter + 'static,
) -> Result<TypeCounts> {
    Ok(types(&count(heap, thread, &[], meter)?))
}

pub fn findings(
    heap: &dyn OwnCensus,
    (thread, language, before): (Pid, Language, &TypeCounts),
    mut sites: Vec<Site>,
    still_live: impl FnOnce() -> HashSet<Block>,
    limits: Limits,
    meter: impl Meter + 'static,
) -> Result<Findings> {
    sites.iter_mut().for_each(|site| site.thin(limits.blocks));
    let (count, live) = (count(heap, thread, &sites, meter)?, still_live());
    sites.iter_mut().for_each(|site| site.blocks.retain(|(block, _)| live.contains(block)));
    sites.retain(|site| !site.blocks.is_empty());
    sites.sort_by(|one, other| other.bytes().total_cmp(&one.bytes()));

    let census = types(&count).since(before, Some(language).into());
    let of_type = |row: &event::Census| {
        let own = count.counted.iter().filter(|it| count.types[it.class] == row.type_name);
        let shares = own.map(|it| (count.holders[it.holder].clone(), it.amount.bytes as f64));
        event::Holder {
            type_name: Some(row.type_name.clone()),
            live_bytes: row.bytes,
            ..held_by(shares, limits)
        }
    };
    let of_site = |site: &Site| {
        let shares = owners(&count, site)
            .map(|((block, blocks), holder, _)| (holder, block.size as f64 * blocks));
        event::Holder {
            site: Some(site.id.to_string()),
            location: site.location.clone(),
            live_bytes: site.bytes().round() as u64,
            traced_count: Some(site.blocks.len() as u64),
            ..held_by(shares, limits)
        }
    };
    let growing = census.iter().filter(|row| row.impact_percent >= Some(LEAST_IMPACT_PERCENT));
    let holders =
        growing.take(limits.sites).map(of_type).chain(sites.iter().take(limits.sites).map(of_site));
    Ok(Findings { holders: holders.collect(), census })
}

fn held_by(shares: impl Iterator<Item = (Holder, f64)>, limits: Limits) -> event::Holder {
    let mut sums = BTreeMap::<Holder, f64>::new();
    shares.for_each(|(holder, bytes)| *sums.entry(holder).or_default() += bytes);
    let held = |(Holder { kind, name }, bytes): (Holder, f64)| Held {
        path: name.split('.').map(str::to_owned).collect(),
        bytes: bytes.round() as u64,
        location: None,
        kind,
        name,
    };
    let mut holders: Vec<Held> = sums.into_iter().map(held).collect();
    holders.sort_by_key(|it| Reverse(it.bytes));
    holders.truncate(limits.holders);
    event::Holder { holders, estimated: true, ..event::Holder::default() }
}
