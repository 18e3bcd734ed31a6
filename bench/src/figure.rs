//! A measured figure, and the ways to print a list of them.

use std::io::{self, Write};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Where the two ranks' CPUs lay while a figure was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// Threads of one core.
    SameCore,
    /// Cores that share a cache.
    Near,
    /// Cores that do not.
    Far,
    /// Further still, as on two sockets.
    Remote,
    /// Unknown, or of no consequence.
    Any,
}

impl Placement {
    pub fn name(self) -> &'static str {
        match self {
            Self::SameCore => "same-core",
            Self::Near => "near",
            Self::Far => "far",
            Self::Remote => "remote",
            Self::Any => "any",
        }
    }
}

/// One result.
#[derive(Debug, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: String,
    pub placement: Placement,
}

/// How to print figures.
#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// A row for each name, and a column for each placement
    Table,
    /// Lines of "name value unit placement"
    Plain,
    /// An array of objects with those four fields
    Json,
}

impl Format {
    pub fn write(self, figures: &[Figure], out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Table => write_table(figures, out),
            Self::Plain => figures.iter().try_for_each(|Figure { name, value, unit, placement }| {
                writeln!(out, "{name} {} {unit} {}", decimal(*value), placement.name())
            }),
            Self::Json => writeln!(out, "{}", serde_json::to_string_pretty(figures)?),
        }
    }
}

/// Two decimals, or as many more as give three digits.
fn decimal(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(2.0, 9.0) as usize } else { 2 };
    format!("{value:.decimals$}")
}

fn write_table(figures: &[Figure], out: &mut impl Write) -> io::Result<()> {
    let mut columns: Vec<_> = figures.iter().map(|figure| figure.placement).collect();
    columns.sort();
    columns.dedup();
    let width = figures.iter().map(|figure| figure.name.len()).fold("name".len(), usize::max);
    let mut write_row = |name: &str, unit: &str, cell: &dyn Fn(Placement) -> String| {
        let cells: String = columns.iter().map(|&column| format!(" {:>11}", cell(column))).collect();
        writeln!(out, "{name:width$}  {unit:4}{cells}")
    };
    write_row("name", "unit", &|column| column.name().into())?;
    figures.chunk_by(|a, b| a.name == b.name && a.placement < b.placement).try_for_each(|row| {
        write_row(&row[0].name, &row[0].unit, &|column| {
            let figure = row.iter().find(|figure| figure.placement == column);
            figure.map_or_else(|| "-".into(), |figure| decimal(figure.value))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_value_keeps_three_digits() {
        assert_eq!(
            [0.0, 0.000_123_4, 0.5, 1.0, 1234.5].map(decimal),
            ["0.00", "0.000123", "0.500", "1.00", "1234.50"]
        );
    }

    #[test]
    fn a_table_has_a_row_for_each_name_and_a_column_for_each_placement_seen() {
        let figures = [
            ("latency_8", 61.0, "ns", Placement::Near),
            ("latency_8", 250.126, "ns", Placement::Far),
            ("rate_8", 20.5, "M/s", Placement::Far),
        ]
        .map(|(name, value, unit, placement)| Figure {
            name: name.into(),
            value,
            unit: unit.into(),
            placement,
        });
        let mut out = Vec::new();
        Format::Table.write(&figures, &mut out).unwrap();
        let expected = [
            "name       unit        near         far",
            "latency_8  ns         61.00      250.13",
            "rate_8     M/s            -       20.50",
        ];
        assert_eq!(String::from_utf8(out).unwrap().lines().collect::<Vec<_>>(), expected);
    }
}
