//! The rules. To add one, write its file with an `apply` function, and list it below.
//!
//! A rule knows no language, probe or clock. Its thresholds stand in `parameters.rs`.

mod candidates;
mod facts;
mod objects;

pub use self::facts::Facts;
use super::verdict::Verdicts;

macro_rules! rules {
    ($($name:ident,)*) => {
        $(mod $name;)*

        pub fn apply(facts: &Facts<'_>) -> Verdicts {
            let mut verdicts = Verdicts::default();
            $($name::apply(facts, &mut verdicts);)*
            verdicts
        }
    };
}

// In this order: each sees what those before it have concluded.
rules! {
    growing_sites,
    slow_sites,
    refills,
    recycled_workers,
    burst_survivors,
    awaited,
    growing_objects,
    garbage,
    small_objects,
    routes,
    descriptors,
    fragmentation,
    unattributed,
    evicting_caches,
    fading_growth,
    cycles,
    second_leaks,
    known_bounds,
    holders,
    shared_holders,
    lost_samples,
}
