//! Reads evidence back, a step at a time.

use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use serde::Deserialize;

use super::{Entry, FORMAT_VERSION, Header, Origin, Stamp};
use crate::model::failure::Failure;
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::Observation;
use crate::model::settings::WINDOW_LIMITS;
use crate::recording::lines::{Line, Lines};

const HEADER_START: &[u8] = br#"{"memtide_evidence""#;
/// The survivors of one burst can take several megabytes.
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Debug, PartialEq)]
pub enum Item {
    /// The steps that follow are a new run's.
    Run(Origin),
    Step {
        now: Moment,
        stamp: Stamp,
        observations: Vec<(ProcessId, Observation)>,
    },
}

pub struct Reader<R> {
    lines: Lines<R>,
    number: u64,
    has_begun: bool,
    is_in_run: bool,
    /// The first run that has no end. Those after it are read all the same.
    cut: Option<Failure>,
}

/// Fails unless these bytes begin as evidence does.
pub fn check_start(bytes: impl Read) -> Result<()> {
    let mut start = Vec::new();
    bytes.take(HEADER_START.len() as u64).read_to_end(&mut start)?;
    if start != HEADER_START {
        bail!(Failure::new("it holds something else").hint("name a new file"));
    }
    Ok(())
}

impl<R: BufRead> Reader<R> {
    pub fn new(reader: R) -> Self {
        let lines = Lines::with_limit(reader, MAX_LINE_BYTES);
        Self { lines, number: 0, has_begun: false, is_in_run: false, cut: None }
    }

    /// `None` at the end of a file that is whole.
    pub fn next_item(&mut self) -> Result<Option<Item>> {
        let mut observations = Vec::new();
        // A line that cannot be read is where its run was cut, unless more of that run follows.
        let mut damage: Option<Failure> = None;
        loop {
            let line = match self.lines.next_line()? {
                Some(Line::Whole(line)) => line.trim_ascii(),
                Some(Line::TooLong) => b"?",
                None => return self.end().map(|()| None),
            };
            self.number += 1;
            if line.is_empty() {
                continue;
            }
            if let Some(origin) = header(line, self.number)? {
                self.note_cut(self.number - 1);
                (self.has_begun, self.is_in_run) = (true, true);
                return Ok(Some(Item::Run(origin)));
            }
            if !self.has_begun {
                bail!(foreign());
            }
            let number = self.number;
            let damaged =
                |cause: String| Failure::new(format!("line {number} is damaged: {cause}"));
            if let Some(failure) = damage.take() {
                bail!(failure);
            }
            match serde_json::from_slice(line) {
                Ok(_) if !self.is_in_run => bail!(damaged("it follows the end of its run".into())),
                Ok(Entry::Seen(process, observation)) => {
                    if let Observation::Described(description) = &*observation
                        && !WINDOW_LIMITS.contains(&description.window)
                    {
                        bail!(damaged("its window is out of range".into()));
                    }
                    observations.push((process, observation.into_owned()));
                }
                Ok(Entry::Step { now, stamp }) => {
                    return Ok(Some(Item::Step { now, stamp, observations }));
                }
                Ok(Entry::End {}) => self.is_in_run = false,
                Err(error) if error.is_eof() && self.is_in_run => {
                    damage = Some(damaged(error.to_string()))
                }
                Err(error) => bail!(damaged(error.to_string())),
            }
        }
    }

    fn note_cut(&mut self, line: u64) {
        if self.is_in_run && self.cut.is_none() {
            let hint = "its memtide still runs or was killed, or this copy is incomplete";
            self.cut = Some(Failure::new(format!("a run is cut short at line {line}")).hint(hint));
        }
    }

    fn end(&mut self) -> Result<()> {
        if !self.has_begun {
            bail!(foreign());
        }
        self.note_cut(self.number);
        self.cut.take().map_or(Ok(()), |cut| Err(cut.into()))
    }
}

pub fn foreign() -> Failure {
    Failure::new("it is not memtide's evidence")
        .hint("`memtide watch --record-evidence FILE` writes that; `memtide report` reads events")
}

/// `None` for any other line.
fn header(line: &[u8], number: u64) -> Result<Option<Origin>> {
    #[derive(Deserialize)]
    struct Versioned {
        memtide_evidence: u64,
    }
    if !line.starts_with(HEADER_START) {
        return Ok(None);
    }
    let damaged = |error| Failure::new(format!("line {number} is damaged or cut short: {error}"));
    let Versioned { memtide_evidence: version } = serde_json::from_slice(line).map_err(damaged)?;
    if version != u64::from(FORMAT_VERSION) {
        let message = format!(
            "its format is version {version}, and this memtide reads version {FORMAT_VERSION}"
        );
        bail!(Failure::new(message).hint("replay it with a newer memtide"));
    }
    Ok(Some(serde_json::from_slice::<Header>(line).map_err(damaged)?.origin))
}
