//! Finds the delimiter and the header of a CSV file whose column names are not known.

use std::collections::HashMap;
use std::path::Path;

use weir_core::CellError;
use weir_core::text::quote_text;
use weir_core::time::TimeFormat;

use super::{Hints, InferError, Request};
use crate::csv::{DELIMITERS, NonEmptyRow, parse_delimiter, parse_non_empty_rows};

/// The header must be among this many rows. Twice as many decide the delimiter.
const MAX_HEADER_ROWS: usize = 100;

/// The first rows of a file, split by one delimiter.
struct Table {
    delimiter: u8,
    rows: Vec<NonEmptyRow>,
    /// The most common number of cells in a row.
    width: usize,
}

impl Table {
    fn split(head: &[u8], delimiter: u8, escape: Option<u8>) -> Self {
        let rows = parse_non_empty_rows(head, delimiter, escape, 2 * MAX_HEADER_ROWS);
        let mut row_counts = HashMap::new();
        for row in &rows {
            *row_counts.entry(row.cells.len()).or_insert(0) += 1;
        }
        let most_common = row_counts
            .into_iter()
            .max_by_key(|&(width, row_count)| (row_count, width));
        Self {
            delimiter,
            rows,
            width: most_common.map_or(1, |(width, _)| width),
        }
    }

    fn iter_full_width_rows(&self) -> impl Iterator<Item = &NonEmptyRow> {
        self.rows.iter().filter(|row| row.cells.len() == self.width)
    }

    /// The number of columns, not counting one that only a trailing delimiter creates.
    fn count_columns(&self) -> usize {
        let has_trailing_delimiter = self
            .iter_full_width_rows()
            .all(|row| row.cells[self.width - 1].trim().is_empty());
        self.width - usize::from(has_trailing_delimiter && self.width > 1)
    }

    /// The cells of one column in the rows after `header_index`.
    fn iter_values(&self, header_index: usize, column_index: usize) -> impl Iterator<Item = &str> {
        let cells = self.rows[header_index + 1..]
            .iter()
            .filter_map(move |row| row.cells.get(column_index));
        cells
            .map(|cell| cell.trim())
            .filter(|cell| !cell.is_empty())
    }
}

fn count_filled_cells(row: &NonEmptyRow) -> usize {
    row.cells
        .iter()
        .filter(|cell| !cell.trim().is_empty())
        .count()
}

/// Splits `head` by the delimiter that gives the most rows the same number of cells.
fn split_table(head: &[u8], hints: &Hints) -> Result<Table, InferError> {
    let given = hints
        .delimiter
        .as_deref()
        .map(parse_delimiter)
        .transpose()?;
    let escape = hints
        .escape
        .and_then(|escape| u8::try_from(escape).ok())
        .filter(|&escape| escape != b'"');
    let tables = DELIMITERS
        .iter()
        .filter(|_| given.is_none())
        .map(|&delimiter| Table::split(head, delimiter, escape));
    // If a comma and another delimiter both fit, the commas are inside the cells.
    let best = tables.max_by_key(|table| {
        (
            table.width > 1,
            table.iter_full_width_rows().count(),
            table.delimiter != b',',
            table.width,
        )
    });
    Ok(best.unwrap_or_else(|| Table::split(head, given.unwrap_or(b','), escape)))
}

/// `text` with each run of digits replaced by `9`.
fn mask_numbers(text: &str) -> Vec<char> {
    let mut masked: Vec<_> = text
        .chars()
        .map(|c| if c.is_ascii_digit() { '9' } else { c })
        .collect();
    masked.dedup_by(|next, previous| *next == '9' && *previous == '9');
    masked
}

fn is_number(cell: &str) -> bool {
    cell.trim().replace(',', ".").parse::<f64>().is_ok()
}

fn parse_year(cell: &str) -> Option<u16> {
    cell.trim()
        .parse()
        .ok()
        .filter(|year| (1900..2100).contains(year))
}

/// The first cell of a candidate header that looks like a value of its column.
fn find_value_cell(table: &Table, header_index: usize) -> Option<&str> {
    let cells = &table.rows[header_index].cells;
    // A year is a name if the header has consecutive years, or a word above a column of numbers.
    let years: Vec<_> = cells.iter().filter_map(|cell| parse_year(cell)).collect();
    let names_numbers = |(column_index, cell): (usize, &String)| {
        let mut values = table.iter_values(header_index, column_index).peekable();
        cell.contains(char::is_alphabetic)
            && !is_number(cell)
            && values.peek().is_some()
            && values.all(is_number)
    };
    let has_year_columns = (years.len() > 1
        && years.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1))
        || cells.iter().enumerate().any(names_numbers);
    let is_value = |column_index: usize, cell: &str| {
        let values = || table.iter_values(header_index, column_index);
        let digit_run_count = mask_numbers(cell).iter().filter(|&&c| c == '9').count();
        if digit_run_count == 0 {
            let is_address =
                |text: &str| text.contains('@') || text.contains("://") || text.starts_with('/');
            let is_bool = ["true", "false"]
                .iter()
                .any(|word| cell.eq_ignore_ascii_case(word));
            return is_bool
                || values().any(|value| value == cell || (is_address(cell) && is_address(value)));
        }
        let is_year_name = has_year_columns && parse_year(cell).is_some();
        // A header may have a date for each column, but then the values below it are not dates.
        let is_timestamp = |text: &str| TimeFormat::default().parse(text.as_bytes()).is_ok();
        let has_same_shape =
            |value: &str| mask_numbers(value) == mask_numbers(cell) && parse_year(cell).is_none();
        // Log lines, UUIDs and hashes have many numbers in them.
        (is_number(cell) && !is_year_name)
            || digit_run_count > 3
            || values()
                .any(|value| has_same_shape(value) || (is_timestamp(cell) && is_timestamp(value)))
    };
    let mut cells = cells.iter().map(|cell| cell.trim()).enumerate();
    cells
        .find(|&(index, cell)| !cell.is_empty() && is_value(index, cell))
        .map(|(_, cell)| cell)
}

const HEADER_HINT: &str = "if the file has no header, pass `--no-header`; if it has one, name a \
     column of it, as in `--type COLUMN=string`";

/// Why the column names cannot be determined. Each `String` is already quoted for display.
#[derive(Debug, thiserror::Error)]
enum HeaderError {
    #[error("it has no header; pass `--no-header` if that is right")]
    Missing,
    #[error("the row that would be its header has the value {value}; {HEADER_HINT}")]
    HasValue { line: usize, value: String },
    #[error("this row or the next may be the header; {HEADER_HINT}")]
    Ambiguous { line: usize },
    #[error("its header is not UTF-8; give its `--encoding`, as in windows-1252")]
    InvalidUtf8,
    #[error("the header has more than one column {name}; rename one")]
    DuplicateName { line: usize, name: String },
}

impl HeaderError {
    fn into_infer_error(self, file_name: &str) -> InferError {
        let location = match &self {
            Self::Missing | Self::InvalidUtf8 => file_name.to_owned(),
            Self::HasValue { line, .. }
            | Self::Ambiguous { line }
            | Self::DuplicateName { line, .. } => format!("{file_name}, line {line}"),
        };
        CellError::Data(format!("{location}: {self}")).into()
    }
}

/// Returns the index of the header row.
fn find_header(table: &Table, known_names: &[&str]) -> Result<usize, HeaderError> {
    let column_count = table.count_columns();
    let first_rows = &table.rows[..table.rows.len().min(MAX_HEADER_ROWS)];
    let max_filled_count = first_rows
        .iter()
        .map(count_filled_cells)
        .max()
        .unwrap_or(0)
        .min(column_count);
    let is_known = |cell: &String| {
        known_names
            .iter()
            .any(|name| name.to_lowercase() == cell.trim().to_lowercase())
    };
    let has_known_name = |row: &NonEmptyRow| {
        row.cells.len() >= column_count
            && 2 * count_filled_cells(row) > max_filled_count
            && row.cells.iter().any(is_known)
    };
    if let Some(index) = first_rows.iter().position(has_known_name) {
        return Ok(index);
    }

    // A title fills few of its cells. A header may leave one empty, above the row numbers.
    let is_full = |row: &NonEmptyRow| {
        count_filled_cells(row) + usize::from(max_filled_count > 2) >= max_filled_count
            && row.cells.len() >= column_count
    };
    let index = first_rows
        .iter()
        .position(is_full)
        .ok_or(HeaderError::Missing)?;
    let line = table.rows[index].line;
    if let Some(value) = find_value_cell(table, index) {
        return Err(HeaderError::HasValue {
            line,
            value: quote_text(value),
        });
    }
    // Such a row is either a header that lacks a name, or a record that lacks a value.
    if let Some(above) = table.rows[..index].last()
        && above.line + 1 == line
        && count_filled_cells(above) > 1
        && count_filled_cells(above) + 1 >= max_filled_count
    {
        return Err(HeaderError::Ambiguous { line: above.line });
    }
    Ok(index)
}

/// Returns the column names in `head`, the start of the file at `path`. A semicolon delimiter is
/// added to `hints`.
///
/// # Errors
///
/// Fails if it is unclear which row is the header, or a needed name occurs twice.
pub fn find_column_names(
    head: &[u8],
    path: &Path,
    hints: &mut Hints,
    request: &Request<'_>,
) -> Result<Vec<String>, InferError> {
    let table = split_table(head, hints)?;
    let has_header = hints.header != Some(false);
    if table.width > 1 && (table.delimiter == b';' || !has_header) {
        hints.delimiter = Some(char::from(table.delimiter).into());
    }
    if !has_header {
        return Ok((1..=table.count_columns())
            .map(|number| format!("column{number}"))
            .collect());
    }

    let create_error =
        |error: HeaderError| error.into_infer_error(&request.input_names.format_name(path));
    let used_names = request
        .uses
        .into_iter()
        .flatten()
        .map(|name_use| name_use.name.as_str());
    let known_names: Vec<_> = used_names
        .chain(request.declared_names.iter().copied())
        .collect();
    let header = &table.rows[find_header(&table, &known_names).map_err(create_error)?];
    if header
        .cells
        .iter()
        .any(|name| name.contains(['\u{fffd}', '\0']))
    {
        return Err(create_error(HeaderError::InvalidUtf8));
    }
    let mut names: Vec<String> = Vec::new();
    let mut duplicates = Vec::new();
    for name in header
        .cells
        .iter()
        .map(|cell| cell.trim())
        .filter(|name| !name.is_empty())
    {
        if !names.iter().any(|other| other == name) {
            names.push(name.to_owned());
        } else if request.uses.is_none()
            || known_names
                .iter()
                .any(|known| known.to_lowercase() == name.to_lowercase())
        {
            return Err(create_error(HeaderError::DuplicateName {
                line: header.line,
                name: quote_text(name),
            }));
        } else {
            duplicates.push(name);
        }
    }
    names.retain(|name| !duplicates.contains(&name.as_str()));
    Ok(names)
}
