//! Names for processes, frames and verdicts, and the escaping of text that comes from a target.

use super::units;
use crate::event::{ClearReason, Exit, Frame, LeakKind, Process, Source, Verdict};
pub use crate::model::text::{escaped, needs_escape};

/// As syslog names it, and with its container: `nginx[4021] (shop/web-7d9f/proxy)`.
pub fn process(process: &Process) -> String {
    format!("{}[{}]{}", escaped(&process.comm), process.pid, escaped(&container(process)))
}

/// What follows a process's name, if its container has one.
pub fn container(process: &Process) -> String {
    process.names().path().map(|path| format!(" ({path})")).unwrap_or_default()
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The function, or the module and offset of one with no name.
pub fn function(frame: &Frame) -> String {
    escaped(&frame.function.clone().unwrap_or_else(|| place_in_binary(frame))).into()
}

/// In the form of a `location`: `add_entry (cache.c:41)`, or `strdup (libc.so.6+0x9e9aa)`.
pub fn frame(frame: &Frame) -> String {
    let place = match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{}:{line}", file_name(file)),
        _ => place_in_binary(frame),
    };
    match &frame.function {
        Some(function) => escaped(&format!("{function} ({place})")).into(),
        None => escaped(&place).into(),
    }
}

fn place_in_binary(frame: &Frame) -> String {
    match (&frame.module, &frame.offset) {
        (Some(module), Some(offset)) => format!("{}+{offset}", file_name(module)),
        (Some(only), None) | (None, Some(only)) => file_name(only).into(),
        (None, None) => "[unknown]".into(),
    }
}

/// A line for each of the innermost `limit` frames, with an arrow at the `location`.
pub fn stack(frames: &[Frame], location: Option<&str>, cut: bool, limit: usize) -> Vec<String> {
    let own = location_index(frames, location);
    // The user's own frame must show, however many wrappers lie inside it.
    let limit = limit.max(own.map_or(0, |index| index + 2));
    let line =
        |(index, shown)| format!("{} {}", if Some(index) == own { '→' } else { ' ' }, frame(shown));
    let mut lines: Vec<String> = frames.iter().enumerate().take(limit).map(line).collect();
    if frames.len() > limit {
        lines.push(format!("  … {}", units::counted((frames.len() - limit) as u64, "more frame")));
    } else if cut {
        lines.push("  … the outer frames are missing".into());
    }
    lines
}

/// Which frame a `location` names.
pub fn location_index(frames: &[Frame], location: Option<&str>) -> Option<usize> {
    let location = escaped(location?);
    let same_function = |candidate: &Frame| {
        let rest = location.strip_prefix(&function(candidate));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" ("))
    };
    let exact = frames.iter().position(|candidate| frame(candidate) == location);
    exact.or_else(|| frames.iter().position(same_function))
}

/// The parts that stay the same across builds: the function and file name, but no line, offset or
/// folder.
pub fn identity(frames: &[Frame], location: &str) -> (String, String) {
    match location_index(frames, Some(location)).map(|index| &frames[index]) {
        Some(Frame { function: Some(function), file, .. }) => {
            let file = file_name(file.as_deref().unwrap_or_default());
            (without_clone_suffix(function).into(), file.into())
        }
        _ => (location.into(), String::new()),
    }
}

/// Compilers name their copies of `add` as `add.constprop.0` and the like, differently each build.
pub fn without_clone_suffix(function: &str) -> &str {
    const MARKS: [&str; 7] =
        [".constprop.", ".isra.", ".part.", ".cold", ".lto_priv.", ".llvm.", " [clone "];
    let end = MARKS.iter().filter_map(|mark| function.find(mark)).min();
    &function[..end.unwrap_or(function.len())]
}

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Unknown => "unknown",
        Verdict::Stable => "stable",
        Verdict::Growing => "growing",
        Verdict::Shrinking => "shrinking",
    }
}

pub fn source(source: Source) -> &'static str {
    match source {
        Source::Malloc => "malloc",
        Source::Mmap => "mmap",
        Source::Fault => "fault",
        Source::Managed => "managed",
        Source::Goroutine => "goroutine",
    }
}

/// What a site's `live_count` counts.
pub fn pieces(source: Source, count: u64) -> String {
    let noun = match source {
        Source::Malloc => "block",
        Source::Mmap => "mapping",
        Source::Fault => "page",
        Source::Managed => "object",
        Source::Goroutine => "goroutine",
    };
    units::counted(count, noun)
}

pub fn kind(kind: LeakKind) -> &'static str {
    match kind {
        LeakKind::Heap => "heap",
        LeakKind::Mapping => "mapping",
        LeakKind::Fragmentation => "fragmentation",
        LeakKind::Descriptor => "descriptor",
        LeakKind::Goroutine => "goroutine",
        LeakKind::Unattributed => "unattributed",
    }
}

/// The reason's name in events, and what it means.
pub fn reason(reason: ClearReason) -> (&'static str, &'static str) {
    match reason {
        ClearReason::Stopped => ("stopped", "growth stopped, and what piled up is still held"),
        ClearReason::Bounded => ("bounded", "growth levelled off, as that of a cache does"),
        ClearReason::Released => ("released", "what piled up was released"),
        ClearReason::Superseded => ("superseded", "a later finding explains it better"),
        ClearReason::Exited => ("exited", "the process ended without releasing it"),
    }
}

pub fn ending(exit: &Exit) -> String {
    match (&exit.signal, exit.exit_code) {
        (Some(signal), _) => format!("killed by {}", escaped(signal)),
        (None, Some(code)) => format!("exited with {code}"),
        (None, None) => "ended".into(),
    }
}

/// The counts of a `health` event that are not zero, in words.
pub fn losses(lost_samples: u64, map_overflows: u64, dropped_events: u64) -> Vec<String> {
    let losses = [
        (lost_samples, "sample", "lost"),
        (map_overflows, "record", "did not fit in a map"),
        (dropped_events, "event", "dropped by an output"),
    ];
    let say = |(count, noun, outcome)| format!("{} {outcome}", units::counted(count, noun));
    losses.into_iter().filter(|(count, ..)| *count > 0).map(say).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples;

    #[test]
    fn control_and_reordering_characters_are_spelled_out() {
        assert_eq!(escaped("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn a_frame_with_no_name_keeps_its_module_and_offset() {
        let (module, offset) = (Some("/usr/lib/libc.so.6".into()), Some("0x1a2b".into()));
        assert_eq!(frame(&Frame { module, offset, ..Frame::default() }), "libc.so.6+0x1a2b");
    }

    #[test]
    fn a_shortened_stack_still_shows_the_location() {
        let frames = samples::frames(&["alloc", "grow", "push", "add", "serve", "main"]);
        let lines = stack(&frames, Some("add (app.c:13)"), false, 2);
        assert_eq!(lines[3..], ["→ add (app.c:13)", "  serve (app.c:14)", "  … 1 more frame"]);
    }
}
