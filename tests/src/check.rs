//! The rules that every line of output must keep, whatever the test.

use std::sync::OnceLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

use crate::{Event, memtide_command, output_of};

const MAX_LINE_BYTES: usize = 8000;

/// Checks the lines of one run, from its first.
#[derive(Default)]
pub struct StreamCheck {
    run: Option<Value>,
    next_seq: u64,
}

impl StreamCheck {
    /// Parses a line that is short enough, fits the schema, and follows the last without a gap.
    #[track_caller]
    pub fn line(&mut self, line: &[u8]) -> Value {
        let event = Self::lone_line(line);
        assert_eq!(&event["run"], self.run.get_or_insert(event["run"].clone()), "in {event}");
        assert_eq!(event.int("seq") as u64, self.next_seq, "a gap in seq before {event}");
        self.next_seq += 1;
        event
    }

    /// The same without the order, for an output that may have dropped lines.
    #[track_caller]
    pub fn lone_line(line: &[u8]) -> Value {
        let text = String::from_utf8_lossy(line);
        assert!(line.len() < MAX_LINE_BYTES, "a line of {} bytes: {text}", line.len());
        let is_raw = |c: char| c.is_control() || ('\u{202a}'..='\u{202e}').contains(&c);
        assert!(!text.trim_end().contains(is_raw), "a terminal would obey {text:?}");
        let event = serde_json::from_slice(line);
        let event = event.unwrap_or_else(|error| panic!("not JSON ({error}): {text}"));
        let (schemas, root) = schema();
        if let Err(error) = schemas.validate(&event, *root) {
            panic!("a line does not fit `memtide schema`: {text}\n{error:#}");
        }
        event
    }
}

/// The events of one whole run, each checked.
#[track_caller]
pub fn checked_events(output: &str) -> Vec<Value> {
    let mut check = StreamCheck::default();
    output.lines().map(|line| check.line(line.as_bytes())).collect()
}

fn schema() -> &'static (Schemas, SchemaIndex) {
    static SCHEMA: OnceLock<(Schemas, SchemaIndex)> = OnceLock::new();
    SCHEMA.get_or_init(|| {
        const NAME: &str = "urn:memtide:event";
        let schema = serde_json::from_str(&output_of(&mut memtide_command("schema")));
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.enable_format_assertions();
        compiler.add_resource(NAME, schema.expect("`memtide schema` is not JSON")).unwrap();
        let root = compiler.compile(NAME, &mut schemas).expect("`memtide schema` is not a schema");
        (schemas, root)
    })
}
