//! The server's side of an HTTP/1.x connection: where requests begin and responses end.

use std::collections::VecDeque;

use super::stream::{self, Stream, Token};
use crate::model::traffic::Payload;

const MAX_HEADERS: usize = 128;
const MAX_PIPELINED: usize = 1024;
const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE"];
const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A request's head has been received. `path` has no query.
    Request {
        method: &'static str,
        path: Vec<u8>,
    },
    /// The response to the oldest unanswered request has begun.
    Status(u16),
    Answered,
    /// The connection is not HTTP/1.x, or no longer is.
    Foreign(Foreign),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Foreign {
    Tls,
    Http2,
    Other,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Head,
    /// The token that was last returned covers the rest of the message.
    End,
    Chunks,
    Trailers,
    /// The message has no length: it ends when the connection closes or the next message starts.
    Unframed,
}

#[derive(Default)]
struct Side {
    stream: Stream,
    part: Part,
}

#[derive(Default)]
pub struct Server {
    requests: Side,
    responses: Side,
    /// The methods of the requests that await an answer.
    waiting: VecDeque<&'static str>,
    /// After an upgrade, nothing is HTTP.
    is_tunnel: bool,
}

impl Server {
    /// Whether the next byte received would begin a request.
    pub fn is_between_requests(&self) -> bool {
        self.requests.stream.is_between_tokens()
            && !matches!(self.requests.part, Part::Chunks | Part::Trailers)
    }

    /// Of heads that are not yet whole.
    pub fn pending_bytes(&self) -> usize {
        self.requests.stream.pending_bytes() + self.responses.stream.pending_bytes()
    }

    pub fn received(&mut self, payload: &Payload) -> Vec<Step> {
        let (Side { stream, part }, waiting, mut steps) =
            (&mut self.requests, &mut self.waiting, Vec::new());
        let next = |bytes: &[u8], is_cut: bool| {
            if matches!(part, Part::Chunks | Part::Trailers) {
                return chunk(bytes, part);
            }
            if let Some(header) = proxy_header(bytes) {
                return header;
            }
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut request = httparse::Request::new(&mut headers);
            let parsed = request.parse(bytes);
            let length = match parsed {
                Ok(httparse::Status::Complete(length)) => Some(length as u64),
                Ok(httparse::Status::Partial) if !is_cut && may_be_method(bytes) => {
                    return Token::Unfinished;
                }
                _ => None,
            };
            let (Some(method), Some(target), Some(_)) =
                (request.method, request.path, request.version)
            else {
                steps.push(Step::Foreign(foreign(bytes)));
                return Token::Invalid;
            };
            if waiting.len() < MAX_PIPELINED {
                let method = METHODS.into_iter().find(|known| *known == method).unwrap_or("OTHER");
                let path = target.split(['?', '#']).next().unwrap_or_default().into();
                waiting.push_back(method);
                steps.push(Step::Request { method, path });
            }
            let Some(length) = length else { return Token::Invalid };
            let (body, next_part) = body(request.headers).unwrap_or((0, Part::End));
            *part = next_part;
            Token::Of(length + body)
        };
        if !self.is_tunnel && !stream.feed(payload, next) {
            self.requests.part = Part::Head;
        }
        steps
    }

    pub fn sent(&mut self, payload: &Payload) -> Vec<Step> {
        let Self { responses: Side { stream, part }, waiting, is_tunnel, .. } = self;
        let mut steps = Vec::new();
        if *part == Part::Unframed && payload.head.starts_with(b"HTTP/1.") && waiting.len() > 1 {
            *part = Part::End;
        }
        let next = |bytes: &[u8], is_cut: bool| {
            end(part, waiting, &mut steps);
            match part {
                Part::Chunks | Part::Trailers => return chunk(bytes, part),
                Part::Head if !waiting.is_empty() => {}
                _ => return Token::Invalid,
            }
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut response = httparse::Response::new(&mut headers);
            let length = match response.parse(bytes) {
                Ok(httparse::Status::Complete(length)) => Some(length as u64),
                Ok(httparse::Status::Partial) if !is_cut => return Token::Unfinished,
                _ => None,
            };
            let Some(status) = response.code else { return Token::Invalid };
            if status / 100 == 1 && status != 101 {
                return length.map_or(Token::Invalid, Token::Of);
            }
            steps.push(Step::Status(status));
            *is_tunnel = status == 101 || (waiting[0] == "CONNECT" && status / 100 == 2);
            let is_empty = *is_tunnel || waiting[0] == "HEAD" || matches!(status, 204 | 304);
            let framing =
                if is_empty { Some((0, Part::End)) } else { length.and(body(response.headers)) };
            let body;
            (body, *part) = framing.unwrap_or((0, Part::Unframed));
            length.map_or(Token::Invalid, |length| Token::Of(length + body))
        };
        if !stream.feed(payload, next) && matches!(part, Part::Chunks | Part::Trailers) {
            *part = Part::Unframed;
        }
        if *part == Part::Unframed
            && (payload.ends_with(LAST_CHUNK) || payload.head == LAST_CHUNK[2..])
        {
            *part = Part::End;
        }
        if stream.is_between_tokens() {
            end(part, waiting, &mut steps);
        }
        steps
    }

    /// Whether the server, by closing the connection now, ends a response properly.
    pub fn ends_by_closing(&self) -> bool {
        self.responses.part == Part::Unframed
    }
}

/// What a load balancer sends before the first request, in either version of the PROXY protocol.
fn proxy_header(bytes: &[u8]) -> Option<Token> {
    let length = match bytes.strip_prefix(b"\r\n\r\n\0\r\nQUIT\n") {
        Some(&[_, _, high, low, ..]) => Some(16 + u64::from(u16::from_be_bytes([high, low]))),
        Some(_) => None,
        None if bytes.starts_with(b"PROXY ") => stream::line(bytes).map(|(_, length)| length),
        None => return None,
    };
    Some(length.map_or(Token::Unfinished, Token::Of))
}

fn end(part: &mut Part, waiting: &mut VecDeque<&'static str>, steps: &mut Vec<Step>) {
    if *part == Part::End {
        *part = Part::Head;
        steps.extend(waiting.pop_front().map(|_| Step::Answered));
    }
}

/// The bytes that follow a head in one piece, and what comes then. `None` if it does not say.
fn body(headers: &[httparse::Header<'_>]) -> Option<(u64, Part)> {
    let value = |name: &str| {
        headers
            .iter()
            .rfind(|it| it.name.eq_ignore_ascii_case(name))
            .map(|it| it.value.trim_ascii())
    };
    match value("transfer-encoding") {
        Some(codings) if codings.to_ascii_lowercase().ends_with(b"chunked") => {
            Some((0, Part::Chunks))
        }
        _ => Some((stream::number(value("content-length")?)?, Part::End)),
    }
}

fn chunk(bytes: &[u8], part: &mut Part) -> Token {
    let Some((line, length)) = stream::line(bytes) else { return Token::Unfinished };
    if *part == Part::Trailers {
        *part = if line.is_empty() { Part::End } else { Part::Trailers };
        return Token::Of(length);
    }
    match httparse::parse_chunk_size(bytes) {
        Ok(httparse::Status::Complete((_, 0))) => {
            *part = Part::Trailers;
            Token::Of(length)
        }
        Ok(httparse::Status::Complete((_, size))) => Token::Of(size.saturating_add(length + 2)),
        _ => Token::Invalid,
    }
}

/// The parser takes any word for a method, and would wait for ever on the middle of a body.
fn may_be_method(bytes: &[u8]) -> bool {
    const LONGEST: usize = 20;
    let word = bytes.trim_ascii_start().split(|&byte| byte == b' ').next().unwrap_or_default();
    word.len() <= LONGEST && word.iter().all(u8::is_ascii_uppercase)
}

fn foreign(bytes: &[u8]) -> Foreign {
    match bytes {
        [0x16 | 0x17, 0x03, ..] | [0x16] => Foreign::Tls,
        _ if bytes.starts_with(b"PRI * HTTP/2") => Foreign::Http2,
        _ => Foreign::Other,
    }
}
