//! Text for events: that which a target controls, and numbers.

use std::borrow::Cow;

/// Whether a terminal would obey this character, or it would break or reorder a line.
pub fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// Escapes each control character, as in `\u{1b}`.
pub fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    let spell =
        |c: char| if needs_escape(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

/// The same JSON, with some characters that occur only inside its strings written as `\u` escapes.
pub fn escape_in_json(json: &str, unwanted: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if unwanted(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    escaped
}

/// Cuts text so that it takes at most `limit` bytes in JSON, and marks the cut.
pub fn clip(text: &str, limit: usize) -> String {
    let mut room = limit.saturating_sub('…'.len_utf8());
    for (at, character) in text.char_indices() {
        let size = match character {
            _ if needs_escape(character) => r"\u0000".len(),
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
