//! Cuts one direction of a connection into tokens, however the calls split it and whatever of it
//! was not captured.

use crate::model::traffic::Payload;

/// A token whose start is longer than this is given up.
const MAX_PENDING_BYTES: usize = 64 << 10;

pub enum Token {
    /// It has this many bytes, which need not all be at hand.
    Of(u64),
    /// More bytes are needed to tell.
    Unfinished,
    Invalid,
}

#[derive(Default)]
pub struct Stream {
    /// The start of a token that is unfinished.
    pending: Vec<u8>,
    /// What is yet to come of the last token.
    owed: u64,
}

impl Stream {
    /// Calls `next` with each token's start, and whether the bytes after those are missing. Returns
    /// false if it lost track of where tokens begin. The next buffer is then assumed to begin one.
    pub fn feed(&mut self, payload: &Payload, mut next: impl FnMut(&[u8], bool) -> Token) -> bool {
        let missing = payload.length.saturating_sub(payload.head.len() as u64);
        let mut buffer = std::mem::take(&mut self.pending);
        let mut rest = if buffer.is_empty() {
            &payload.head[..]
        } else {
            buffer.extend(&payload.head);
            &buffer[..]
        };
        let is_in_step = loop {
            let paid = self.owed.min(rest.len() as u64);
            (rest, self.owed) = (&rest[paid as usize..], self.owed - paid);
            if rest.is_empty() {
                break self.owed.checked_sub(missing).map(|owed| self.owed = owed).is_some();
            }
            match next(rest, missing > 0) {
                Token::Of(length @ 1..) => self.owed = length,
                Token::Unfinished if missing == 0 && rest.len() < MAX_PENDING_BYTES => {
                    self.pending = rest.to_vec();
                    break true;
                }
                _ => break false,
            }
        };
        self.owed = if is_in_step { self.owed } else { 0 };
        is_in_step
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    pub fn is_between_tokens(&self) -> bool {
        self.owed == 0 && self.pending.is_empty()
    }
}

/// A line without its ending, and its length with it.
pub fn line(bytes: &[u8]) -> Option<(&[u8], u64)> {
    let end = memchr::memchr(b'\n', bytes)?;
    Some((bytes[..end].strip_suffix(b"\r").unwrap_or(&bytes[..end]), end as u64 + 1))
}

pub fn number(digits: &[u8]) -> Option<u64> {
    // With room to add a header's length.
    std::str::from_utf8(digits).ok()?.parse::<u64>().ok().filter(|&number| number < 1 << 60)
}

/// The start of a message of `length` bytes, once enough of it has arrived to parse.
pub fn start_of(bytes: &[u8], length: u64, is_cut: bool) -> Option<&[u8]> {
    const ENOUGH_BYTES: u64 = 2048;
    let wanted = length.min(ENOUGH_BYTES) as usize;
    bytes.get(..wanted).or(is_cut.then_some(bytes))
}
