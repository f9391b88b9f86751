//! What `inspect` shows on a terminal, and how reports show it later.

use memtide_tests::*;

use super::browser::Browser;
use super::terminal::Terminal;
use super::{page, report, report_json};
use crate::inspect::scripts::retaining_script;

#[test]
fn enter_ends_the_wait_and_the_tables_are_in_reports_too() {
    require::root();
    let (mut script, folder) =
        (Process::ready(&mut retaining_script(&Language::Python.debian())), scratch());
    let file = folder.path().join("events.jsonl");
    let flags = format!("inspect --pid {} --duration 1h --top 2 --output - --output", script.pid());
    let terminal = Terminal::run(memtide_command(&flags).arg(&file));
    terminal.wait_for("Enter ends the wait");
    script.ask("list 40000");
    let screen = terminal.press("Enter").assert_restored(0);
    let summary = output_of(&mut report(&file, ""));
    for text in [&screen, &summary] {
        assert!(
            text.contains("Visit objects take") && text.contains("variable KEPT → list"),
            "{text}"
        );
    }
    assert!(screen.contains("+40,000"), "{screen}");
    assert_eq!(report_json(&file, "--view census")["census"][0]["type_name"], "Visit");
    assert_eq!(report_json(&file, "--view holders")["holders"][0]["name"], "KEPT");

    let (mut browser, _folder) = page::open(&file, "report.html");
    assert!(browser.texts("td").contains(&"KEPT → list".to_owned()));
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}
