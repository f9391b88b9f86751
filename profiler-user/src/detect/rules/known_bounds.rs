//! Strikes out growth that has levelled off before in this service, until it goes past that level.

use super::Facts;
use crate::detect::parameters::BOUND_MARGIN;
use crate::detect::services::FindingId;
use crate::detect::verdict::Verdicts;
use crate::event::LeakKind;

pub fn apply(Facts { history, services, .. }: &Facts<'_>, verdicts: &mut Verdicts) {
    let (process, size) = (&history.description.process, history.sizes.memory().last());
    let is_within =
        |finding| services.bound(finding).is_some_and(|bound| size < bound * BOUND_MARGIN);
    verdicts.named.retain(|it| !is_within(FindingId::new(process, it.kind, Some(it.culprit))));
    verdicts
        .unnamed
        .retain(|it| it.kind == LeakKind::Descriptor || !is_within(FindingId::of_growth(process)));
}
