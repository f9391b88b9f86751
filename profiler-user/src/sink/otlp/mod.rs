//! A receiver of OpenTelemetry's logs, in protobuf over HTTP.

mod answer;
mod config;
mod logs;
mod resource;

use std::io::Write;
use std::mem;

use anyhow::{Result, anyhow, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use prost::Message;
use ureq::Agent;
use ureq::http::Request;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use self::answer::{Answer, PROTOBUF};
use self::config::Config;
use super::delivery::{Connection, Rejected, Throttled};
use super::queue::Json;
use super::tls::{self, TlsFiles};
use crate::model::text::{clip, escaped};

const MAX_ANSWER_BYTES: u64 = 4 << 20;
const MAX_MESSAGE_BYTES: usize = 300;

pub struct Exporter {
    config: Config,
    agent: Agent,
    /// Lowered when the receiver finds a request too large.
    max_records: usize,
    has_warned: bool,
}

impl Exporter {
    /// Checks the settings. It connects only when there is something to send.
    pub fn new(address: &str, is_secure: bool, flags: &TlsFiles) -> Result<Self> {
        let config = Config::new(address, is_secure, flags, |name| std::env::var(name).ok())?;
        let mut agent = Agent::config_builder()
            .user_agent(concat!("memtide/", env!("CARGO_PKG_VERSION")))
            .timeout_global(config.timeout)
            .http_status_as_error(false)
            // Either would take the headers to a host that the user did not name.
            .max_redirects(0)
            .proxy(None);
        if let Some(files) = &config.tls {
            agent = agent.tls_config(files.for_http()?);
        }
        Ok(Self { config, agent: agent.build().into(), max_records: usize::MAX, has_warned: false })
    }

    fn export(&self, lines: &[Json]) -> Result<Answer> {
        let mut body = logs::request(lines, &self.config.resource)?.encode_to_vec();
        let mut request = Request::post(&self.config.url).header(CONTENT_TYPE, PROTOBUF);
        if self.config.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body)?;
            (body, request) = (encoder.finish()?, request.header(CONTENT_ENCODING, "gzip"));
        }
        let mut request = request.body(body)?;
        request.headers_mut().extend(self.config.headers.clone());

        let (head, body) = self.agent.run(request).map_err(|it| self.explain(it))?.into_parts();
        match body.into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec() {
            Ok(body) => Ok(Answer::of(&head, &body, Timestamp::now())),
            Err(ureq::Error::BodyExceedsLimit(_)) => {
                Ok(Answer::Refused { message: "its answer is over 4 MiB".into() })
            }
            Err(error) => Err(self.explain(error)),
        }
    }

    fn explain(&self, error: ureq::Error) -> anyhow::Error {
        let cause = match error {
            ureq::Error::Io(error) => tls::explain(error),
            ureq::Error::Timeout(_) => anyhow!("no answer within OTEL_EXPORTER_OTLP_TIMEOUT"),
            ureq::Error::Protocol(_) => {
                anyhow!("its answer is not HTTP/1.1, so that port may be for gRPC or for otlps://")
            }
            error => anyhow!(self.quote(&error.to_string())),
        };
        // The destination's name lacks a default port, and an endpoint that a variable gave.
        cause.context(self.config.url.authority().map(ToString::to_string).unwrap_or_default())
    }

    /// Makes another program's words fit for a log.
    fn quote(&self, text: &str) -> String {
        clip(&escaped(&self.config.redact(text)), MAX_MESSAGE_BYTES)
    }
}

impl Connection for Exporter {
    fn deliver(&mut self, lines: &[Json]) -> Result<usize> {
        let sent = lines.len().min(self.max_records);
        let (lost, message) = match self.export(&lines[..sent])? {
            Answer::Taken { rejected: 0, message } => {
                if !message.is_empty() && !mem::replace(&mut self.has_warned, true) {
                    tracing::warn!("the OTLP receiver warns: {}", self.quote(&message));
                }
                return Ok(sent);
            }
            Answer::Later { wait, message } => {
                bail!(Throttled { wait, reason: self.quote(&message) })
            }
            Answer::TooLarge if sent > 1 => {
                self.max_records = sent / 2;
                return Ok(0);
            }
            Answer::TooLarge => {
                // This event was the cause, and the others may well fit in larger requests.
                self.max_records = usize::MAX;
                (1, "HTTP 413: one event is over its limit for a request".into())
            }
            Answer::Taken { rejected, message } if message.is_empty() => {
                (rejected, "it gave no reason".into())
            }
            Answer::Taken { rejected, message } => (rejected, message),
            Answer::Refused { message } => (sent as u64, message),
        };
        bail!(Rejected { sent, lost: lost.min(sent as u64), reason: self.quote(&message) })
    }
}
