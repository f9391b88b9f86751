//! Reads the events of several inputs as one recording.

use std::io::{self, BufRead};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use jiff::Timestamp;

use super::input::Contents;
use super::lines::{Line, Lines};
use super::parse::{self, Envelope};
use super::tally::{Skip, Tally};
use super::{Input, Selection, store};
use crate::event::Event;
use crate::model::failure::Failure;

type Flow = ControlFlow<()>;

/// Hands each selected event to `deliver`, once, until it breaks. Files go oldest first.
pub fn read(
    inputs: &[Input],
    selection: &Selection,
    progress: &ProgressBar,
    mut deliver: impl FnMut(Event) -> Flow,
) -> Result<Tally> {
    // A shell lists rotated files newest first.
    let mut ordered = inputs.to_vec();
    if ordered.len() > 1 {
        ordered.sort_by_cached_key(|input| first_time(input).unwrap_or(Timestamp::MAX));
    }
    let mut reader = Reader::new(selection, &mut deliver);
    for input in &ordered {
        let flow = reader.input(input, progress);
        if flow.with_context(|| format!("cannot read {}", input.name()))?.is_break() {
            break;
        }
    }
    if reader.tally.extent.is_none() {
        bail!(no_events(inputs, &reader.tally));
    }
    Ok(reader.tally)
}

fn first_time(input: &Input) -> Option<Timestamp> {
    input.size()?;
    let (everything, mut stop) = (Selection::default(), |_| Flow::Break(()));
    let mut reader = Reader::new(&everything, &mut stop);
    reader.input(input, &ProgressBar::hidden()).ok()?.break_value()?;
    reader.tally.extent.map(|(first, _)| first)
}

fn no_events(inputs: &[Input], tally: &Tally) -> Failure {
    let names: Vec<String> = inputs.iter().map(Input::name).collect();
    let reasons: String = tally.complaints().iter().map(|reason| format!("; {reason}")).collect();
    Failure::new(format!("no memtide events in {}{reasons}", names.join(", ")))
        .hint("a recording has one JSON event a line, as `--output FILE` and `jq -c` write it")
}

struct Reader<'a> {
    selection: &'a Selection,
    deliver: &'a mut dyn FnMut(Event) -> Flow,
    tally: Tally,
    scratch: String,
}

impl<'a> Reader<'a> {
    fn new(selection: &'a Selection, deliver: &'a mut dyn FnMut(Event) -> Flow) -> Self {
        Self { selection, deliver, tally: Tally::default(), scratch: String::new() }
    }

    fn input(&mut self, input: &Input, progress: &ProgressBar) -> Result<Flow> {
        match input.open(progress)? {
            Contents::Text(text) => Ok(self.text(input, text)?),
            Contents::Store => self.store(input, progress),
            // Keep the events before the damage, as for a plain file that was cut off.
            Contents::Gzip(text) => self.text(input, text).or_else(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
                    self.tally
                        .broken
                        .push(format!("{} is cut off or damaged: {error}", input.name()));
                    Ok(Flow::Continue(()))
                }
                _ => Err(error.into()),
            }),
        }
    }

    fn store(&mut self, input: &Input, progress: &ProgressBar) -> Result<Flow> {
        let mut lines = store::lines(input.path())?;
        self.tally.note_thinned(std::mem::take(&mut lines.thinned));
        for (number, line) in (1u64..).zip(lines) {
            let line = line?;
            progress.inc(line.len() as u64);
            if self.line(line.as_bytes(), &|| format!("{}, row {number}", input.name())).is_break()
            {
                return Ok(Flow::Break(()));
            }
        }
        Ok(Flow::Continue(()))
    }

    fn text(&mut self, input: &Input, text: impl BufRead) -> io::Result<Flow> {
        let (mut lines, mut number) = (Lines::new(text), 0u64);
        while let Some(line) = lines.next_line()? {
            number += 1;
            let place = || format!("{}, line {number}", input.name());
            match line {
                Line::TooLong => self.tally.skip(Skip::TooLong, place),
                Line::Whole(line) if self.line(line, &place).is_break() => {
                    return Ok(Flow::Break(()));
                }
                Line::Whole(_) => {}
            }
        }
        Ok(Flow::Continue(()))
    }

    fn line(&mut self, line: &[u8], place: &dyn Fn() -> String) -> Flow {
        let candidates = parse::candidates(line);
        if candidates.is_empty() && !line.trim_ascii().is_empty() {
            self.tally.skip(Skip::Foreign, place);
        }
        for json in candidates {
            match self.event(json) {
                Ok(Some(event)) => (self.deliver)(event)?,
                Ok(None) => {}
                Err(reason) => self.tally.skip(reason, place),
            }
        }
        Flow::Continue(())
    }

    /// `Ok(None)` for an event that is not selected.
    fn event(&mut self, json: &[u8]) -> Result<Option<Event>, Skip> {
        let unreadable = if parse::opens_an_event(json) { Skip::Damaged } else { Skip::Foreign };
        let json = str::from_utf8(json).map_err(|_| unreadable)?;
        let envelope = Envelope::parse(json, &mut self.scratch).ok_or(unreadable)?;
        if self.tally.has_seen(&envelope) {
            return Err(Skip::Repeated);
        }
        if !self.selection.may_want(&envelope) {
            self.tally.see(&envelope);
            return Ok(None);
        }
        let event = envelope.event(json).map_err(|_| Skip::Damaged)?;
        self.tally.see(&envelope);
        Ok(Some(event.ok_or(Skip::LaterType)?).filter(|event| self.selection.wants(event)))
    }
}

#[cfg(test)]
mod tests;
