//! Takes the values out of a statement.
//!
//! A SQL parser would refuse a statement that is cut short or in an unknown dialect, and so give
//! nothing. This keeps only words and punctuation, and treats doubtful text as a value.

use crate::model::text::clip;

const MAX_STATEMENT_BYTES: usize = 160;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Double quotes make a string, and `#` a comment.
    MySql,
    /// Double quotes make a name, and `$tag$` a string.
    Postgres,
}

pub fn statement(sql: &[u8], dialect: Dialect) -> String {
    let (mut rest, mut shape) = (sql, String::new());
    while let [first, ..] = *rest
        && shape.len() <= 2 * MAX_STATEMENT_BYTES
    {
        let is_mysql = dialect == Dialect::MySql;
        let run = |of: fn(&u8) -> bool| rest.iter().take_while(|it| of(it)).count();
        let until = |end: &[u8], from: usize| {
            memchr::memmem::find(&rest[from..], end).map_or(rest.len(), |at| from + at + end.len())
        };
        let (length, token): (usize, &[u8]) = match rest {
            [b'/', b'*', ..] => (comment(rest), b" "),
            [b'-', b'-', ..] => (until(b"\n", 2), b" "),
            [b'#', ..] if is_mysql => (until(b"\n", 1), b" "),
            [b'\'', ..] => (string(rest, is_mysql || shape.ends_with(['E', 'e'])), b"?"),
            [b'"', ..] if is_mysql => (string(rest, true), b"?"),
            [b'"' | b'`', ..] => (until(&[first], 1), &rest[..until(&[first], 1)]),
            [b'$', b'0'..=b'9', ..] | [b'0'..=b'9', ..] => {
                (run(|&it| is_word(&it) || it == b'.'), b"?")
            }
            [b'$', tag @ ..] if !is_mysql => {
                let opening =
                    &rest[..rest.len().min(tag.iter().take_while(|&&it| it != b'$').count() + 2)];
                (until(opening, opening.len()), b"?")
            }
            _ if is_word(&first) => (run(is_word), &rest[..run(is_word)]),
            _ if first.is_ascii_graphic() => (1, &rest[..1]),
            _ => (1, b" "),
        };
        rest = &rest[length..];
        if token != b" " || !(shape.is_empty() || shape.ends_with(' ')) {
            let is_name = is_word(&token[0]) || token.len() > 1;
            let follows = |word: &str| shape.to_ascii_uppercase().ends_with(word);
            let token = if is_name && (is_generated(token) || follows("SAVEPOINT ")) {
                b"?"
            } else {
                token
            };
            shape += &String::from_utf8_lossy(token);
        }
        // Lists of any length collapse to the same text, so they count as one statement.
        for (repeated, once) in
            [("?, ?", "?"), ("?,?", "?"), ("(?), (?)", "(?)"), ("(?),(?)", "(?)")]
        {
            if let Some(start) = shape.strip_suffix(repeated) {
                shape = format!("{start}{once}");
            }
        }
    }
    clip(shape.trim_end_matches([' ', ';']), MAX_STATEMENT_BYTES)
}

/// Such as Django's names of cursors, which have a thread's id in them.
fn is_generated(name: &[u8]) -> bool {
    const DIGITS: usize = 9;
    name.windows(DIGITS).any(|run| run.iter().all(u8::is_ascii_digit))
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

/// PostgreSQL's comments nest. MySQL's do not, but treating them so can only hide more text.
fn comment(text: &[u8]) -> usize {
    let (mut depth, mut at) = (1, 2);
    while at < text.len() && depth > 0 {
        (depth, at) = match text[at..] {
            [b'/', b'*', ..] => (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    at
}

/// A server setting decides whether a backslash escapes a quote. A wrong guess would expose the
/// next string's contents, so a string that does not fit the default hides the rest of the
/// statement.
fn string(text: &[u8], has_escapes: bool) -> usize {
    let (quote, mut at) = (text[0], 1);
    while at < text.len() {
        at += match text[at..] {
            [b'\\', next, ..] if next == quote && (!has_escapes || ends_value(&text[at + 2..])) => {
                text.len()
            }
            [b'\\', ..] if has_escapes => 2,
            [first, next, ..] if first == quote && next == quote => 2,
            [first, ..] if first == quote => return at + 1,
            _ => 1,
        };
    }
    text.len()
}

fn ends_value(after_quote: &[u8]) -> bool {
    after_quote.first().is_none_or(|next| !next.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_comments_and_the_length_of_lists_are_left_out() {
        for (dialect, sql, shape) in [
            (
                Dialect::MySql,
                "SELECT  *\nFROM `t2` WHERE a = \"x\" AND b IN (1, 2.5, 0xff);",
                "SELECT * FROM `t2` WHERE a = ? AND b IN (?)",
            ),
            (
                Dialect::MySql,
                r"INSERT INTO t VALUES ('it\'s', 'b''c'), (3, 4) # why",
                "INSERT INTO t VALUES (?)",
            ),
            (
                Dialect::Postgres,
                r#"/* a /* b */ c */ SELECT "Name", $1, $t$ $$ $t$ -- d"#,
                r#"SELECT "Name", ?"#,
            ),
            (
                Dialect::Postgres,
                r"UPDATE t SET a = E'x\'y' WHERE b = 'cut sho",
                "UPDATE t SET a = E? WHERE b = ?",
            ),
        ] {
            assert_eq!(statement(sql.as_bytes(), dialect), shape);
        }
    }

    #[test]
    fn names_that_are_made_up_for_each_use_are_left_out() {
        for (sql, shape) in [
            (r#"SAVEPOINT "s140211_x7""#, "SAVEPOINT ?"),
            ("rollback to savepoint `active_record_1`", "rollback to savepoint ?"),
            ("RELEASE SAVEPOINT sa_savepoint_12", "RELEASE SAVEPOINT ?"),
            (
                r#"FETCH FORWARD 100 FROM "_django_curs_140211837163328_sync_3""#,
                "FETCH FORWARD ? FROM ?",
            ),
            ("SELECT sha256 FROM events_20260301", "SELECT sha256 FROM events_20260301"),
        ] {
            assert_eq!(statement(sql.as_bytes(), Dialect::Postgres), shape);
        }
    }

    #[test]
    fn a_backslash_under_either_setting_turns_no_string_inside_out() {
        for dialect in [Dialect::MySql, Dialect::Postgres] {
            for sql in [
                r"SELECT 'a\', 'secret'",
                r"SELECT 'a\' secret', 'secret'",
                r"SELECT 'a\\', 'secret'",
            ] {
                assert!(!statement(sql.as_bytes(), dialect).contains("secret"), "{sql}");
            }
        }
    }
}
