//! Splits a small text into rows of strings, for header detection and for tests of specs.

use super::index::CellIndex;
use super::record::{mask_escaped_quotes, unquote};

/// One row, split by one candidate delimiter.
pub(super) struct SplitRow<'a> {
    /// The cells as written.
    pub raw_cells: Vec<&'a [u8]>,
    /// The cells without quotes and surrounding whitespace.
    pub values: Vec<String>,
    pub delimiter: u8,
    pub start: usize,
    /// The offset after the row's line break.
    pub end: usize,
}

impl SplitRow<'_> {
    pub fn has_value(&self) -> bool {
        self.values.iter().any(|value| !value.is_empty())
    }
}

/// Iterates over the complete rows of `text[start..]`, including empty ones.
pub(super) fn split_rows(
    text: &[u8],
    start: usize,
    delimiter: u8,
    escape: Option<u8>,
) -> impl Iterator<Item = SplitRow<'_>> {
    let mut index = CellIndex::default();
    index.build(&mask_escaped_quotes(text, escape), start, delimiter);
    let lines: Vec<_> = index.lines().collect();
    let rows = lines.into_iter().map(move |cells| {
        let starts = &index.cell_starts()[cells.start..=cells.end];
        let raw_cells: Vec<_> = iter_cells(text, starts).collect();
        let values = raw_cells.iter().map(|cell| {
            let mut value = Vec::new();
            let suffix = unquote(cell.trim_ascii(), escape, &mut value);
            value.extend_from_slice(suffix.unwrap_or_default());
            String::from_utf8_lossy(&value).trim().to_owned()
        });
        SplitRow {
            values: values.collect(),
            raw_cells,
            delimiter,
            start: starts[0] as usize,
            end: starts[cells.len()] as usize,
        }
    });
    // The line feed of a CRLF is not a row.
    rows.filter(move |row| row.start == start || text[row.start - 1..row.end] != *b"\r\n")
}

/// Iterates over the cells of `text` that consecutive offsets in `starts` delimit.
#[inline]
pub(super) fn iter_cells<'a>(
    text: &'a [u8],
    starts: &[u32],
) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    starts
        .windows(2)
        .map(|pair| &text[pair[0] as usize..pair[1] as usize - 1])
}

/// Returns the values of the first `row_count` comma-separated rows of `text[start..]`, and the
/// offset after them. Returns `None` if there are fewer rows.
pub fn parse_first_rows(
    text: &[u8],
    start: usize,
    row_count: usize,
) -> Option<(Vec<Vec<String>>, usize)> {
    let rows = split_rows(text, start, b',', None).take(row_count);
    let rows: Vec<_> = rows.collect();
    let end = rows.get(row_count - 1)?.end;
    Some((rows.into_iter().map(|row| row.values).collect(), end))
}

/// A row with at least one value.
pub struct NonEmptyRow {
    /// The one-based number of the row's first line.
    pub line: usize,
    /// The cells, without quotes. An unquoted cell keeps its surrounding whitespace.
    pub cells: Vec<String>,
}

/// Returns the first `limit` non-empty rows of `text`.
pub fn parse_non_empty_rows(
    text: &[u8],
    delimiter: u8,
    escape: Option<u8>,
    limit: usize,
) -> Vec<NonEmptyRow> {
    let mut rows = Vec::new();
    let split = split_rows(text, 0, delimiter, escape);
    for row in split.filter(SplitRow::has_value).take(limit) {
        let mut cells = row.values;
        for (cell, raw) in cells.iter_mut().zip(row.raw_cells) {
            if !raw.trim_ascii_start().starts_with(b"\"") {
                *cell = String::from_utf8_lossy(raw).into();
            }
        }
        let line_feed_count = bytecount::count(&text[..row.start], b'\n');
        let carriage_return_count = bytecount::count(&text[..row.start], b'\r');
        let line = 1 + line_feed_count.max(carriage_return_count);
        rows.push(NonEmptyRow { line, cells });
    }
    rows
}

/// Returns the trimmed values of the non-blank lines of comma-separated `text`. Each row must end
/// with a line break.
pub fn parse_rows(text: &[u8]) -> Vec<Vec<String>> {
    split_rows(text, 0, b',', None)
        .map(|row| row.values)
        .filter(|values| *values != [""])
        .collect()
}
