//! Open files that keep growing.
//!
//! A server's rise and fall with its load, so a rise to where they have been before is no leak.

use super::Facts;
use crate::detect::curve::Curve;
use crate::detect::history::Levels;
use crate::detect::parameters::{
    CONFIDENCE_DESCRIPTORS, FILE_PEAK_WINDOWS, LEAST_ROUTE_DESCRIPTORS, MAIN_SHARE,
};
use crate::detect::verdict::{Unnamed, Verdicts, in_requests};
use crate::event::LeakKind;

pub fn apply(Facts { now, history, .. }: &Facts<'_>, verdicts: &mut Verdicts) {
    let files = history.sizes.files_are_growing().then(|| history.sizes.open_files());
    let Some(files) = files.filter(Curve::is_rising_now) else { return };
    let (per_sec, count) = (files.slope().unwrap_or(0.0), files.last());
    let (window, rise) = (history.window(), files.rise());
    let has_been_there = |levels: &Levels| {
        let peak = levels.peak(*now, window..window * FILE_PEAK_WINDOWS);
        count - peak < rise * MAIN_SHARE || levels.is_cycle(*now, rise, window)
    };
    if history.sizes.file_levels.as_ref().is_some_and(has_been_there) {
        return;
    }
    let is_to_blame =
        |held: u64| held >= LEAST_ROUTE_DESCRIPTORS && held as f64 >= rise * MAIN_SHARE;
    let route = history.routes.descriptors.clone().filter(|it| is_to_blame(it.1)).map(|it| it.0);
    let place = in_requests(route.as_deref());
    verdicts.unnamed.push(Unnamed {
        kind: LeakKind::Descriptor,
        per_sec,
        span: window,
        next_step: format!(
            "`ls -l /proc/{}/fd` shows which files they are.",
            history.description.process.pid
        ),
        confidence: CONFIDENCE_DESCRIPTORS,
        message: format!("Open files grow by {per_sec:.1} a second{place}, and are now {count}."),
        route,
        suspects: Vec::new(),
        held: None,
    });
}
