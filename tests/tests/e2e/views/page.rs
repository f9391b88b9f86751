//! The HTML page and the flame graph, in Chromium and Firefox.

use std::path::{Path, PathBuf};

use memtide_tests::*;

use super::browser::{Browser, Chromium, Firefox};
use super::{fixture, report};

const CURVE_IS_DRAWN: &str = "document.querySelector('.plot .anonymous')?.getBBox().height > 50";
const SYSCALLS: &str = "section:last-of-type";

/// The format follows from the file's name.
fn write(recording: &Path, name: &str) -> (PathBuf, TempDir) {
    let folder = scratch();
    let page = folder.path().join(name);
    output_of(report(recording, "").arg("--out").arg(&page));
    (page, folder)
}

pub fn open(recording: &Path, name: &str) -> (Chromium, TempDir) {
    let (page, folder) = write(recording, name);
    (Chromium::open(&page), folder)
}

fn shows(browser: &mut impl Browser, function: &str) -> bool {
    browser.texts(".flame button").contains(&function.into())
}

fn legend(browser: &mut impl Browser) -> String {
    browser.texts(".legend").remove(0)
}

fn calls(browser: &mut impl Browser) -> Vec<u64> {
    let cells = browser.texts(&format!("{SYSCALLS} td[data-title=calls]"));
    cells.iter().map(|count| count.replace(',', "").parse().unwrap()).collect()
}

fn with_a_mouse(browser: &mut impl Browser) {
    assert_eq!(browser.texts("h1"), ["Found 1 leak."]);
    assert!(browser.texts(".finding b")[0].starts_with("→ remember_visit (shop.c:"));
    assert_eq!(browser.texts(".plot .mark"), ["leak"]);
    let before = legend(browser);
    browser.click(".plot", "leak");
    assert_ne!(legend(browser), before, "the legend follows the pointer");

    assert_eq!(browser.texts(".flame .blamed"), ["remember_visit"]);
    browser.click(".flame button", "load_catalog");
    assert!(shows(browser, "main") && !shows(browser, "remember_visit"));
    browser.click(".flame button", "all");
    assert!(shows(browser, "remember_visit"));

    browser.click(&format!("{SYSCALLS} th button"), "calls");
    assert!(calls(browser).is_sorted());
}

fn with_the_keyboard_alone(browser: &mut impl Browser) {
    browser.tab_to(".plot", "");
    let mut legends = vec![legend(browser)];
    for key in ["Home", "ArrowRight"] {
        browser.press(key);
        assert!(!legends.contains(&legend(browser)), "{key} does not move along the curve");
        legends.push(legend(browser));
    }

    browser.tab_to("input", "");
    ["v", "i", "s", "i", "t"].iter().for_each(|letter| browser.press(letter));
    let title = browser.evaluate("document.querySelector('.flame .found').title");
    let share = title.as_str().unwrap().split([',', ':']).nth(1).unwrap();
    assert_eq!(browser.texts(".matches"), [format!("1 match,{share} of all")]);

    browser.tab_to(".flame button", "load_catalog");
    browser.press("Enter");
    assert!(!shows(browser, "remember_visit"));
    browser.evaluate("document.querySelector('input').focus()");
    browser.tab_to(".flame button", "all");
    browser.press("Enter");

    assert!(!calls(browser).iter().rev().is_sorted());
    browser.tab_to(&format!("{SYSCALLS} th button"), "calls");
    browser.press("Enter");
    assert!(calls(browser).iter().rev().is_sorted());
}

fn on_a_phone(browser: &mut impl Browser) {
    browser.set_width(390);
    browser.wait_until(
        "innerWidth == 390 && document.querySelector('.plot line')?.x2.baseVal.value < 390",
    );
    browser.evaluate("document.querySelectorAll('details').forEach(e => e.open = true)");
    let cut_off = "[...document.querySelectorAll('html, .card, .finding *, table, th, td, summary, pre')]
        .filter(e => e.getBoundingClientRect().right > 390 || (e.clientWidth > 0 && e.scrollWidth > e.clientWidth + 1))
        .map(e => e.outerHTML.slice(0, 80))";
    assert_eq!(browser.evaluate(cut_off), Value::Array(Vec::new()));

    let before = legend(browser);
    browser.tap(".plot", "leak");
    assert_ne!(legend(browser), before, "the values stay when the finger lifts");
    browser.tap(".flame button", "load_catalog");
    wait_until("a tap zooms", || !shows(browser, "remember_visit"));
}

fn in_the_dark(browser: &mut impl Browser) {
    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.evaluate(background);
    browser.prefer_dark();
    browser.wait_until(&format!("{background} != {light}"));
    browser.click("button", "Light");
    assert_eq!(browser.evaluate(background), light);
}

fn use_in_every_way(browser: &mut impl Browser) {
    browser.wait_until(CURVE_IS_DRAWN);
    with_the_keyboard_alone(browser);
    with_a_mouse(browser);
    in_the_dark(browser);
    on_a_phone(browser);
}

#[test]
fn it_works_in_chromium_with_no_network_and_no_error() {
    let (mut browser, _folder) = open(&fixture(), "report.html");
    use_in_every_way(&mut browser);
    assert_eq!(browser.complaints(), [] as [Value; 0]);
    browser.evaluate("console.error('a check that can fail')");
    assert_eq!(browser.complaints().len(), 1);
}

#[test]
fn it_works_in_firefox() {
    let (page, _folder) = write(&fixture(), "report.html");
    use_in_every_way(&mut Firefox::open(&page));
}
