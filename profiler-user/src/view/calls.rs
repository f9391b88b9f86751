//! Traced calls as lines of text.

use super::words::{self, escaped};
use super::{text, units};
use crate::event::{Body, Event, RequestCall, Subject, Traced};

/// For `memtide trace`, which shows of other events only what bears on its calls.
pub fn render(event: &Event) -> String {
    let line = |time, text: String| {
        let who = event.body.process().map_or_else(|| "memtide".into(), words::process);
        format!("{} {who} {text}\n", units::local(time, "%T%.6f"))
    };
    match &event.body {
        Body::Call(call @ Traced { ended: Some(ended), .. }) => line(*ended, single(call)),
        Body::Call(call) => line(event.time, format!("{}, too fast to list", summed(call))),
        Body::Start(start) => {
            line(event.time, format!("traces {}", escaped(&start.settings.targets.join(", "))))
        }
        Body::Exit(exit) => line(event.time, words::ending(exit)),
        Body::Notice(notice) => line(event.time, escaped(&notice.message).into()),
        Body::Health(health) => {
            text::losses(health).map(|it| line(event.time, it)).unwrap_or_default()
        }
        _ => String::new(),
    }
}

/// Such as `shop.conf (in /srv/shop)` or `127.0.0.1:5432`.
pub fn subject(subject: &Subject) -> Option<String> {
    let local = || subject.local_address.as_ref().map(|address| format!("on {address}"));
    let mut text = subject.path.clone().or_else(|| subject.peer.clone()).or_else(local)?;
    text.extend(subject.relative_to.as_ref().map(|folder| format!(" (in {folder})")));
    text.extend(subject.new_path.as_ref().map(|path| format!(" to {path}")));
    Some(text)
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    escaped(&parts.into_iter().flatten().collect::<Vec<_>>().join(" ")).into()
}

fn at(location: Option<&String>) -> Option<String> {
    location.map(|location| format!("at {location}"))
}

fn time(call: &Traced) -> Option<String> {
    let is_idle = call.idle_ns == call.total_ns;
    Some(format!("<{}{}>", units::latency(call.total_ns?), if is_idle { " idle" } else { "" }))
}

fn single(call: &Traced) -> String {
    const LEAST_ADDRESS: u64 = 1 << 32;
    let result = match (&call.errno, call.result) {
        (Some(errno), _) => errno.clone(),
        (_, Some(address @ LEAST_ADDRESS..)) => format!("{address:#x}"),
        (_, Some(number)) => number.to_string(),
        (None, None) => "interrupted".into(),
    };
    let (name, result) = (Some(call.syscall.clone()), Some(format!("= {result}")));
    joined([name, subject(&call.subject), result, time(call), at(call.location.as_ref())])
}

pub fn summed(call: &Traced) -> String {
    let route = call.method.as_ref().zip(call.route.as_ref());
    joined([
        Some(format!("{} × {}", units::count(call.count), call.syscall)),
        subject(&call.subject).or_else(|| call.other.then(|| "(other)".into())),
        call.errno.as_ref().map(|errno| format!("= {errno}")),
        time(call),
        at(call.location.as_ref()),
        route.map(|(method, route)| format!("for {method} {route}")),
    ])
}

pub fn of_request(call: &RequestCall) -> String {
    joined([
        Some(format!("{} in {}", units::latency(call.duration_ns), call.syscall)),
        subject(&call.subject),
        call.errno.as_ref().map(|errno| format!("= {errno}")),
        at(call.location.as_ref()),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples;

    #[test]
    fn a_call_reads_as_what_it_did_and_where() {
        let mut call = samples::traced(7, "shop.conf", 12);
        call.subject.relative_to = Some("/srv".into());
        assert_eq!(
            single(&call),
            "openat shop.conf (in /srv) = ENOENT <12.0 µs> at load (app.c:10)"
        );
        assert!(summed(&call).starts_with("12 × openat shop.conf"));
    }

    #[test]
    fn no_text_of_any_event_reaches_the_terminal_as_an_escape() {
        let text: String = samples::hostile("\x1b[2J\u{9b}\r").iter().map(render).collect();
        assert!(text.contains("openat") && !text.contains(|c: char| c.is_control() && c != '\n'));
    }
}
