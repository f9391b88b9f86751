//! Numbers and times, short enough to take in at a glance.

pub use crate::model::text::grouped as count;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// Stands for a value that is not known.
pub const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

pub fn bytes(count: u64) -> String {
    size(count as f64)
}

/// A difference in size, with its sign.
pub fn byte_change(change: f64) -> String {
    format!("{}{}", sign(change), size(change.abs()))
}

pub fn byte_rate(per_sec: f64) -> String {
    format!("{}/s", byte_change(per_sec))
}

pub fn sign(change: f64) -> &'static str {
    match change {
        0.5.. => "+",
        ..=-0.5 => "-",
        _ => "",
    }
}

fn size(mut value: f64) -> String {
    if value < 999.5 {
        return format!("{value:.0} B");
    }
    for unit in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        value /= 1024.0;
        if value < 999.5 {
            return format!("{} {unit}", rounded(value));
        }
    }
    format!("{} EiB", rounded(value / 1024.0))
}

pub fn rounded(value: f64) -> String {
    if value < 99.95 { format!("{value:.1}") } else { format!("{value:.0}") }
}

/// In at most five columns, as `top` and `ls -h` write sizes: `48.2M`.
pub fn short_bytes(count: f64) -> String {
    size(count).replace("iB", "").replace(' ', "")
}

pub fn short_growth(per_sec: f64) -> String {
    format!("{}{}", sign(per_sec), short_bytes(per_sec.abs()))
}

pub fn short_rate(per_sec: f64) -> String {
    rate(per_sec).replace("/s", "")
}

/// A count with its noun: `1 block`, `2,048 blocks`.
pub fn counted(number: u64, noun: &str) -> String {
    let plural = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { plural })
}

pub fn rate(per_sec: f64) -> String {
    match per_sec {
        ..=0.0 => "0/s".into(),
        ..0.05 => "<0.1/s".into(),
        ..9.95 => format!("{per_sec:.1}/s"),
        ..999.5 => format!("{per_sec:.0}/s"),
        ..999_500.0 => format!("{}k/s", rounded(per_sec / 1e3)),
        _ => format!("{}M/s", rounded(per_sec / 1e6)),
    }
}

pub fn percent(value: f64) -> String {
    format!("{value:.1}%")
}

pub fn latency(ns: u64) -> String {
    match ns {
        ..1000 => format!("{ns} ns"),
        1000..999_500 => format!("{} µs", rounded(ns as f64 / 1e3)),
        999_500..999_500_000 => format!("{} ms", rounded(ns as f64 / 1e6)),
        _ => format!("{} s", rounded(ns as f64 / 1e9)),
    }
}

/// A span of time in its two largest units, as `--window` and `--since` take it.
pub fn span(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match whole {
        _ if seconds < 0.9995 => format!("{:.0}ms", seconds * 1e3),
        ..10 => format!("{}s", (seconds * 10.0).round() / 10.0),
        10..60 => format!("{whole}s"),
        60..3600 => pair(whole / 60, "m", whole % 60, "s"),
        3600..86_400 => pair(whole / 3600, "h", whole / 60 % 60, "m"),
        _ => pair(whole / 86_400, "d", whole / 3600 % 24, "h"),
    }
}

pub fn seconds_between(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64()
}

/// The time in this host's zone, in a `strftime` format.
pub fn local(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

pub fn clock(time: Timestamp) -> String {
    local(time, "%T")
}

/// `2026-03-01 23:10:00 to 23:40:00 CET (30m)`.
pub fn period(from: Timestamp, to: Timestamp) -> String {
    let one_day = local(from, "%F") == local(to, "%F");
    let end = local(to, if one_day { "%T %Z" } else { "%F %T %Z" });
    format!("{} to {end} ({})", local(from, "%F %T"), span(seconds_between(from, to)))
}

/// One bar for each value. A rise of less than 5% of the largest stays low, so noise looks flat.
pub fn sparkline(values: &[u64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let low = values.iter().copied().min().unwrap_or(0);
    let high = values.iter().copied().max().unwrap_or(0);
    let range = (high - low).max(high / 20).max(1) as f64;
    values.iter().map(|value| BARS[((value - low) as f64 / range * 7.0).round() as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_moves_to_the_next_unit_before_it_needs_four_digits() {
        assert_eq!(
            [0, 999, 1000, 102_350, 1_023_900, u64::MAX].map(bytes),
            ["0 B", "999 B", "1.0 KiB", "100 KiB", "1.0 MiB", "16.0 EiB"]
        );
        assert_eq!([999, 999_600, 1_500_000_000].map(latency), ["999 ns", "1.0 ms", "1.5 s"]);
        assert_eq!([0.01, 9.96, 999.6, 2.5e6].map(rate), ["<0.1/s", "10/s", "1.0k/s", "2.5M/s"]);
    }

    #[test]
    fn a_change_has_a_sign_unless_it_rounds_to_nothing() {
        assert_eq!([2048.0, -0.2, -3.0].map(byte_rate), ["+2.0 KiB/s", "0 B/s", "-3 B/s"]);
    }

    #[test]
    fn counts_and_spans_read_as_people_write_them() {
        assert_eq!(counted(1_002_003, "process"), "1,002,003 processes");
        assert_eq!(counted(1, "block"), "1 block");
        assert_eq!(
            [0.25, 1.5, 59.7, 3725.0, 90_000.0].map(span),
            ["250ms", "1.5s", "1m", "1h 2m", "1d 1h"]
        );
    }

    #[test]
    fn a_sparkline_shows_growth_and_flattens_noise() {
        assert_eq!(sparkline(&[0, 30, 70]), "▁▄█");
        assert_eq!(sparkline(&[1_000_000, 1_000_900]), "▁▁");
    }
}
