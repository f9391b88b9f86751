//! The scores that a change must not make worse.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::Row;

const HEADING: &str =
    "# Name, leaks named, false alarms. `cargo xtask replay --update` writes this.\n";

fn path() -> PathBuf {
    memtide_tests::root().join("replay/scores.txt")
}

fn figures(row: &Row) -> [usize; 2] {
    [row.score.named.len(), row.score.false_alarms]
}

pub fn write(rows: &[Row]) -> ExitCode {
    let line = |row: &Row| format!("{} {} {}\n", row.name, figures(row)[0], figures(row)[1]);
    fs::write(path(), HEADING.to_owned() + &rows.iter().map(line).collect::<String>()).unwrap();
    ExitCode::SUCCESS
}

pub fn check(rows: &[Row]) -> ExitCode {
    let text = fs::read_to_string(path()).unwrap();
    let recorded = |name: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
        let (named, alarms) = line.trim().split_once(' ')?;
        Some([named.parse().ok()?, alarms.parse().ok()?])
    };
    let (mut failed, mut has_improved) = (0, false);
    for row in rows {
        let (name, now @ [named, alarms]) = (&row.name, figures(row));
        match recorded(name) {
            Some(before @ [was_named, had_alarms])
                if named >= was_named && alarms <= had_alarms =>
            {
                has_improved |= now != before;
                continue;
            }
            Some([was_named, had_alarms]) => println!(
                "{name} is worse: {named} named and {alarms} false alarms, from {was_named} and {had_alarms}"
            ),
            None => println!("{name} is not in {}", path().display()),
        }
        failed += 1;
    }
    if has_improved {
        println!("Some scores are better: keep them with `cargo xtask replay --update`.");
    }
    println!("{} passed, {failed} failed", rows.len() - failed);
    ExitCode::from(u8::from(failed > 0))
}
