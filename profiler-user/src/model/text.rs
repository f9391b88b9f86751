//! Text for events: that which a target controls, and numbers.

/// Cuts text so that it takes at most `limit` bytes in JSON, and marks the cut.
pub fn clip(text: &str, limit: usize) -> String {
    let mut room = limit.saturating_sub('…'.len_utf8());
    for (at, character) in text.char_indices() {
        let size = match character {
            '\0'..' ' => r"\u0000".len(),
            '"' | '\\' => 2,
            _ => character.len_utf8(),
        };
        let Some(left) = room.checked_sub(size) else { return format!("{}…", &text[..at]) };
        room = left;
    }
    text.to_owned()
}

/// With commas between the thousands.
pub fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipped_text_fits_however_it_is_escaped() {
        for text in ["a", "\u{1}", "\"", "é", "🦀"].map(|unit| unit.repeat(100)) {
            let json = serde_json::to_string(&clip(&text, 50)).unwrap();
            assert!((45..=52).contains(&json.len()), "{json}");
        }
        assert_eq!(clip("short", 50), "short");
    }
}
