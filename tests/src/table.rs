//! Tables in Markdown, which read well on a terminal and paste into the docs.

use std::fmt::Display;

pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self(vec![headings.iter().map(ToString::to_string).collect()])
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        assert_eq!(cells.len(), self.0[0].len(), "a row must have a cell for each heading");
        self.0.push(cells.iter().map(ToString::to_string).collect());
    }

    pub fn print(mut self) {
        let width =
            |column: usize| self.0.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.0[0].len()).map(width).collect();
        self.0.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        println!();
        for row in &self.0 {
            let pad = |(cell, &width): (&String, &usize)| format!("{cell:width$}");
            println!("| {} |", row.iter().zip(&widths).map(pad).collect::<Vec<_>>().join(" | "));
        }
        println!();
    }
}
