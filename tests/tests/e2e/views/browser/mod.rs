//! What a person does in a browser.

mod chromium;
mod firefox;

use memtide_tests::*;

pub use self::chromium::Chromium;
pub use self::firefox::Firefox;

pub trait Browser {
    fn evaluate(&mut self, expression: &str) -> Value;
    fn click_at(&mut self, point: [i64; 2]);
    fn tap_at(&mut self, point: [i64; 2]);
    /// A letter, or `Tab`, `Enter`, `Home` or `ArrowRight`.
    fn press(&mut self, key: &str);
    fn set_width(&mut self, pixels: u32);
    fn prefer_dark(&mut self);

    #[track_caller]
    fn wait_until(&mut self, condition: &str) {
        wait_until(condition, || self.evaluate(condition) == true);
    }

    /// The text of each element that a selector finds.
    fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = format!("[...document.querySelectorAll({selector:?})].map(e => e.textContent)");
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    /// Scrolls to the first element with this text in it.
    #[track_caller]
    fn middle_of(&mut self, selector: &str, text: &str) -> [i64; 2] {
        let middle = self.evaluate(&format!(
            "(found => {{
                found.scrollIntoView({{block: 'center'}});
                const box = found.getBoundingClientRect();
                return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
            }})([...document.querySelectorAll({selector:?})].find(e => e.textContent.includes({text:?})))"
        ));
        serde_json::from_value(middle).unwrap()
    }

    #[track_caller]
    fn click(&mut self, selector: &str, text: &str) {
        let point = self.middle_of(selector, text);
        self.click_at(point);
    }

    #[track_caller]
    fn tap(&mut self, selector: &str, text: &str) {
        let point = self.middle_of(selector, text);
        self.tap_at(point);
    }

    /// Presses Tab until the focus is on such an element.
    #[track_caller]
    fn tab_to(&mut self, selector: &str, text: &str) {
        let is_there = format!(
            "(e => e.matches({selector:?}) && e.textContent.includes({text:?}))(document.activeElement)"
        );
        let reached = (0..200).any(|_| {
            self.press("Tab");
            self.evaluate(&is_there) == true
        });
        assert!(reached, "the keyboard cannot reach {selector} {text}");
    }
}
