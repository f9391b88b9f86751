//! Turns bodies into numbered lines that a syslog daemon will not split.

use bytes::Bytes;
use jiff::Timestamp;

use super::{Body, Event, Frame, SCHEMA_VERSION};
use crate::model::text::{escape_in_json, needs_escape};

/// rsyslog splits a message at 8 KiB, and a syslog header takes some of that.
pub const MAX_LINE_BYTES: usize = 8000;
/// Room for the digits of `seq`, `part` and `parts`, which are set after a list is split.
const SLACK_BYTES: usize = 32;

/// An event, and its JSON with the closing newline.
#[derive(Clone, Debug)]
pub struct Line {
    pub event: Event,
    pub json: Bytes,
}

impl Line {
    pub fn new(event: Event) -> Self {
        let mut json = serde_json::to_string(&event).expect("events have only string keys");
        // JSON escapes only the first 32 controls, and a terminal obeys more.
        if !json.bytes().all(|byte| byte < 0x7f) {
            json = escape_in_json(&json, needs_escape);
        }
        json.push('\n');
        Self { event, json: json.into() }
    }

    fn fits(&self) -> bool {
        self.json.len() + SLACK_BYTES < MAX_LINE_BYTES
    }
}

/// Gives each event of a run its envelope.
pub struct Stamper {
    pub host: String,
    pub run: String,
    pub next_seq: u64,
}

impl Stamper {
    pub fn new(host: String, run: String) -> Self {
        Self { host, run, next_seq: 0 }
    }

    /// One line, or several for a list that is too long for one.
    pub fn stamp(&mut self, body: Body, time: Timestamp) -> Vec<Line> {
        let (host, run) = (self.host.clone(), self.run.clone());
        let event = Event { schema: SCHEMA_VERSION, time, host, run, seq: self.next_seq, body };
        let mut lines = fit(Line::new(event));
        if lines.len() > 1 {
            lines = number(lines);
        }
        self.next_seq += lines.len() as u64;
        lines
    }
}

fn fit(mut line: Line) -> Vec<Line> {
    while !line.fits() {
        if let Some(second_half) = split(&mut line.event) {
            return [line.event, second_half].into_iter().map(Line::new).flat_map(fit).collect();
        }
        if !shorten(&mut line.event.body) {
            break;
        }
        line = Line::new(line.event);
    }
    vec![line]
}

fn split(event: &mut Event) -> Option<Event> {
    let Body::Syscalls(first) = &mut event.body else { return None };
    if first.calls.len() < 2 {
        return None;
    }
    let calls = first.calls.split_off(first.calls.len() / 2);
    let body = Body::Syscalls(super::Syscalls { calls, ..first.clone() });
    Some(Event { body, ..event.clone() })
}

fn number(lines: Vec<Line>) -> Vec<Line> {
    let parts = lines.len() as u32;
    let renumber = |(index, Line { mut event, .. }): (u32, Line)| {
        event.seq += u64::from(index);
        if let Body::Syscalls(syscalls) = &mut event.body {
            (syscalls.part, syscalls.parts) = (index + 1, parts);
        }
        Line::new(event)
    };
    (0..).zip(lines).map(renumber).collect()
}

/// Drops the least telling part of a body. False when nothing is left to drop.
fn shorten(body: &mut Body) -> bool {
    let cut = |stack: &mut Vec<Frame>, truncated: &mut bool| {
        *truncated = true;
        stack.pop().is_some()
    };
    match body {
        Body::Site(site) => cut(&mut site.stack, &mut site.truncated),
        Body::Profile(profile) => cut(&mut profile.stack, &mut profile.truncated),
        Body::Call(call) => cut(&mut call.stack, &mut call.truncated),
        Body::Request(request) => {
            request.backends.as_mut().and_then(Vec::pop).is_some()
                || request.slowest_calls.as_mut().and_then(Vec::pop).is_some()
        }
        Body::Route(route) => route.backends.as_mut().and_then(Vec::pop).is_some(),
        Body::Leak(leak) => match &mut leak.stack {
            Some(stack) => cut(stack, &mut leak.truncated),
            None => leak.suspects.pop().is_some(),
        },
        Body::Holder(holder) => holder.holders.pop().is_some(),
        Body::Oom(oom) => oom.sites.pop().is_some(),
        Body::Start(start) => start.settings.targets.pop().is_some(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Call, Site, Syscalls};

    fn stamper() -> Stamper {
        Stamper::new("host".into(), "run".into())
    }

    #[test]
    fn a_long_list_of_calls_is_split_and_none_is_lost() {
        let call = |index| Call { name: format!("call_{index}"), count: 1, ..Call::default() };
        let calls: Vec<Call> = (0..300).map(call).collect();
        let body = Syscalls { calls: calls.clone(), part: 1, parts: 1, ..Syscalls::default() };
        let mut stamper = stamper();
        let lines = stamper.stamp(Body::Syscalls(body), Timestamp::UNIX_EPOCH);

        let mut joined = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            assert!(line.json.len() < MAX_LINE_BYTES);
            let event: Event = serde_json::from_slice(&line.json).unwrap();
            let Body::Syscalls(part) = event.body else { panic!("{event:?}") };
            assert_eq!(event.seq, index as u64);
            assert_eq!((part.part as usize, part.parts as usize), (index + 1, lines.len()));
            joined.extend(part.calls);
        }
        assert_eq!(joined, calls);
        assert_eq!(stamper.next_seq, lines.len() as u64);
    }

    #[test]
    fn control_and_direction_characters_are_escaped_and_read_back_the_same() {
        let location = Some("\x1b\r\x7f\u{9b}\u{202e}é".to_owned());
        let body = Body::Site(Site { location, ..Site::default() });
        let Line { event, json } = stamper().stamp(body, Timestamp::UNIX_EPOCH).remove(0);
        assert!(str::from_utf8(&json).unwrap().contains(r"\u001b\r\u007f\u009b\u202eé"));
        assert_eq!(serde_json::from_slice::<Event>(&json).unwrap(), event);
    }

    #[test]
    fn a_long_stack_loses_its_outer_end_and_says_so() {
        let frame =
            |line| Frame { line: Some(line), file: Some("\"".repeat(99)), ..Frame::default() };
        let site = Site { stack: (0..100).map(frame).collect(), ..Site::default() };
        let lines = stamper().stamp(Body::Site(site), Timestamp::UNIX_EPOCH);

        let [Line { event: Event { body: Body::Site(site), .. }, json }] = &lines[..] else {
            panic!("{lines:?}")
        };
        assert!(json.len() < MAX_LINE_BYTES && json.len() > MAX_LINE_BYTES - 400);
        assert!(site.truncated);
        assert_eq!(site.stack[0].line, Some(0));
    }
}
