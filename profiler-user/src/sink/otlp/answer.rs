//! What a receiver's answer means, by OTLP's specification.

use std::time::Duration;

use jiff::Timestamp;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use prost::Message;
use ureq::http::header::{CONTENT_TYPE, RETRY_AFTER};
use ureq::http::response::Parts;

pub const PROTOBUF: &str = "application/x-protobuf";
/// A wrong header must not silence a host for good.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// It took all but `rejected` of the records. With none rejected, a message is a warning.
    Taken {
        rejected: u64,
        message: String,
    },
    /// The same request may be sent again.
    Later {
        wait: Option<Duration>,
        message: String,
    },
    TooLarge,
    /// The request must not be sent again.
    Refused {
        message: String,
    },
}

/// `google.rpc.Status`, of which OTLP uses only the message.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Answer {
    pub fn of(head: &Parts, body: &[u8], now: Timestamp) -> Self {
        let header = |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or("");
        let is = |kind| header(CONTENT_TYPE).starts_with(kind);
        let said = match Status::decode(body) {
            Ok(status) if is(PROTOBUF) => status.message,
            _ if is("text/plain") || is("application/json") => {
                String::from_utf8_lossy(body).trim().to_owned()
            }
            _ => String::new(),
        };
        let message =
            format!("HTTP {}{}{said}", head.status, if said.is_empty() { "" } else { ": " });
        let no_otlp = || Self::Refused { message: "its answer is not OTLP".into() };
        match head.status.as_u16() {
            200..300 if is(PROTOBUF) => match ExportLogsServiceResponse::decode(body) {
                Ok(response) => {
                    let partial = response.partial_success.unwrap_or_default();
                    let rejected = partial.rejected_log_records.try_into().unwrap_or(0);
                    Self::Taken { rejected, message: partial.error_message }
                }
                Err(_) => no_otlp(),
            },
            // A web server's default page, or a proxy's form to log in.
            200..300 if is("text/html") && !body.is_empty() => no_otlp(),
            200..300 => Self::Taken { rejected: 0, message: String::new() },
            413 => Self::TooLarge,
            429 | 502..=504 => Self::Later { wait: retry_after(header(RETRY_AFTER), now), message },
            _ => Self::Refused { message },
        }
    }
}

/// It holds seconds, or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || {
        let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        date.duration_since(now).try_into().ok()
    };
    let wait = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use ureq::http::Response;

    use super::*;

    fn answer(status: u16, header: (&str, &str), body: &[u8]) -> Answer {
        let response = Response::builder().status(status).header(header.0, header.1).body(());
        Answer::of(&response.unwrap().into_parts().0, body, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn only_the_four_statuses_of_the_specification_are_retried() {
        let is_retried =
            |&status: &u16| matches!(answer(status, ("a", "b"), b""), Answer::Later { .. });
        assert_eq!((100..600).filter(is_retried).collect::<Vec<_>>(), [429, 502, 503, 504]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        for (text, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 1970 00:01:30 GMT", Some(90)),
            ("99999", Some(600)),
            ("soon", None),
        ] {
            let Answer::Later { wait, .. } = answer(429, ("retry-after", text), b"") else {
                panic!()
            };
            assert_eq!(wait, seconds.map(Duration::from_secs), "{text}");
        }
    }

    #[test]
    fn a_body_gives_the_rejected_count_or_the_reason() {
        let protobuf = ("content-type", PROTOBUF);
        let partial = Answer::Taken { rejected: 3, message: "old".into() };
        assert_eq!(answer(200, protobuf, b"\x0a\x07\x08\x03\x12\x03old"), partial);
        let refused = |message: &str| Answer::Refused { message: message.into() };
        assert_eq!(
            answer(400, protobuf, b"\x08\x03\x12\x03bad"),
            refused("HTTP 400 Bad Request: bad")
        );
        assert_eq!(
            answer(200, ("content-type", "text/html"), b"<p>"),
            refused("its answer is not OTLP")
        );
    }
}
