//! Decodes V8's tables from places in code to places in a script.

/// A place in a script's text, and the inlined call that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    /// Either is -1 where there is none.
    pub fn new(offset: i32, inlined_call: i32) -> Self {
        let field = |value: i32, bits: u32| (i64::from(value) + 1) as u64 & ((1 << bits) - 1);
        Self(field(offset, 30) << 1 | field(inlined_call, 16) << 31)
    }

    /// In characters. `None` if it is unknown, or is a line of V8's own source.
    pub fn offset(self) -> Option<u64> {
        (self.0 >> 1 & ((1 << 30) - 1)).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    /// The same place in another's inlined call.
    pub fn within(self, other: Self) -> Self {
        Self(self.0 & ((1 << 31) - 1) | other.0 >> 31 << 31)
    }

    pub fn inlined_call(self) -> Option<u64> {
        (self.0 >> 31 & 0xffff).checked_sub(1)
    }
}

/// Numbers of seven bits to a byte, the lowest first.
fn numbers(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let (number, rest) = bytes.split_at(bytes.iter().position(|byte| byte & 0x80 == 0)? + 1);
        bytes = rest;
        Some(number.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)))
    })
}

/// Offsets in the code, rising, with their positions. The table has the changes of both.
pub fn entries(table: &[u8]) -> impl Iterator<Item = (u64, Position)> {
    let mut changes = numbers(table).map(|it| (it >> 1) as i64 ^ -((it & 1) as i64));
    let (mut at, mut position) = (0u64, 0u64);
    std::iter::from_fn(move || {
        let (step, change) = changes.next().zip(changes.next())?;
        // A negative step marks an expression, and any other a statement.
        at = at.saturating_add(if step < 0 { !step } else { step } as u64);
        position = position.wrapping_add_signed(change);
        Some((at, Position(position)))
    })
}

/// The last entry at or before an offset in the code.
pub fn position(table: &[u8], offset: u64) -> Option<Position> {
    entries(table).take_while(|&(at, _)| at <= offset).last().map(|(_, position)| position)
}

/// The bytecode that an offset in baseline code belongs to. `table` has the size of the prologue, and
/// then that of each bytecode's code. `sizes` is as in the layout.
pub fn bytecode_offset(table: &[u8], bytecode: &[u8], sizes: &str, offset: u64) -> Option<u64> {
    let size = |scale: usize, opcode: u8| {
        let digit = sizes.as_bytes().get(scale * sizes.len() / 3 + usize::from(opcode))?;
        char::from(*digit).to_digit(36).map(|it| it as usize)
    };
    let mut lengths = numbers(table);
    let (mut end, mut at) = (lengths.next().filter(|&prologue| prologue <= offset)?, 0);
    for length in lengths {
        end = end.saturating_add(length);
        if offset < end {
            return Some(at as u64);
        }
        // The first two are prefixes, which widen the operands of the next.
        at += match *bytecode.get(at)? {
            prefix @ (0 | 1) => 1 + size(usize::from(prefix) + 1, *bytecode.get(at + 1)?)?,
            opcode => size(0, opcode)?,
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_has_the_position_of_the_last_entry_before_it() {
        // A statement at 2 and character 99, and an expression at 7 and character 94.
        let table = [4, 0x90, 3, 11, 19];
        let offsets = [1, 2, 6, 7, 900].map(|at| position(&table, at).and_then(Position::offset));
        assert_eq!(offsets, [None, Some(99), Some(99), Some(94), Some(94)]);
        assert_eq!(position(&[0x80; 40], 0), None);
    }

    #[test]
    fn a_prefix_counts_with_the_bytecode_that_it_widens() {
        let (table, bytecode, sizes) = ([10, 4, 4, 4], [2, 9, 0, 2, 9, 9, 2, 9], "112113115");
        let offsets = [9, 10, 14, 21, 22].map(|at| bytecode_offset(&table, &bytecode, sizes, at));
        assert_eq!(offsets, [None, Some(0), Some(2), Some(6), None]);
    }
}
