//! Splits input into lines without ever holding a long one.

use std::io::{self, BufRead, Read};

/// memtide's own lines are under 8,000 bytes. The rest is room for what collectors add.
pub const MAX_LINE_BYTES: u64 = 1 << 20;
/// Input with no line break in this much is not text, and may never end.
const MAX_SKIPPED_BYTES: u64 = 256 << 20;

pub enum Line<'a> {
    Whole(&'a [u8]),
    TooLong,
}

pub struct Lines<R> {
    reader: R,
    line: Vec<u8>,
    limit: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self::with_limit(reader, MAX_LINE_BYTES)
    }

    pub fn with_limit(reader: R, limit: u64) -> Self {
        Self { reader, line: Vec::new(), limit }
    }

    pub fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        self.line.clear();
        let length = (&mut self.reader).take(self.limit + 1).read_until(b'\n', &mut self.line)?;
        if length as u64 <= self.limit || self.line.ends_with(b"\n") {
            return Ok((length > 0).then_some(Line::Whole(&self.line)));
        }
        if (&mut self.reader).take(MAX_SKIPPED_BYTES).skip_until(b'\n')? as u64 == MAX_SKIPPED_BYTES
        {
            let message = format!("it has no line break in {} MiB", MAX_SKIPPED_BYTES >> 20);
            return Err(io::Error::other(message));
        }
        Ok(Some(Line::TooLong))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_passed_over_without_being_held() {
        let input = io::repeat(b'x').take(20 * MAX_LINE_BYTES).chain(&b"\nnext"[..]);
        let mut lines = Lines::new(io::BufReader::new(input));
        assert!(matches!(lines.next_line().unwrap(), Some(Line::TooLong)));
        assert!(lines.line.capacity() as u64 <= 2 * MAX_LINE_BYTES);
        assert!(matches!(lines.next_line().unwrap(), Some(Line::Whole(b"next"))));
        assert!(lines.next_line().unwrap().is_none());
    }

    #[test]
    fn endless_input_with_no_line_break_is_an_error() {
        let mut lines = Lines::new(io::BufReader::new(io::repeat(0)));
        assert!(lines.next_line().is_err());
    }
}
