//! The tables that give the line of each instruction.

pub const INSTRUCTION_BYTES: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Table {
    /// Up to 3.9: pairs of the bytes to the next line's start, and the change of line there.
    Steps,
    /// 3.10: pairs of a run's bytes, and the change of line at its start.
    Ranges,
    Locations,
}

impl Table {
    /// `None` for an instruction that the compiler made up.
    pub fn line_at(self, table: &[u8], first_line: u32, instruction: u64) -> Option<u32> {
        if self == Self::Locations {
            return by_locations(table, first_line, instruction);
        }
        let (mut line, mut end) = (first_line, 0);
        for &[bytes, change] in table.as_chunks().0 {
            end += u64::from(bytes);
            let is_here = instruction < end / INSTRUCTION_BYTES;
            let change = Some(change as i8).filter(|&it| self == Self::Steps || it != i8::MIN);
            let next = line.checked_add_signed(change.unwrap_or(0).into())?;
            match self {
                Self::Steps if is_here => break,
                _ if is_here => return change.map(|_| next),
                _ => line = next,
            }
        }
        (self == Self::Steps).then_some(line)
    }
}

/// From 3.11. An entry's first byte has the top bit set, a form, and a length in instructions.
fn by_locations(table: &[u8], first_line: u32, instruction: u64) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 0xf;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        end += u64::from(entry[0] & 7) + 1;
        if instruction < end {
            return u32::try_from(line).ok().filter(|_| form != 15);
        }
    }
    None
}

/// Six bits to a byte, lowest first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).take_while(|&byte| byte & 0x40 != 0).count() + 1;
    let value =
        bytes.iter().take(length).rev().fold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_go_forward_back_and_missing() {
        // Two instructions on the first line, one on the next, one 100 on, one with no line, one 3 back.
        let table = [0x81, 0, 0xd8, 0, 0, 0xe8, 0x48, 0x03, 0xf8, 0xf0, 0x07, 0, 1, 1];
        let lines = [0, 1, 2, 3, 4, 5, 6]
            .map(|instruction| Table::Locations.line_at(&table, 7, instruction));
        assert_eq!(lines, [Some(7), Some(7), Some(8), Some(108), None, Some(105), None]);
    }

    #[test]
    fn older_tables_count_from_a_lines_start_or_its_end() {
        // Two instructions on the first line, one 3 on, and then 2 back.
        let lines = [0, 1, 2, 3, 9].map(|at| Table::Steps.line_at(&[4, 3, 2, 0xfe], 7, at));
        assert_eq!(lines, [7, 7, 10, 8, 8].map(Some));
        let table = [4, 0, 2, 3, 2, 0x80, 2, 0xfe];
        let lines = [0, 1, 2, 3, 4, 5].map(|at| Table::Ranges.line_at(&table, 7, at));
        assert_eq!(lines, [Some(7), Some(7), Some(10), None, Some(8), None]);
    }

    #[test]
    fn any_bytes_are_a_table_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut found = 0;
        for _ in 0..2000 {
            let table: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(..)).collect();
            for form in [Table::Steps, Table::Ranges, Table::Locations] {
                found +=
                    usize::from(form.line_at(&table, random.u32(..), random.u64(..40)).is_some());
            }
        }
        assert!(found > 3000);
    }
}
