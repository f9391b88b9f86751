//! Puts JavaScript's frames in place of the native ones that V8 runs them in.

use super::module::Module;
use super::script::ScriptSpot;
use super::space::AddressSpace;
use super::unwind::{RawStack, Spot, unwind};
use crate::host::resident::WORD;
use crate::model::frame::{Language, Purpose};
use crate::model::ids::Address;
use crate::model::record::StackCopy;
use crate::runtime::managed::v8::{Frame, Frames};
use crate::runtime::plumbing;

/// In place of a context, in the frame through which a script enters V8 to collect or to compile. What V8
/// allocates there falls on the line that churns. Builtins, Node's bindings and addons have other marks.
const UPKEEP_MARK: u64 = 6;

/// Node's own frames are left out, but for the one that called the C library. So are those of its
/// event loop, which would else be blamed where only Node's own modules run. A write to a container's length
/// gets no lines at all, unless they are certain.
pub fn stack(
    frames: &mut Frames,
    node: &Module,
    space: &AddressSpace,
    copy: &StackCopy,
    has_written: bool,
) -> RawStack {
    let (native, extents) = unwind(space, copy);
    let (mut spots, mut is_at_top, mut innermost_mark) = (Vec::new(), true, None);
    frames.begin();
    for (index, (spot, extent)) in native.spots.iter().zip(&extents).enumerate() {
        let generated_at = match spot {
            Spot::Anonymous(address) => Some(address.0),
            Spot::InFile(module, _) if module.serial != node.serial => {
                spots.push(spot.clone());
                continue;
            }
            Spot::InFile(_, offset) if node.has_unwind_rule(*offset) => {
                spots.extend((std::mem::take(&mut is_at_top) && index > 0).then(|| spot.clone()));
                continue;
            }
            _ => None,
        };
        // A watchpoint fires after the instruction that writes.
        let generated_at = generated_at.map(|at| at - u64::from(at == copy.ip && at > 0));
        let below = |words: u64| copy.word(extent.end.checked_sub((2 + words) * WORD)?);
        innermost_mark.get_or_insert_with(|| below(1));
        let Some(mut frame) = Frame::read(generated_at, below) else { continue };
        frame.has_written = has_written && index == 0 && generated_at.is_some();
        // A builtin makes no frame on its fast path, so the frame is still its caller's. In one of
        // its own, the top word may be left from an earlier call.
        if index == 0 && generated_at.is_none() && !frames.is_builtins(&frame) {
            frame.generated_at = copy
                .word(copy.sp)
                .filter(|&after| space.find(Address(after)).is_none() && frames.is_generated(after))
                .map(|after| after - 1);
        }
        for line in frames.lines(&frame).iter() {
            spots.push(Spot::Script(ScriptSpot::new(Language::Node, line.clone())));
            is_at_top = false;
        }
    }
    let Some(outermost) = spots.iter().rposition(|it| matches!(it, Spot::Script(_))) else {
        return native;
    };
    spots.truncate(outermost + 1);
    if has_written && !is_certain(&spots) {
        return native;
    }
    let is_upkeep = innermost_mark == Some(Some(UPKEEP_MARK));
    RawStack { spots, purpose: if is_upkeep { Purpose::Pool } else { native.purpose }, ..native }
}

/// Whether each frame has its line, as far as the application's innermost. One that lacks it may hide
/// inlined calls, and the line to blame among them.
fn is_certain(spots: &[Spot]) -> bool {
    let mut lines = spots.iter().filter_map(|spot| match spot {
        Spot::Script(spot) => Some(spot.line.as_ref().filter(|it| it.line.is_some())),
        _ => None,
    });
    let is_librarys = |file: &str| plumbing::is_script_library(file) || plumbing::is_package(file);
    lines.find(|line| line.is_none_or(|it| !is_librarys(&it.file))).is_none_or(|it| it.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::frame::ScriptLine;

    fn is_certain_of(frames: &[Option<(&str, Option<u32>)>]) -> bool {
        let line =
            |(file, line): (&str, _)| ScriptLine { function: "f".into(), file: file.into(), line };
        let spots =
            frames.iter().map(|it| Spot::Script(ScriptSpot::new(Language::Node, it.map(line))));
        is_certain(&Vec::from_iter(spots))
    }

    #[test]
    fn a_frame_with_no_line_casts_doubt_only_within_the_applications() {
        let (own, timers) = (Some(("/srv/shop.js", Some(7))), Some(("node:internal/timers", None)));
        let package = Some(("/srv/node_modules/cache/index.js", Some(3)));
        assert!(is_certain_of(&[package, own, timers, None]) && is_certain_of(&[package]));
        assert!(!is_certain_of(&[timers]) && !is_certain_of(&[None, own]));
        assert!(!is_certain_of(&[package, Some(("/srv/shop.js", None)), own]));
    }
}
