//! Finds places in code from Maglev, V8's middle compiler, which keeps no table of positions.
//!
//! A call that may undo the code's assumptions has an exit to the interpreter. The table of safepoints
//! gives the exit's number, and the notes for relocation give its place in the script.
//!
//! An array grows with no call, but just after a check that has an exit too. That leads back to a
//! bytecode from which the code has had no effect and passed no jump's target. So of the bytecodes
//! from there, the first that can add to an array is the one.

use super::positions::Position;

const HEADER_BYTES: usize = 16;
/// An exit has four notes, each with its tag and a step in the code: its offset in the script, its
/// inlined call, a reason of one byte, and its number.
const NOTE_STARTS: [usize; 4] = [0, 6, 12, 15];
const EXIT_BYTES: usize = 21;
/// A tag has the kind of note above two bits that are set, and those four kinds follow each other.
const TAG_STEP: u8 = 4;

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// The exit of the call that returns to an offset. The count of safepoints is at `count_at`.
pub fn exit(safepoints: &[u8], count_at: usize, returns_to: u64) -> Option<u64> {
    let (count, widths) = safepoints.get(count_at..count_at + 8)?.split_at(4);
    let widths = Some(number(widths)).filter(|has_exits| has_exits & 1 == 1)?;
    let [registers, offset, exit] = [1, 4, 7].map(|shift| (widths >> shift & 7) as usize);
    // Each has its offset, its exit's number and offset plus one, a count of slots, and its registers.
    let all = safepoints.get(HEADER_BYTES..)?.chunks_exact(2 * offset + exit + 1 + registers);
    let found = all.take(number(count) as usize).find(|it| number(&it[..offset]) == returns_to)?;
    number(&found[offset..offset + exit]).checked_sub(1)
}

/// `notes` are as they lie in memory, where the last comes first.
pub fn position(mut notes: Vec<u8>, exit: u64) -> Option<Position> {
    notes.reverse();
    let value = |notes: &[u8], index: usize| number(&notes[NOTE_STARTS[index] + 2..][..4]);
    let is_exit = |notes: &&[u8]| {
        let follows = |pair: &[usize]| {
            notes[pair[0]].checked_add(TAG_STEP) == Some(notes[pair[1]]) && notes[pair[1] + 1] == 0
        };
        notes[0] % TAG_STEP == TAG_STEP - 1 && NOTE_STARTS.windows(2).all(follows)
    };
    let found = notes.windows(EXIT_BYTES).filter(is_exit).find(|it| value(it, 3) == exit)?;
    Some(Position::new(value(found, 0) as i32, value(found, 1) as i32))
}

/// The targets of the conditional jumps in code that ends at an offset, the last first. Some may be
/// other instructions' operands.
pub fn jumps(code: &[u8], end: u64) -> impl Iterator<Item = u64> {
    (0..).zip(code.windows(6).rev()).filter_map(move |(back, bytes)| match bytes {
        [0x0f, 0x80..=0x8f, step @ ..] => {
            end.checked_sub(back)?.checked_add_signed((number(step) as i32).into())
        }
        _ => None,
    })
}

/// Whether a place in a script, between these two texts, is a call of `push` or a store by index.
/// Node's own modules call it as `ArrayPrototypePush`.
pub fn adds_to_array(before: &str, after: &str) -> bool {
    let name = after.split(|it: char| !it.is_alphanumeric()).next().unwrap_or_default();
    ["push", "ArrayPrototypePush"].contains(&name)
        || (after.starts_with('=') && !after.starts_with("==") && before.trim_end().ends_with(']'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_with_an_exit_has_one() {
        // As V8 13.6 prints them: exit 9 at 0xa7, exit 13 at 0x36f, and none at 0x447.
        let header = [13, 0, 0, 0, 3, 0, 0, 0, 163, 0, 0, 0, 5, 0, 0, 0];
        let entries =
            [[167, 0, 10, 114, 5, 0, 0], [111, 3, 14, 130, 5, 0, 0], [71, 4, 0, 0, 0, 3, 5]];
        let table = [&header[..], entries.as_flattened()].concat();
        let exits = [0xa7, 0x36f, 0x447, 0xa8].map(|offset| exit(&table, 4, offset));
        assert_eq!(exits, [Some(9), Some(13), None, None]);
        assert_eq!(exit(&table[..10], 4, 0xa7), None);
    }

    #[test]
    fn the_checks_before_a_store_are_found_from_its_end() {
        // `jo 0x555`, a comparison, `jnc 0x438` and a store, which ends at 0xfb.
        let code = [
            0x0f, 0x80, 0x66, 4, 0, 0, 0x3b, 0xce, 0x0f, 0x83, 0x41, 3, 0, 0, 0x48, 0x89, 0x50,
            0x17,
        ];
        assert_eq!(Vec::from_iter(jumps(&code, 0xfb)), [0x438, 0x555]);
    }

    #[test]
    fn only_a_push_or_a_store_by_index_adds_to_an_array() {
        assert!(adds_to_array("sold.", "push(order)") && adds_to_array("sold[next] ", "= order"));
        for (before, after) in [("", "pushed++"), ("sold[0] ", "=== order"), ("last ", "= order")] {
            assert!(!adds_to_array(before, after), "{before}{after}");
        }
    }

    #[test]
    fn an_exit_has_its_offset_and_its_inlined_call() {
        let outer = [71, 4, 140, 0, 0, 0, 75, 0, 255, 255, 255, 255, 79, 0, 60, 83, 0, 8, 0, 0, 0];
        let inlined = [71, 4, 99, 1, 0, 0, 75, 0, 2, 0, 0, 0, 79, 0, 60, 83, 0, 9, 0, 0, 0];
        let notes: Vec<u8> =
            [&[59, 43, 91, 1][..], &outer, &inlined].concat().into_iter().rev().collect();
        let place = |exit| position(notes.clone(), exit).map(|it| (it.offset(), it.inlined_call()));
        assert_eq!(
            [8, 9, 10].map(place),
            [Some((Some(140), None)), Some((Some(355), Some(2))), None]
        );
    }
}
