//! Opens a recording, and detects its format from its contents instead of its name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use super::store;
use crate::model::failure::Failure;

const BUFFER_BYTES: usize = 256 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// Other compression formats that logrotate may use, each with the program that unpacks it.
const UNPACKERS: [(&[u8], &str); 3] =
    [(b"\x28\xb5\x2f\xfd", "zstdcat"), (b"\xfd7zXZ\0", "xzcat"), (b"BZh", "bzcat")];

/// A file, or `-` for standard input.
#[derive(Clone, Debug)]
pub struct Input(PathBuf);

pub enum Contents {
    Text(Box<dyn BufRead>),
    Gzip(Box<dyn BufRead>),
    Store,
}

impl From<PathBuf> for Input {
    /// Also takes a store as `--output` names it.
    fn from(path: PathBuf) -> Self {
        let store = path.to_str().and_then(|path| path.strip_prefix("sqlite://"));
        Self(store.map(PathBuf::from).unwrap_or(path))
    }
}

impl Input {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn is_stdin(&self) -> bool {
        self.0 == Path::new("-")
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "standard input".into() } else { self.0.display().to_string() }
    }

    /// `None` for a stream, which can be read only once.
    pub fn size(&self) -> Option<u64> {
        let file = self.0.metadata().ok().filter(|file| file.is_file() && !self.is_stdin());
        file.map(|file| file.len())
    }

    pub fn open(&self, progress: &ProgressBar) -> Result<Contents> {
        let mut source = progress.wrap_read(self.source()?);
        let mut magic = Vec::new();
        (&mut source).take(store::MAGIC.len() as u64).read_to_end(&mut magic)?;
        if let Some((_, unpacker)) = UNPACKERS.iter().find(|(known, _)| magic.starts_with(known)) {
            let hint = format!("{unpacker} FILE | memtide report -");
            bail!(Failure::new("it is compressed, and not with gzip").hint(hint));
        }
        let (store, gzip) = (magic == store::MAGIC, magic.starts_with(GZIP_MAGIC));
        let source = io::Cursor::new(magic).chain(source);
        Ok(match (store, gzip) {
            (true, _) if self.size().is_none() => {
                bail!(Failure::new("a SQLite store cannot be piped").hint("name its file instead"))
            }
            (true, _) => Contents::Store,
            (_, true) => Contents::Gzip(text(MultiGzDecoder::new(source))),
            _ => Contents::Text(text(source)),
        })
    }

    fn source(&self) -> Result<Box<dyn Read>> {
        if !self.is_stdin() {
            return Ok(Box::new(File::open(&self.0)?));
        }
        if io::stdin().is_terminal() {
            bail!(Failure::usage("it is a terminal").hint("name a file, or pipe events in"));
        }
        Ok(Box::new(io::stdin()))
    }
}

fn text(bytes: impl Read + 'static) -> Box<dyn BufRead> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Box::new(BufReader::with_capacity(BUFFER_BYTES, decoded))
}
