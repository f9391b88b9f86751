//! Where events go.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;

use super::tls::TlsFiles;
use crate::event::Event;
use crate::recording::store::Retention;

/// Room for one round of reports on ten thousand processes.
pub const DEFAULT_QUEUE_BYTES: u64 = 64 << 20;

/// Turns an event into text for a person.
pub type Render = fn(&Event) -> String;

#[derive(Clone, Debug)]
pub struct OutputSettings {
    pub destinations: Vec<Destination>,
    /// Set when standard output takes text, not JSON.
    pub text: Option<Render>,
    /// How much JSON may wait for each destination.
    pub queue_bytes: usize,
    pub journal_events: JournalEvents,
    pub retention: Retention,
    pub tls: TlsFiles,
    pub listen: Option<SocketAddr>,
    /// How often `health` events are due.
    pub interval: Duration,
    /// How long a process that is still followed may go without a report.
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum JournalEvents {
    /// Every event
    All,
    /// Only start, notice, leak and oom
    Findings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    File(PathBuf),
    /// `HOST:PORT`, looked up anew for each connection.
    Tcp(String),
    Tls(String),
    /// `HOST[:PORT][/PATH]`, or nothing for the address in OpenTelemetry's variables. It is checked
    /// later, since a parser's error would quote a password in it.
    Otlp {
        address: String,
        is_secure: bool,
    },
    Unix(PathBuf),
    Journald,
    Sqlite(PathBuf),
}

impl Destination {
    /// Whether another program is at the far end, which may come and go.
    pub fn is_collector(&self) -> bool {
        matches!(self, Self::Tcp(_) | Self::Tls(_) | Self::Otlp { .. } | Self::Unix(_))
    }
}

/// The size of `sun_path`, less its closing zero.
const MAX_SOCKET_PATH_BYTES: usize = 107;

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return match text {
                "" => Err("the name is empty".into()),
                "-" => Ok(Self::Stdout),
                "journald" => Ok(Self::Journald),
                _ => match text.split_once(':') {
                    Some((
                        scheme @ ("tcp" | "tls" | "otlp" | "otlps" | "unix" | "sqlite"),
                        rest,
                    )) => {
                        Err(format!("write {scheme}://{rest}, or ./{text} for a file of that name"))
                    }
                    _ => Ok(Self::File(text.into())),
                },
            };
        };
        match (scheme.to_ascii_lowercase().as_str(), rest) {
            ("journald", "") => Ok(Self::Journald),
            ("file" | "unix" | "sqlite", "") => Err(format!("a path must follow {scheme}://")),
            ("file", path) => Ok(Self::File(path.into())),
            ("sqlite", path) => Ok(Self::Sqlite(path.into())),
            ("unix", path) if path.len() > MAX_SOCKET_PATH_BYTES => {
                Err(format!("a socket's path has at most {MAX_SOCKET_PATH_BYTES} bytes"))
            }
            ("unix", path) => Ok(Self::Unix(path.into())),
            (scheme @ ("tcp" | "tls"), address) => {
                let address = address.trim_end_matches('/');
                match address.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
                    Some((host, Ok(1..))) if !host.is_empty() => {
                        Ok(if scheme == "tcp" { Self::Tcp } else { Self::Tls }(address.into()))
                    }
                    _ => Err(format!(
                        "expected {scheme}://HOST:PORT, such as {scheme}://localhost:5140"
                    )),
                }
            }
            (scheme @ ("otlp" | "otlps"), address) => {
                Ok(Self::Otlp { address: address.into(), is_secure: scheme == "otlps" })
            }
            ("http" | "https", _) => Err("for OTLP over HTTP, write otlp:// or otlps://".into()),
            _ => Err("expected -, a file, tcp://HOST:PORT, tls://HOST:PORT, otlp://HOST:PORT, \
                      otlps://HOST:PORT, unix://PATH, journald or sqlite://PATH"
                .into()),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => write!(f, "standard output"),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Tls(address) => write!(f, "tls://{address}"),
            Self::Otlp { address, is_secure } => {
                // Without a password or a query, which may be secret.
                let public = address.rsplit('@').next().and_then(|rest| rest.split('?').next());
                write!(f, "otlp{}://{}", if *is_secure { "s" } else { "" }, public.unwrap_or(""))
            }
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Journald => write!(f, "journald"),
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_read_by_its_scheme() {
        for (text, expected) in [
            ("-", Destination::Stdout),
            ("./journald", Destination::File("./journald".into())),
            ("run-12:30.jsonl", Destination::File("run-12:30.jsonl".into())),
            ("TCP://[::1]:514/", Destination::Tcp("[::1]:514".into())),
            ("tls://logs:6514", Destination::Tls("logs:6514".into())),
            ("otlps://", Destination::Otlp { address: String::new(), is_secure: true }),
            ("unix:///run/a.sock", Destination::Unix("/run/a.sock".into())),
            ("sqlite://events.db", Destination::Sqlite("events.db".into())),
        ] {
            assert_eq!(text.parse(), Ok(expected));
        }
    }

    #[test]
    fn a_mistyped_address_does_not_become_a_file() {
        for text in ["", "udp://a:1", "tcp://a", "tcp://:1", "tcp://a:0", "tcp:a:1", "sqlite:/a"] {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }
}
