//! The locations at which a case's leak counts as named.

use std::fs;

use super::cases::Case;

/// The comment on a workload's lines that call the package.
const MARK: &str = "leaks here";

pub struct Accepted {
    functions: &'static [&'static str],
    /// As `file:line`.
    lines: Vec<String>,
}

impl Accepted {
    pub fn of(case: &Case) -> Self {
        let source = fs::read_to_string(case.source()).unwrap();
        let marked = (1..).zip(source.lines()).filter(|(_, line)| line.ends_with(MARK));
        let lines: Vec<_> =
            marked.map(|(number, _)| format!("{}:{number}", case.workload)).collect();
        assert!(!lines.is_empty(), "no line of {} ends with {MARK:?}", case.workload);
        Self { functions: case.functions, lines }
    }

    /// `location` is as in an event: a function, and then perhaps its place in brackets.
    pub fn contains(&self, location: &str) -> bool {
        let (function, place) = location.rsplit_once(" (").unwrap_or((location, ""));
        // Rust puts a path before a name, and gcc a suffix such as `.part.0` after it.
        let name = function.rsplit("::").next().and_then(|name| name.split(['.', '<']).next());
        // Cases in Go and Java list whole names. Go puts a suffix such as `.func1` after a closure's.
        let outside_closures = function.split_once(".func").map_or(function, |(outer, _)| outer);
        self.functions.contains(&function)
            || self.functions.contains(&outside_closures)
            || name.is_some_and(|name| self.functions.contains(&name))
            || self.lines.iter().any(|line| place.strip_suffix(')') == Some(line))
    }
}

#[cfg(test)]
mod tests {
    use super::super::cases;
    use super::*;

    fn accepted() -> Accepted {
        Accepted { functions: &["clear"], lines: vec!["shop.py:12".into()] }
    }

    #[test]
    fn the_fixed_function_is_accepted_however_it_is_decorated() {
        for location in ["clear", "clear.part.0 (a.so+0x10)", "lru::Cache<K, V>::clear (lib.rs:7)"]
        {
            assert!(accepted().contains(location), "{location}");
        }
        assert!(!accepted().contains("unclear (lib.rs:7)"));
    }

    #[test]
    fn only_the_marked_line_of_the_workload_is_accepted() {
        assert!(accepted().contains("block in handle (shop.py:12)"));
        for location in ["handle (shop.py:13)", "handle (shop.py:120)", "handle (workshop.py:12)"] {
            assert!(!accepted().contains(location), "{location}");
        }
    }

    #[test]
    fn a_function_in_go_is_accepted_by_its_whole_name() {
        let functions = &["net/http.(*Transport).roundTrip"];
        let accepted = Accepted { functions, lines: vec!["shop.go:12".into()] };
        for (location, is_accepted) in [
            ("net/http.(*Transport).roundTrip (transport.go:600)", true),
            ("net/http.(*Transport).roundTrip", true),
            ("net/http.(*Transport).roundTrip.func1 (transport.go:610)", true),
            ("main.(*Shop).order (shop.go:12)", true),
            ("net/http.(*persistConn).roundTrip (transport.go:2600)", false),
            ("net/http.(*Transport).roundTripper (transport.go:700)", false),
            ("main.(*Shop).order (shop.go:13)", false),
        ] {
            assert_eq!(accepted.contains(location), is_accepted, "{location}");
        }
    }

    #[test]
    fn a_method_in_java_is_accepted_by_its_whole_name() {
        let functions = &["java.util.zip.Inflater.<init>"];
        let accepted = Accepted { functions, lines: vec!["Cart.java:41".into()] };
        for (location, is_accepted) in [
            ("java.util.zip.Inflater.<init> (Inflater.java:130)", true),
            ("shop.Cart.add (Cart.java:41)", true),
            ("shop.Cart$Line.lambda$add$0 (Cart.java:41)", true),
            ("java.util.zip.Deflater.<init> (Deflater.java:130)", false),
            ("java.util.zip.Inflater.inflate (Inflater.java:370)", false),
            ("shop.Cart.add (Cart.java:42)", false),
        ] {
            assert_eq!(accepted.contains(location), is_accepted, "{location}");
        }
    }

    #[test]
    fn every_workload_marks_a_line() {
        cases::ALL.iter().for_each(|case| drop(Accepted::of(case)));
    }
}
