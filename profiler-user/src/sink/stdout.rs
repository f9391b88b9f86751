//! Standard output: JSON, or text for a person.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use rustix::event::PollFlags;

use super::delivery::{Connection, Gone};
use super::file::Appender;
use super::queue::Json;
use super::settings::Render;
use super::stream::{wait_for, write_some};

pub struct Stdout {
    appender: Appender,
    text: Option<Render>,
}

impl Stdout {
    pub fn open(text: Option<Render>) -> io::Result<Self> {
        let file = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self { appender: Appender::new(file), text })
    }

    fn show(&mut self, json: &Json, render: Render) -> Result<usize> {
        let mut text = render(&serde_json::from_slice(json)?);
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            rest = &rest[write_some(&mut self.appender.file, rest)?..];
        }
        Ok(1)
    }

    fn reader_is_gone(&self) -> bool {
        wait_for(&self.appender.file, PollFlags::empty(), Duration::ZERO)
    }
}

impl Connection for Stdout {
    fn deliver(&mut self, lines: &[Json]) -> Result<usize> {
        let delivered = match self.text {
            Some(render) => self.show(&lines[0], render),
            None => self.appender.deliver(lines),
        };
        delivered.map_err(|error| {
            let kind = error.downcast_ref().map(io::Error::kind);
            let gone = kind == Some(io::ErrorKind::BrokenPipe) || self.reader_is_gone();
            if gone { Gone.into() } else { error }
        })
    }

    /// `memtide watch | head -1` should not have to wait for the next report.
    fn idle(&mut self) -> Result<()> {
        if self.reader_is_gone() { Err(Gone.into()) } else { Ok(()) }
    }

    fn mid_line(&self) -> bool {
        self.appender.mid_line()
    }
}
