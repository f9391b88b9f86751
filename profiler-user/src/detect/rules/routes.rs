//! Blames the route whose requests made most of what a culprit holds.

use std::collections::BTreeMap;

use super::Facts;
use crate::detect::parameters::MAIN_SHARE;
use crate::detect::verdict::Verdicts;

pub fn apply(Facts { history, .. }: &Facts<'_>, verdicts: &mut Verdicts) {
    for named in &mut verdicts.named {
        let mut bytes = BTreeMap::new();
        for (site, route, held) in &history.routes.blocks {
            if history.blame(*site).is_some_and(|blame| blame.culprit == named.culprit) {
                *bytes.entry(route).or_insert(0.0) += held;
            }
        }
        let total: f64 = bytes.values().sum();
        let main = bytes.into_iter().find(|&(_, held)| held > total * MAIN_SHARE);
        named.route = named.route.take().or_else(|| main?.0.clone());
    }
}
