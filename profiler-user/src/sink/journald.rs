//! systemd's journal, in its native protocol.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::Result;

use super::delivery::Connection;
use super::fields::{self, Severity};
use super::queue::Json;
use super::stream::write_some;
use crate::event::Event;

pub const SOCKET: &str = "/run/systemd/journal/socket";

pub struct Journal(File);

impl Journal {
    pub fn connect() -> io::Result<Self> {
        Ok(Self(super::unix::socket(Path::new(SOCKET), socket2::Type::DGRAM)?))
    }
}

impl Connection for Journal {
    fn deliver(&mut self, lines: &[Json]) -> Result<usize> {
        Ok(usize::from(write_some(&mut self.0, &entry(&lines[0])?)? > 0))
    }
}

fn entry(json: &[u8]) -> Result<Vec<u8>> {
    let fields: serde_json::Value = serde_json::from_slice(json)?;
    let event: Event = serde::Deserialize::deserialize(&fields)?;

    let mut entry = Vec::new();
    // The form with a length, so that a newline in a process's name cannot start another field.
    let mut add = |name: &str, value: &[u8]| {
        let length = (value.len() as u64).to_le_bytes();
        entry.extend([name.as_bytes(), b"\n", &length, value, b"\n"].concat());
    };
    add("MESSAGE", json.trim_ascii_end());
    add("PRIORITY", (Severity::of(&event.body) as u8).to_string().as_bytes());
    add("SYSLOG_IDENTIFIER", b"memtide");
    for (name, value) in fields::searchable(&fields) {
        let value = match value {
            serde_json::Value::String(text) => text.clone(),
            number => number.to_string(),
        };
        add(&format!("MEMTIDE_{}", name.to_ascii_uppercase()), value.as_bytes());
    }
    for label in fields::labels(&event.body) {
        add(&format!("MEMTIDE_LABEL_{}", label.name.to_ascii_uppercase()), label.value.as_bytes());
    }
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Body, Label, Leak, Process, Stamper};

    #[test]
    fn a_newline_in_a_name_stays_inside_its_field() {
        let labels = vec![Label { name: "team".into(), value: "web".into() }];
        let process =
            Process { pid: 7, comm: "a\nPRIORITY=0".into(), labels, ..Process::default() };
        let body = Body::Leak(Leak { process, ..Leak::default() });
        let line = Stamper::new("h".into(), "r".into()).stamp(body, Default::default()).remove(0);

        let entry = entry(&line.json).unwrap();
        let has = |field: &[u8]| entry.windows(field.len()).any(|bytes| bytes == field);
        assert!(has(b"\nMEMTIDE_COMM\n\x0c\0\0\0\0\0\0\0a\nPRIORITY=0\n"));
        assert!(has(b"\nPRIORITY\n\x01\0\0\0\0\0\0\x004\n"));
        assert!(has(b"\nMEMTIDE_LABEL_TEAM\n\x03\0\0\0\0\0\0\0web\n"));
    }
}
