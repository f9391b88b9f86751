//! Decodes the record of a traced call.

use std::net::{IpAddr, SocketAddr};

use profiler_common::{self as raw, errno_of, names_end, rule_syscall, subject};

use super::{decode, x86_64};
use crate::model::ids::Moment;
use crate::model::text::clip;
use crate::model::trace::{Subject, Times, TracedCall};
use crate::model::traffic::ThreadId;

/// Three such texts leave most of a line to the stack.
const MAX_TEXT_BYTES: usize = 1000;

pub fn call(bytes: &[u8]) -> Option<TracedCall> {
    let raw: raw::TracedCall = decode::prefix(bytes)?;
    let (mut rest, mut texts) = (&bytes[size_of_val(&raw)..], [&[][..]; 4]);
    for (text, length) in texts.iter_mut().zip(raw.text_bytes) {
        (*text, rest) = rest.split_at_checked(length.into())?;
    }
    let ((number, is_32_bit), errno) = (rule_syscall(raw.rule), errno_of(raw.result) as u16);
    let (total_ns, idle_ns) = (raw.elapsed_ns, if raw.is_idle == 0 { 0 } else { raw.elapsed_ns });
    Some(TracedCall {
        thread: ThreadId(raw.header.pid),
        ended: Moment(raw.header.time_ns),
        outcome: (
            x86_64::syscall_name(number, is_32_bit)?,
            (errno != 0).then(|| x86_64::errno_name(errno)),
        ),
        result: (raw.result as i64 >= 0).then_some(raw.result),
        times: Times { count: 1, total_ns, idle_ns, max_ns: total_ns },
        subject: describe(raw.subject, texts),
        site: None,
    })
}

fn describe(kind: u32, [first, folder, second, second_folder]: [&[u8]; 4]) -> Subject {
    let (folder, none) = (path_of(folder), Subject::default());
    let subject = match kind {
        subject::PATH if first.is_empty() => Subject { path: folder, ..none },
        subject::PATH => {
            let new_path = (!second.is_empty()).then(|| match path_of(second_folder) {
                Some(folder) => format!("{}/{}", folder.trim_end_matches('/'), text(second)),
                None => text(second),
            });
            Subject { path: Some(text(first)), relative_to: folder, new_path, ..none }
        }
        subject::PIPE => Subject { path: Some("pipe".into()), ..none },
        subject::PEER => Subject { peer: address(first), relative_to: folder, ..none },
        subject::LOCAL => Subject { local_address: address(first), relative_to: folder, ..none },
        _ => none,
    };
    let short = |text: Option<String>| text.map(|text| clip(&text, MAX_TEXT_BYTES));
    Subject {
        path: short(subject.path),
        relative_to: short(subject.relative_to),
        new_path: short(subject.new_path),
        ..subject
    }
}

/// Up to its first zero.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// From the names that lead up from a file.
fn path_of(names: &[u8]) -> Option<String> {
    let (&end, names) = names.split_last()?;
    let names: Vec<String> = names.split_inclusive(|&byte| byte == 0).rev().map(text).collect();
    let top = match end {
        names_end::AT_ROOT => "/",
        names_end::NAMELESS => "",
        _ => "…/",
    };
    Some(top.to_owned() + &names.join("/"))
}

/// `None` for a `sockaddr` of another family, and for a socket that has no address yet.
fn address(bytes: &[u8]) -> Option<String> {
    let (family, rest) = bytes.split_first_chunk()?;
    let internet = |ip: IpAddr| {
        let address = SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(*rest.first_chunk()?));
        (address.port() != 0 || !ip.is_unspecified()).then(|| address.to_string())
    };
    match (u16::from_ne_bytes(*family).into(), rest) {
        (libc::AF_INET, _) => internet((*rest.get(2..)?.first_chunk::<4>()?).into()),
        (libc::AF_INET6, _) => internet((*rest.get(6..)?.first_chunk::<16>()?).into()),
        (libc::AF_UNIX, [0, name @ ..]) => Some(format!("@{}", text(name))),
        (libc::AF_UNIX, [_, ..]) => Some(text(rest)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_from_the_top_down_and_says_if_it_is_cut() {
        let path = |names: &[u8], end| path_of(&[names, &[end]].concat());
        assert_eq!(path(b"c\0b\0a\0", names_end::AT_ROOT).unwrap(), "/a/b/c");
        assert_eq!(path(b"", names_end::AT_ROOT).unwrap(), "/");
        assert_eq!(path(b"c\0b\0", names_end::CUT).unwrap(), "…/b/c");
        assert_eq!(path(b"[eventfd]\0", names_end::NAMELESS).unwrap(), "[eventfd]");
        assert_eq!(path_of(b""), None);
    }

    #[test]
    fn an_address_that_is_cut_short_is_unknown() {
        let whole = [2, 0, 0x15, 0x38, 127, 0, 0, 1];
        assert_eq!(address(&whole).unwrap(), "127.0.0.1:5432");
        assert!((0..whole.len()).all(|length| address(&whole[..length]).is_none()));
    }
}
