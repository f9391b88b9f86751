//! A table of typed cells, which each format writes in its own way.

use std::fmt;

use comfy_table::{CellAlignment, presets};
use jiff::Timestamp;
use serde::Serialize;

use super::units;
use super::words::{self, escaped};
use crate::event::{ContainerNames, Frame};

/// A value that knows its unit. People get it rounded, and programs get it whole.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Cell {
    Null,
    Text(String),
    Flag(bool),
    /// A number that is a name, such as a PID.
    Id(i64),
    Count(u64),
    CountChange(i64),
    Bytes(u64),
    /// A size that is scaled up from samples.
    AboutBytes(u64),
    ByteChange(i64),
    ByteRate(f64),
    Rate(f64),
    RateChange(f64),
    Nanos(u64),
    Seconds(f64),
    Percent(f64),
    Ratio(f64),
    Time(Timestamp),
    Trend(Vec<u64>),
    Stack(Vec<Frame>),
    /// What a row opens to show. Each is safe on a terminal.
    Lines(Vec<String>),
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Null, cell)
    }

    pub fn bytes(bytes: u64, estimated: bool) -> Self {
        if estimated { Self::AboutBytes(bytes) } else { Self::Bytes(bytes) }
    }

    pub fn is_words(&self) -> bool {
        matches!(
            self,
            Self::Text(_) | Self::Time(_) | Self::Trend(_) | Self::Stack(_) | Self::Lines(_)
        )
    }

    /// For people. Safe on a terminal.
    pub fn shown(&self) -> String {
        match self {
            Self::Lines(lines) => lines.join("; "),
            Self::Null => units::UNKNOWN.into(),
            Self::Text(text) => escaped(text).into(),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
            Self::Id(id) => id.to_string(),
            Self::Count(count) => units::count(*count),
            Self::CountChange(n) => {
                units::sign(*n as f64).to_owned() + &units::count(n.unsigned_abs())
            }
            Self::Bytes(bytes) => units::bytes(*bytes),
            Self::AboutBytes(bytes) => format!("~{}", units::bytes(*bytes)),
            Self::ByteChange(change) => units::byte_change(*change as f64),
            Self::ByteRate(rate) => units::byte_rate(*rate),
            Self::Rate(rate) => units::rate(*rate),
            Self::RateChange(rate) => {
                units::sign(rate * 10.0).to_owned() + &units::rate(rate.abs())
            }
            Self::Nanos(ns) => units::latency(*ns),
            Self::Seconds(seconds) => units::span(*seconds),
            Self::Percent(percent) => units::percent(*percent),
            Self::Ratio(ratio) => format!("{ratio:.2}"),
            Self::Time(time) => units::local(*time, "%F %T"),
            Self::Trend(values) => units::sparkline(values),
            Self::Stack(frames) => frames.iter().map(words::frame).collect::<Vec<_>>().join(" < "),
        }
    }
}

/// A column that programs get has a key, and one that people get has a title.
#[derive(Clone, Copy)]
pub struct Column {
    pub key: Option<&'static str>,
    pub title: Option<&'static str>,
}

/// The columns of a table of `T`, each with the way to fill it.
pub struct Columns<'a, T>(Vec<(Column, Fill<'a, T>)>);

type Fill<'a, T> = Box<dyn Fn(&T) -> Cell + 'a>;

impl<'a, T> Columns<'a, T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// An empty key or title leaves the column out for that audience.
    pub fn add(
        mut self,
        key: &'static str,
        title: &'static str,
        fill: impl Fn(&T) -> Cell + 'a,
    ) -> Self {
        let given = |name: &'static str| (!name.is_empty()).then_some(name);
        self.0.push((Column { key: given(key), title: given(title) }, Box::new(fill)));
        self
    }

    /// A container's names for people, in one column.
    pub fn container(self, names: impl Fn(&T) -> ContainerNames + 'a) -> Self {
        self.add("", "container", move |item| Cell::maybe(names(item).path(), Cell::Text))
    }

    /// The same for programs, in four. They come last, so that no older column of a CSV file moves.
    pub fn container_keys(self, names: impl Fn(&T) -> ContainerNames + Copy + 'a) -> Self {
        self.add("namespace", "", move |item| Cell::maybe(names(item).namespace, Cell::Text))
            .add("pod", "", move |item| Cell::maybe(names(item).pod, Cell::Text))
            .add("container_name", "", move |it| Cell::maybe(names(it).container_name, Cell::Text))
            .add("image", "", move |item| Cell::maybe(names(item).image, Cell::Text))
    }

    /// A row for each of the first `limit` items.
    pub fn table(&self, items: &[T], limit: usize) -> Table {
        let row = |item| self.0.iter().map(|(_, fill)| fill(item)).collect();
        Table {
            columns: self.0.iter().map(|(column, _)| *column).collect(),
            rows: items.iter().take(limit).map(row).collect(),
            omitted: items.len().saturating_sub(limit),
        }
    }
}

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    /// Rows past the limit.
    pub omitted: usize,
}

impl Table {
    /// The index and title of each column that people get. One with nothing in it is left out.
    pub fn titled(&self) -> Vec<(usize, &'static str)> {
        let filled = |index: usize| self.rows.iter().any(|row| !matches!(row[index], Cell::Null));
        let titles = self.columns.iter().enumerate().filter(|(index, _)| filled(*index));
        titles.filter_map(|(index, column)| Some((index, column.title?))).collect()
    }

    /// The index and key of each column that programs get.
    pub fn keyed(&self) -> Vec<(usize, &'static str)> {
        self.columns.iter().enumerate().filter_map(|(i, column)| Some((i, column.key?))).collect()
    }

    pub fn holds_words(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row[column].is_words())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titled = self.titled();
        let mut grid = comfy_table::Table::new();
        grid.load_style(presets::NOTHING).set_header(titled.iter().map(|(_, title)| title));
        for row in &self.rows {
            grid.add_row(titled.iter().map(|(index, _)| row[*index].shown()));
        }
        for (column, (index, _)) in grid.column_iter_mut().zip(&titled) {
            column.set_padding((2, 0));
            if !self.holds_words(*index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(f, "{}", grid.trim_fmt())?;
        match self.omitted {
            0 => Ok(()),
            more => writeln!(f, "  … and {} more", units::count(more as u64)),
        }
    }
}
