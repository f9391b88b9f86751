//! Puts JavaScript's frames in place of the native ones that V8 runs them in.

use super::module::Module;
use super::script::ScriptSpot;
use super::space::AddressSpace;
use super::unwind::{RawStack, Spot, unwind};
use crate::host::resident::WORD;
use crate::model::frame::Language;
use crate::model::ids::Address;
use crate::model::record::StackCopy;
use crate::runtime::managed::v8::{Frame, Frames};

/// Node's own frames are left out, but for the one that called the C library.
pub fn stack(
    frames: &mut Frames,
    node: &Module,
    space: &AddressSpace,
    copy: &StackCopy,
) -> RawStack {
    let (native, extents) = unwind(space, copy);
    let (mut spots, mut has_script, mut is_at_top) = (Vec::new(), false, true);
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
            // A builtin makes no frame on its fast path, so the frame is still its caller's.
            _ => copy
                .word(copy.sp)
                .filter(|&after| index == 0 && space.find(Address(after)).is_none())
                .filter(|&after| frames.is_generated(after))
                .map(|after| after - 1),
        };
        // A watchpoint fires after the instruction that writes.
        let generated_at = generated_at.map(|at| at - u64::from(at == copy.ip && at > 0));
        let below = |words: u64| copy.word(extent.end.checked_sub((2 + words) * WORD)?);
        let Some(frame) = Frame::read(generated_at, below) else { continue };
        for line in frames.lines(&frame).iter() {
            spots.push(Spot::Script(ScriptSpot::new(Language::Node, line.clone())));
            (has_script, is_at_top) = (true, false);
        }
    }
    if has_script { RawStack { spots, ..native } } else { native }
}
