//! Decides which of several growing sites a process's growth cannot be explained without.
//!
//! To probes that came late, a full cache grows just as a leak does, since its new entries replace
//! ones that they never saw. But only the leak adds to a figure that covers everything. So each set of
//! sites is held against such a figure, and a site counts only if the sets without it are all far off.

use super::curve::Rate;
use super::parameters::{MAX_CANDIDATES, NEEDED_MARGIN, RATE_MATCH, SYSTEMATIC_ERROR};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The total cannot be explained without it.
    Needed,
    /// The total cannot be explained with it.
    RuledOut,
    Unknown,
}

/// One role for each site, in their order.
pub fn roles(total: Option<Rate>, sites: &[Rate]) -> Vec<Role> {
    let mut roles = vec![Role::Unknown; sites.len()];
    let Some(total) = total else { return roles };
    let mut fastest: Vec<usize> = (0..sites.len()).collect();
    fastest.sort_by(|&left, &right| sites[right].per_sec.total_cmp(&sites[left].per_sec));
    // Any of the slow ones may be growing too.
    let rest = fastest.drain(MAX_CANDIDATES.min(sites.len())..);
    let rest = rest.map(|site| sites[site].per_sec).sum::<f64>() / 2.0;
    let variance = total.error.powi(2) + (total.per_sec * SYSTEMATIC_ERROR).powi(2) + rest.powi(2);

    // For each site, the least misfit of the sets without it and of those with it.
    let (mut least, mut best) = (vec![[f64::INFINITY; 2]; fastest.len()], (f64::INFINITY, 0.0));
    for set in 0..1usize << fastest.len() {
        let members = fastest.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
        let (sum, variance) =
            members.map(|(_, &site)| sites[site]).fold((0.0, variance), |(sum, variance), it| {
                (
                    sum + it.per_sec,
                    variance + it.error.powi(2) + (it.per_sec * SYSTEMATIC_ERROR).powi(2) / 4.0,
                )
            });
        let misfit = (sum + rest - total.per_sec).powi(2) / variance.max(f64::MIN_POSITIVE);
        for (bit, least) in least.iter_mut().enumerate() {
            least[set >> bit & 1] = least[set >> bit & 1].min(misfit);
        }
        best = if misfit < best.0 { (misfit, sum) } else { best };
    }
    // Where no set fits well, the error must be larger than was thought.
    let (misfit, sum) = best;
    let margin = NEEDED_MARGIN * misfit.max(1.0);
    let is_explained = sum + rest >= total.per_sec / RATE_MATCH;
    for (site, [without, with]) in fastest.into_iter().zip(least) {
        if without - with >= margin && is_explained {
            roles[site] = Role::Needed;
        } else if with - without >= margin {
            roles[site] = Role::RuledOut;
        }
    }
    roles
}

#[cfg(test)]
mod tests {
    use super::Role::*;
    use super::*;

    fn of(total: f64, sites: &[f64]) -> Vec<Role> {
        let rate = |per_sec: f64| Rate { per_sec, error: 0.01 * per_sec.abs().max(1.0) };
        roles(Some(rate(total)), &sites.iter().copied().map(rate).collect::<Vec<_>>())
    }

    #[test]
    fn two_leaks_are_both_needed_and_a_cache_beside_a_leak_never_is() {
        assert_eq!(of(130.0, &[100.0, 30.0]), [Needed, Needed]);
        assert_eq!(of(100.0, &[100.0, 30.0]), [Needed, RuledOut]);
        assert_eq!(of(100.0, &[100.0, 500.0]), [Needed, RuledOut]);
        assert_eq!(of(104.0, &[100.0, 4.0]), [Needed, Unknown]);
        assert_eq!(of(0.0, &[100.0]), [RuledOut]);
    }

    #[test]
    fn where_two_sites_fit_alike_or_none_explains_the_total_none_is_needed() {
        assert_eq!(of(100.0, &[100.0, 97.0]), [Unknown, Unknown]);
        assert_eq!(of(1000.0, &[100.0]), [Unknown]);
        assert_eq!(roles(None, &[Rate::default()]), [Unknown]);
    }

    #[test]
    fn growth_that_probes_do_not_see_is_not_put_on_a_small_cache() {
        assert_eq!(of(130.0, &[100.0, 10.0]), [Needed, Unknown]);
    }
}
