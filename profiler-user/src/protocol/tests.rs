//! Every parser, over any split of a good conversation and over any bytes at all.

use super::http::{Foreign, Server, Step};
use super::*;

const SEEDS: std::ops::Range<u64> = 0..300;

fn whole(bytes: &[u8]) -> Payload {
    Payload { head: bytes.to_vec(), length: bytes.len() as u64, tail: [0; 8] }
}

/// Truncates a buffer as the probes do with one that is longer than they capture.
fn cut(bytes: &[u8], captured: usize) -> Payload {
    Payload {
        head: bytes[..captured].to_vec(),
        length: bytes.len() as u64,
        tail: *bytes.last_chunk().unwrap(),
    }
}

fn split(mut bytes: &[u8], seed: u64) -> Vec<Payload> {
    let (mut random, mut pieces) = (fastrand::Rng::with_seed(seed), Vec::new());
    while !bytes.is_empty() {
        let length = random.usize(1..=1 << (seed % 8)).min(bytes.len());
        pieces.extend(bytes.split_off(..length).map(whole));
    }
    pieces
}

fn request(method: &'static str, path: &str) -> Step {
    Step::Request { method, path: path.into() }
}

const REQUESTS: &[u8] = b"GET /a?secret HTTP/1.1\r\nHost: h\r\n\r\n\
    POST /b HTTP/1.1\r\nContent-Length: 19\r\nExpect: 100-continue\r\n\r\nGET /x HTTP/1.1\r\n\r\n\
    HEAD /c HTTP/1.1\r\n\r\n\
    PUT /d HTTP/1.1\r\ntransfer-encoding: Chunked\r\n\r\n3;x=y\r\nGET\r\n0\r\nSum: 1\r\n\r\n\
    GET /e HTTP/1.0\r\n\r\n";
const RESPONSES: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 17\r\n\r\nHTTP/1.1 500 No\r\n\
    HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Made\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n0\r\n\r\n\r\n0\r\n\r\n\
    HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n\
    HTTP/1.1 204 None\r\n\r\n\
    HTTP/1.0 404 Gone\r\n\r\nuntil the end";

#[test]
fn http_is_framed_alike_however_it_is_split() {
    let requests = [("GET", "/a"), ("POST", "/b"), ("HEAD", "/c"), ("PUT", "/d"), ("GET", "/e")]
        .map(|it| request(it.0, it.1));
    let mut responses: Vec<_> = [200, 201, 200, 204, 404]
        .into_iter()
        .flat_map(|it| [Step::Status(it), Step::Answered])
        .collect();
    responses.pop();
    for seed in SEEDS {
        let mut server = Server::default();
        assert_eq!(
            split(REQUESTS, seed).iter().flat_map(|it| server.received(it)).collect::<Vec<_>>(),
            requests
        );
        assert_eq!(
            split(RESPONSES, seed).iter().flat_map(|it| server.sent(it)).collect::<Vec<_>>(),
            responses
        );
        assert!(server.ends_by_closing());
    }
}

#[test]
fn http_goes_on_past_what_was_not_captured() {
    let mut server = Server::default();
    assert_eq!(server.received(&whole(b"the end of a body")), [Step::Foreign(Foreign::Other)]);
    assert_eq!(server.sent(&whole(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")), []);
    let long_head = b"GET /a HTTP/1.1\r\nCookie: 0123456789\r\n\r\n";
    assert_eq!(server.received(&cut(long_head, 28)), [request("GET", "/a")]);
    let chunked =
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nabcd\r\n4\r\nefgh\r\n0\r\n\r\n";
    assert_eq!(server.sent(&cut(chunked, 52)), [Step::Status(200), Step::Answered]);

    assert_eq!(server.received(&whole(long_head)), [request("GET", "/a")]);
    assert_eq!(
        server.sent(&whole(b"HTTP/1.1 200 OK\r\nContent-Length: 70000\r\n\r\n")),
        [Step::Status(200)]
    );
    let from_a_file = Payload { length: 35_000, ..Payload::default() };
    assert_eq!(
        [server.sent(&from_a_file), server.sent(&from_a_file)],
        [vec![], vec![Step::Answered]]
    );
}

#[test]
fn tls_and_http_2_are_told_from_other_protocols() {
    for (bytes, foreign) in
        [(&b"\x16\x03\x01\x02\0"[..], Foreign::Tls), (b"PRI * HTTP/2.0\r\n\r\nSM", Foreign::Http2)]
    {
        assert_eq!(Server::default().received(&whole(bytes)), [Step::Foreign(foreign)]);
    }
}

struct Conversation {
    kind: &'static str,
    /// What is sent in each call, and then received.
    exchanges: Vec<(Vec<u8>, &'static [u8])>,
    statements: &'static [&'static str],
    hits_and_misses: (u64, u64),
}

fn conversations() -> [Conversation; 5] {
    let mysql = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
    let postgres = |kind: u8, body: &[u8]| {
        [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
    };
    let binary = |opcode: u8| {
        [&[0x80, opcode, 0, 6, 0, 0, 0, 0, 0, 0, 0, 6][..], &[0; 12], b"secret"].concat()
    };
    let execute =
        [postgres(b'B', b"\0s\0secret"), postgres(b'E', b"\0\0\0\0\0"), postgres(b'S', b"")]
            .concat();
    [
        Conversation {
            kind: "mysql",
            exchanges: vec![(mysql(b"\x03SELECT 'secret'"), b""), (mysql(b"\x16DELETE FROM t"), b""), (mysql(b"\x17\xff\xff\xff\xffsecret"), b"")],
            statements: &["SELECT ?", "DELETE FROM t"],
            hits_and_misses: (0, 0),
        },
        Conversation {
            kind: "postgresql",
            exchanges: vec![(postgres(b'Q', b"SELECT 'secret'\0"), b""), (postgres(b'P', b"s\0CALL f($1)\0\0\0"), b""), (execute.repeat(2), b"")],
            statements: &["SELECT ?", "CALL f(?)", "CALL f(?)"],
            hits_and_misses: (0, 0),
        },
        Conversation {
            kind: "redis",
            exchanges: vec![
                (b"*3\r\n$3\r\nset\r\n$6\r\nsecret\r\n$4\r\n*1\r\n\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\n".into(), b"+OK\r\n$3\r\n$-1\r\n"),
                (b"*3\r\n$4\r\nMGET\r\n$1\r\na\r\n$1\r\nb\r\n".into(), b">1\r\n$1\r\nx\r\n*2\r\n$-1\r\n_\r\n"),
            ],
            statements: &["SET", "GET", "MGET"],
            hits_and_misses: (1, 2),
        },
        Conversation {
            kind: "memcached",
            exchanges: vec![
                (b"set secret 0 0 7\r\nget a\r\n\r\nget a b c\r\n".into(), b"STORED\r\nVALUE a 0 5\r\nEND\r\n\r\nEND\r\n"),
                (b"mg secret v\r\n".into(), b"VA 2\r\nEN\r\n"),
                (b"mg a v q\r\nmg b v q\r\nms c 1\r\nx\r\nmg d q\r\nmg e v q\r\nmn\r\n".into(), b"VA 1\r\nx\r\nHD\r\nHD\r\nMN\r\n"),
            ],
            statements: &["set", "get", "mg", "mg", "mg", "ms", "mg", "mg"],
            hits_and_misses: (4, 4),
        },
        Conversation {
            kind: "memcached",
            exchanges: vec![([binary(0x0d), binary(0x0d), binary(0x0a)].concat(), b"\x81\x0d\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x81\x0a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0")],
            statements: &["get", "get"],
            hits_and_misses: (1, 1),
        },
    ]
}

#[test]
fn calls_to_backends_are_found_alike_however_they_are_split() {
    for (conversation, seed) in SEEDS.flat_map(|seed| conversations().map(|it| (it, seed))) {
        let (kind, mut client) = recognise(&whole(&conversation.exchanges[0].0)).unwrap();
        let (mut statements, mut lookups) = (Vec::new(), Vec::new());
        for (sent, received) in &conversation.exchanges {
            statements.extend(split(sent, seed).iter().flat_map(|piece| client.sent(piece)));
            lookups.extend(split(received, seed).iter().flat_map(|piece| client.received(piece)));
        }
        let sums = lookups.iter().fold((0, 0), |sums, it| (sums.0 + it.hits, sums.1 + it.misses));
        assert_eq!((kind, sums), (conversation.kind, conversation.hits_and_misses), "seed {seed}");
        assert_eq!(statements, conversation.statements, "seed {seed}");
    }
}

/// Good conversations, damaged, reach far more of a parser than random bytes do.
fn damaged(random: &mut fastrand::Rng, good: &[u8]) -> Payload {
    let mut head = good[random.usize(..=good.len() / 8).min(good.len())..].to_vec();
    for _ in 0..random.usize(..4).min(head.len()) {
        let at = random.usize(..head.len());
        head[at] = if random.bool() { random.u8(..) } else { random.u8(b'0'..=b'9') };
    }
    if random.u8(..) < 32 {
        head.iter_mut().for_each(|byte| *byte = random.u8(..));
    }
    Payload {
        length: head.len() as u64 + random.u64(..3) / 2 * random.u64(..99),
        head,
        tail: [random.u8(..); 8],
    }
}

#[test]
fn no_bytes_make_a_parser_panic_or_answer_what_was_not_asked() {
    let (conversations, mut found) = (conversations(), 0);
    for seed in SEEDS {
        let (random, mut server, mut open) =
            (&mut fastrand::Rng::with_seed(seed), Server::default(), 0usize);
        let mut clients = BACKENDS.map(|kind| (kind.start)());
        for _ in 0..20 {
            for step in server
                .received(&damaged(random, REQUESTS))
                .into_iter()
                .chain(server.sent(&damaged(random, RESPONSES)))
            {
                open = match step {
                    Step::Request { .. } => open + 1,
                    Step::Answered => open.checked_sub(1).expect("an answer to no request"),
                    _ => open,
                };
            }
            for (sent, received) in &conversations[random.usize(..conversations.len())].exchanges {
                let (sent, received) = (damaged(random, sent), damaged(random, received));
                recognise(&sent);
                route::Routes::default().fold(&sent.head, true);
                found += clients
                    .iter_mut()
                    .map(|it| it.sent(&sent).len() + it.received(&received).len())
                    .sum::<usize>();
            }
        }
    }
    assert!(found > 1000, "only {found} damaged calls were still found");
}

#[test]
fn a_proxy_header_is_passed_over_with_the_request_or_before_it() {
    let binary = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0cGET /x HTTP/";
    for header in [&b"PROXY TCP4 127.0.0.1 127.0.0.1 1111 80\r\n"[..], binary] {
        let head = b"GET /a HTTP/1.1\r\n\r\n";
        for reads in [vec![whole(&[header, head].concat())], vec![whole(header), whole(head)]] {
            let mut server = Server::default();
            let steps: Vec<_> = reads.iter().flat_map(|read| server.received(read)).collect();
            assert_eq!(steps, [request("GET", "/a")]);
        }
    }
}

#[test]
fn no_number_of_query_attributes_puts_a_value_in_a_statement() {
    for count in [&[1][..], &[9], b"A", &[0xfa], &[0xfc, 0x2c, 1]] {
        let body = [&[3], count, b"\x01\0\x01\xfe\0\x04name\x06secretSELECT 1"].concat();
        let packet = whole(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat());
        assert_eq!(recognise(&packet).unwrap().1.sent(&packet), ["(with attributes)"]);
    }
}
