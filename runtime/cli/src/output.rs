//! Writing to the terminal: results, tables, quantities and signs of progress.

use std::borrow::Cow;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use xlift::{Error, Result};

/// Prints lines to standard output. A reader that has seen enough, as `head` does, is no error.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    match writeln!(std::io::stdout().lock(), "{}", harmless(text.as_ref())) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to it: {cause}")).in_file("standard output"))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).map_err(|cause| Error::new(cause.to_string()))?)
}

pub fn report(error: &Error) {
    eprintln!("error: {}", harmless(&error.to_string()));
}

/// Spells out control characters, so that a name from a model cannot steer the terminal.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars().map(|c| if steers(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// Lines up rows in columns, each as wide as its widest cell.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().collect_vec();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let pad = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.chars().count()));
    rows.iter().map(|row| row.iter().zip(widths).map(pad).join("  ").trim_end().to_owned()).join("\n")
}

/// A time, to three significant digits.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units.into_iter().find(|&(size, _)| seconds >= size).unwrap_or((1e-9, "ns"));
    let value = seconds / size;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

pub fn bytes(count: usize) -> String {
    indicatif::HumanBytes(count as u64).to_string()
}

/// The first few of many names.
pub fn some_of(names: &[String], shown: usize) -> String {
    let rest = (names.len() > shown).then(|| format!("and {} more", names.len() - shown));
    names.iter().take(shown).chain(&rest).join(", ")
}

/// At most `width` characters.
pub fn shortened(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        text.into()
    } else {
        text.chars().take(width - 1).chain(['…']).collect()
    }
}

/// Says on a terminal what is being done and for how long, until the result is dropped.
pub fn status(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}, {elapsed}").expect("the template is valid");
    let line = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    line.set_message(doing);
    if !line.is_hidden() {
        // Rare enough to leave the median of a timing alone.
        line.enable_steady_tick(Duration::from_millis(250));
    }
    line
}
