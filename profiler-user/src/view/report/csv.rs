//! Tables for a spreadsheet.

use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;

use super::{Report, View};
use crate::event::{Body, Event};
use crate::view::table::Cell;
use crate::view::units;

/// One table: the view's own, or for the summary the one with a row for each process.
pub fn write(report: &Report, out: &mut impl Write) -> Result<()> {
    let view = if report.view == View::Summary { View::Memory } else { report.view };
    let mut writer = ::csv::Writer::from_writer(out);
    let mut tables =
        (Report { view, ..*report }).sections(usize::MAX).into_iter().map(|it| it.table);
    if let Some(mut table) = tables.next() {
        // Its two tables have the same columns.
        table.rows.extend(tables.filter(|_| view == View::Calls).flat_map(|it| it.rows));
        let keyed = table.keyed();
        record(&mut writer, keyed.iter().map(|(_, key)| key))?;
        for row in &table.rows {
            record(&mut writer, keyed.iter().map(|(index, _)| field(&row[*index])))?;
        }
    }
    Ok(writer.flush()?)
}

/// Writes every memory sample as it is read, where a digest would thin them out.
pub struct SampleWriter<W: Write> {
    writer: ::csv::Writer<W>,
    origin: Option<Timestamp>,
    started: bool,
}

impl<W: Write> SampleWriter<W> {
    pub fn new(out: W) -> Self {
        Self { writer: ::csv::Writer::from_writer(out), origin: None, started: false }
    }

    pub fn observe(&mut self, event: &Event) -> io::Result<()> {
        let origin = *self.origin.get_or_insert(event.time);
        let Body::Memory(memory) = &event.body else { return Ok(()) };
        let Some(rss_bytes) = memory.rss_bytes else { return Ok(()) };
        let size = |bytes| Cell::maybe(bytes, Cell::Bytes);
        let cells = [
            ("elapsed_seconds", Cell::Seconds(units::seconds_between(origin, event.time))),
            ("rss_bytes", Cell::Bytes(rss_bytes)),
            ("heap_live_bytes", size(memory.heap_live_bytes)),
            ("anon_bytes", size(memory.anon_bytes)),
            ("file_bytes", size(memory.file_bytes)),
            ("shmem_bytes", size(memory.shmem_bytes)),
            ("swap_bytes", size(memory.swap_bytes)),
            ("virtual_bytes", size(memory.virtual_bytes)),
            ("estimated", Cell::maybe(memory.tracking.estimated, Cell::Flag)),
            ("time", Cell::Time(event.time)),
            ("host", Cell::text(&event.host)),
            ("pid", Cell::Id(memory.process.pid.into())),
            ("comm", Cell::text(&memory.process.comm)),
            ("namespace", Cell::maybe(memory.process.namespace.as_ref(), Cell::text)),
            ("pod", Cell::maybe(memory.process.pod.as_ref(), Cell::text)),
            ("container_name", Cell::maybe(memory.process.container_name.as_ref(), Cell::text)),
            ("image", Cell::maybe(memory.process.image.as_ref(), Cell::text)),
        ];
        if !std::mem::replace(&mut self.started, true) {
            record(&mut self.writer, cells.iter().map(|(key, _)| key))?;
        }
        record(&mut self.writer, cells.iter().map(|(_, cell)| field(cell)))
    }

    /// Whether there was any sample.
    pub fn finish(mut self) -> io::Result<bool> {
        self.writer.flush().map(|()| self.started)
    }
}

/// Returns the I/O error itself, so that the caller can recognise a closed pipe.
fn record<W: Write>(
    writer: &mut ::csv::Writer<W>,
    fields: impl Iterator<Item: AsRef<[u8]>>,
) -> io::Result<()> {
    writer.write_record(fields).map_err(|error| match error.into_kind() {
        ::csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })
}

fn field(cell: &Cell) -> String {
    match cell {
        Cell::Null => String::new(),
        Cell::Text(_) | Cell::Stack(_) | Cell::Lines(_) | Cell::Trend(_) => {
            escape_formula(cell.shown())
        }
        Cell::Flag(flag) => flag.to_string(),
        Cell::Time(time) => time.to_string(),
        Cell::Id(n) | Cell::CountChange(n) | Cell::ByteChange(n) => n.to_string(),
        Cell::Count(n) | Cell::Bytes(n) | Cell::AboutBytes(n) | Cell::Nanos(n) => n.to_string(),
        Cell::ByteRate(x)
        | Cell::Rate(x)
        | Cell::RateChange(x)
        | Cell::Seconds(x)
        | Cell::Percent(x)
        | Cell::Ratio(x) => format!("{x:.3}"),
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Where
/// its locale splits fields at semicolons, a cell can also start after one.
fn escape_formula(text: String) -> String {
    let defuse = |piece: &str| {
        let formula = piece.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{piece}", if formula { "'" } else { "" })
    };
    text.split_inclusive(';').map(defuse).collect()
}
