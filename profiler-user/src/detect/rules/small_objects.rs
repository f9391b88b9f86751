//! Finds the line behind a pile of small objects where censuses and watchpoints have not.
//!
//! A new pool is made by whichever line first finds the old ones full, and that is most often a
//! line that frees all it makes. But what piles up must be held, and the list or the hash that
//! holds it grows by `realloc` on the line that adds to it. So that line is blamed.

use super::Facts;
use crate::detect::history::Garbage;
use crate::detect::parameters::{
    CONFIDENCE_CONTAINER, LEAST_CONTAINER_SHARE, LEAST_POOL_SHARE, LEAST_UNEXPLAINED_SHARE,
    MAIN_SHARE, MAX_POOL_BYTES_PER_BLOCK,
};
use crate::detect::verdict::{Gauge, Named, Verdicts};
use crate::event::{Evidence, LeakKind};

pub fn apply(facts: &Facts<'_>, verdicts: &mut Verdicts) {
    if !facts.is_script() || verdicts.has_counted_objects {
        return;
    }
    let pools = facts.pool_growth();
    let keeper = fastest_container(facts).filter(|it| it.explains >= pools * LEAST_CONTAINER_SHARE);
    let owns_objects = |named: &&mut Named| match &keeper {
        Some(keeper) => keeper.culprit == named.culprit,
        None => pools <= named.blocks_per_sec * MAX_POOL_BYTES_PER_BLOCK,
    };
    let mut heap_leaks = verdicts.named.iter_mut().filter(|named| named.kind == LeakKind::Heap);
    if let Some(owner) = heap_leaks.find(owns_objects) {
        if pools >= owner.explains * LEAST_POOL_SHARE {
            owner.add_small_objects(pools);
        }
        return;
    }

    let Some(keeper) = keeper.filter(|_| !facts.awaits_censuses()) else { return };
    let growth = facts
        .object_growth()
        .or(facts.history.sizes.present_growth().map(|it| it.bytes_per_sec))
        .unwrap_or(0.0);
    let unexplained = growth - facts.leaks.explained(None) - verdicts.explained();
    let total = keeper.explains + pools;
    if unexplained > growth * LEAST_UNEXPLAINED_SHARE && total >= unexplained * MAIN_SHARE {
        let wording = "adds {rate} to a container that keeps growing";
        let mut named = Named { wording, gauge: Gauge::Process, ..keeper };
        if pools >= named.explains * LEAST_POOL_SHARE {
            named.add_small_objects(pools);
        }
        verdicts.named.push(Named { bytes_per_sec: total, explains: total, ..named });
    }
}

fn fastest_container(facts: &Facts<'_>) -> Option<Named> {
    let may_be_garbage = facts.garbage() == Garbage::Possible;
    let containers =
        facts.history.containers.iter().filter(|(_, it)| it.is_alone || !may_be_garbage);
    let growing = containers.filter_map(|(&culprit, container)| {
        let rate = container.growth(facts.now, facts.window())?;
        let named =
            Named::heap(culprit, container.site, rate, facts.window(), CONFIDENCE_CONTAINER);
        Some(Named { evidence: vec![Evidence::ContainerGrows], ..named })
    });
    growing.max_by(|left, right| left.explains.total_cmp(&right.explains))
}
