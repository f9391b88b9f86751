//! Routes and requests, in each view.

use memtide_tests::*;

use super::browser::{Browser, Chromium};
use super::terminal::Terminal;
use super::{page, report, report_json};

#[test]
fn routes_and_requests_show_in_reports_in_top_and_in_the_page() {
    let (app, folder) =
        (App::gunicorn(&root().join("tests/workloads/routes/shop.py"), ""), scratch());
    let file = folder.path().join("events.jsonl");
    let flags = format!(
        "--pid {} --interval 200ms --requests --output - --output {}",
        app.master.pid(),
        file.display()
    );
    let (mut memtide, client) = (Memtide::watch(&flags), Client::closing(app.port));
    ["/users/1", "/work", "/users/2"].iter().for_each(|path| drop(client.get(path)));
    memtide.wait_until("all are counted", |events| events.of("route").total("count") == 3);
    memtide.stop();

    let routes = report_json(&file, "--view routes");
    let row = |it: &Value| (it.text("route").to_owned(), it.int("count"), it.int("fds_left_open"));
    assert_eq!(
        routes.list("routes").iter().map(row).collect::<Vec<_>>(),
        [("/work".into(), 1, 1), ("/users/:id".into(), 2, 0)]
    );
    let requests = output_of(&mut report(&file, "--view requests"));
    assert!(
        requests.find("GET /work").unwrap() < requests.find("GET /users/:id").unwrap(),
        "{requests}"
    );

    let terminal = Terminal::run(memtide_command("top").arg(&file));
    let screen = terminal.resize(160, 24).wait_for("GET /users/:id");
    assert!(screen.lines().any(|line| line.contains(" 3 GET /users/:id")), "{screen}");

    let (mut browser, _folder) = page::open(&file, "report.html");
    let rows = |browser: &mut Chromium| browser.texts("section:last-of-type tbody tr");
    assert!(rows(&mut browser)[0].contains("GET /work"));
    browser.click("section:last-of-type th button", "time");
    browser.click("section:last-of-type th button", "time");
    assert!(rows(&mut browser)[0].contains("GET /users/:id"));
    browser.click("section:last-of-type summary", "GET /work");
    assert!(browser.texts("details[open] pre")[0].contains("left open /etc/passwd"));
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}
