//! Reads single values as people type them, in a flag or in a configuration file.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use humantime::format_duration;

use crate::kernel::syscall_names;
use crate::model::settings::WINDOW_LIMITS;
use crate::model::syscalls::CLASSES;
use crate::model::trace::Selection;

type Parsed<T> = Result<T, String>;

const DAY: u64 = 24 * 60 * 60;
/// The kernel keeps this much of a process's name.
const MAX_COMM_BYTES: usize = 15;
const MAX_LABEL_NAME_BYTES: usize = 32;
const MAX_LABEL_VALUE_BYTES: usize = 128;

pub fn interval(text: &str) -> Parsed<Duration> {
    duration_within(text, Duration::from_millis(10), DAY)
}

pub fn window(text: &str) -> Parsed<Duration> {
    duration_within(text, *WINDOW_LIMITS.start(), WINDOW_LIMITS.end().as_secs())
}

pub fn duration(text: &str) -> Parsed<Duration> {
    duration_within(text, Duration::from_millis(1), 3650 * DAY)
}

fn duration_within(text: &str, least: Duration, most_secs: u64) -> Parsed<Duration> {
    // In lower case, `5M` is five minutes and not five months.
    let text = text.trim().to_lowercase();
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    let value = parsed.ok_or("expected a time such as 500ms, 90s, 5 min or 1h30m")?;
    if value < least || value > Duration::from_secs(most_secs) {
        let most = if most_secs == DAY { "24h".into() } else { format!("{}d", most_secs / DAY) };
        return Err(format!("it must be from {} to {most}", format_duration(least)));
    }
    Ok(value)
}

pub fn selection(text: &str) -> Parsed<Selection> {
    let text = text.trim().to_lowercase();
    let class =
        |name: &str| CLASSES.into_iter().find(|&it| it == name || (it, name) == ("network", "net"));
    match (text.split_once('=').map(|(key, value)| (key.trim(), value)), &*text) {
        (Some(("slow", least)), _) => slow(least).map(Selection::Slow),
        (_, "slow") => Err("give it a time, as in slow=100ms".into()),
        (_, "errors") => Ok(Selection::Errors),
        _ if syscall_names().contains(&*text) => Ok(Selection::Name(text)),
        _ => class(text.trim_start_matches('%')).map(Selection::Class).ok_or_else(|| {
            let classes = CLASSES.map(|class| format!("%{class}"));
            let known = classes.iter().map(String::as_str).chain(["errors"]).chain(syscall_names());
            let likeness = |name: &str| strsim::jaro_winkler(name, &text);
            match known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
                Some(name) if likeness(name) > 0.9 => format!("did you mean {name}?"),
                _ => format!(
                    "expected errors, slow=TIME, a syscall's name, or {}",
                    classes.join(", ")
                ),
            }
        }),
    }
}

fn slow(text: &str) -> Parsed<Duration> {
    let limits = Duration::from_micros(1)..=Duration::from_hours(1);
    let least = duration_within(text, Duration::ZERO, u64::MAX)?;
    limits.contains(&least).then_some(least).ok_or_else(|| "it must be from 1us to 1h".into())
}

pub fn sample_bytes(text: &str) -> Parsed<u64> {
    size_within(text, "1", "1GiB")
}

pub fn queue_bytes(text: &str) -> Parsed<u64> {
    size_within(text, "16KiB", "4GiB")
}

pub fn retain_bytes(text: &str) -> Parsed<u64> {
    size_within(text, "1MiB", "1TiB")
}

/// Every unit is a power of 1024, as in `/proc`, cgroup files and systemd units.
fn size(text: &str) -> Parsed<u64> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text.trim());
    parsed.map_err(|_| "expected a size such as 4096, 512k or 1MiB".into())
}

fn size_within(text: &str, least: &str, most: &str) -> Parsed<u64> {
    let value = size(text)?;
    let fits = (size(least)?..=size(most)?).contains(&value);
    fits.then_some(value).ok_or_else(|| format!("it must be from {least} to {most}"))
}

pub fn percent(text: &str) -> Parsed<f64> {
    let value = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let value = value.filter(|&value| value > 0.0 && value <= 10_000.0);
    value.ok_or_else(|| "expected a percentage above 0 and up to 10000, such as 5 or 2.5%".into())
}

pub fn listen(text: &str) -> Parsed<SocketAddr> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let address = port.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    address
        .or_else(|_| text.parse())
        .map_err(|_| "expected a port, or an IP address and a port such as 0.0.0.0:9464".into())
}

pub fn pid(text: &str) -> Parsed<u32> {
    let pid = text.trim().parse::<i32>().ok().filter(|&pid| pid > 0);
    pid.map(i32::unsigned_abs).ok_or_else(|| "expected a process id, such as 4021".into())
}

pub fn name(text: &str) -> Parsed<String> {
    match text.trim() {
        "" => Err("it is empty".into()),
        name => Ok(name.into()),
    }
}

pub fn host_name(text: &str) -> Parsed<String> {
    /// As in DNS.
    const MAX_BYTES: usize = 253;
    let name = name(text)?;
    let is_plain = name.len() <= MAX_BYTES && name.bytes().all(|byte| byte.is_ascii_graphic());
    is_plain
        .then_some(name)
        .ok_or_else(|| format!("expected one word of up to {MAX_BYTES} characters"))
}

/// One that no pod could match is refused, since a target without pods is no error.
pub fn kubernetes_glob(text: &str) -> Parsed<String> {
    let glob = name(text)?;
    match glob.chars().find(|c| !matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*' | '?')) {
        None => Ok(glob),
        Some('/') => {
            Err("give the namespace to --namespace, and the pod's name alone to --pod".into())
        }
        Some(_) => Err("expected a name of a-z, 0-9, - and ., with * or ? for any".into()),
    }
}

/// The kernel cuts a name, so one that is typed whole is cut too.
pub fn comm_glob(text: &str) -> Parsed<String> {
    if text.contains(['*', '?']) { name(text) } else { comm(text) }
}

pub fn comm(text: &str) -> Parsed<String> {
    match text.len() {
        0 => Err("it is empty".into()),
        1..=MAX_COMM_BYTES => Ok(text.into()),
        _ => Err(format!(
            "the kernel keeps only {MAX_COMM_BYTES} bytes of a process's name: try {:?}",
            &text[..text.floor_char_boundary(MAX_COMM_BYTES)]
        )),
    }
}

/// A name must also serve as a Prometheus label and as a journal field.
pub fn label(text: &str) -> Parsed<(String, String)> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if !(1..=MAX_LABEL_NAME_BYTES).contains(&name.len()) || !name.bytes().all(allowed) {
        return Err(format!("a label's name has 1 to {MAX_LABEL_NAME_BYTES} of a-z, 0-9 and _"));
    }
    if value.len() > MAX_LABEL_VALUE_BYTES || value.contains(char::is_control) {
        return Err(format!("a label's value is one line of up to {MAX_LABEL_VALUE_BYTES} bytes"));
    }
    Ok((name.into(), value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for text in ["90s", "90", " 90 s ", "1.5m", "1m30s", "1 min 30 sec", "1.5M", "90 Seconds"] {
            assert_eq!(window(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "0", "0s", "-5", "-5s", "nan", "inf", "1,5m", "soon", "8d", "1e30"] {
            assert!(window(text).is_err(), "{text}");
        }
    }

    #[test]
    fn calls_are_selected_as_strace_names_them() {
        for (text, meant) in [
            ("errors", Selection::Errors),
            (" Slow = 0.15 ", Selection::Slow(Duration::from_millis(150))),
            ("slow=50us", Selection::Slow(Duration::from_micros(50))),
            ("OpenAt", Selection::Name("openat".into())),
            ("%net", Selection::Class("network")),
            ("file", Selection::Class("file")),
        ] {
            assert_eq!(selection(text), Ok(meant));
        }
        assert_eq!(selection("opnat").unwrap_err(), "did you mean openat?");
        for text in ["", "slow", "slow=", "slow=0", "slow=2h", "%", "%disk", "fast=1s"] {
            assert!(selection(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_unit_of_size_is_binary() {
        for text in ["524288", "512k", "512K", "512 kB", "512KiB", "0.5M", "0.5 mib", "524_288"] {
            assert_eq!(sample_bytes(text), Ok(512 << 10), "{text}");
        }
        for text in ["", "0", "-1", "2G", "1,5M", "many"] {
            assert!(sample_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_named_address_is_open_to_other_hosts() {
        for text in ["9464", ":9464", "localhost:9464"] {
            assert_eq!(listen(text).unwrap().to_string(), "127.0.0.1:9464");
        }
        assert_eq!(listen("[::]:9464").unwrap().to_string(), "[::]:9464");
        assert!(listen("70000").is_err());
    }

    #[test]
    fn a_long_name_is_refused_with_the_part_that_the_kernel_keeps() {
        assert!(comm("systemd-journald").unwrap_err().contains("\"systemd-journal\""));
        assert!(comm("ééééééééé").unwrap_err().contains("\"ééééééé\""));
    }
}
