//! Pairs each leak that opened with the event that cleared it.

use memtide_tests::{Event, Events, Value};

pub struct Leak {
    pub opened: Value,
    pub cleared: Option<Value>,
}

pub fn of(events: &[Value]) -> Vec<Leak> {
    let leaks = events.of("leak");
    let pair = |opened: Value| {
        let clears =
            |it: &&Value| it.text("state") == "cleared" && it["leak_id"] == opened["leak_id"];
        Leak { cleared: leaks.iter().find(clears).cloned(), opened }
    };
    leaks.opened().into_iter().map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_cleared_only_by_its_own_id() {
        let events = [("open", "a"), ("open", "b"), ("cleared", "b")].map(|(state, id)| {
            Value::from_iter([("type", "leak"), ("state", state), ("leak_id", id)])
        });
        let cleared: Vec<bool> = of(&events).iter().map(|leak| leak.cleared.is_some()).collect();
        assert_eq!(cleared, [false, true]);
    }
}
