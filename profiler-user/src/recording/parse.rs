//! From a line of text to events.
//!
//! `Event`'s derived parser copies a whole line twice over to find its `type`. This one reads the
//! envelope, which memtide writes first, and then parses the line straight into the right body.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::Deserialize;

use crate::event::{Body, Event};

/// Neither can occur inside a JSON string, where a quote is escaped.
static OPENING: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#"{"schema":"#));
static TYPE_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""type":""#));

/// The pieces of a line that may each start with an event.
///
/// A syslog header may come first. A line that a crash cut off has the next run's first event
/// joined to it. A collector may have sorted the keys, and then the first brace is the best guess.
pub fn candidates(line: &[u8]) -> Vec<&[u8]> {
    let mut starts: Vec<usize> = OPENING.find_iter(line).collect();
    if starts.is_empty() {
        starts.extend(memchr::memchr(b'{', line));
    }
    let ends = starts.iter().skip(1).copied().chain([line.len()]);
    starts.iter().zip(ends).map(|(start, end)| &line[*start..end]).collect()
}

pub fn opens_an_event(json: &[u8]) -> bool {
    json.starts_with(OPENING.needle())
}

#[derive(Deserialize)]
pub struct Envelope<'a> {
    schema: u32,
    pub time: Timestamp,
    #[serde(borrow)]
    pub host: Cow<'a, str>,
    #[serde(borrow)]
    pub run: Cow<'a, str>,
    pub seq: u64,
    #[serde(borrow, rename = "type")]
    pub type_name: Cow<'a, str>,
}

impl<'a> Envelope<'a> {
    /// `head` is scratch space.
    pub fn parse(json: &'a str, head: &'a mut String) -> Option<Self> {
        let value = TYPE_KEY.find(json.as_bytes()).map(|key| key + TYPE_KEY.needle().len());
        head.clear();
        if let Some(end) = value.and_then(|value| Some(value + json[value..].find('"')?)) {
            head.extend([&json[..=end], "}"]);
        }
        leading(head).or_else(|_| leading(json)).ok()
    }

    /// `Ok(None)` for a type from a later version.
    pub fn event(&self, json: &str) -> serde_json::Result<Option<Event>> {
        let body = match &*self.type_name {
            "start" => Body::Start(leading(json)?),
            "memory" => Body::Memory(leading(json)?),
            "syscalls" => Body::Syscalls(leading(json)?),
            "call" => Body::Call(leading(json)?),
            "cgroup" => Body::Cgroup(leading(json)?),
            "site" => Body::Site(leading(json)?),
            "leak" => Body::Leak(leading(json)?),
            "exit" => Body::Exit(leading(json)?),
            "exits" => Body::Exits(leading(json)?),
            "request" => Body::Request(leading(json)?),
            "route" => Body::Route(leading(json)?),
            "gc" => Body::Gc(leading(json)?),
            "profile" => Body::Profile(leading(json)?),
            "census" => Body::Census(leading(json)?),
            "holder" => Body::Holder(leading(json)?),
            "oom" => Body::Oom(leading(json)?),
            "notice" => Body::Notice(leading(json)?),
            "health" => Body::Health(leading(json)?),
            _ => return Ok(None),
        };
        let Self { schema, time, seq, .. } = *self;
        let (host, run) = (self.host.to_string(), self.run.to_string());
        Ok(Some(Event { schema, time, host, run, seq, body }))
    }
}

/// The value that the text starts with, whatever follows it.
fn leading<'a, T: Deserialize<'a>>(json: &'a str) -> serde_json::Result<T> {
    T::deserialize(&mut serde_json::Deserializer::from_str(json))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;
    use crate::event::{self, Health};
    use crate::view::samples::{self, Script};

    fn parse(json: &str) -> Event {
        Envelope::parse(json, &mut String::new()).unwrap().event(json).unwrap().unwrap()
    }

    #[test]
    fn every_type_in_the_schema_reads_back_whatever_the_order_of_its_keys() {
        let mut events = samples::hostile(r#"{"schema":1,"type":"oom"}\"#);
        events.extend(Script::default().at(0, Body::Health(Health::default())).events);
        for event in &events {
            let written = serde_json::to_string(event).unwrap();
            assert_eq!(candidates(written.as_bytes()), [written.as_bytes()]);
            assert_eq!(&parse(&written), event);
            let mut sorted = serde_json::to_value(event).unwrap();
            sorted.sort_all_objects();
            assert_eq!(&parse(&format!("{sorted:#}")), event);
            assert_eq!(&parse(&sorted.to_string()), event);
        }

        let schema = event::schema().to_value();
        let name =
            |variant: &Value| variant["properties"]["type"]["const"].as_str().unwrap().to_owned();
        let declared: BTreeSet<String> =
            schema["oneOf"].as_array().unwrap().iter().map(name).collect();
        assert_eq!(declared, events.iter().map(|event| event.body.type_name().into()).collect());
    }
}
